"""What the live page remembers between checkpoints."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from streamfair.metrics import AttributeResult, Counts
from streamfair.metrics.adjusted.tables import without_controls
from streamfair.report.events import local
from streamfair.results.disclosure import disclose
from streamfair.results.live import LiveAttribute
from streamfair.results.service_snapshot import ServiceSnapshot
from streamfair.results.trend import Points, point

POINTS = 160
_FEWEST_POINTS = 8
_CELLS = 5_000  # groups of all models, slices, attributes and windows, past which fewer points are kept
_LONGEST_STEP = 600  # seconds between points, at which the oldest start to drop out


class Request(NamedTuple):
    """All that the points of a chart depend on, besides their counts."""

    slice: str
    attribute: str
    window: str
    names: frozenset[str]
    reference: str | None

    @classmethod
    def of(cls, live: LiveAttribute, window: str) -> Self:
        reference = live.snapshot.results(window)[live.name].reference
        return cls(live.slice, live.name, window, live.named_groups, reference)

    def answer(self, live: LiveAttribute, counts: Counts) -> AttributeResult:
        """The figures that may be shown of some counts."""
        snapshot = live.snapshot
        result = point(self.attribute, counts, snapshot.policy, snapshot.selective, self.reference)
        return disclose(result, counts, snapshot.policy, self.names)


@dataclass(frozen=True)
class Point:
    """The counts at one checkpoint: by model and slice, window and attribute."""

    time: float
    counts: Mapping[tuple[str, str], Mapping[str, Mapping[str, Counts]]]
    last_answers: dict[str, tuple[Request, AttributeResult]] = field(default_factory=dict)  # by model

    @classmethod
    def of(cls, service: ServiceSnapshot) -> Self:
        counts = {
            key: {
                window: {name: without_controls(own) for name, own in attributes.items()}
                for window, attributes in snapshot.counts.items()
            }
            for key, snapshot in service.snapshots.items()
        }
        return cls(service.last_event_time or 0, counts)

    def result(self, live: LiveAttribute, request: Request) -> AttributeResult:
        last = self.last_answers.get(live.model)
        if last is None or last[0] != request:
            counts = self.counts[live.model, live.slice][request.window][live.name]
            last = self.last_answers[live.model] = (request, request.answer(live, counts))
        return last[1]


class Trail:
    """Checkpoints since the start of the process, ever more widely spaced, and so in bounded memory."""

    def __init__(self, n_points: int = POINTS) -> None:
        self._n_points = n_points
        self.points: list[Point] = []  # never changed in place, so that any thread may read it
        self._step = 0.0
        self._due = 0.0
        self._counted: tuple[int, int] | None = None

    def add(self, service: ServiceSnapshot) -> None:
        counted = (service.tally.get("counted", 0), service.joins.get("joined", 0))
        if service.last_event_time is None or counted == self._counted or service.saved_at < self._due:
            return
        points = [*self.points, Point.of(service)]
        tables = (window for own in points[-1].counts.values() for window in own.values())
        size = sum(len(counts.groups) for window in tables for counts in window.values())
        most = max(_FEWEST_POINTS, self._n_points * _CELLS // max(size, _CELLS))
        if len(points) > most and self._step < _LONGEST_STEP:
            points = points[::-2][::-1]  # every other one, the latest among them
            self._step = min(max(2 * self._step, 1), _LONGEST_STEP)
        self.points = points[-most:]
        self._counted = counted
        self._due = service.saved_at + self._step

    def trend(self, live: LiveAttribute, window: str) -> Points:
        """The figures that may be shown of a window, up to now. One point alone is no trend."""
        request = Request.of(live, window)
        results = {}
        for own in sorted([*self.points, Point.of(live.service)], key=lambda own: own.time):
            if (live.model, live.slice) in own.counts:
                microseconds = local(own.time, live.service.config.timezone, "%Y-%m-%d %H:%M:%S.%f")
                results[microseconds[:-3]] = own.result(live, request)
        return list(results.items()) if len(results) > 1 else []
