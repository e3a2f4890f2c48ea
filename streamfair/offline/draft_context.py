"""Which of a sample's other fields a drafted config proposes as context."""

from collections.abc import Sequence

import numpy as np

from streamfair._columns.arrays import factorize
from streamfair._columns.values import display_text
from streamfair.explain.screening import restates
from streamfair.offline.draft_columns import Column

_MAX_PROPOSED = 10
_MAX_CATEGORIES = 60
_FILLED = 0.9  # A field that is often empty may be filled in after the decision.
_REPEATS = 5  # of each category, on average
# What names a person, or comes with or after the decision, cannot tell who applies.
_OTHER_ROLES = ("id", "time", "label", "decision", "score", "group", "private", "aftermath")


def propose_context(free: Sequence[Column], decision: Column | None) -> list[Column]:
    """The categories first, since segments of those are the easiest to act on, and then the numbers."""
    n_rows = max((len(column.sampled) for column in free), default=0)
    fitting = [
        column
        for column in free
        if len(column.seen) > 1
        and column.seen.total() >= _FILLED * n_rows
        and not any(map(column.suggests, _OTHER_ROLES))
    ]
    categories = [
        column
        for column in fitting
        if len(column.seen) <= min(_MAX_CATEGORIES, n_rows / _REPEATS) and not _restates(column, decision)
    ]
    numbers = [
        column
        for column in fitting
        if len(column.seen) > min(_MAX_CATEGORIES, n_rows / _REPEATS)
        and column.has_numbers()
        and not (column.has_times() or column.is_serial())
    ]
    return [*categories, *numbers][:_MAX_PROPOSED]


def _restates(column: Column, decision: Column | None) -> bool:
    if decision is None or len(decision.sampled) != len(column.sampled):
        return False
    codes = [factorize(list(map(display_text, own.sampled)))[0] for own in (column, decision)]
    table = np.zeros([own.max() + 1 for own in codes])
    np.add.at(table, tuple(codes), 1)
    return restates(table)
