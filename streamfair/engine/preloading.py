"""Import on one thread what the monitors of a process would each import when they first need it.

Two threads that enter a package with import cycles by different modules can leave it half imported for good.
"""

from importlib import import_module

from streamfair.config import Config
from streamfair.engine.connectors import connector_options


def preload(config: Config) -> None:
    """It raises if the config names a connector or a learner that cannot be had."""
    modules = ["pyarrow.compute", "streamfair.base.jit"]
    if config.fields.controls:
        modules.append("scipy.sparse")
    for module in modules:
        import_module(module)
    for name, table in config.sources.items():
        connector_options("sources", table, name)
    for name, table in config.sinks.items():
        connector_options("sinks", table, name)
    if config.learner is not None:
        import_module("streamfair.engine.shadow")
        import_module("streamfair.catalog.estimators").make_estimator(config, config.learner)
