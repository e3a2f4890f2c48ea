"""Gather single events, so that they too are counted in batches."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.covariates import Covariate
from streamfair._columns.features import read_feature
from streamfair._columns.shares import PROBABLE
from streamfair.errors import InputError
from streamfair.metrics import EventBatch, inputs
from streamfair.metrics.batch import KINDS, NO_PERSON
from streamfair.metrics.counts import round_scores
from streamfair.monitor.amounts import with_amounts
from streamfair.monitor.sizes import SizeBuffer
from streamfair.monitor.tracker import Tracker

_N_MEASURES = 4
CAPACITY = 65_536  # events
_MAX_KNOWN = 10_000  # values of one attribute whose rows are kept at hand

# An event's outcome number is its row in `KINDS`.
_MEASURED = len(KINDS)  # is added to the number of an event that has a score, a time or a person
_OUTCOME_BITS = (2 * _MEASURED).bit_length()
_ROW_BITS = 14  # which hold far more rows than an attribute can have


def _outcome_number(late: int, decision: int, label: int) -> int:
    number: int = KINDS.tolist().index([late, label, decision])
    return number


_DECISIONS = {0: 0, 1: 1, None: 1}  # An event with only an amount is counted as a favorable decision.
# Looking an event up here, by late, decision and label, also checks the usual values of all three.
OUTCOME_NUMBERS: list[dict[Any, dict[Any, int]]] = [
    {
        decision: {label: _outcome_number(late, number, code) for label, code in inputs.OUTCOMES.items()}
        for decision, number in _DECISIONS.items()
    }
    for late in (0, 1)
]


class EventBuffer:
    """Events as one number each. Its lowest bits are the outcome number, and then comes each attribute's row.

    `known_rows` has rows that are shifted into their place. Appending to a list is atomic, so any thread may
    read those and append to `numbers` without a lock. The methods need the monitor's.
    """

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._shifts = {name: _OUTCOME_BITS + _ROW_BITS * i for i, name in enumerate(tracker.spec.columns)}
        self._dtype = np.int64 if max(self._shifts.values()) + _ROW_BITS < 64 else object
        self._measures: list[float] = []  # of each measured event: its score, time, amount and amount's label
        self._persons: list[int] = []  # and the hash of its person
        self._described: list[Any] = []  # and its covariates, in the order of `_covariates`
        self._covariates = tracker.spec.covariates
        self.sizes = SizeBuffer(tracker.spec.probable)
        self.known_rows: list[tuple[str, dict[Any, int]]] = [(name, {}) for name in tracker.spec.columns]
        self.numbers: list[int] = []

    def __len__(self) -> int:
        return len(self.numbers)

    def count_in(self, tracker: Tracker) -> None:
        """Go on with a copy of the tracker, in which every group has the same row."""
        self._tracker = tracker

    def encode(self, late: bool, decision: Any, label: Any, groups: Mapping[str, Any]) -> int:
        """The number of an event with a value that is not at hand, such as a new group."""
        number = _DECISIONS[None] if decision is None else inputs.outcome(decision, "decision")
        event = _outcome_number(bool(late), number, inputs.outcome(label, "label"))
        if any(name not in groups for name, _ in self.known_rows):
            self._tracker.spec.check_attributes(groups)
        for name, known in self.known_rows:
            value = PROBABLE if name in self._tracker.spec.probable else groups.get(name)
            index = self._tracker.attributes[name].groups
            value = index.hashable(value)
            try:
                row = index[value] << self._shifts[name]
            except TypeError:
                kind = type(value).__name__
                raise InputError(
                    f"The group of {name!r} is a {kind}. Give a value, a list or None."
                ) from None
            if len(known) < _MAX_KNOWN:
                known[value] = row
            event += row
        return event

    def append_measured(self, event: int, measures: tuple[float, float, float, float], person: int) -> None:
        self._measures += measures
        self._persons.append(person)
        self.numbers.append(event + _MEASURED)

    @property
    def n_measured(self) -> int:
        return len(self._persons)

    def describe(self, values: Mapping[str, Any]) -> None:
        """Give the covariates of the measured event that is appended next."""
        self._described += [read_feature(values.get(name)) for name in self._covariates]

    def flush(self) -> None:
        """Count the events in the tracker."""
        n_numbers = len(self.numbers)  # Other threads may be adding more.
        if not n_numbers:
            return
        numbers = np.fromiter(self.numbers, self._dtype, n_numbers)
        del self.numbers[:n_numbers]
        outcomes = _bits(numbers, 0, _OUTCOME_BITS)
        by_attribute = {name: _bits(numbers, shift, _ROW_BITS) for name, shift in self._shifts.items()}
        if self._measures:
            is_measured = outcomes >= _MEASURED
            batch = self._with_measures(EventBatch.of_kinds(outcomes % _MEASURED), is_measured)
            batch, members = self.sizes.move_to(batch, is_measured)
            for name, column in members.items():
                by_attribute[name] = self._tracker.attributes[name].groups.rows_of(column)
        else:
            batch = EventBatch.of_kinds(outcomes)
        self._tracker.add_rows(batch, by_attribute)

    def _with_measures(self, batch: EventBatch, is_measured: Array) -> EventBatch:
        measures = np.full((len(batch), _N_MEASURES), np.nan)
        measures[is_measured] = np.fromiter(self._measures, float, len(self._measures)).reshape(
            -1, _N_MEASURES
        )
        scores, times, amounts, amount_labels = measures.T
        batch = replace(batch, score=None if np.isnan(scores).all() else round_scores(scores), time=times)
        if not np.isnan(amounts).all():
            batch = with_amounts(batch, amounts, amount_labels)
        if any(self._persons):
            persons = np.full(len(batch), NO_PERSON, np.int64)
            persons[is_measured] = self._persons
            batch = replace(batch, person=persons)
        if self._covariates:  # Every event is then a measured one.
            step = len(self._covariates)
            columns = {name: self._described[place::step] for place, name in enumerate(self._covariates)}
            batch = replace(batch, covariates={name: Covariate.read(own) for name, own in columns.items()})
        self._described.clear()
        self._measures.clear()
        self._persons.clear()
        return batch


def _bits(numbers: Array, first: int, n_bits: int) -> Array:
    bits: Array = ((numbers >> first) & (2**n_bits - 1)).astype(np.intp, copy=False)
    return bits
