"""Sequential alerts, which keep their false-alarm rate however often they are read."""

from streamfair.alerts.accepted import Accepted
from streamfair.alerts.alert_set import AlertSet
from streamfair.alerts.records import Alert, Blindness, Breach, Drift, Transition

__all__ = ["Accepted", "Alert", "AlertSet", "Blindness", "Breach", "Drift", "Transition"]
