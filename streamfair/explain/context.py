"""The sums by each column of context, which add across days and machines, and the segments that they show."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import msgspec
import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.covariates import NO_CATEGORY
from streamfair._columns.groups import FIRST_GROUP, UNKNOWN
from streamfair.explain import screening
from streamfair.explain.bins import FEW_NUMBERS, QUANTILES, Bins
from streamfair.explain.evidence import WATCHED_CHANCE, Sides, hefts_of, make_segment, standing_out
from streamfair.explain.finding import comparisons, strongest
from streamfair.explain.search import Found
from streamfair.metrics import AttributeResult, Counts, EventBatch, Policy
from streamfair.metrics.counts import (
    DECISIONS,
    FAVORABLE,
    UNFAVORABLE,
    design_effect,
    has_weights,
    in_squared_weights,
    in_weights,
)
from streamfair.metrics.segments import Segments
from streamfair.metrics.sums import OVERFLOWED, Sums

MAX_CELLS = 5_000  # of one column, over all groups
TOO_MANY = "too many values"

# A cell's key is its group, one of these kinds, and the value. A number stands for the step that it begins.
_NUMBER, _TEXT, _MISSING = "number", "text", "missing"
_STEPS = [*range(10, 20), *range(20, 50, 2), *range(50, 100, 5)]  # the first two digits
_EXPONENTS = range(-4, 12)
_EXACT_BELOW = 20  # Under it, each whole number has a step of its own.
# A float's leading bits are its sign, its exponent and the start of its fraction. With six bits of fraction,
# numbers that agree in all of them lie within 1.6% of each other, and so in at most two steps.
_LEADING_BITS = 18
_OTHER_BITS = np.uint64(64 - _LEADING_BITS)


@dataclass(frozen=True)
class ContextSummer:
    """By group and value of one column, the fields of `Sides`."""

    column: str
    windowed: bool = False
    max_cells: int = MAX_CELLS

    @property
    def name(self) -> str:
        return f"context:{self.column}"

    def __call__(self, batch: EventBatch, rows: Array, groups: Sequence[str]) -> Sums:
        column = batch.covariate(self.column)
        starts = _step_starts()
        # The values are numbered: missing, then the categories, then the steps.
        first_step = 1 + len(column.categories)
        values = column.codes - NO_CATEGORY
        is_number = ~np.isnan(column.numbers)
        if is_number.any():
            values = np.where(is_number, first_step + _steps(column.numbers), values)
        n_values = first_step + len(starts)
        cells, table = _add_by_cell(rows * n_values + values, len(groups) * n_values, batch)
        is_kept = (cells >= FIRST_GROUP * n_values) & table.any(1)
        names = [(_MISSING, ""), *((_TEXT, text) for text in column.categories), *_step_names()]
        keys = [(groups[cell // n_values], *names[cell % n_values]) for cell in cells[is_kept].tolist()]
        sums = Sums(keys, table[is_kept])
        return sums if len(set(column.categories)) == len(column.categories) else Sums.merge([sums])


def _add_by_cell(codes: Array, n_codes: int, batch: EventBatch) -> tuple[Array, Array]:
    """The codes that are in use, and the fields of `Sides` for each."""
    if n_codes > len(codes):
        cells, codes = np.unique(codes, return_inverse=True)
    else:
        cells = np.arange(n_codes)
    by_outcome = np.bincount(2 * codes + batch.decision, batch.decision_amounts, 2 * len(cells))
    unfavorable, favorable = by_outcome.reshape(-1, 2).T
    people = amount = squares = unfavorable + favorable
    if batch.weight is not None:
        people = np.bincount(codes, batch.decision_counts, len(cells))
        squares = np.bincount(codes, batch.decision_squares, len(cells))
    return cells, np.transpose(Sides(people, amount, favorable, squares))


@cache
def _step_starts() -> Array:
    positive = np.array([float(f"{digits}e{exponent}") for exponent in _EXPONENTS for digits in _STEPS])
    return np.concatenate([[-np.inf], -positive[::-1], [0], positive])


@cache
def _step_names() -> list[tuple[str, str]]:
    return [(_NUMBER, f"{start:g}") for start in _step_starts()]


@cache
def _steps_by_leading_bits() -> tuple[Array, Array]:
    """For all floats that begin alike, the step of the lowest, and the number at which the next begins."""
    first = np.arange(2**_LEADING_BITS, dtype=np.uint64) << _OTHER_BITS
    last = first | (np.uint64(1) << _OTHER_BITS) - np.uint64(1)
    with np.errstate(invalid="ignore"):
        lowest = np.minimum(first.view(float), last.view(float))
    steps = np.searchsorted(_step_starts(), lowest, "right") - 1
    return steps, np.append(_step_starts(), np.inf)[steps + 1]


def _steps(numbers: Array) -> Array:
    """Each number's step. It is ten times as quick as a binary search."""
    steps, next_start = _steps_by_leading_bits()
    leading = (numbers.view(np.uint64) >> _OTHER_BITS).view(np.int64)
    found: Array = steps.take(leading) + (numbers >= next_start.take(leading))
    return found


