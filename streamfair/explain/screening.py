"""Which columns would mislead a search, and which one tells that rows belong to one person."""

from collections.abc import Mapping

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.explain.bins import Bins
from streamfair.explain.columns import NO_ONE, Values

TOO_VARIED = "an id or free text"
CONSTANT = "one value"
RESTATES_DECISION = "restates the decision"
RESTATES_GROUP = "restates the group"

_RESTATED = 0.9  # the share of the variation that a column's bins explain
_ONE_SIDED = 0.02  # the share of one outcome among the rows with a value, over its share among all
_MIN_EXPECTED = 20  # rows with that outcome, for their absence to mean something
_DENSE = 2  # times the rows, which the span of a serial number stays under
_MIN_PERSONS = 30
_SAME_GROUP = 0.9  # of the way from chance to always, that two rows of one person have one group
_SAME_DECISION = 0.05  # the correlation of two decisions about one person
_MIN_REPEATS = 0.05  # the share of rows that repeat a value, under which it matters little


def fault_of(bins: Bins, outcomes: Array) -> str | None:
    """Why a column is not to be searched, given the unfavorable and the favorable decisions in each bin."""
    sizes = outcomes.sum(1)
    if sizes[-1] and not (bins.edges or any(bins.names)):
        return TOO_VARIED
    if np.count_nonzero(sizes) < 2:
        return CONSTANT
    if restates(outcomes) or follows_decision(bins, outcomes):
        return RESTATES_DECISION
    return None


def is_serial(values: Values) -> bool:
    """Ranges of row numbers would only tell how the file is sorted."""
    numbers = values.numbers
    if values.are_dates or not (numbers % 1 == 0).all() or len(numbers) < _MIN_PERSONS:
        return False
    steps = np.diff(numbers)
    is_dense = np.ptp(numbers) < _DENSE * len(numbers)
    return bool((steps > 0).all() or (is_dense and len(np.unique(numbers)) == len(numbers)))


def restates(table: Array) -> bool:
    """Whether the row of a table of people all but gives away the column (Goodman and Kruskal's tau)."""
    table = table[table.sum(1) > 0] / max(table.sum(), 1)
    unaided = 1 - np.square(table.sum(0)).sum()
    aided = 1 - (np.square(table).sum(1) / table.sum(1)).sum()
    return bool(np.count_nonzero(table.sum(0)) > 1 and aided < (1 - _RESTATED) * unaided)


def follows_decision(bins: Bins, outcomes: Array) -> bool:
    """Whether a column has a value after only one outcome, as a reason for denial or a loan's rate does."""
    if None not in bins.names:
        return False
    totals = outcomes.sum(0)
    with_value = totals - outcomes[bins.n_ranges + bins.names.index(None)]
    expected = with_value.sum() * totals / max(totals.sum(), 1)
    return bool(((expected >= _MIN_EXPECTED) & (with_value < _ONE_SIDED * expected)).any())


def names_rows(values: Values) -> bool:
    """Whether a column numbers the rows, or has another text on each."""
    return is_serial(values) or len(values.texts) == np.isnan(values.numbers).sum() == len(values.numbers)


def likely_person(
    candidates: Mapping[str, Array], groups: Array, favorable: Array, people: Array | None
) -> str | None:
    """Of some columns' `identities`, the coarsest whose repeats keep their group and tend to one decision.

    Without this, one person's many rows would pass for many people's, and make a segment of their own. First
    names keep their group too, but say nothing more about the decision. Unknown groups are negative. A row
    weighs as its `people` would, were each a row.
    """
    known = np.flatnonzero(groups >= 0)
    groups = groups[known]
    counts = np.ones(len(known)) if people is None else people[known]
    sizes = np.bincount(groups, counts)
    by_chance = np.square(sizes / max(counts.sum(), 1)).sum()
    rates = np.bincount(groups, counts * favorable[known]) / np.maximum(sizes, 1)
    residuals = favorable[known] - rates[groups]
    squares = counts @ np.square(residuals)
    found = None
    fewest = (1 - _MIN_REPEATS) * counts.sum()
    for name, identities in candidates.items():
        own = identities[known]
        repeats = np.where(own == NO_ONE, 0, counts)
        n_rows = np.bincount(own, repeats)
        n_persons = np.count_nonzero(n_rows) + (counts - repeats).sum()
        if not _MIN_PERSONS <= n_persons < fewest:
            continue
        n_pairs = _n_pairs(n_rows)
        products = np.square(np.bincount(own, repeats * residuals)).sum() - repeats @ np.square(residuals)
        if products / n_pairs <= _SAME_DECISION * squares / counts.sum():
            continue
        cells = np.unique(own.astype(np.int64) * len(sizes) + groups, return_inverse=True)[1]
        if _n_pairs(np.bincount(cells, repeats)) / n_pairs - by_chance > _SAME_GROUP * (1 - by_chance):
            found = name
            fewest = n_persons
    return found


def _n_pairs(sizes: Array) -> float:
    """The ordered pairs of rows within sets of these sizes."""
    return float(sizes @ (sizes - 1))
