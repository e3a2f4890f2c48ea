"""The rows of work that kernels read, and how the arguments of a batch become them."""

import struct
from typing import Any, NamedTuple

import numpy as np

from streamfair._columns.arrays import Array, map_distinct
from streamfair.base.groups import NO_GROUP
from streamfair.base.jit import kernel
from streamfair.base.tables import Columns, aligned, columns_of
from streamfair.base.validation import MAX_WEIGHT, within
from streamfair.errors import InputError
from streamfair.metrics.inputs import OUTCOMES, outcome

MISSING = -1  # a label, a decision or an origin that a row does not have

# A kernel fills in `score`, `proba` and, where it is missing, `decision`.
EVENT = np.dtype(
    [
        ("weight", "f8"),
        ("origin", "i8"),  # the earlier row whose decision this one repeats
        ("group", "i4"),
        ("label", "i1"),
        ("decision", "i1"),
        ("observe", "?"),  # whether the decision is new to the parity feedback
        ("production", "i1"),  # what the stream's own model decided
        ("blur", "f8"),  # for a probable group, the share of a true gap that `group` hides
        ("score", "f8"),
        ("proba", "f8"),
    ],
    align=True,
)
EVENT_UP_TO_SCORE = struct.Struct("dqibb?bdd")  # for one event, this is quicker than NumPy
# An event that only asks for a decision, and changes no state.
QUESTION = np.array([(1, MISSING, NO_GROUP, MISSING, MISSING, False, MISSING, 0, 0, 0)], EVENT).tobytes()


class Batch(NamedTuple):
    """The checked arguments of `step_many`: the features, an `EVENT` for each row, and the groups or None."""

    columns: Columns
    events: Array
    group: Any


def new_events(n: int) -> Array:
    """`n` events that only ask for a decision."""
    return np.frombuffer(bytearray(QUESTION) * n, EVENT)


def batch(
    X: Any,
    y: Any = None,
    group: Any = None,
    served: Any = None,
    origin: Any = None,
    w: Any = None,
    production: Any = None,
) -> Batch:
    """Check the arguments of `step_many`. The events' groups are left for the estimator to fill in."""
    columns = columns_of(X)
    others = {"y": y, "group": group, "served": served, "origin": origin, "w": w, "production": production}
    given, n = aligned(columns, others)
    events = new_events(n)
    if y is not None:
        events["label"] = encode_binaries(given["y"], "label")
    if served is not None:
        events["decision"] = encode_binaries(given["served"], "served decision")
    if production is not None:
        events["production"] = encode_binaries(given["production"], "production decision")
    if origin is not None:
        events["origin"] = given["origin"]
        if (events["origin"] >= np.arange(n)).any():
            raise InputError("Each origin must be the index of an earlier row of the same batch, or -1.")
    if w is not None:
        events["weight"] = given["w"]
        if not ((events["weight"] >= 0) & (events["weight"] <= MAX_WEIGHT)).all():
            raise InputError(f"Each weight must be from 0 to {MAX_WEIGHT:g}.")
    events["observe"] = (events["decision"] < 0) & (events["origin"] < 0)
    return Batch(columns, events, given.get("group"))


def rebased(events: Array, start: int, stop: int) -> Array:
    """A view of some rows as a batch of their own, once the rows before them have been decided.

    A row whose origin lies before `start` takes that row's decision, as if it had been served.
    """
    part = events[start:stop]
    if start and part["origin"].max() >= 0:
        is_earlier = (part["origin"] >= 0) & (part["origin"] < start)
        part["decision"][is_earlier] = events["decision"][part["origin"][is_earlier]]
        part["origin"] = np.maximum(part["origin"] - start, MISSING)
    return part


def decisions_of(events: Array, fresh: Array) -> Array:
    """The decision of each row: the one that it repeats if it is a late label, and else the `fresh` one."""
    decisions = np.where(events["decision"] >= 0, events["decision"] == 1, fresh)
    for row in np.flatnonzero(events["origin"] >= 0):
        decisions[row] = decisions[events["origin"][row]]
    return decisions


def encode_binary(value: Any, role: str) -> int:
    """A label or a decision as 0 or 1, or as `MISSING`. It is read as a monitor reads a label."""
    code = OUTCOMES.get(value)
    if code is not None:
        return code
    try:
        return outcome(value, "label")
    except InputError:
        raise InputError(
            f"The {role} is {value!r}. Pass True when it is favorable and False when it is not."
        ) from None


def encode_binaries(column: Any, role: str, coded: bool = True) -> Array:
    """`encode_binary` for a column. -1 is missing in int8 or when `coded`. Elsewhere it might be a class."""
    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype in (np.bool_, np.int8):
        codes = np.asarray(column).view(np.int8)
        if within(codes, MISSING, 1):
            return codes

    def encode(value: Any) -> int:
        return MISSING if coded and type(value) is int and value == MISSING else encode_binary(value, role)

    return map_distinct(column, encode, np.int8)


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
