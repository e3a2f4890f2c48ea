"""Sequential alerts, which keep their false-alarm rate however often they are read."""

from streamfair.alerts.records import Alert, Breach, Drift, Transition
from streamfair.alerts.watchlist import AlertSet

__all__ = ["Alert", "AlertSet", "Breach", "Drift", "Transition"]
