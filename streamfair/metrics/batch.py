"""Checked events as arrays, and what each of them adds to the table of counts."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.covariates import Covariate
from streamfair.metrics import counts as c

NO_LABEL = -1
NO_KEY = -1
NO_PERSON = 0
RETRACTED = -1
REVISED = 1
# A person's first event in a round of the alerts, a later one, and the event that begins a new round.
FIRST_VISIT, REPEAT_VISIT, NEW_ROUND = range(3)

# Every kind of event, as a row of late, label and decision. Stored alerts name a kind by its row.
KINDS = np.array(
    [(late, label, decision) for late in (0, 1) for label in (NO_LABEL, 0, 1) for decision in (0, 1)], np.int8
)
_KINDS_PER_LABEL = 2
_FIRST_LATE_KIND = len(KINDS) // 2

_DECISION_COLUMNS = np.array(c.DECISIONS)
# By label and decision. The last row serves NO_LABEL, which adds zero wherever it goes.
_CONFUSION_COLUMNS = np.array([[c.TN, c.FP], [c.FN, c.TP], [c.TN, c.FP]])


class _Entry(NamedTuple):
    """The column that each row adds to, and how much."""

    column: Array | int
    amount: Array


@dataclass(frozen=True)
class EventBatch:
    """Events that are ready for counting, as arrays of one length.

    A row is one of four things:

    - A new decision, with its label if that is known.
    - A late label, for a decision that was counted earlier. `late` is set.
    - A correction, which replaces the label `previous_label`. Its `late`, `time` and `key` are those of the
      row that brought the first label.
    - Part of a revision. A `RETRACTED` row takes back a decision or a late label that was counted, and a
      `REVISED` row is counted in its place.
    """

    decision: Array  # int8: 1 is favorable
    label: Array  # int8: 1 is favorable, and NO_LABEL is none
    score: Array | None = None  # at four digits; NaN is none
    time: Array | None = None  # of the decision, or of a late label's arrival; NaN is unknown
    multiplicity: Array | None = None  # how many identical events the row stands for
    weight: Array | None = None  # above 0: how much each of them counts in an estimate
    late: Array | None = None
    previous_label: Array | None = None
    revision: Array | None = None  # int8: RETRACTED, REVISED or 0
    overturned: Array | None = None  # which revised decisions have the other outcome than before
    decided_at: Array | None = None  # where it differs from `time`
    key: Array | None = None  # int64, by which a correction finds its row in a last-N window
    production_decision: Array | None = None  # for a model in shadow: the decision on which a label depends
    person: Array | None = None  # int64: a hash of who was decided on, or NO_PERSON
    amount: Array | None = None  # a price, a limit or pay; NaN is none
    amount_label: Array | None = None  # its true value, or NaN. `label` then only says that there is one.
    previous_amount_label: Array | None = None
    covariates: Mapping[str, Covariate] | None = None  # the controls and the context, by name
    shares: Mapping[str, Array] | None = None  # by attribute, (events, probable groups); see `to_shares`
    ordered: bool = True  # False for merged counts, which the alerts take as one look
    # What a `PersonMemory` adds: how many earlier events each person has, and which kind of visit this is.
    earlier_decisions: Array | None = None
    earlier_labels: Array | None = None
    decision_visit: Array | None = None
    label_visit: Array | None = None

    @classmethod
    def of_kinds(cls, kinds: Array) -> Self:
        late, label, decision = KINDS.T.take(kinds, axis=1)
        return cls(decision, label, late=late.astype(bool) if late.any() else None)

    def kinds(self) -> Array:
        """Each event's row in `KINDS`."""
        kinds: Array = (_KINDS_PER_LABEL * (self.label - NO_LABEL) + self.decision).astype(
            np.int8, copy=False
        )
        if self.late is not None:
            kinds[self.late] += _FIRST_LATE_KIND
        return kinds

    def __len__(self) -> int:
        return len(self.decision)

    def __getitem__(self, rows: Array | slice) -> Self:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        columns = {name: value[rows] for name, value in values.items() if isinstance(value, np.ndarray)}
        covariates = self.covariates and {name: own[rows] for name, own in self.covariates.items()}
        shares = self.shares and {name: own[rows] for name, own in self.shares.items()}
        return replace(self, covariates=covariates, shares=shares, **columns)  # type: ignore[arg-type]

    def covariate(self, name: str) -> Covariate:
        """A control or a column of context, which is missing throughout if the batch lacks it."""
        if self.covariates and name in self.covariates:
            return self.covariates[name]
        return Covariate.missing(len(self))

    @cached_property
    def is_original(self) -> Array:
        """Which rows are neither corrections nor revisions."""
        return self._is_uncorrected if self.revision is None else self._is_uncorrected & (self.revision == 0)

    @cached_property
    def _is_uncorrected(self) -> Array:
        if self.previous_label is None:
            return np.ones(len(self), bool)
        original: Array = self.previous_label == NO_LABEL
        return original

    @cached_property
    def is_new_decision(self) -> Array:
        return self.is_original if self.late is None else self.is_original & ~self.late

    @cached_property
    def decision_counts(self) -> Array:
        """How many decisions each row adds, which is negative for a retraction and zero for a label."""
        return self._events(self._is_uncorrected if self.late is None else self._is_uncorrected & ~self.late)

    @cached_property
    def decision_amounts(self) -> Array:
        """The same in weights, on which estimates rest."""
        return self._weighted(self.decision_counts)

    @cached_property
    def decision_squares(self) -> Array:
        """The same in squared weights, on which variances rest."""
        return self._weighted(self.decision_amounts)

    def _weighted(self, amounts: Array) -> Array:
        return amounts if self.weight is None else amounts * self.weight

    @property
    def n_decisions(self) -> int:
        if self.multiplicity is None:
            return int(np.count_nonzero(self.is_new_decision))
        return int(self.multiplicity[self.is_new_decision].sum())

    @cached_property
    def width(self) -> int:
        """How many of the first columns of the counts it needs."""
        last = max(np.max(column, initial=0) for column, _ in self.entries)
        return max(int(last) + 1, c.LEAST_WIDTH)

    def add_to(self, cells: Array, places: Array) -> None:
        """Count each row at its place along the flattened leading axes of contiguous `cells`.

        The sums run in row order, so even their rounding does not depend on where batches are cut.
        """
        flat = cells.reshape(-1)
        starts = places.astype(np.intp, copy=False) * cells.shape[-1]
        for column, amount in self.entries:
            if isinstance(column, int):
                np.add.at(flat[column:], starts, amount)
            else:
                np.add.at(flat, starts + column, amount)

    @cached_property
    def entries(self) -> list[_Entry]:
        """All that the rows add to the table of counts."""
        labeled = self.label != NO_LABEL
        if self.amount_label is not None:
            labeled &= np.isnan(self.amount_label)
        entries = [
            _Entry(_DECISION_COLUMNS.take(self.decision), self.decision_counts),
            *self._label_entries(labeled),
        ]
        if self.weight is not None:
            entries += [twin for entry in entries for twin in self._twins(entry, with_squares=True)]
        if self.revision is not None:
            revised = np.where(self.revision == 0, 0.0, self.decision_counts)
            entries.append(_Entry(np.take(c.REVISIONS, self.decision), revised))
        if self.overturned is not None:
            entries.append(_Entry(np.take(c.OVERTURNED, self.decision), self._events(self.overturned)))
        if self.score is not None:
            entries += self._score_entries(self.score, labeled)
        if self.amount is not None:
            entries += self._amount_entries(self.amount)
        pairs = {c.DECISION_PAIRS: self.earlier_decisions, c.LABEL_PAIRS: self.earlier_labels}
        for column, earlier in pairs.items():
            if earlier is not None and earlier.any():
                entries.append(_Entry(column, earlier.astype(float)))
        return entries

    def _label_entries(self, labeled: Array) -> list[_Entry]:
        """Those of yes-or-no labels, and of the labels that corrections take back."""
        entries = (
            [_Entry(self._confusion_columns(self.label), self._events(labeled))] if labeled.any() else []
        )
        if self.previous_label is not None and self.amount_label is None and not self._is_uncorrected.all():
            retracted = self._events(~self._is_uncorrected)
            entries.append(_Entry(self._confusion_columns(self.previous_label), -retracted))
        return entries

    def _twins(self, entry: _Entry, with_squares: bool = False) -> list[_Entry]:
        """What the rows' weights add beside an entry that counts people."""
        if self.weight is None:
            return []
        column, people = entry
        weights = people * self.weight
        twins = [_Entry(c.WITH_WEIGHT.take(column), people), _Entry(c.WEIGHT.take(column), weights)]
        if with_squares:
            twins.append(_Entry(c.WEIGHT_SQ.take(column), weights * self.weight))
        return twins

    def _confusion_columns(self, label: Array) -> Array:
        n_decisions = _CONFUSION_COLUMNS.shape[1]
        columns: Array = _CONFUSION_COLUMNS.take(label * n_decisions + self.decision)
        return columns

    def _score_entries(self, scores: Array, labeled: Array) -> list[_Entry]:
        values = np.nan_to_num(scores)
        scored = np.where(np.isnan(scores), 0.0, self.decision_counts)
        entries = [
            _Entry(c.N_SCORED, scored),
            *self._twins(_Entry(c.N_SCORED, scored)),
            _Entry(c.SUM_SCORE, self._weighted(scored) * values),
            _Entry(c.SUM_SCORE_SQ, self._weighted(scored) * values**2),
        ]
        if labeled.any():
            probabilities = self._events(self._is_uncorrected & labeled & (scores >= 0) & (scores <= 1))
            entries += [
                _Entry(c.N_PROBA, probabilities),
                *self._twins(_Entry(c.N_PROBA, probabilities)),
                _Entry(c.SUM_PROBA, self._weighted(probabilities) * values),
            ]
        return entries

    def _amount_entries(self, amounts: Array) -> list[_Entry]:
        counts = self.decision_counts
        values = amounts
        if (is_missing := np.isnan(amounts)).any():
            counts = np.where(is_missing, 0.0, counts)
            values = np.where(is_missing, 0.0, amounts)
        weights = self._weighted(counts)
        weighted = weights * values
        entries = [
            _Entry(c.N_AMOUNTS, counts),
            _Entry(c.AMOUNT_WEIGHT, weights),
            _Entry(c.SUM_AMOUNT, weighted),
            _Entry(c.SUM_AMOUNT_SQ, weighted * values),
            *self._influence(c.AMOUNT_INFLUENCE, weights, values),
        ]
        if self.amount_label is not None:
            entries += self._error_entries(amounts - self.amount_label, sign=1)
        if self.previous_amount_label is not None:
            entries += self._error_entries(amounts - self.previous_amount_label, sign=-1)
        return entries

    def _error_entries(self, errors: Array, sign: int) -> list[_Entry]:
        counts = sign * self._events(~np.isnan(errors))
        weights = self._weighted(counts)
        values = np.nan_to_num(errors)
        squares = weights * values * values
        return [
            _Entry(c.N_ERRORS, counts),
            _Entry(c.ERROR_WEIGHT, weights),
            _Entry(c.SUM_ERROR, weights * values),
            _Entry(c.SUM_ERROR_SQ, squares),
            _Entry(c.SUM_ERROR_CUBE, squares * values),
            _Entry(c.SUM_ABS_ERROR, weights * np.abs(values)),
            *self._influence(c.ERROR_INFLUENCE, weights, values),
        ]

    def _influence(self, columns: tuple[int, ...], weights: Array, values: Array) -> list[_Entry]:
        """What the variance of a weighted mean rests on, even where the weights go with the values."""
        if self.weight is None:
            return []
        squares = weights * self.weight
        return [_Entry(column, squares * values**power) for power, column in enumerate(columns)]

    def _events(self, chosen: Array) -> Array:
        """How many events each chosen row adds, and zero for the other rows."""
        amounts = (
            chosen.astype(float) if self.multiplicity is None else np.where(chosen, self.multiplicity, 0.0)
        )
        return amounts if self.revision is None else np.where(self.revision == RETRACTED, -amounts, amounts)


@cache
def cells_by_kind() -> Array:
    """What one event of each kind adds to the table of counts."""
    kinds = np.arange(len(KINDS))
    cells = np.zeros((len(KINDS), c.WIDTH))
    EventBatch.of_kinds(kinds).add_to(cells, kinds)
    return cells


def is_late(kinds: Array) -> Array:
    return kinds >= _FIRST_LATE_KIND


def is_labeled(kinds: Array) -> Array:
    return kinds >= _KINDS_PER_LABEL  # Only the first kinds have no label, and a late event is one.