def with_segments(
    result: AttributeResult, counts: Counts, columns: Sequence[str], policy: Policy
) -> AttributeResult:
    """A result that can search the context in `counts`, if there is any."""
    if not (columns and policy.has_decisions):
        return result
    return replace(result, searcher=partial(_segments, result.name, counts, columns, policy))


def _segments(name: str, counts: Counts, columns: Sequence[str], policy: Policy) -> Segments:
    """The values and ranges of one column at a time in which a group fares worst."""
    tables = {}
    skipped = {}
    for column in columns:
        sums = counts.sums.get(ContextSummer(column).name)
        if sums is None:
            continue
        if OVERFLOWED in sums.keys:
            skipped[column] = TOO_MANY
            continue
        bins, table = _binned(column, sums, counts)
        if fault := screening.fault_of(bins, table.outcomes()):
            skipped[column] = fault
        elif screening.restates(table.people.T):
            skipped[column] = screening.RESTATES_GROUP
        else:
            tables[column] = bins, table
    reference = counts.find(policy.references.get(name))
    found = [
        own
        for bins, table in tables.values()
        for own in _search(bins, table, counts, reference, policy.min_group_size, len(tables))
    ]
    return Segments([own.segment for own in strongest(found)], list(tables), skipped)


def _binned(column: str, sums: Sums, counts: Counts) -> tuple[Bins, Sides]:
    """A column's bins, and its sums by group and bin."""
    places = {group: row for row, group in enumerate(counts.groups)}
    rows = np.array([places.get(key[0], UNKNOWN) for key in sums.keys], np.intp)
    bins, codes = _bins(column, sums)
    table = np.zeros((len(places), len(bins), len(Sides._fields)))
    np.add.at(table, (rows, codes), sums.values)
    sides = Sides(*np.moveaxis(table, -1, 0))
    return bins, sides._replace(squares=sides.squares * design_effect(counts.cells, DECISIONS)[:, None])


def _bins(column: str, sums: Sums) -> tuple[Bins, Array]:
    """A column's bins, and the bin of each cell. A lone number is a name."""
    numbers = np.array([float(text) if kind == _NUMBER else np.nan for _, kind, text in sums.keys])
    is_number = ~np.isnan(numbers)
    edges, lowest = _edges(numbers[is_number], Sides(*sums.values.T).people[is_number])
    is_named = ~is_number if len(edges) else np.ones(len(numbers), bool)
    texts, places = np.unique(np.array([key[-1] for key in sums.keys], object)[is_named], return_inverse=True)
    bins = Bins(column, edges.tolist(), [text or None for text in texts], lowest)
    codes = np.searchsorted(edges, numbers, "right")
    codes[is_named] = bins.n_ranges + places
    return bins, codes


def _edges(starts: Array, people: Array) -> tuple[Array, float | None]:
    """The edges that cut some steps into ranges, and the lowest number if each range holds only one."""
    distinct = np.unique(starts)
    if len(distinct) > FEW_NUMBERS:
        edges = np.quantile(starts, QUANTILES, method="inverted_cdf", weights=np.maximum(people, 0))
        return np.setdiff1d(edges, distinct[0]), None
    is_exact = len(distinct) > 1 and np.isin(distinct, range(_EXACT_BELOW)).all()
    return distinct[1:], float(distinct[0]) if is_exact else None


def _search(
    bins: Bins, table: Sides, counts: Counts, reference: int | None, min_size: int, n_columns: int
) -> Iterator[Found]:
    pairs = list(comparisons(table.total(), counts.groups, reference, min_size))
    for pair in pairs:
        sides = Sides(*(np.array([own[pair.group], own[pair.others].sum(0)]) for own in table))
        hefts = _hefts(np.array([counts.cells[pair.group], counts.cells[pair.others].sum(0)]))
        cost = math.log(len(pairs) * n_columns)
        for run, score in standing_out(bins, sides, min_size, cost - math.log(WATCHED_CHANCE), hefts):
            where = {bins.column: bins.condition(run)}
            segment = make_segment(
                where, pair.names, sides.within(bins).at(run), sides.total(), min_size, hefts
            )
            yield Found(score - cost, msgspec.structs.replace(segment, p_value=math.exp(cost - score)))


def _hefts(cells: Array) -> Array | None:
    """From the counts of two sides."""
    if not has_weights(cells):
        return None
    return hefts_of(
        *(own[:, [UNFAVORABLE, FAVORABLE]].T for own in (in_weights(cells), in_squared_weights(cells)))
    )
