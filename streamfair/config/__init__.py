"""The config file: its typed tables, how it is loaded, and what may change under a stored state."""

from streamfair.config.loading import load_config, parse_config
from streamfair.config.tables import (
    PRODUCTION,
    AlertsConfig,
    Config,
    ConnectorConfig,
    LabelsConfig,
    LearnerConfig,
    PeopleConfig,
    StateConfig,
)

__all__ = [
    "PRODUCTION",
    "AlertsConfig",
    "Config",
    "ConnectorConfig",
    "LabelsConfig",
    "LearnerConfig",
    "PeopleConfig",
    "StateConfig",
    "load_config",
    "parse_config",
]
