"""The one table of counts: a row for each group, and the columns named here.

Every column is a count or a sum, so tables add. Floats hold counts exactly up to 2**53. A table is stored
with the names of its columns, so a new column needs only an entry here and an amount in `EventBatch`.
Columns that differ only by decision or label stay side by side and in order, since a batch finds them so.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Self

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.groups import FIRST_GROUP as FIRST_GROUP
from streamfair._columns.groups import OVERFLOW as OVERFLOW
from streamfair._columns.groups import RESERVED as RESERVED
from streamfair._columns.groups import UNKNOWN as UNKNOWN
from streamfair._columns.groups import is_group
from streamfair._columns.several import combined
from streamfair._columns.values import literal_key
from streamfair.metrics.sums import Sums, merge_tables

_AMOUNT_INFLUENCE = ("amount_influence", "amount_influence_sum", "amount_influence_sq")
_ERROR_INFLUENCE = ("error_influence", "error_influence_sum", "error_influence_sq")
_PLAIN_COLUMNS = (
    # Decisions.
    "unfavorable",
    "favorable",
    # Labeled decisions. Positive means favorable.
    "tn",
    "fp",
    "fn",
    "tp",
    # Decisions with a score, and the sums of their scores and of the squares.
    "n_scored",
    "sum_score",
    "sum_score_sq",
    # Labeled decisions with a score from 0 to 1, and the sum of those scores.
    "n_proba",
    "sum_proba",
    # Pairs of decisions, and of labels, that belong to one person. A pair counts with its later event.
    "decision_pairs",
    "label_pairs",
    # What revisions have added to the two columns of decisions, which may be negative.
    "revised_unfavorable",
    "revised_favorable",
    # Revisions that changed the outcome, by the outcome that they gave.
    "overturned_to_unfavorable",
    "overturned_to_favorable",
    # Decisions with an amount, the sum of their weights, and the weighted sums of the amounts and squares.
    "n_amounts",
    "amount_weight",
    "sum_amount",
    "sum_amount_sq",
    # The same for errors, each of which is an amount less its label.
    "n_errors",
    "error_weight",
    "sum_error",
    "sum_error_sq",
    "sum_error_cube",
    "sum_abs_error",
    # With weights: their squares, and those times each amount and times its square. The same for errors.
    *_AMOUNT_INFLUENCE,
    *_ERROR_INFLUENCE,
)
# These count people. Where events have weights, each has twins: how many of its events had a weight, the sum
# of those weights and, for decisions and labels, of their squares. Sums of scores are weighted in place.
_OUTCOMES = ("unfavorable", "favorable", "tn", "fp", "fn", "tp")
_SIZES = (*_OUTCOMES, "n_scored", "n_proba")
COLUMNS = (
    *_PLAIN_COLUMNS,
    *(f"{name}_with_weight" for name in _SIZES),
    *(f"{name}_weight" for name in _SIZES),
    *(f"{name}_weight_sq" for name in _OUTCOMES),
)
WIDTH = len(COLUMNS)

UNFAVORABLE = COLUMNS.index("unfavorable")
FAVORABLE = COLUMNS.index("favorable")
TN = COLUMNS.index("tn")
FP = COLUMNS.index("fp")
FN = COLUMNS.index("fn")
TP = COLUMNS.index("tp")
N_SCORED = COLUMNS.index("n_scored")
SUM_SCORE = COLUMNS.index("sum_score")
SUM_SCORE_SQ = COLUMNS.index("sum_score_sq")
N_PROBA = COLUMNS.index("n_proba")
SUM_PROBA = COLUMNS.index("sum_proba")
DECISION_PAIRS = COLUMNS.index("decision_pairs")
LABEL_PAIRS = COLUMNS.index("label_pairs")
N_AMOUNTS = COLUMNS.index("n_amounts")
AMOUNT_WEIGHT = COLUMNS.index("amount_weight")
SUM_AMOUNT = COLUMNS.index("sum_amount")
SUM_AMOUNT_SQ = COLUMNS.index("sum_amount_sq")
N_ERRORS = COLUMNS.index("n_errors")
ERROR_WEIGHT = COLUMNS.index("error_weight")
SUM_ERROR = COLUMNS.index("sum_error")
SUM_ERROR_SQ = COLUMNS.index("sum_error_sq")
SUM_ERROR_CUBE = COLUMNS.index("sum_error_cube")
SUM_ABS_ERROR = COLUMNS.index("sum_abs_error")
AMOUNT_INFLUENCE = tuple(map(COLUMNS.index, _AMOUNT_INFLUENCE))
ERROR_INFLUENCE = tuple(map(COLUMNS.index, _ERROR_INFLUENCE))


DECISIONS = (UNFAVORABLE, FAVORABLE)
LABELS = (TN, FP, FN, TP)
LEAST_WIDTH = max(DECISIONS) + 1  # of a table that has only the columns in use
REVISIONS = (COLUMNS.index("revised_unfavorable"), COLUMNS.index("revised_favorable"))
OVERTURNED = (COLUMNS.index("overturned_to_unfavorable"), COLUMNS.index("overturned_to_favorable"))

SIZES = np.array([COLUMNS.index(name) for name in _SIZES])
OUTCOMES = SIZES[: len(_OUTCOMES)]


def _twins(suffix: str) -> Array:
    """For each column that has such a twin, the twin."""
    return np.array([COLUMNS.index(name + suffix) if name + suffix in COLUMNS else WIDTH for name in COLUMNS])


WITH_WEIGHT = _twins("_with_weight")
WEIGHT = _twins("_weight")
WEIGHT_SQ = _twins("_weight_sq")

MAX_SCORE = 1e30
_ROUNDING = 1e-12  # by which two sums of the same shares may differ
_POWERS_OF_TEN = 10.0 ** np.arange(40)


def round_scores(scores: Array) -> Array:
    """Round to four significant digits, at which scores are counted."""
    sizes = np.maximum(np.abs(np.nan_to_num(scores)), 1 / MAX_SCORE)
    decimals = 3 - np.floor(np.log10(sizes)).astype(np.intp)
    # Only whole powers of ten are exact, so small scores are multiplied and large ones divided.
    up = _POWERS_OF_TEN[np.maximum(decimals, 0)]
    down = _POWERS_OF_TEN[np.maximum(-decimals, 0)]
    rounded: Array = np.rint(scores * up / down) / up * down
    return rounded


def round_score(score: float) -> float:
    """The same for one score that is not NaN, in a tenth of the time."""
    decimals = 3 - math.floor(math.log10(max(abs(score), 1 / MAX_SCORE)))
    up = _POWERS_OF_TEN.item(max(decimals, 0))
    down = _POWERS_OF_TEN.item(max(-decimals, 0))
    rounded: float = round(score * up / down) / up * down
    return rounded


def design_effect(cells: Array, among: Sequence[int]) -> Array:
    """How many of a rate's events weigh as one, if all of a person's events have the same outcome (Kish).

    `among` names the columns of the rate's denominator.

    >>> cells = np.zeros(WIDTH)
    >>> cells[[FAVORABLE, DECISION_PAIRS]] = 10, 20  # two people with five decisions each
    >>> float(design_effect(cells, DECISIONS))
    5.0
    """
    events, pairs = (DECISIONS, DECISION_PAIRS) if tuple(among) == DECISIONS else (LABELS, LABEL_PAIRS)
    effect: Array = 1 + 2 * cells[..., pairs] / np.maximum(cells[..., events].sum(-1), 1)
    return effect


def has_weights(cells: Array) -> bool:
    return bool(cells[..., WITH_WEIGHT[OUTCOMES]].any())


def in_weights(cells: Array) -> Array:
    """The cells with sums of weights in place of people. An event that had no weight weighs 1."""
    weighted = _with_twins(cells, SIZES, WEIGHT)
    weighted[..., [N_AMOUNTS, N_ERRORS]] = cells[..., [AMOUNT_WEIGHT, ERROR_WEIGHT]]
    return weighted


def in_squared_weights(cells: Array) -> Array:
    """The cells with sums of squared weights in place of the decisions and the labels."""
    return _with_twins(cells, OUTCOMES, WEIGHT_SQ)


def _with_twins(cells: Array, columns: Array, twins: Array) -> Array:
    people = cells[..., columns]
    with_weight = cells[..., WITH_WEIGHT[columns]]
    without = np.where(np.abs(people - with_weight) > _ROUNDING * np.abs(people), people - with_weight, 0)
    weighted = cells.copy()
    # Where all events were taken back, rounding may have left a little of their weights.
    weighted[..., columns] = without + np.where(
        with_weight == 0, 0, np.maximum(cells[..., twins[columns]], 0)
    )
    return weighted


def widen(array: Array, n_groups: int, axis: int = -2) -> Array:
    """Add zeros along the axis of the groups, until it has room for `n_groups`."""
    shape = list(array.shape)
    shape[axis] = n_groups - shape[axis]
    if shape[axis] <= 0:
        return array
    return np.concatenate([array, np.zeros(shape, array.dtype)], axis)


def adopt_columns(cells: Array, stored_columns: Sequence[str]) -> Array:
    """A copy of stored cells with today's columns, up to the last that they have. Others are zero."""
    stored = stored_columns[: cells.shape[-1]]
    places = {COLUMNS.index(name): place for place, name in enumerate(stored) if name in COLUMNS}
    adopted = np.zeros((*cells.shape[:-1], max(LEAST_WIDTH, max(places) + 1)))
    adopted[..., list(places)] = cells[..., list(places.values())]
    return adopted


