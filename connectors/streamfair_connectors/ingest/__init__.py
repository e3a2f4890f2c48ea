"""Events that are sent over HTTP: the routes that take them, and the source that reads them back."""

from streamfair_connectors.ingest.routes import add_event_routes, check_tokens
from streamfair_connectors.ingest.source import HttpSource

__all__ = ["HttpSource", "add_event_routes", "check_tokens"]
