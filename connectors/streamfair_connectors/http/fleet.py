"""The endpoints of a process with many monitors. Each one's own are under /monitors/NAME/."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from flask import Flask, Response, abort
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from streamfair.report.fleet import MONITORS, fleet_page
from streamfair.results.fleet import MemberSnapshot
from streamfair_connectors.http.app import create_app, plain_text
from streamfair_connectors.http.monitor import metrics_response
from streamfair_connectors.prometheus.fleet import FleetExposition

_RETRY_AFTER = "5"  # seconds


class FleetSite:
    """A WSGI application. `members` is called from the server's threads.

    A monitor that is `alone` has its endpoints at the root.
    """

    def __init__(
        self,
        members: Callable[[], Sequence[MemberSnapshot]],
        alone: bool,
        wall_clock: Callable[[], float] = time.time,
    ) -> None:
        self._members = members
        self._alone = alone
        self._wall_clock = wall_clock
        self._exposition = FleetExposition()
        self._lock = threading.Lock()
        self._mounts: dict[str, WSGIApplication] = {}  # by the start of their paths
        self._was_ready = False  # A monitor that is added later does not make the process unready.
        self._front = self._front_app()

    def mount(self, name: str, app: WSGIApplication) -> None:
        """Serve a monitor that has just opened."""
        with self._lock:
            self._mounts[self._prefix(name)] = app

    def _prefix(self, name: str) -> str:
        """WSGI spells a path's bytes as Latin-1."""
        return "" if self._alone else f"/{MONITORS}/{name}".encode(errors="replace").decode("latin-1")

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        with self._lock:
            members = {self._prefix(own.name): own for own in self._members()}
            self._mounts = {prefix: app for prefix, app in self._mounts.items() if prefix in members}
            mounts = {
                prefix: app
                for prefix, app in self._mounts.items()
                if self._alone or self._is_running(members[prefix])
            }
        if environ.get("PATH_INFO") == "/metrics":
            return self._front(environ, start_response)
        return DispatcherMiddleware(self._front, mounts)(environ, start_response)

    def _is_running(self, member: MemberSnapshot) -> bool:
        return member.condition(self._wall_clock()) == "running"

    def _front_app(self) -> Flask:
        app = create_app()
        app.add_url_rule("/", view_func=self._list)
        app.add_url_rule("/metrics", view_func=self._metrics)
        app.add_url_rule("/healthz", view_func=self._health)
        app.add_url_rule("/readyz", view_func=self._readiness)
        for rule in (f"/{MONITORS}/<name>/", f"/{MONITORS}/<name>/<path:rest>"):
            app.add_url_rule(rule, view_func=self._not_running, methods=["GET", "POST"])
        return app

    def _list(self) -> str:
        return fleet_page(self._members(), self._wall_clock())

    def _metrics(self) -> Response:
        return metrics_response(self._exposition.text(self._members(), self._wall_clock()))

    def _health(self) -> Response:
        """A restart stops every monitor, so it is asked for only if none is working."""
        conditions = {own.condition(self._wall_clock()) for own in self._members()}
        if "stuck" in conditions and "running" not in conditions:
            return plain_text("No checkpoint for five minutes.", 503)
        return plain_text("ok")

    def _readiness(self) -> Response:
        members = self._members()
        if any(own.service is None and not own.has_failed for own in members) and not self._was_ready:
            return plain_text("The monitors are starting.", 503)
        self._was_ready = True
        if not any(own.service and self._is_running(own) and not own.service.rejecting for own in members):
            return plain_text("No monitor is counting. The page at / shows why.", 503)
        return plain_text("ok")

    def _not_running(self, name: str, rest: str = "") -> Response:
        if name not in {own.name for own in self._members()}:
            abort(404)
        response = plain_text("This monitor is not running. If it has failed, the log has the cause.", 503)
        response.headers["Retry-After"] = _RETRY_AFTER
        return response
