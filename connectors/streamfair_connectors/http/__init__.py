"""HTTP: running monitors as WSGI applications, and a server for any such application."""

from streamfair_connectors.http.app import create_app
from streamfair_connectors.http.fleet import FleetSite
from streamfair_connectors.http.monitor import monitor_app
from streamfair_connectors.http.server import serve

__all__ = ["FleetSite", "create_app", "monitor_app", "serve"]
