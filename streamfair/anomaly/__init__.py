"""Outlier detection that flags each group at the same rate."""

from streamfair.anomaly.fair_od import FairOD
from streamfair.anomaly.generators import Synth1, Synth2
from streamfair.anomaly.quality import assess

__all__ = ["FairOD", "Synth1", "Synth2", "assess"]
