"""The monitor: decisions in, per-group fairness out."""

import time as wall_clock
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np

from streamfair.alerts import Breach, Drift, Transition, Watchlist
from streamfair.columns import Array, factorize, translate
from streamfair.errors import InputError
from streamfair.metrics import FOUR_FIFTHS, Policy, Rows, Rule, inputs
from streamfair.metrics.attribute import ALL, Attribute
from streamfair.metrics.counts import UNKNOWN, four_digits
from streamfair.metrics.groups import AND
from streamfair.metrics.rates import selective_labels
from streamfair.snapshot import Snapshot
from streamfair.state import State

_BUFFER = 65_536
# `update` packs (late, decision, label) into one small number, and checks all three by looking it up.
_CELLS: list[dict[Any, dict[Any, int]]] = [
    {
        decision: {label: late * 6 + decision * 3 + code + 1 for label, code in inputs.OUTCOMES.items()}
        for decision in (0, 1)
    }
    for late in (0, 1)
]
_UNPACKED = np.indices((2, 2, 3), np.int8).reshape(3, -1)


class Monitor:
    """Counts decisions by group and assesses their fairness.

    Parameters
    ----------
    groups
        The protected attributes. A tuple of them is their intersection.
    window
        A number of events, a span of event time such as `"24h"`, or a list of these.
        The totals since the start are always kept, as the window `"all"`.
    rules
        The parity rules. The default is the four-fifths rule on every attribute.
    false_alarm_chance, per_events
        The budget of all alerts together: at most this chance of any false alarm in this many events,
        for decisions that are independent. A chance of 0 turns the alerts off.
    reference
        By attribute, the group that the others are compared with. By default every pair is compared,
        and impact ratios divide by the highest rate.
    min_group_size
        A group is compared on a rate once that rate rests on this many events.
    declared
        By attribute, groups that are listed even before they are seen.
    high_scores_favor
        False when a score is a risk, so that calibration compares it with unfavorable labels.

    Examples
    --------
    >>> monitor = Monitor(groups=["sex"], window=10_000)
    >>> for sex, approved, refused in [("female", 20, 80), ("male", 50, 50)]:
    ...     for decision in [True] * approved + [False] * refused:
    ...         monitor.update(decision=decision, groups={"sex": sex})
    >>> figures = monitor.snapshot().to_dict()["attributes"]["sex"]
    >>> figures["groups"]["female"]["impact_ratio"], figures["status"]
    (0.4, 'breach')
    """

    def __init__(
        self,
        groups: Iterable[str | Sequence[str]],
        window: int | str | Sequence[int | str] = (),
        *,
        rules: Sequence[Rule] = (FOUR_FIFTHS,),
        false_alarm_chance: float = 0.05,
        per_events: int = 1_000_000,
        reference: Mapping[str, str] | None = None,
        min_group_size: int = 30,
        declared: Mapping[str, Iterable[Any]] | None = None,
        high_scores_favor: bool = True,
    ) -> None:
        listed = [groups] if isinstance(groups, str) else groups
        parts = [(group,) if isinstance(group, str) else tuple(group) for group in listed]
        self._columns = list(dict.fromkeys(column for part in parts for column in part))
        self._intersections = {AND.join(part): part for part in parts if len(part) > 1}
        sizes = [size for size in ([window] if isinstance(window, int | str) else window) if size != ALL]
        self.windows = [*map(str, sizes), ALL]
        self._timed = any(isinstance(size, str) for size in sizes)
        self.attributes = {
            name: Attribute(sizes, (declared or {}).get(name, ()))
            for name in [*self._columns, *self._intersections]
        }
        self.policy = Policy(tuple(rules), min_group_size, dict(reference or {}), high_scores_favor)
        self._check_names([*self.policy.references, *(declared or ()), *(rule.attribute for rule in rules)])
        if len({rule.name for rule in rules}) < len(rules):
            raise InputError("Two rules have the same name. Give each its own.")
        self._alerts = Watchlist(self.attributes, self.policy, false_alarm_chance, per_events)
        self._counted = 0
        self._dormant: State = {}  # restored attributes that it no longer has, kept in case they return
        self._buffer: list[int] = []  # for each event: its groups, then its cell
        self._measured: list[float] = []  # for those that have them: the place in the buffer, score and time
        self._bind()

    def _bind(self) -> None:
        self._coders = [(name, self.attributes[name].groups.__getitem__) for name in self._columns]
        self._width = 1 + len(self._columns)
        self._full = _BUFFER * self._width

    def _check_names(self, names: Iterable[str | None]) -> None:
        for name in names:
            if name is not None and name not in self.attributes:
                raise InputError(f"There is no attribute {name!r}. Use one of: {', '.join(self.attributes)}.")

    def update(
        self,
        *,
        decision: bool,
        groups: Mapping[str, Any],
        label: bool | None = None,
        score: float | None = None,
        time: datetime | float | None = None,
        late: bool = False,
    ) -> None:
        """Count one decision. True is favorable, for the decision and for its label.

        `time` defaults to now. With `late=True` only the label is counted, against a decision that an
        earlier call counted.
        """
        try:
            cell = _CELLS[late][decision][label]
        except KeyError:
            inputs.outcome(label, "label")  # raises unless the label is a NaN or the like
            cell = _CELLS[late][inputs.outcome(decision, "decision")][None]
        buffer = self._buffer
        try:
            for name, code_of in self._coders:
                try:
                    buffer.append(code_of(groups[name]))
                except KeyError:
                    self._check_names(groups)
                    buffer.append(UNKNOWN)
            if score is not None or time is not None or self._timed:
                when = wall_clock.time() if time is None else inputs.time(time)
                self._measured += (len(buffer), np.nan if score is None else inputs.score(score), when)
        except BaseException:
            del buffer[len(buffer) // self._width * self._width :]
            raise
        buffer.append(cell)
        if len(buffer) >= self._full:
            self._flush()

    def update_many(
        self,
        *,
        decision: Any,
        groups: Mapping[str, Any],
        label: Any = None,
        score: Any = None,
        time: Any = None,
        late: bool = False,
    ) -> None:
        """Count a batch, as `update` would. Columns are lists or NumPy, pandas, polars or Arrow arrays."""
        n = len(decision)
        if any(name not in groups for name in self._columns):
            self._check_names(groups)
        columns = {name: groups[name] if name in groups else [None] * n for name in self._columns}
        for name, column in [("label", label), ("score", score), ("time", time), *columns.items()]:
            if column is not None and (isinstance(column, str) or len(column) != n):
                raise InputError(f"{name} must be a column with one value for each of the {n} decisions.")
        rows = Rows(
            inputs.outcomes(decision, "decision"),
            np.full(n, -1, np.int8) if label is None else inputs.outcomes(label, "label"),
            None if score is None else inputs.scores(score),
            inputs.times(time)
            if time is not None
            else np.full(n, wall_clock.time())
            if self._timed
            else None,
            late=np.ones(n, bool) if late else None,
        )
        self.add(rows, columns)

    def add(self, rows: Rows, groups: Mapping[str, Any]) -> dict[str, Array]:
        """Count rows that are already checked. Returns each row's place in each attribute's counts.

        Rows with weights are merged counts, which have no order: the alerts take each such call as one look,
        so pass one whole bucket of event time at a time.
        """
        self._flush()
        codes = {name: translate(groups[name], code_of, np.intp) for name, code_of in self._coders}
        self._count(rows, codes)
        return codes

    def _flush(self) -> None:
        if not self._buffer:
            return
        *codes, cell = np.fromiter(self._buffer, np.intp, len(self._buffer)).reshape(-1, self._width).T
        place, *measured = np.fromiter(self._measured, float, len(self._measured)).reshape(-1, 3).T
        self._buffer.clear()
        self._measured.clear()
        score, time = np.full(len(cell), np.nan), np.full(len(cell), wall_clock.time())
        score[place.astype(np.intp) // self._width], time[place.astype(np.intp) // self._width] = measured
        late, decision, label = _UNPACKED.take(cell, 1)
        scores = None if np.isnan(score).all() else four_digits(score)
        rows = Rows(
            decision, label - 1, scores, time if len(place) else None, late=late > 0 if late.any() else None
        )
        self._count(rows, dict(zip(self._columns, codes, strict=True)))

    def _count(self, rows: Rows, codes: dict[str, Array]) -> None:
        for name, parts in self._intersections.items():
            codes[name] = self._intersect(name, parts, codes)
        for name, attribute in self.attributes.items():
            attribute.add(rows, codes[name])
        self._alerts.add(rows, codes)
        self._counted += int(rows.decided.sum() if rows.weight is None else rows.weight[rows.decided].sum())

    def _intersect(self, name: str, parts: Sequence[str], codes: Mapping[str, Array]) -> Array:
        names = [self.attributes[part].groups.names for part in parts]
        shape = [len(part) for part in names]
        which, distinct = factorize(np.ravel_multi_index([codes[part] for part in parts], shape))
        members = zip(*np.unravel_index(np.array(distinct, np.intp), shape), strict=True)
        groups = self.attributes[name].groups
        return np.array([groups[tuple(map(list.__getitem__, names, member))] for member in members], np.intp)[
            which
        ]

    def _settled(self) -> Watchlist:
        if self._alerts.due(len(self._buffer) // self._width):
            self._flush()
            self._alerts.settle()
        return self._alerts

    @property
    def breaches(self) -> list[Breach]:
        """The breaches now firing. Reading them often changes nothing, their false-alarm rate included."""
        return list(self._settled().breaches)

    @property
    def drifts(self) -> list[Drift]:
        """The gaps that have moved lately, inside their limit or not."""
        return list(self._settled().drifts)

    def drain_transitions(self) -> list[Transition]:
        """The alerts that began or ended since the last call, in stream order."""
        return self._settled().drain()

    def snapshot(self, window: int | str | None = None) -> Snapshot:
        """The counts as they stand. `to_dict()` shows `window`, which defaults to the monitor's first."""
        self._flush()
        shown = self.windows[0] if window is None else str(window)
        if shown not in self.windows:
            raise InputError(f"There is no window {window!r}. Use one of: {', '.join(self.windows)}.")
        counts = {
            size: {name: attribute.counts(size) for name, attribute in self.attributes.items()}
            for size in self.windows
        }
        selective = any(selective_labels(total.cells) for total in counts[ALL].values())
        declared = {name: attribute.declared for name, attribute in self.attributes.items()}
        alerts = self.breaches, self.drifts, self._alerts.evidence()
        return Snapshot(counts, shown, self.policy, self._counted, selective, declared, *alerts)

    def state(self) -> State:
        self._flush()
        attributes = self._dormant | {name: attribute.state() for name, attribute in self.attributes.items()}
        return {"counted": self._counted, "attributes": attributes, "alerts": self._alerts.state()}

    def restore(self, state: State) -> None:
        """Continue from a state. Attributes, windows and rules that it lacks start afresh."""
        self._counted = state["counted"]
        self._dormant = dict(state["attributes"])
        for name in self.attributes.keys() & self._dormant.keys():
            self.attributes[name].restore(self._dormant.pop(name))
        self._alerts.restore(state["alerts"])
        self._bind()