@dataclass(frozen=True)
class Counts:
    """The counts of one attribute.

    `groups` names the rows of `cells`, the two reserved ones first. The row `UNKNOWN` holds everyone without
    a group. `non_answers` has the part of that row that came under each spelling, such as `NA`; the rest of
    it was null or blank. `sums` has the sparse tables that go with the counts, by name, unless empty.
    """

    groups: tuple[str, ...]
    held: Array
    non_answers: Mapping[str, Array] = field(default_factory=dict)
    sums: Mapping[str, Sums] = field(default_factory=dict)

    @property
    def cells(self) -> Array:
        """`held`, with zeros for the later columns that it lacks. A service holds many tables at once."""
        return widen(self.held, WIDTH, axis=-1)

    @property
    def sizes(self) -> Array:
        """The number of decisions in each row."""
        sizes: Array = self.held[:, UNFAVORABLE] + self.held[:, FAVORABLE]
        return sizes

    @classmethod
    def from_rows(cls, names: Sequence[str], cells: Array, declared: frozenset[str] = frozenset()) -> Self:
        """The counts of a `GroupIndex`'s rows, with the non-answers added to the row `UNKNOWN`.

        `declared` holds the `declared_keys` of the attribute.
        """
        if _has_two_spellings(tuple(names)):
            added = _add_by_name(zip(names, cells, strict=True))
            names, cells = list(added), np.array(list(added.values()))
        apart = _non_answer_rows(tuple(names), declared)
        if not apart:
            return cls(tuple(names), cells)
        cells = widen(cells, WIDTH, axis=-1)
        kept = np.delete(np.arange(len(names)), apart).tolist()
        folded = cells[kept]
        folded[UNKNOWN] += cells[apart].sum(0)
        return cls(tuple(names[row] for row in kept), folded, {names[row]: cells[row] for row in apart})

    @classmethod
    def merge(cls, parts: Iterable["Counts"]) -> Self:
        """Add counts whose groups may differ, or stand in another order."""
        parts = list(parts)
        reserved = [(name, np.zeros(WIDTH)) for name in RESERVED]
        rows = [row for part in parts for row in zip(part.groups, part.cells, strict=True)]
        groups = _add_by_name([*reserved, *rows])
        non_answers = _add_by_name(row for part in parts for row in part.non_answers.items())
        spellings = {literal_key(name): name for name in groups}
        sums = merge_tables(part._respelled_sums(spellings) for part in parts if part.sums)
        return cls(tuple(groups), np.array(list(groups.values())), non_answers, sums)

    def _respelled_sums(self, spellings: Mapping[str | None, str]) -> dict[str, Sums]:
        names = {name: spellings[literal_key(name)] for name in self.groups[FIRST_GROUP:]}
        return {name: sums.respelled(names) for name, sums in self.sums.items()}

    def everyone(self) -> "Counts":
        """The counts of everyone, with or without a group, as one group named `all`."""
        cells = np.zeros((FIRST_GROUP + 1, WIDTH))
        cells[FIRST_GROUP] = self.cells.sum(0)
        return Counts((*RESERVED, "all"), cells)

    def find(self, group: object) -> int | None:
        """The row of a group, however it is spelled."""
        keys = [literal_key(name) for name in self.groups[FIRST_GROUP:]]
        spellings = [literal_key(group), literal_key(combined(group))]
        return next((FIRST_GROUP + keys.index(key) for key in spellings if key in keys), None)


@lru_cache(maxsize=1_000)
def _has_two_spellings(names: tuple[str, ...]) -> bool:
    """Release 0.1 told some spellings apart, so its states may have several rows for one group."""
    return len(set(map(literal_key, names))) < len(names)


@lru_cache(maxsize=1_000)
def _non_answer_rows(names: tuple[str, ...], declared: frozenset[str]) -> list[int]:
    return [row for row in range(FIRST_GROUP, len(names)) if not is_group(names[row], declared)]


def _add_by_name(rows: Iterable[tuple[str, Array]]) -> dict[str, Array]:
    """The sum of the rows of each name, under its first spelling."""
    spellings: dict[str | None, str] = {}
    sums: dict[str, Array] = {}
    for name, row in rows:
        first = spellings.setdefault(literal_key(name), name)
        sums[first] = sums.get(first, 0) + row
    return sums
