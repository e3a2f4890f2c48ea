"""`streamfair run`: the service, with its HTTP endpoints."""

import gc
import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Annotated

from typer import Option

from streamfair.cli import console, options, tables
from streamfair.errors import RunError

if TYPE_CHECKING:
    from streamfair.engine import Runner
    from streamfair.results.service_snapshot import ServiceSnapshot

log = logging.getLogger("streamfair")
_LOG_EVERY = 10  # seconds, while catching up


def run(
    path: options.ConfigFile,
    until_end: Annotated[bool, Option("--until-end", help="Stop at the source's present end.")] = False,
    listen: options.Listen = None,
    spark: Annotated[
        str | None, Option(metavar="MASTER_URL", help="Read, join and count on Apache Spark.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Monitor a stream, until stopped. It resumes where it left off."""
    stop = stop_on_signals()
    console.start_log()
    from streamfair.config import load_config
    from streamfair.engine import Service

    config = load_config(path)
    if spark:
        from streamfair_connectors.spark import SparkService
    with (
        SparkService.open(config, spark, follow=not until_end)
        if spark
        else Service.open(config, follow=not until_end) as service,
        serving(service, listen or config.http.listen, required=not until_end) as (_, publish),
        console.progress("Catching up") as advance,
    ):
        # Collections that scan long-lived objects cost more than decoding does.
        gc.freeze()
        gc.set_threshold(200_000)
        logged, behind = service.snapshot.saved_at, True

        def show(view: "ServiceSnapshot") -> None:
            nonlocal logged, behind
            publish(view)
            read, left = view.events["read"], sum(view.lag.values())
            advance(read, left * view.catching_up)
            if behind and (not view.catching_up or view.saved_at > logged + _LOG_EVERY):
                logged, behind = view.saved_at, view.catching_up
                log.info(
                    f"Catching up: {read:,} read, about {left:,} to go."
                    if behind
                    else f"Caught up at {read:,} events."
                )

        view = service.run(stop, show)
    if json:
        console.show_json(view.to_dict())
    elif until_end:
        tables.show_results(view.to_dict())


def stop_on_signals() -> threading.Event:
    """An event that Ctrl-C and SIGTERM set. A second signal ends the process at once, which is safe."""
    stop = threading.Event()

    def handle(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        threading.Thread(target=stop.set).start()  # the interrupted thread may hold the event's lock

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)
    return stop


@contextmanager
def serving(
    service: "Runner", listen: str, required: bool = True
) -> Iterator[tuple[str | None, Callable[["ServiceSnapshot"], None]]]:
    """Serve the endpoints. Gives their address, and a function to call with each new view."""
    from streamfair.report import LivePage
    from streamfair_connectors.http import monitor_routes, serve

    page = LivePage(service.snapshot)
    with ExitStack() as stack:
        address = None
        try:
            address = stack.enter_context(
                serve(listen, {**monitor_routes(lambda: service.snapshot), **page.routes()})
            )
            log.info("Serving http://%s/ and /metrics.", address)
        except RunError as error:
            if required:
                raise
            log.warning("%s Going on without.", error)
        yield address, page.publish
