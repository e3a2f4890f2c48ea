"""Serve a running monitor's page and metrics."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from streamfair.errors import RunError

if TYPE_CHECKING:
    from wsgiref.types import WSGIApplication

    from flask import Flask

    from streamfair.engine import Runner
    from streamfair.results.service_snapshot import ServiceSnapshot

log = logging.getLogger(__name__)
_POINTS_AMONG_MANY = 32  # in a live chart, since each holds all of its monitor's counts in memory


@contextmanager
def serving(
    service: "Runner", listen: str, required: bool = True
) -> Iterator[tuple[str | None, Callable[["ServiceSnapshot"], None]]]:
    """Serve the endpoints. Gives their address, and a function to call with each new snapshot."""
    app, publish = endpoints(service, listen)
    with listening(app, listen, required) as address:
        yield address, publish


def endpoints(
    service: "Runner", listen: str, is_alone: bool = True
) -> tuple["Flask", Callable[["ServiceSnapshot"], None]]:
    """A service's application, and a function to call with each new snapshot."""
    from streamfair.engine import Service
    from streamfair.report import LivePage
    from streamfair_connectors.http import monitor_app
    from streamfair_connectors.ingest import add_event_routes

    page = LivePage(service.snapshot) if is_alone else LivePage(service.snapshot, n_points=_POINTS_AMONG_MANY)
    app = monitor_app(lambda: service.snapshot, page)
    if isinstance(service, Service):
        add_event_routes(app, service.sources, listen)
    return app, page.publish


@contextmanager
def listening(app: "WSGIApplication", listen: str, required: bool) -> Iterator[str | None]:
    """Gives the address, or None if it is taken and not `required`."""
    from streamfair_connectors.http import serve

    with ExitStack() as stack:
        address = None
        try:
            address = stack.enter_context(serve(app, listen))
            log.info("Serving http://%s/ and /metrics.", address)
        except RunError as error:
            if required:
                raise
            log.warning("%s Going on without.", error)
        yield address
