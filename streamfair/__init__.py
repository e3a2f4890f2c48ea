"""Assess and mitigate unfairness on event streams."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamfair.metrics import Rule
    from streamfair.monitor import Monitor

__all__ = ["Monitor", "Rule"]
_HOMES = {"Monitor": "monitor", "Rule": "metrics"}
_PACKAGES = {"anomaly", "datasets", "diagnosis", "lab", "learners", "metrics", "preprocessing"}


def __getattr__(name: str) -> Any:
    # Imported on first use: the command line must start without NumPy, and a monitor without Numba.
    if name in _HOMES:
        return getattr(import_module(f"streamfair.{_HOMES[name]}"), name)
    if name in _PACKAGES:
        return import_module(f"streamfair.{name}")
    raise AttributeError(f"module 'streamfair' has no attribute {name!r}")
