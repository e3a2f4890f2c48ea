"""Run a WSGI application on waitress, beside the caller."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from wsgiref.types import WSGIApplication

from waitress import create_server, wasyncore

from streamfair.errors import InputError, RunError

_LAST_PORT = 65_535
_THREADS = 16  # so that slow pages leave some for the health checks
_CONNECTIONS = 500
_IDLE_SECONDS = 10  # after which a silent client is dropped
_LARGEST_BODY = 16 * 2**20


@contextmanager
def serve(app: WSGIApplication, listen: str) -> Iterator[str]:
    """Answer on `host:port` from background threads, and give the address. Port 0 takes a free one.

    Examples
    --------
    >>> from streamfair_connectors.http import create_app
    >>> with serve(create_app(), "127.0.0.1:0") as address:
    ...     address.startswith("127.0.0.1:")
    True
    """
    host, _, port = listen.rpartition(":")
    if not (host and port.isdecimal() and int(port) <= _LAST_PORT):
        raise InputError(f"Cannot listen on {listen!r}. Give a host and a port, as in 127.0.0.1:9464.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server(
            (host.strip("[]"), int(port)), family=family, dualstack_ipv6=host == "[::]"
        )
    except (OSError, ValueError, TypeError) as error:
        raise RunError(f"Cannot listen on {listen}: {error}. Choose another address with --listen.") from None

    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # It warns of every request that has to wait.
    channels: dict[int, wasyncore.dispatcher] = {}
    server = create_server(
        app,
        map=channels,
        sockets=[listener],
        threads=_THREADS,
        connection_limit=_CONNECTIONS,
        channel_timeout=_IDLE_SECONDS,
        cleanup_interval=_IDLE_SECONDS,
        max_request_body_size=_LARGEST_BODY,
        log_socket_errors=False,  # A client that resets its connection is no fault of ours.
        ident="streamfair",
    )
    stop = threading.Event()

    def run() -> None:
        while not stop.is_set():
            wasyncore.loop(server.adj.asyncore_loop_timeout, use_poll=True, map=channels, count=1)

    loop = threading.Thread(target=run, name="http", daemon=True)
    loop.start()
    try:
        yield f"{host}:{listener.getsockname()[1]}"
    finally:
        server.task_dispatcher.shutdown()
        stop.set()
        server.pull_trigger()
        loop.join()
        wasyncore.close_all(channels)  # only now, since the trigger that wakes the loop is among them
