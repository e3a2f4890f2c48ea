"""All the alerts of one monitor: every rule on every attribute, under one false-alarm budget."""

from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, Protocol

import msgspec
import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.groups import GroupIndex
from streamfair.alerts.breach import BreachTest
from streamfair.alerts.drift import DriftTest
from streamfair.alerts.looks import LOOK, Cutter
from streamfair.alerts.records import Breach, Drift, Moment, Subject, Transition
from streamfair.metrics import Counts, EventBatch, Policy, Rule
from streamfair.metrics import counts as c
from streamfair.metrics.rates import RATES, SELECTIVE
from streamfair.state import State

DRIFT_SHARE = 0.1  # of the budget
MAX_TRANSITIONS = 10_000  # kept for a caller that never drains them
_HELD = 65_536


def _kinds(rows: EventBatch) -> Array:
    """Number each row from 0 to 11 by all that the alerts need to know of it."""
    kinds: Array = (rows.decision + 2 * (rows.label + 1)).astype(np.int16)
    return kinds if rows.late is None else kinds + np.int16(6) * rows.late


def _cells_by_kind() -> Array:
    late, label, decision = np.indices((2, 3, 2)).reshape(3, -1)
    rows, cells = EventBatch(decision, label - 1, late=late > 0), np.zeros((12, c.WIDTH))
    rows.add_to(cells, _kinds(rows))
    return cells


_CELLS = _cells_by_kind()
_LABELING = np.array(
    [_CELLS[:, part].sum(1) for part in ([c.TN, c.FN], [c.TP, c.FP], [c.UNFAVORABLE], [c.FAVORABLE])]
)


class _Attribute(Protocol):
    groups: GroupIndex


class _Batch(NamedTuple):
    kinds: Array
    times: Array  # 0 where unknown
    weights: Array | None
    before: int  # events

    def places(self, rows: Array) -> Array:
        """The event number and the time of some rows. Merged counts all stand at the end of their bucket."""
        if self.weights is not None:
            return np.array([[self.before + self.weights.sum(), self.times.max()]])
        return np.column_stack([self.before + 1 + rows, self.times[rows]])


class _Watch:
    """One rule on one attribute."""

    def __init__(self, rule: Rule, name: str, policy: Policy, chance: float, horizon: int) -> None:
        self.rule, self.name = rule, name
        self._reference, self._min_size = rule.reference or policy.references.get(name), policy.min_group_size
        self._row = -1 if self._reference else None
        # A bit for each kind of row: whether it is a hit, and whether the rate counts it at all.
        self._hit, self._among = (
            int(part @ 2 ** np.arange(12)) for part in RATES[rule.measure].counts(_CELLS)
        )
        self._cutter = Cutter()
        self.breach = BreachTest(chance * (1 - DRIFT_SHARE), horizon)
        self.drift = DriftTest(chance * DRIFT_SHARE, horizon)
        # Evidence carries over a restart only while the question stays the same.
        self.key = msgspec.json.encode(
            [name, rule.name, rule.measure, rule.ratio, rule.difference, self._reference]
        ).decode()

    def add(self, names: list[str], batch: _Batch, codes: Array) -> list[Transition]:
        if self._row == -1:
            self._row = (Counts(tuple(names), _CELLS).find(self._reference) or 1) - c.FIRST_GROUP
        subject = Subject(self.rule, self.name, names[c.FIRST_GROUP :], self._row, max(self._min_size, 1))
        counted = (self._among >> batch.kinds & 1 > 0) & (codes >= c.FIRST_GROUP)
        if not counted.any():
            return []
        cells, weights = 2 * (codes - c.FIRST_GROUP) + (self._hit >> batch.kinds & 1), batch.weights
        rows = None if counted.all() else np.flatnonzero(counted)
        if weights is None:
            looks = self._cutter.cut(cells if rows is None else cells[rows], len(subject.names))
        else:
            looks = self._cutter.whole(cells[counted], len(subject.names), weights[counted])
        changes = []
        for counts, ends in looks:
            places = batch.places(ends if rows is None else rows[ends])
            changes += self.breach.weigh(subject, counts, places) + self.drift.weigh(subject, counts, places)
        return changes

    def state(self) -> State:
        return {"cutter": self._cutter.state(), "breach": self.breach.state(), "drift": self.drift.state()}

    def restore(self, state: State) -> None:
        self._cutter.restore(state["cutter"])
        self.breach.restore(state["breach"])
        self.drift.restore(state["drift"])


