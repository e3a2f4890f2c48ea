"""Serve a running monitor's page and metrics."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from streamfair.errors import RunError

if TYPE_CHECKING:
    from streamfair.engine import Runner
    from streamfair.results.service_snapshot import ServiceSnapshot

log = logging.getLogger(__name__)


@contextmanager
def serving(
    service: "Runner", listen: str, required: bool = True
) -> Iterator[tuple[str | None, Callable[["ServiceSnapshot"], None]]]:
    """Serve the endpoints. Gives their address, and a function to call with each new snapshot."""
    from streamfair.report import LivePage
    from streamfair_connectors.http import monitor_app, serve

    page = LivePage(service.snapshot)
    with ExitStack() as stack:
        address = None
        try:
            address = stack.enter_context(serve(monitor_app(lambda: service.snapshot, page), listen))
            log.info("Serving http://%s/ and /metrics.", address)
        except RunError as error:
            if required:
                raise
            log.warning("%s Going on without.", error)
        yield address, page.publish
