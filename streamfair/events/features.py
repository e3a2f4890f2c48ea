"""Hand the features of mapped events to a learner."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamfair._columns.arrays import to_list
from streamfair.events.schema import CATEGORY, NUMBER, Events


def features_of(events: Events, paths: Sequence[str]) -> dict[str, Any]:
    """The feature columns of mapped events, as learners take them."""
    columns = {}
    for path in paths:
        floats = events.column(NUMBER + path).to_numpy()
        categories = events.column(CATEGORY + path).combine_chunks()
        if categories.null_count == len(events):
            columns[path] = floats
        elif np.isnan(floats).all():
            columns[path] = categories
        else:
            pairs = zip(floats.tolist(), to_list(categories), strict=True)
            columns[path] = [amount if category is None else category for amount, category in pairs]
    return columns
