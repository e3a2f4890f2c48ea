"""Drop repeated decisions, and join labels to decisions by id, in either order."""

from collections import Counter
from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamfair.columns import Array, identity, to_list, translate
from streamfair.engine.cases import Case, Cases, Decision
from streamfair.engine.config import Config
from streamfair.engine.privacy import Keys
from streamfair.events.mapping import CATEGORY, GROUP, NUMBER
from streamfair.events.values import TEXT
from streamfair.state import State
from streamfair.times import Clock


class _Late(NamedTuple):
    """A label for a decision that has been counted already, or a correction of one."""

    place: int  # in the merged order
    case: Case
    decision: Decision
    label: int
    previous: int


class Join:
    """Turns decisions and labels into the rows to count.

    The rows have the decisions' columns, plus `key`. When labels came late they also have `late`,
    `previous` and `decided_at` (see `Rows`), and `served`, `served_score` and `origin` for the learner.
    """

    def __init__(self, config: Config, cases: Cases, keys: Keys, tally: Counter[str], saved: State) -> None:
        self._keys, self._tally, self._retention = keys, tally, config.retention
        self._labeled = config.labels is not None
        self._cases = cases
        self._clock = Clock()
        if saved:
            self._clock.restore(saved["clock"])
        features = config.shadow.features if config.shadow else ()
        self._types = {GROUP + name: TEXT for name in config.groups} | {"slice": TEXT}
        self._types |= {NUMBER + path: pa.float64() for path in features}
        self._types |= {CATEGORY + path: TEXT for path in features}
        # The order of a stored decision's details. It only grows, so that older ones stay readable.
        self._layout = list(dict.fromkeys(["time", *saved.get("layout", ()), *self._types]))
        # What another learner decided is of no use to this one.
        self._learner = config.shadow.model if config.shadow else None
        self._served_since = saved["since"] if saved.get("learner", 0) == self._learner else self._cases.count
        self._made: list[Decision] = []
        # A whole file need not be in order of time, so a later row ends no retention for an earlier one.
        self.unordered = False

    def __call__(self, decisions: pa.Table | None, labels: pa.Table | None) -> tuple[pa.Table | None, Array]:
        """The rows to count, and the times of the decisions that were repeats."""
        parts = [part for part in (decisions, labels) if part is not None]
        n = 0 if decisions is None else len(decisions)
        turn, stamps, times, values = (
            np.concatenate([part[name].to_numpy() for part in parts])
            for name in ("turn", "record_time", "time", "label")
        )
        stamps = np.where(np.isnan(stamps), times, stamps)
        order = np.argsort(turn, kind="stable")
        # Only decisions move the clock, so labels that are read ahead of them wait as long as it takes.
        readings = np.concatenate([[self._clock.now], self._clock.advance(stamps[:n])])
        now = readings[np.cumsum(order < n)]
        until = np.maximum(now, stamps[order]) + self._retention
        now = np.minimum(now, stamps[order]) if self.unordered else now
        keys = [key for part in parts for key in self._keys.of_ids(part["id"])]
        made = [] if decisions is None else list(self._decisions(decisions))
        people = self._keys.of_people(parts[0]["person"]) if "person" in parts[0].column_names else None
        self._cases.load(keys)

        kept: list[tuple[int, int, int]] = []  # the place, row and case number of each new decision
        late: list[_Late] = []
        known, arrived, values = self._cases.open, times.tolist(), values.tolist()
        for place, (row, time, end) in enumerate(
            zip(order.tolist(), now.tolist(), until.tolist(), strict=True)
        ):
            case = known.get(keys[row])
            if case is None or case.until < time:
                case = self._cases.create(keys[row], end)
            if row >= n:
                late += self._label(place, case, values[row], arrived[row])
                continue
            body, decision = case.body, made[row]
            if body.decisions and self._repeats(decision, body.decisions):
                continue
            if body.label >= 0:
                values[row] = body.first_label
                self._tally["joined"] += not body.decisions
                if body.label != body.first_label:
                    late.append(_Late(place, case, decision, body.label, body.first_label))
            body.decisions.append(decision)
            case.until, case.person = max(case.until, end), people[row] if people else None
            kept.append((place, row, case.number))

        places, rows, numbers = np.array(kept, np.int64).reshape(-1, 3).T
        self._made = [made[row] for row in rows.tolist()]
        repeated = np.delete(times[:n], rows)
        if decisions is None:
            return self._with_late(None, places, late), repeated
        label = pa.array(np.array(values, np.int8)[rows])
        fresh = decisions.take(rows) if len(repeated) else decisions
        fresh = (
            fresh.drop_columns("label").append_column("label", label).append_column("key", pa.array(numbers))
        )
        return self._with_late(fresh, places, late), repeated

    def _decisions(self, events: pa.Table) -> Iterator[Decision]:
        def column(name: str) -> Any:
            return to_list(events[name]) if name in events.column_names else repeat(None, len(events))

        sliced = "slice" in events.column_names
        slices = translate(events["slice"], identity, object).tolist() if sliced else repeat(None)
        details = zip(*map(column, self._layout), strict=True) if self._labeled else repeat(None)
        return map(Decision, slices, column("decision"), column("score"), column("label"), details)

    def _repeats(self, new: Decision, earlier: list[Decision]) -> bool:
        for old in earlier:
            if old.slice == new.slice:
                # By their text, so that two absent scores (NaN) are equal.
                self._tally["conflicts"] += len({(d.decision, str(d.score), d.label) for d in (old, new)}) > 1
                return True
        return False

    def _label(self, place: int, case: Case, label: int, time: float) -> list[_Late]:
        body, previous = case.body, case.body.label
        if label == previous:
            self._tally["duplicate"] += 1
            return []
        # A decision stored before the config had [labels] kept no groups to file a label under.
        decisions = [decision for decision in body.decisions if decision.details]
        body.label = label
        if previous >= 0:
            self._tally["corrected"] += 1
        else:
            body.first_label = label
            self._tally["joined" if decisions else "orphaned"] += bool(body.decisions)
            for decision in decisions:
                decision.labeled_at = time
        return [_Late(place, case, decision, label, previous) for decision in decisions]

    def _with_late(self, fresh: pa.Table | None, places: Array, late: list[_Late]) -> pa.Table | None:
        if not late:
            return fresh
        stored = [item.decision for item in late]
        width = len(self._layout)
        details = zip(*((*(d.details or ()), *repeat(None, width))[:width] for d in stored), strict=True)
        columns = dict(zip(self._layout, details, strict=True))
        decided_at = np.array(columns["time"])
        arrival = np.array([d.labeled_at for d in stored], float)
        order = np.argsort(np.concatenate([places, [item.place for item in late]]), kind="stable")
        row_of = dict(zip(map(id, self._made), np.argsort(order).tolist(), strict=False))
        served = [item.decision.served if item.case.number >= self._served_since else -1 for item in late]
        table = pa.table(
            {name: pa.array(columns[name], kind) for name, kind in self._types.items()}
            | {
                "decision": pa.array([d.decision for d in stored], pa.int8()),
                "score": pa.array([d.score for d in stored], pa.float64()),
                "label": np.array([item.label for item in late], np.int8),
                "previous": np.array([item.previous for item in late], np.int8),
                "key": [item.case.number for item in late],
                "late": ~np.isnan(arrival),
                "time": np.where(np.isnan(arrival), decided_at, arrival),
                "decided_at": decided_at,
                "served": np.array(served, np.int8),
                "served_score": pa.array([d.served_score for d in stored], pa.float64()),
                "origin": [row_of.get(id(d), -1) for d in stored],
            }
        )
        if fresh is None:
            return table
        none = np.full(len(fresh), -1, np.int8)
        defaults = {"previous": none, "served": none, "origin": none.astype(int), "late": none > 0}
        for name, values in (defaults | {"decided_at": fresh["time"].to_numpy()}).items():
            fresh = fresh.append_column(name, pa.array(values))
        return pa.concat_tables([fresh, table], promote_options="default").take(order)

    def serve(self, decisions: Array, scores: Array) -> None:
        """Remember what the learner made of the last call's new decisions, for when their labels come."""
        if self._labeled:
            for made, decision, score in zip(self._made, decisions.tolist(), scores.tolist(), strict=True):
                made.served, made.served_score = decision, score

    def save(self) -> State:
        self._cases.save(-np.inf if self.unordered else self._clock.now)
        return {
            "count": self._cases.count,
            "clock": self._clock.state(),
            "layout": self._layout,
            "learner": self._learner,
            "since": self._served_since,
        }
