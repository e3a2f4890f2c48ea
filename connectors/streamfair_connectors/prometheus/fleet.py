"""The series of all the monitors of a process."""

import threading
from collections.abc import Sequence

from streamfair.results.fleet import MemberSnapshot
from streamfair_connectors.prometheus.series import Samples
from streamfair_connectors.prometheus.text import LastRendering, join, render


class FleetExposition:
    """A monitor that is down has only the series that say so, since its figures are no longer true."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._renderings: dict[str, LastRendering] = {}  # by monitor

    def text(self, members: Sequence[MemberSnapshot], now: float) -> bytes:
        running = {
            own.name: own.service for own in members if own.service and own.condition(now) == "running"
        }
        with self._lock:
            self._renderings = {name: self._renderings.get(name) or LastRendering() for name in running}
            figures = [self._renderings[name].of(service) for name, service in running.items()]
        conditions = render(({**own.labels, "monitor": own.name}, _samples(own, now)) for own in members)
        return join([conditions, *figures])


def _samples(member: MemberSnapshot, now: float) -> Samples:
    yield "monitor_up", {}, member.condition(now) == "running"
    yield "monitor_failures_total", {}, member.failures
    yield "config_refused", {}, member.is_refused
