"""The service: read sources in order, process their events, and save it all with the offsets."""

from streamfair.engine.service import Runner, Service

__all__ = ["Runner", "Service"]
