"""The body of /metrics, in the text format 0.0.4, for one monitor or for many."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from prometheus_client.utils import floatToGoString

from streamfair.results.service_snapshot import ServiceSnapshot
from streamfair_connectors.prometheus.series import SERIES, Labels, Samples, kind_of
from streamfair_connectors.prometheus.service import service_samples

Rendered = Mapping[str, bytes]  # by the name of a series, the lines of its samples


def render(monitors: Iterable[tuple[Labels, Samples]]) -> Rendered:
    """Each monitor's labels go on all of its samples.

    prometheus_client checks each label of each sample anew, which takes as long as finding the figures.
    """
    lines = defaultdict(list)
    for common, samples in monitors:
        for name, labels, value in samples:
            if value is not None:
                pairs = ",".join(map(_label, sorted({**common, **labels}.items())))
                lines[name].append(f"streamfair_{name}{{{pairs}}} {floatToGoString(value)}\n")  # type: ignore[no-untyped-call]
    return {name: "".join(own).encode(errors="replace") for name, own in lines.items()}


@lru_cache(maxsize=10_000)
def _label(pair: tuple[str, str]) -> str:
    name, value = pair
    escaped = _escape(value).replace('"', r"\"")
    return f'{name}="{escaped}"'


def _escape(text: str) -> str:
    return text.replace("\\", r"\\").replace("\n", r"\n")


def join(parts: Sequence[Rendered]) -> bytes:
    """The format wants each series' heading once, with all of its samples together."""
    pieces = []
    for name, text in SERIES.items():
        if own := [part[name] for part in parts if name in part]:
            heading = f"# HELP streamfair_{name} {_escape(text)}\n# TYPE streamfair_{name} {kind_of(name)}\n"
            pieces += [heading.encode(), *own]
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
