"""Serve a running monitor: /metrics, /healthz, /readyz and the live page."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socket import AF_INET, AF_INET6
from typing import Any

from streamfair.errors import InputError, RunError
from streamfair.results.service_snapshot import ServiceSnapshot
from streamfair_connectors.prometheus import exposition

# By path, a function that gives the status, the media type and the body.
Routes = Mapping[str, Callable[[], tuple[int, str, bytes]]]
_TEXT = "text/plain; charset=utf-8"
_STUCK = 300  # seconds without a checkpoint


def monitor_routes(latest: Callable[[], ServiceSnapshot]) -> Routes:
    def metrics() -> tuple[int, str, bytes]:
        return 200, "text/plain; version=0.0.4; charset=utf-8", exposition(latest())

    def health() -> tuple[int, str, bytes]:
        stuck = time.time() - latest().saved_at > _STUCK
        return (503, _TEXT, b"No checkpoint for five minutes.\n") if stuck else (200, _TEXT, b"ok\n")

    def readiness() -> tuple[int, str, bytes]:
        if latest().rejecting:
            return 503, _TEXT, b"Most recent events were rejected. `streamfair check` shows why.\n"
        return 200, _TEXT, b"ok\n"

    return {"/metrics": metrics, "/healthz": health, "/readyz": readiness}


@contextmanager
def serve(listen: str, routes: Routes) -> Iterator[str]:
    """Answer on `host:port` from background threads, and give the address. Port 0 takes a free one."""
    host, _, port = listen.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 65_536):
        raise InputError(f"Cannot listen on {listen!r}. Give a host and a port, as in 127.0.0.1:9464.")

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            route = routes.get(self.path.partition("?")[0])
            status, kind, body = route() if route else (404, _TEXT, b"Not found.\n")
            with suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(body)))
                self.send_header("X-Content-Type-Options", "nosniff")
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = AF_INET6 if ":" in host else AF_INET

    try:
        server = Server((host.strip("[]"), int(port)), Handler)
    except (OSError, UnicodeError, TypeError) as error:
        raise RunError(f"Cannot listen on {listen}: {error}. Choose another address with --listen.") from None
    with server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"{host}:{server.server_port}"
        finally:
            server.shutdown()
