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


class _Entries(NamedTuple):
    """What the rows add to some columns of the counts.

    A column stands for the first of a run, such as `TN` for the four of the labels. `shift` says how far
    along its run each row adds, and is None where the run is one column.
    """

    shift: Array | None
    amounts: dict[int, Array]  # by column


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

    def without_people(self, rows: Array) -> Self:
        """The same rows, of which the marked ones stand for no one."""
        people = 1.0 if self.multiplicity is None else self.multiplicity
        return replace(self, multiplicity=np.where(rows, 0.0, people))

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
        last = max(
            max(amounts) + (0 if shift is None else int(shift.max(initial=0)))
            for shift, amounts in self.entries
        )
        return max(last + 1, c.LEAST_WIDTH)

    def add_to(self, cells: Array, places: Array) -> None:
        """Count each row at its place along the flattened leading axes of contiguous `cells`.

        The sums run in row order, so even their rounding does not depend on where batches are cut.
        """
        flat = cells.reshape(-1)
        starts = places.astype(np.intp, copy=False) * cells.shape[-1]
        for shift, amounts in self.entries:
            shifted = starts if shift is None else starts + shift
            for column, amount in amounts.items():
                np.add.at(flat[column:], shifted, amount)

    @cached_property
    def entries(self) -> list[_Entries]:
        """All that the rows add to the table of counts."""
        labeled = self.label != NO_LABEL
        if self.amount_label is not None:
            labeled &= np.isnan(self.amount_label)
        by_decision = self._people(c.UNFAVORABLE, self.decision_counts)
        if self.revision is not None:
            by_decision[c.REVISIONS[0]] = np.where(self.revision == 0, 0.0, self.decision_counts)
        if self.overturned is not None:
            by_decision[c.OVERTURNED[0]] = self._events(self.overturned)
        entries = [_Entries(self.decision, by_decision), *self._label_entries(labeled)]
        sums = {} if self.score is None else self._score_sums(self.score, labeled)
        if self.amount is not None:
            sums |= self._amount_sums(self.amount)
        pairs = {c.DECISION_PAIRS: self.earlier_decisions, c.LABEL_PAIRS: self.earlier_labels}
        for column, earlier in pairs.items():
            if earlier is not None and earlier.any():
                sums[column] = earlier.astype(float)
        if sums:
            entries.append(_Entries(None, sums))
        if self.amount is not None and self.previous_amount_label is not None:
            entries.append(
                _Entries(None, self._error_sums(self.amount - self.previous_amount_label, sign=-1))
            )
        return entries

    def _label_entries(self, labeled: Array) -> list[_Entries]:
        """Those of yes-or-no labels, and of the labels that corrections take back."""
        entries = [self._confusion(self.label, self._events(labeled))] if labeled.any() else []
        if self.previous_label is not None and self.amount_label is None and not self._is_uncorrected.all():
            entries.append(self._confusion(self.previous_label, -self._events(~self._is_uncorrected)))
        return entries

    def _confusion(self, label: Array, people: Array) -> _Entries:
        """A row with no label adds zero, wherever it goes."""
        shift = (label == 1) * np.int8(c.FN - c.TN) + self.decision
        return _Entries(shift, self._people(c.TN, people))

    def _people(self, column: int, people: Array) -> dict[int, Array]:
        """A column that counts people, and its twins if the rows have weights."""
        if self.weight is None:
            return {column: people}
        weights = people * self.weight
        sums = {column: people, int(c.WITH_WEIGHT[column]): people, int(c.WEIGHT[column]): weights}
        if column in c.OUTCOMES:
            sums[int(c.WEIGHT_SQ[column])] = weights * self.weight
        return sums

    def _score_sums(self, scores: Array, labeled: Array) -> dict[int, Array]:
        scored, values = _present(self.decision_counts, scores)
        weights = self._weighted(scored)
        sums = self._people(c.N_SCORED, scored)
        sums |= {c.SUM_SCORE: weights * values, c.SUM_SCORE_SQ: weights * values**2}
        if labeled.any():
            probabilities = self._events(self._is_uncorrected & labeled & (scores >= 0) & (scores <= 1))
            sums |= self._people(c.N_PROBA, probabilities)
            sums[c.SUM_PROBA] = self._weighted(probabilities) * values
        return sums

    def _amount_sums(self, amounts: Array) -> dict[int, Array]:
        counts, values = _present(self.decision_counts, amounts)
        weights = self._weighted(counts)
        weighted = weights * values
        sums = {
            c.N_AMOUNTS: counts,
            c.AMOUNT_WEIGHT: weights,
            c.SUM_AMOUNT: weighted,
            c.SUM_AMOUNT_SQ: weighted * values,
            **self._influence(c.AMOUNT_INFLUENCE, weights, values),
        }
        if self.amount_label is not None:
            sums |= self._error_sums(amounts - self.amount_label, sign=1)
        return sums

    def _error_sums(self, errors: Array, sign: int) -> dict[int, Array]:
        counts = sign * self._events(~np.isnan(errors))
        weights = self._weighted(counts)
        values = np.nan_to_num(errors)
        squares = weights * values * values
        return {
            c.N_ERRORS: counts,
            c.ERROR_WEIGHT: weights,
            c.SUM_ERROR: weights * values,
            c.SUM_ERROR_SQ: squares,
            c.SUM_ERROR_CUBE: squares * values,
            c.SUM_ABS_ERROR: weights * np.abs(values),
            **self._influence(c.ERROR_INFLUENCE, weights, values),
        }

    def _influence(self, columns: tuple[int, ...], weights: Array, values: Array) -> dict[int, Array]:
        """What the variance of a weighted mean rests on, even where the weights go with the values."""
        if self.weight is None:
            return {}
        squares = weights * self.weight
        return {column: squares * values**power for power, column in enumerate(columns)}

    def _events(self, chosen: Array) -> Array:
        """How many events each chosen row adds, and zero for the other rows."""
        amounts = (
            chosen.astype(float) if self.multiplicity is None else np.where(chosen, self.multiplicity, 0.0)
        )
        return amounts if self.revision is None else np.where(self.revision == RETRACTED, -amounts, amounts)


def _present(counts: Array, values: Array) -> tuple[Array, Array]:
    """Both are zero where the value is NaN."""
    is_missing = np.isnan(values)
    if not is_missing.any():
        return counts, values
    return np.where(is_missing, 0.0, counts), np.where(is_missing, 0.0, values)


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
