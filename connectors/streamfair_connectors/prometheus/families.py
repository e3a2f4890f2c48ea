"""Gather samples into families. They are made afresh each time, so nothing stale lingers."""

from collections.abc import Iterable

from prometheus_client.core import Metric

from streamfair_connectors.prometheus.series import SERIES, Labels, Samples


def families(monitors: Iterable[tuple[Labels, Samples]]) -> dict[str, Metric]:
    """By name, the families that have a defined sample. Each monitor's labels go on all of its samples."""
    found: dict[str, Metric] = {}
    for common, samples in monitors:
        for name, labels, value in samples:
            if value is None:
                continue
            if name not in found:
                kind = "counter" if name.endswith("_total") else "gauge"
                found[name] = Metric(f"streamfair_{name.removesuffix('_total')}", SERIES[name], kind)
            found[name].add_sample(f"streamfair_{name}", {**common, **labels}, float(value))
    return found
