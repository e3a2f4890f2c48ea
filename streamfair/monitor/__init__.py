"""The monitor: decisions in, per-group fairness out."""

from streamfair.monitor.monitor import Monitor
from streamfair.monitor.outcomes import OutcomeMonitor
from streamfair.monitor.snapshot import Snapshot

__all__ = ["Monitor", "OutcomeMonitor", "Snapshot"]
