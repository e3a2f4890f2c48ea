"""Why a classifier is less accurate for one group, after Chen, Johansson and Sontag (2018)."""

from streamfair.diagnosis.analysis import Diagnosis, diagnose

__all__ = ["Diagnosis", "diagnose"]
