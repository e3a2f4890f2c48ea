"""The Python shell around a kernel: every method fills in events and calls the same compiled loop."""

import abc
from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.encoding import Encoder
from streamfair.base.events import EVENT, EVENT_UP_TO_SCORE, MISSING, batch, encode_binary
from streamfair.base.groups import Groups
from streamfair.base.learner import ABSENT, Learner
from streamfair.base.probabilities import Probabilities
from streamfair.base.storage import damaged, restore_array
from streamfair.base.tables import Columns, Features
from streamfair.base.validation import MAX_WEIGHT, check_weight
from streamfair.state import State

REVIEW_EVERY = 1_000
_write_event = EVENT_UP_TO_SCORE.pack_into


class CompiledLearner(Learner):
    """A learner that does all of its work in one kernel, which returns the last event's `proba`.

    A subclass gives `_run_one`, which writes `_event` with `_set_event`, and `_run_many`.
    """

    def __init__(self) -> None:
        self._encoder = Encoder()
        self._groups = Groups()
        self._until_review = REVIEW_EVERY
        self._event = bytearray(EVENT.itemsize)  # quicker to write to than an array

    @abc.abstractmethod
    def _run_one(
        self,
        x: Features,
        group: Any,
        label: int,
        decision: int,
        observe: bool,
        w: float,
        production: int = MISSING,
    ) -> float:
        """Run the kernel on one event."""

    @abc.abstractmethod
    def _run_many(self, columns: Columns, events: Array, group: Any) -> None:
        """Run the kernel on a batch, filling in `events`."""

    def _set_event(
        self,
        group: Any,
        label: int,
        decision: int,
        observe: bool,
        w: float,
        production: int,
        score: float = 0.0,
    ) -> None:
        code = self._groups.remembered.get(group)
        if code is None:
            if isinstance(group, Probabilities):
                self._set_event(None, label, decision, observe, w, production, score)
                self._set_groups(np.frombuffer(self._event, EVENT), group)
                return
            code = self._groups.admit(group) if observe or label >= 0 else self._groups.find(group)
        _write_event(self._event, 0, w, MISSING, code, label, decision, observe, production, 0.0, score)

    def _last_score(self) -> float:
        return float(EVENT_UP_TO_SCORE.unpack_from(self._event)[-1])

    def _set_groups(self, events: Array, group: Any) -> None:
        if group is not None:
            changes_state = events["observe"].any() or (events["label"] >= 0).any()
            events["group"] = self._groups.codes(group, admit=bool(changes_state))

    def learn_one(
        self, x: Features, y: Any, *, group: Any = ABSENT, decision: Any = None, w: float = 1.0
    ) -> None:
        label = y if type(y) is bool else encode_binary(y, "label")
        served = MISSING if decision is None else encode_binary(decision, "decision")
        if not 0 <= w <= MAX_WEIGHT:  # tested here first, to save a call
            check_weight(w)
        self._run_one(x, self._learning_group(group), label, served, served < 0, w)
        self._until_review -= 1
        if self._until_review <= 0:
            self._count_toward_review(0)

    def observe_one(self, x: Features, decision: Any, *, group: Any = ABSENT, w: float = 1.0) -> None:
        check_weight(w)
        self._run_one(x, self._learning_group(group), MISSING, encode_binary(decision, "decision"), True, w)
        self._count_toward_review(1)

    def score_one(self, x: Features, *, group: Any = ABSENT) -> float:
        self._run_one(x, self._deciding_group(group), MISSING, MISSING, False, 1.0)
        return self._last_score()

    def predict_one(self, x: Features, *, group: Any = ABSENT) -> bool:  # type: ignore[override]
        return self._run_one(x, self._deciding_group(group), MISSING, MISSING, False, 1.0) > 0.5

    def predict_proba_one(self, x: Features, *, group: Any = ABSENT) -> dict[Any, float]:  # type: ignore[override]
        proba = self._run_one(x, self._deciding_group(group), MISSING, MISSING, False, 1.0)
        return {False: 1 - proba, True: proba}

    def proba_many(self, X: Any, *, group: Any = ABSENT) -> Array:
        columns, events, group = batch(X, group=self._deciding_group(group))
        events["observe"] = False
        self._run_many(columns, events, group)
        return events["proba"].copy()

    def step_many(
        self,
        X: Any,
        y: Any,
        *,
        group: Any = ABSENT,
        served: Any = None,
        origin: Any = None,
        w: Any = None,
        production: Any = None,
    ) -> tuple[Array, Array]:
        columns, events, group = batch(X, y, self._learning_group(group), served, origin, w, production)
        self._run_many(columns, events, group)
        self._count_toward_review(len(events))
        return events["decision"] == 1, events["score"].copy()

    def _count_toward_review(self, n_events: int) -> None:
        self._until_review -= n_events
        if self._until_review <= 0:
            self._until_review = REVIEW_EVERY
            self._review()

    def score_and_learn_one(self, x: Features, group: Any, label: int, w: float) -> float:
        self._run_one(x, group, label, MISSING, label >= 0, w)
        return self._last_score()

    def score_and_learn_many(self, columns: Columns, events: Array, group: Any) -> Array:
        fresh = events.copy()
        fresh["origin"] = MISSING
        fresh["decision"] = MISSING
        fresh["observe"] = events["label"] >= 0
        self._run_many(columns, fresh, group)
        return fresh["score"]

    def _indexes_valid(self) -> bool:
        """Whether every index in the arrays is in range, which kernels take for granted."""
        return True

    def _review(self) -> None:
        """Look at how learning goes, and warn if need be. It is called once in `REVIEW_EVERY` events."""

    def _stored_arrays(self) -> dict[str, Array]:
        """The live arrays of the state, by their stored names. Those by group end with the last group."""
        return {}

    def state(self) -> State:
        return {"groups": self._groups.state(), "arrays": self._stored_arrays()}

    def restore(self, state: State) -> None:
        self._groups.restore(state["groups"])
        for name, live in self._stored_arrays().items():
            restore_array(live, state["arrays"][name], name)
        if not self._indexes_valid():
            raise damaged()
