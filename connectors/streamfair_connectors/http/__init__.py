"""HTTP: a running monitor as a WSGI application, and a server for any such application."""

from streamfair_connectors.http.app import create_app
from streamfair_connectors.http.monitor import monitor_app
from streamfair_connectors.http.server import serve

__all__ = ["create_app", "monitor_app", "serve"]
