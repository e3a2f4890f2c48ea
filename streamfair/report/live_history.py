"""What the live page remembers between checkpoints, and how much of it may be shown."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from streamfair.metrics import Counts, assess
from streamfair.monitor.snapshot import Snapshot
from streamfair.report.events import local
from streamfair.report.groups import Figures, Trend, trend_point, worst
from streamfair.results.disclosure import shown_figures, shown_groups
from streamfair.results.service_snapshot import ServiceSnapshot

_POINTS = 160
_CELLS = 5_000  # groups of all models, slices, attributes and windows, past which fewer points are kept
_LONGEST_STEP = 600  # seconds between points, at which the oldest start to drop out


def disclosed(snapshot: Snapshot, name: str, counts: Counts, names: Collection[str]) -> dict[str, Any]:
    """The figures of `counts` for the named groups, without those that /metrics would hide."""
    least = snapshot.policy.min_group_size
    figures = assess(name, counts, snapshot.policy, snapshot.selective)
    groups = {}
    for group, shown in shown_figures(counts, figures, names, least).items():
        own = figures["groups"][group]
        shown += ["n"] * ("selection_rate" in shown) + ["labeled"] * ("accuracy" in shown)
        shown += ["p_value"] * ("impact_ratio" in shown)
        shown += ["standardized_mean_difference"] * ({"impact_ratio", "mean_score"} <= set(shown))
        groups[group] = {key: own[key] if key in shown else None for key in own} | {
            "intervals": {key: bounds if key in shown else None for key, bounds in own["intervals"].items()}
        }
    reference = figures["reference"]
    return figures | {
        "groups": {group: groups[group] for group in figures["groups"] if group in groups},
        "reference": reference if reference is None or reference in names else "a group that is not shown",
        "hidden": [
            own["n"] for g, own in figures["groups"].items() if own["n"] and not groups.get(g, {}).get("n")
        ],
    }


def current(snapshot: Snapshot, name: str, window: str) -> dict[str, Any]:
    """The disclosed figures of a window, with the live statuses."""
    names = {*shown_groups(snapshot, name), *snapshot.declared[name]}
    figures = disclosed(snapshot, name, snapshot.counts[window][name], names)
    statuses = snapshot.statuses(name)
    for group, own in figures["groups"].items():
        own |= {"rules": statuses[group], "status": worst(list(statuses[group].values()))}
    return figures | {"status": live_status(snapshot, name)}


def live_status(snapshot: Snapshot, name: str) -> str:
    return worst([status for rules in snapshot.statuses(name).values() for status in rules.values()])


@dataclass(frozen=True)
class Point:
    """The counts at one checkpoint: by model and slice, window and attribute."""

    time: float
    counts: Mapping[tuple[str, str], Mapping[str, Mapping[str, Counts]]]
    # By model: what was last asked for, and the answer.
    figures: dict[str, tuple[object, Figures]] = field(default_factory=dict)

    @classmethod
    def of(cls, view: ServiceSnapshot) -> "Point":
        return cls(view.last_event_time or 0, {key: own.counts for key, own in view.snapshots.items()})


class Trail:
    """Checkpoints since the start of the process, ever more widely spaced, and so in bounded memory."""

    def __init__(self) -> None:
        self.points: list[Point] = []  # never changed in place, so that any thread may read it
        self._step = self._due = 0.0
        self._counted: tuple[int, int] | None = None

    def add(self, view: ServiceSnapshot) -> None:
        counted = view.tally.get("counted", 0), view.joins.get("joined", 0)
        if view.last_event_time is None or counted == self._counted or view.saved_at < self._due:
            return
        points = [*self.points, Point.of(view)]
        tables = (window for own in points[-1].counts.values() for window in own.values())
        size = sum(len(counts.groups) for window in tables for counts in window.values())
        most = max(8, _POINTS * _CELLS // max(size, _CELLS))
        if len(points) > most and self._step < _LONGEST_STEP:
            points, self._step = points[::-2][::-1], min(max(2 * self._step, 1), _LONGEST_STEP)
        self.points, self._counted, self._due = points[-most:], counted, view.saved_at + self._step

    def trend(self, view: ServiceSnapshot, key: tuple[str, str], name: str, window: str) -> Trend:
        """The disclosed figures of a model and slice up to `view`. One point alone is no trend."""
        snapshot, trend = view.snapshots[key], {}
        asked = (key, name, window, names := frozenset(shown_groups(snapshot, name)))
        for point in sorted([*self.points, Point.of(view)], key=lambda point: point.time):
            if key in point.counts:
                if point.figures.get(key[0], (None,))[0] != asked:
                    figures = disclosed(snapshot, name, point.counts[key][window][name], names)
                    point.figures[key[0]] = asked, trend_point(figures)
                time = local(point.time, view.config.timezone, "%Y-%m-%d %H:%M:%S.%f")
                trend[time[:-3]] = point.figures[key[0]][1]
        return list(trend.items()) if len(trend) > 1 else []