class AlertSet:
    """Holds rows back, and weighs them in bulk up to the last whole hundred whenever alerts are read."""

    def __init__(
        self, attributes: Mapping[str, "_Attribute"], policy: Policy, chance: float, horizon: int
    ) -> None:
        pairs = [(rule, name) for name in attributes for rule in policy.rules if chance and rule.covers(name)]
        self._attributes = attributes
        self._watches = [_Watch(rule, name, policy, chance / len(pairs), horizon) for rule, name in pairs]
        self._held: list[dict[str, Array]] = []
        self._holding = 0
        self._now = Moment(0, None)
        self._labeling = np.zeros((len(_LABELING), 1))
        self._transitions: deque[Transition] = deque(maxlen=MAX_TRANSITIONS)
        self.breaches: list[Breach] = []
        self.drifts: list[Drift] = []

    def add(self, rows: EventBatch, codes: Mapping[str, Array]) -> None:
        """Take rows and their groups. Rows with weights are a bucket of merged counts: one look."""
        if not self._watches:
            return
        keep = slice(None) if rows.previous_label is None else rows.is_original
        time = np.broadcast_to(0.0, len(rows)) if rows.time is None else np.nan_to_num(rows.time)
        columns = {"kind": _kinds(rows)[keep], "time": time[keep]}
        acted = (
            columns["kind"]
            if rows.production_decision is None
            else _kinds(replace(rows, decision=rows.production_decision))[keep]
        )
        columns["acted"] = acted
        columns |= {f"group {name}": codes[name][keep].astype(np.int16) for name in self._attributes}
        if not rows.ordered and rows.multiplicity is not None:
            self._weigh(columns, rows.multiplicity[keep])
            return
        self._held.append(columns)
        self._holding += len(columns["kind"])
        if self._holding >= _HELD or len(self._held) >= 10 * LOOK:
            self.settle()

    def due(self, more: int) -> bool:
        """Whether alerts could change if `more` rows were added and weighed."""
        return bool(self._watches) and self._holding + more >= LOOK

    def settle(self) -> None:
        if not self._held:
            return
        held, *more = self._held
        if more:
            held = {name: np.concatenate([part[name] for part in self._held]) for name in held}
        whole = self._holding // LOOK * LOOK
        self._holding -= whole
        self._held = [{name: column[whole:].copy() for name, column in held.items()}] if self._holding else []
        self._weigh({name: column[:whole] for name, column in held.items()}, None)

    def _weigh(self, columns: Mapping[str, Array], weights: Array | None) -> None:
        batch = _Batch(columns["kind"], columns["time"], weights, self._now.event)
        if not len(batch.kinds):
            return
        self._now = Moment.at(batch.places(np.array([len(batch.kinds) - 1]))[0])
        guarded = [watch for watch in self._watches if RATES[watch.rule.measure].needs_labeled_denials]
        selective = self._selective(batch._replace(kinds=columns["acted"])) if guarded else False
        changes = []
        for watch in self._watches:
            codes = columns[f"group {watch.name}"]
            codes = np.where(selective, c.UNKNOWN, codes) if watch in guarded else codes
            changes += watch.add(self._attributes[watch.name].groups.names, batch, codes)
        if changes:
            self._transitions += sorted(changes, key=lambda change: (change.at.event, _order(change.alert)))
            self._list()

    def _selective(self, batch: _Batch) -> Array:
        """Which rows came while only approvals were getting labels, when error rates mean nothing."""
        amounts = _LABELING.take(batch.kinds, 1)
        running = amounts.cumsum(1) if batch.weights is None else (amounts @ batch.weights)[:, None]
        running = running + self._labeling
        self._labeling = running[:, -1:].copy()
        labeled_denials, labeled_approvals, denials, approvals = running
        selective: Array = labeled_denials * approvals < SELECTIVE * labeled_approvals * denials
        return selective

    def _list(self) -> None:
        self.breaches = sorted(
            (b for watch in self._watches for b in watch.breach.firing.values()), key=_order
        )
        self.drifts = sorted((d for watch in self._watches for d in watch.drift.firing.values()), key=_order)

    def evidence(self) -> dict[tuple[str, str, str], float]:
        """By attribute, group and rule, the progress toward a breach from 0 to 1."""
        return {
            (watch.name, group, watch.rule.name): value
            for watch in self._watches
            for group, value in zip(
                self._attributes[watch.name].groups.names[c.FIRST_GROUP :],
                watch.breach.evidence().round(3).tolist(),
                strict=False,
            )
            if value
        }

    def drain(self) -> list[Transition]:
        transitions = list(self._transitions)
        self._transitions.clear()
        return transitions

    def state(self) -> State:
        self.settle()
        return {
            "watches": {watch.key: watch.state() for watch in self._watches},
            "held": self._held,
            "clock": [self._holding, self._now.event, self._now.time],
            "labeling": self._labeling,
            "transitions": msgspec.to_builtins(list(self._transitions)),
        }

    def restore(self, state: State) -> None:
        """Continue from a state. New or changed rules start afresh, and alerts of removed rules lapse."""
        before = dict(state["watches"])
        self._holding, *now = state["clock"]
        self._now, self._labeling = Moment(*now), state["labeling"]
        unknown = {f"group {name}": np.full(self._holding, c.UNKNOWN, np.int16) for name in self._attributes}
        self._held = [
            {name: (unknown | held)[name] for name in ("kind", "acted", "time", *unknown)}
            for held in state["held"]
        ]
        self._transitions.clear()
        self._transitions += msgspec.convert(state["transitions"], list[Transition])
        for watch in self._watches:
            if watch.key in before:
                watch.restore(before.pop(watch.key))
        for saved in before.values():
            alerts = [*saved["breach"]["firing"].values(), *saved["drift"]["firing"].values()]
            self._transitions += [
                Transition("lapsed", self._now, alert)
                for alert in msgspec.convert(alerts, list[Breach | Drift])
            ]
        self._list()


def _order(alert: Breach | Drift) -> tuple[str, ...]:
    return alert.attribute, alert.rule, alert.group, alert.kind
