"""The counts of one model and slice, from format 1 to format 2."""

from collections.abc import Sequence

import numpy as np

from streamfair._columns.times import duration
from streamfair.state.codec import State
from streamfair.state.migrations import alerts

# Format 1 knew its columns only by their places. These are their names in format 2.
_COLUMNS = [
    *("unfavorable", "favorable", "tn", "fp", "fn", "tp"),
    *("n_scored", "sum_score", "sum_score_sq", "n_proba", "sum_proba"),
]
_BUCKETS = 60
_ROWS = 2**16  # in a bucket of format 2
# Each of its windows was a pair, in this order.
_DECISIONS = 0
_LATE_LABELS = 1


def from_format_1(old: State) -> State:
    return {
        "counted": old["counted"],
        "attributes": {name: _attribute(attribute) for name, attribute in old["attributes"].items()},
        "clock": _clock(old, _DECISIONS),
        "label_clock": _clock(old, _LATE_LABELS),
        "alerts": alerts.from_format_1(old["alerts"]),
        "persons": None,
    }


def _attribute(old: State) -> State:
    def windows(side: int) -> State:
        return {name: _window(pair[side]) for name, pair in old["windows"].items()}

    return {
        "columns": _COLUMNS,
        "groups": old["groups"],
        "total": old["total"],
        "decisions": windows(_DECISIONS),
        "late_labels": windows(_LATE_LABELS),
    }


def _window(old: State) -> State:
    """A span of time had a row for every bucket and group, and now has only those in use."""
    if "ring" in old:
        return old
    places, rows = np.nonzero(old["cells"].any(-1))
    return {"codes": old["numbers"][places] * _ROWS + rows, "cells": old["cells"][places, rows]}


def _clock(old: State, side: int) -> State:
    """Each span of time had a clock of its own, which counted that span's buckets."""
    clocks = []
    for attribute in old["attributes"].values():
        for name, pair in attribute["windows"].items():
            if clock := pair[side].get("clock"):
                step = duration(name) / _BUCKETS
                latest = np.array([max(clock["now"], clock["recent"][-1]) * step])
                clocks.append(
                    {"settled": clock["now"] * step, "recent": latest[np.isfinite(latest)], "unsettled": 0}
                )
    return latest_clock(clocks)


def latest_clock(clocks: Sequence[State]) -> State:
    unset = {"settled": -np.inf, "recent": np.zeros(0), "unsettled": 0}
    return max(clocks, key=lambda clock: clock["recent"].max(initial=-np.inf), default=unset)
