"""Prometheus: the series of a running service as text, and those of a `Monitor` in your own registry."""

from streamfair_connectors.prometheus.collector import Collector
from streamfair_connectors.prometheus.series import SERIES
from streamfair_connectors.prometheus.text import exposition

__all__ = ["SERIES", "Collector", "exposition"]
