from . import anomaly, datasets, diagnosis, lab, learners, metrics, preprocessing
from ._version import __version__
from .alerts import Accepted, Blindness, Breach, Drift
from .errors import InputError, RunError, StreamfairError
from .metrics import Rule
from .monitor import Monitor, OutcomeMonitor
from .monitor.snapshot import Snapshot
from .offline.audit import audit
from .offline.evaluation import evaluate
from .results.assessment import Assessment
from .results.evaluation import Evaluation

__all__ = [
    "Accepted",
    "Assessment",
    "Blindness",
    "Breach",
    "Drift",
    "Evaluation",
    "InputError",
    "Monitor",
    "OutcomeMonitor",
    "Rule",
    "RunError",
    "Snapshot",
    "StreamfairError",
    "__version__",
    "anomaly",
    "audit",
    "datasets",
    "diagnosis",
    "evaluate",
    "lab",
    "learners",
    "metrics",
    "preprocessing",
]
