"""The series of a `Monitor` that your own program feeds."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from prometheus_client.core import Metric

from streamfair._columns.times import duration
from streamfair.config.tables import PRODUCTION, AlertsConfig, PrometheusConfig
from streamfair.errors import InputError
from streamfair.metrics.counts import LABELS
from streamfair.metrics.windows import ALL
from streamfair.monitor import Monitor
from streamfair_connectors.prometheus.attribute import Scope, rule_samples, snapshot_samples
from streamfair_connectors.prometheus.series import SERIES, Samples, kind_of

_STALE_AFTER = AlertsConfig().stale_after


@dataclass
class _Watched:
    """A monitor, and the scrape at which its count of decisions last grew."""

    monitor: Monitor
    counted: int
    grew_at: float


class Collector:
    """Puts a `Monitor`'s series in a prometheus_client registry, as `streamfair run` would serve them.

    The shipped alert rules and dashboards work on them. Each scrape takes a snapshot, which is safe while
    another thread updates the monitor.

    Parameters
    ----------
    monitor
        The monitor that your program updates.
    name
        The value of the label `monitor`.
    labels
        More labels for every series, such as `{"team": "credit"}`.
    stale_after
        For how long no decision may be counted before the feed is reported stale.

    Examples
    --------
    >>> from prometheus_client import CollectorRegistry
    >>> from streamfair import Monitor
    >>> monitor = Monitor(["sex"])
    >>> registry = CollectorRegistry()
    >>> registry.register(Collector(monitor, name="loans"))
    >>> approved = [True, False] * 50 + [True, True, True, False] * 25
    >>> monitor.update_many(decision=approved, groups={"sex": ["female"] * 100 + ["male"] * 100})
    >>> labels = {"monitor": "loans", "model": "production", "attribute": "sex", "window": "all"}
    >>> registry.get_sample_value("streamfair_selection_rate", labels | {"group": "male"})
    0.75
    """

    def __init__(
        self,
        monitor: Monitor,
        name: str = "default",
        *,
        labels: Mapping[str, str] | None = None,
        stale_after: str = _STALE_AFTER,
        wall_clock: Callable[[], float] = time.time,
    ) -> None:
        self._labels = PrometheusConfig({key: str(value) for key, value in (labels or {}).items()}).labels
        self._stale_after = duration(stale_after)
        self._wall_clock = wall_clock
        self._watched: dict[str, _Watched] = {}
        self.add(monitor, name)

    def add(self, monitor: Monitor, name: str) -> Self:
        """Export one more monitor, under another name."""
        if not isinstance(monitor, Monitor):
            raise InputError(f"A Collector takes a streamfair.Monitor, not a {type(monitor).__name__}.")
        if not isinstance(name, str) or not name or name in self._watched:
            raise InputError(f"Give each monitor a name of its own, as text. {name!r} will not do.")
        # A scrape may be going through the old dict.
        self._watched = self._watched | {name: _Watched(monitor, 0, self._wall_clock())}
        return self

    def describe(self) -> Iterable[Metric]:
        """Nothing, since which series exist depends on the data. It spares registering a first scrape."""
        return []

    def collect(self) -> Iterable[Metric]:
        families = {
            name: Metric(f"streamfair_{name.removesuffix('_total')}", text, kind_of(name))
            for name, text in SERIES.items()
        }
        for monitor, watched in self._watched.items():
            common = self._labels | {"monitor": monitor}
            for name, labels, value in self._samples(watched):
                if value is not None:
                    families[name].add_sample(f"streamfair_{name}", {**common, **labels}, float(value))
        return [family for family in families.values() if family.samples]

    def _samples(self, watched: _Watched) -> Samples:
        snapshot = watched.monitor.snapshot()
        now = self._wall_clock()
        if snapshot.counted != watched.counted:
            watched.counted = snapshot.counted
            watched.grew_at = now
        yield "events_total", {"outcome": "counted"}, snapshot.counted
        yield "catching_up", {}, False
        yield "stale", {}, now - watched.grew_at > self._stale_after
        yield "stale_after_seconds", {}, self._stale_after
        yield "last_read_timestamp_seconds", {}, watched.grew_at
        yield from rule_samples(snapshot.policy.rules)
        has_labels = any(counts.cells[:, LABELS].any() for counts in snapshot.counts[ALL].values())
        yield from snapshot_samples(snapshot, {"model": PRODUCTION}, Scope(has_labels))
