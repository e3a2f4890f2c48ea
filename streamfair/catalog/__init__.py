"""The estimators that a config or a command can name, and how each is made, resumed and exported."""

from streamfair.catalog.estimators import make_estimator, parameters
from streamfair.catalog.stored import restore_estimator, resume_estimator, start_estimator

__all__ = ["make_estimator", "parameters", "restore_estimator", "resume_estimator", "start_estimator"]
