"""What a Spark monitor keeps of its own, from format 1 to format 2.

The Parquet folders are out of reach here. So the step leaves notes in the state, with which the runner
rewrites the folders when it next starts, by `event_columns`, `former_retention` and `entries.py`.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from streamfair.state.codec import State

_EVENT_COLUMNS = {"id": "hash", "turn": "watermark"}
_HELD_COLUMNS = {"previous": "previous_label", "weight": "multiplicity", "since": "held_since"}
_GROUP = "group:"


def from_format_1(old: State, new: State, matching: State) -> State:
    """The whole checkpoint. `new` is what all runners share, and `matching` the join's state, in format 2."""
    # Spark never used fields.person, and now refuses it. So it must be free to go.
    meaning = {name: section for name, section in new["meaning"].items() if name != "fields.person"}
    return new | {"meaning": meaning, "spark": _runner(old, new["monitors"], matching)}


def _runner(old: State, monitors: State, matching: State) -> State:
    own = old["spark"]
    plan = own["plan"]
    events = {
        name: {"n_rows": n_rows, "joined_before": joined_before, "last_watermark": last}
        for name, (n_rows, joined_before, last) in plan["events"].items()
    }
    join_clock = plan["join"]["clock"]
    # The held counts are ahead of the monitors' clock, and reach as far as the partitions do.
    reached = [event_time for (source, _), (_, event_time) in own["reached"].items() if source == "source"]
    label_clocks = [tracker["label_clock"] for tracker in monitors["trackers"].values()]
    return {
        "batch": own["batch"],
        "partitions": {
            partition: {"watermark": watermark, "event_time": event_time, "unconfirmed": None}
            for partition, (watermark, event_time) in own["reached"].items()
        },
        "counter": {
            "held": _held(own["held"]) if own["held"] else None,
            "decision_clock": _clock([monitors["clock"]], reached),
            "label_clock": _clock(label_clocks),
        },
        "jobs": {
            "folders": {
                "format": 1,
                "events": events,
                "entries": plan["cases"],
                "next_number": own["batch"] + 1,
            },
            "carried": [name for name in plan["join"]["layout"] if name != "time"],
            "matching": matching,
            "time": {"clock": matching["clock"], "last_time": None},
            "closed_before": -np.inf,
            "format_1": {
                "groups": _groups(old),
                "now": max(join_clock["now"], *join_clock["recent"]),
                "layout": plan["join"]["layout"],
            },
        },
    }


def _held(data: bytes) -> bytes:
    table = pa.ipc.open_stream(data).read_all().drop_columns(["bucket", "day"]).rename_columns(_HELD_COLUMNS)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def _clock(clocks: Sequence[State], later_times: Sequence[float] = ()) -> State:
    times = np.sort(np.concatenate([np.array(later_times), *(clock["recent"] for clock in clocks)]))
    settled = max((clock["settled"] for clock in clocks), default=-np.inf)
    return {"clock": {"settled": settled, "recent": times, "unsettled": 0}, "last_time": None}


def _groups(old: State) -> list[str]:
    """The columns of the groups, ending with those of the last config in its order."""
    for monitor in old["monitors"].values():
        return [_GROUP + name for name in monitor["attributes"] if f"groups.{name}" in old["meaning"]]
    return [name for name in old["spark"]["plan"]["join"]["layout"] if name.startswith(_GROUP)]


def event_columns(columns: Sequence[str], notes: State) -> dict[str, str]:
    """The new names of the columns of a folder of waiting events, in which groups went by number."""
    numbered = [name for name in columns if name.startswith("group")]
    return _EVENT_COLUMNS | dict(zip(numbered, notes["groups"][-len(numbered) :], strict=True))


def former_retention(last_end: float | None, notes: State, retention: float) -> float:
    """The seconds to take off an entry's `until` to get its `seen_at`.

    Format 1 stored when each retention ends, but not how long it was. The last decision's ends at `last_end`,
    about one retention after the join's time. It is held to today's `retention`, so that no entry ends sooner
    than it would have.
    """
    if last_end is None:
        return retention
    return float(np.clip(last_end - notes["now"], 0, retention))
