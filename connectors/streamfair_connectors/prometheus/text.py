"""The body of /metrics, in the text format 0.0.4, for one monitor or for many."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from prometheus_client import generate_latest
from prometheus_client.core import Metric

from streamfair.results.service_snapshot import ServiceSnapshot
from streamfair_connectors.prometheus.families import families
from streamfair_connectors.prometheus.series import SERIES, Labels, Samples
from streamfair_connectors.prometheus.service import service_samples


class _Family(NamedTuple):
    """The text of one family."""

    heading: bytes  # its HELP and TYPE lines
    samples: bytes


class _Alone(NamedTuple):
    """One family, as prometheus_client wants to be given it."""

    family: Metric

    def collect(self) -> list[Metric]:
        return [self.family]


Rendered = Mapping[str, _Family]  # by the name of the series


def render(monitors: Iterable[tuple[Labels, Samples]]) -> Rendered:
    rendered = {}
    for name, family in families(monitors).items():
        help_line, type_line, samples = generate_latest(_Alone(family)).split(b"\n", 2)
        rendered[name] = _Family(b"%s\n%s\n" % (help_line, type_line), samples)
    return rendered


def join(parts: Sequence[Rendered]) -> bytes:
    """The format wants each family once, with all of its samples together."""
    pieces = []
    for name in SERIES:
        if own := [part[name] for part in parts if name in part]:
            pieces += [own[0].heading, *(family.samples for family in own)]
    return b"".join(pieces)


def _render_service(service: ServiceSnapshot) -> Rendered:
    config = service.config
    return render([({**config.prometheus.labels, "monitor": config.name}, service_samples(service))])


def exposition(service: ServiceSnapshot) -> bytes:
    """The series of one checkpoint."""
    return join([_render_service(service)])


class LastRendering:
    """Renders a monitor's checkpoint when it is first asked for, and once however many scrapers ask."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._service: ServiceSnapshot | None = None
        self._rendered: Rendered = {}

    def of(self, service: ServiceSnapshot) -> Rendered:
        with self._lock:
            if service is not self._service:
                self._rendered = _render_service(service)
                self._service = service
            return self._rendered
