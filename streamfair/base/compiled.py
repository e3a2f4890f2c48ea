"""The Python shell around a kernel: every method fills in events and calls the same compiled loop."""

import abc
import struct
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.encoding import MAX_GROUPS, Columns, Features, Groups, as_key
from streamfair.base.jit import kernel
from streamfair.base.learner import ABSENT, EVENT, MAX_WEIGHT, Learner, batch, encode_binary
from streamfair.base.storage import restore_array
from streamfair.errors import InputError
from streamfair.state import State

_LAYOUT = struct.Struct("dqibb?d")  # an EVENT, up to its score
_write_event = _LAYOUT.pack_into


@kernel
def write_result(events: Array, i: int, score: float, proba: float) -> Any:
    """Write row `i`'s results, and its decision unless that was served earlier. Return the row."""
    event = events[i]
    event["score"] = score
    event["proba"] = proba
    if event["origin"] >= 0:
        event["decision"] = events[event["origin"]]["decision"]
    elif event["decision"] < 0:
        event["decision"] = proba > 0.5
    return event


def within(indexes: Array, low: int, high: int) -> bool:
    return bool(((indexes >= low) & (indexes <= high)).all())


def check_choice(name: str, value: Any, choices: Iterable[Any]) -> None:
    if value not in list(choices):
        raise InputError(f"{name} is {value!r}. Choose one of {', '.join(map(repr, choices))}.")


def check_range(name: str, value: Any, low: float, high: float) -> None:
    kind = int | np.integer if isinstance(low, int) else int | float | np.number
    if not (isinstance(value, kind) and low <= value <= high):
        noun = "whole number" if isinstance(low, int) else "number"
        raise InputError(f"{name} is {value!r}. Choose a {noun} from {low:g} to {high:g}.")


class CompiledLearner(Learner):
    """A learner whose state is a few named arrays. Its kernel returns the last event's `proba`."""

    def __init__(self, arrays: dict[str, Array]) -> None:
        self._arrays = arrays
        self._groups = Groups()
        self._event = bytearray(EVENT.itemsize)  # quicker to write to than an array
        self._bound: Callable[[], float] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_bound": None}

    @abc.abstractmethod
    def _run_one(self, x: Features, group: Any, label: int, decision: int, observe: bool, w: float) -> float:
        """Run the kernel on one event."""

    @abc.abstractmethod
    def _run_many(self, columns: Columns, events: Array, group: Any) -> None:
        """Run the kernel on a batch, filling in `events`."""

    def _set_event(
        self, group: Any, label: int, decision: int, observe: bool, w: float, score: float = 0.0
    ) -> None:
        code = self._groups.get(group, -1)
        if code < 0 and group is not None and (observe or label >= 0):
            code = self._groups.admit(group)
        _write_event(self._event, 0, w, -1, code, label, decision, observe, score)

    def _last_score(self) -> float:
        return float(_LAYOUT.unpack_from(self._event)[-1])

    def _set_groups(self, events: Array, group: Any) -> None:
        if group is not None:
            acts = events["observe"].any() or (events["label"] >= 0).any()
            events["group"] = self._groups.codes(group, admit=bool(acts))

    def learn_one(
        self, x: Features, y: Any, *, group: Any = ABSENT, decision: Any = None, w: float = 1.0
    ) -> None:
        label = y if type(y) is bool else encode_binary(y, "label")
        served = -1 if decision is None else encode_binary(decision, "decision")
        if not 0 <= w <= MAX_WEIGHT:
            check_range("w", w, 0.0, MAX_WEIGHT)
        self._run_one(x, self._resolve_group(group), label, served, served < 0, w)

    def observe_one(self, x: Features, decision: Any, *, group: Any = ABSENT) -> None:
        self._run_one(x, self._resolve_group(group), -1, encode_binary(decision, "decision"), True, 1.0)

    def score_one(self, x: Features, *, group: Any = ABSENT) -> float:
        self._run_one(x, self._resolve_group(group), -1, -1, False, 1.0)
        return self._last_score()

    def predict_one(self, x: Features, *, group: Any = ABSENT) -> bool:  # type: ignore[override]
        return self._run_one(x, self._resolve_group(group), -1, -1, False, 1.0) > 0.5

    def predict_proba_one(self, x: Features, *, group: Any = ABSENT) -> dict[Any, float]:  # type: ignore[override]
        proba = self._run_one(x, self._resolve_group(group), -1, -1, False, 1.0)
        return {False: 1 - proba, True: proba}

    def proba_many(self, X: Any, *, group: Any = ABSENT) -> Array:
        group = self._resolve_group(group)
        columns, events = batch(X, group=group)
        events["observe"] = False
        self._run_many(columns, events, group)
        return events["proba"].copy()

    def step_many(
        self, X: Any, y: Any, *, group: Any = ABSENT, served: Any = None, origin: Any = None, w: Any = None
    ) -> tuple[Array, Array]:
        group = self._resolve_group(group)
        columns, events = batch(X, y, group, served, origin, w)
        self._run_many(columns, events, group)
        return events["decision"] == 1, events["score"].copy()

    def _params_signature(self) -> list[Any]:
        plain = {name: value for name, value in self._get_params().items() if not isinstance(value, tuple)}
        return [type(self).__name__, plain]

    def _indexes_valid(self) -> bool:
        """Whether every index in the arrays is in range, which kernels take for granted."""
        return len(self._groups) <= MAX_GROUPS

    def state(self) -> State:
        return {
            "recipe": self._params_signature(),
            "groups": list(self._groups),
            "arrays": dict(self._arrays),
        }

    def restore(self, state: State) -> None:
        if state.get("recipe") != self._params_signature():
            raise InputError(
                f"The state was saved by {state.get('recipe')}, not by {self._params_signature()}. "
                "Restore it into a model with the same parameters, or start afresh."
            )
        for name, live in self._arrays.items():
            restore_array(live, state["arrays"][name], name)
        self._groups = Groups((as_key(group), code) for code, group in enumerate(state["groups"]))
        if len(self._groups) != len(state["groups"]) or not self._indexes_valid():
            raise InputError("The saved model is damaged. Restore an earlier copy, or start afresh.")
