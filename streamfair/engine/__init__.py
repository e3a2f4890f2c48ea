"""The service: read sources in order, join, learn, count, and save it all with the offsets."""

from streamfair.engine.config import Config, load_config
from streamfair.engine.service import Service
from streamfair.engine.view import View

__all__ = ["Config", "Service", "View", "load_config"]
