"""Hand the features of mapped events to a learner."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamfair._columns.arrays import to_list
from streamfair._columns.covariates import NO_CATEGORY
from streamfair.events.schema import CATEGORY, NUMBER, Events
from streamfair.events.values import coded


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


def with_amounts(events: Events, paths: Sequence[str]) -> Events:
    """The events with numbers for the features that are written as amounts, such as `$52,000`.

    It is for learners that are then thrown away. A saved one knows those values as categories.
    """
    columns = {}
    for path in paths:
        written = events.covariate(path)
        if (read := written.with_amounts()) is not written:
            names = [*read.categories, None]
            columns[NUMBER + path] = read.numbers
            columns[CATEGORY + path] = coded(
                np.where(read.codes == NO_CATEGORY, len(names) - 1, read.codes), names
            )
    return events.with_columns(columns) if columns else events
