"""A service's state file, from format 1 to format 2."""

import sqlite3

import numpy as np

from streamfair._columns.times import DAY
from streamfair.state.codec import State
from streamfair.state.migrations import entries, estimators, monitor, spark

_TABLE_CHANGES = (
    "ALTER TABLE counts RENAME COLUMN scored TO n_scored",
    "ALTER TABLE counts RENAME COLUMN score TO sum_score",
    "ALTER TABLE counts RENAME COLUMN square TO sum_score_sq",
    "ALTER TABLE counts RENAME COLUMN probable TO n_proba",
    "ALTER TABLE counts RENAME COLUMN probability TO sum_proba",
    "ALTER TABLE scores ADD COLUMN thinned INTEGER DEFAULT 0",
    "CREATE INDEX scores_to_thin ON scores (day) WHERE thinned = 0",
)
_LEARNER_KEYS = ("group", "type", "name", "features", "preprocess")


def from_format_1(db: sqlite3.Connection, old: State) -> State:
    for statement in _TABLE_CHANGES:
        db.execute(statement)
    join = _join(db, old) if old.get("join") else {}
    entries.table_from_format_1(db, old["join"]["layout"] if join else [], _retention(db, old) if join else 0)
    if not old:
        return {}
    trackers = {key: monitor.from_format_1(state) for key, state in old["monitors"].items()}
    new = {
        "runner": "spark" if "spark" in old else None,
        "meaning": {name: _meaning(name, section) for name, section in old["meaning"].items()},
        "accounts": {
            "tally": old["tally"],
            "joins": old["joins"],
            "recent": old["recent"],
            "last_event_time": old["last_event_time"],
            "last_read_at": old["last_read_at"],
        },
        "monitors": {
            "slices": old["slices"],
            "trackers": trackers,
            "clock": monitor.latest_clock([tracker["clock"] for tracker in trackers.values()]),
        },
        "sources": old["sources"],
    }
    if "spark" in old:
        return spark.from_format_1(old, new, join_from_format_1(old["spark"]["plan"]["join"], old["meaning"]))
    return new | {"join": join, "people": old["people"], "learner": _learner(old)}


def _retention(db: sqlite3.Connection, old: State) -> float:
    """Format 1 stored when each id's retention ends, but not how long that retention was.

    The newest decision's ends one retention after a time that is at most the join's latest. So this is never
    too long, and no id is dropped sooner than it would have been.
    """
    newest = db.execute("SELECT until FROM cases WHERE NOT waiting ORDER BY number DESC LIMIT 1").fetchone()
    if "labels" not in old["meaning"]:
        return DAY
    if newest is None:
        return 0
    clock = old["join"]["clock"]
    return float(max(newest[0] - max(clock["now"], *clock["recent"]), 0))


def join_from_format_1(old: State, meaning: State) -> State:
    """The state of the label join, wherever its entries are kept."""
    recent = old["clock"]["recent"]
    return {
        "next_number": old["count"],
        "clock": {"settled": old["clock"]["now"], "recent": recent[np.isfinite(recent)], "unsettled": 0},
        "slices": list(meaning["fields.slice"]),
        "learner": old["learner"],
        "served_from": old["since"],
    }


def _join(db: sqlite3.Connection, old: State) -> State:
    with_people = None
    if "fields.person" in old["meaning"]:
        first = db.execute("SELECT min(number) FROM cases WHERE person IS NOT NULL").fetchone()[0]
        with_people = old["join"]["count"] if first is None else first
    return {
        "matching": join_from_format_1(old["join"], old["meaning"]),
        "store": {"people_from": with_people},
    }


def _meaning(name: str, section: State) -> State:
    """Format 1 held the learner's whole table, as it was written."""
    if name in ("labels", "people"):
        return section | {"where": section["where"] or None}
    if not name.startswith("learner "):
        return section
    return {
        "type": section.get("type", "fair-boosting"),
        "preprocess": section.get("preprocess"),
        "group": section["group"],
        "features": section.get("features", []),
    }


def _learner(old: State) -> State:
    learner: State = old["learner"]
    if not learner:
        return {}
    table = old["meaning"][f"learner {learner['model']!r}"]
    options = {key: value for key, value in table.items() if key not in _LEARNER_KEYS}
    kind = table.get("type", "fair-boosting")
    return estimators.shadow_from_format_1(learner | {"options": options}, kind, table.get("preprocess"))
