"""`streamfair run`: the service, with its HTTP endpoints."""

import gc
import logging
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Annotated

from typer import Option

from streamfair.cli import console, options, tables
from streamfair.cli.serving import serving
from streamfair.cli.signals import stop_on_signals

if TYPE_CHECKING:
    from streamfair.config import Config
    from streamfair.engine import Runner
    from streamfair.results.service_snapshot import ServiceSnapshot

log = logging.getLogger(__name__)
_LOG_EVERY = 10  # seconds, while catching up
_ALLOCATIONS_PER_COLLECTION = 200_000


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
    from streamfair.offline.sanity_checks import check_run

    config = load_config(path)
    with (
        _open(config, spark, follow=not until_end) as service,
        serving(service, listen or config.http.listen, required=not until_end) as (_, publish),
        console.progress("Catching up") as advance,
    ):
        # Collections that scan long-lived objects cost more than decoding does.
        gc.freeze()
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
        first = service.snapshot
        backlog = _BacklogLog(first.saved_at)

        def show(snapshot: "ServiceSnapshot") -> None:
            publish(snapshot)
            advance(snapshot.events["read"], sum(snapshot.lag.values()) if snapshot.catching_up else 0)
            backlog.tell(snapshot)

        last = service.run(stop, show)
    if json:
        console.show_json(last.to_dict())
    elif until_end:
        tables.show_assessment(last.assessment())
    if until_end:
        check_run(first.tally, last.tally)


def _open(config: "Config", spark: str | None, follow: bool) -> AbstractContextManager["Runner"]:
    if spark:
        from streamfair_connectors.spark import SparkService

        return SparkService.open(config, spark, follow=follow)
    from streamfair.engine import Service

    return Service.open(config, follow=follow)


class _BacklogLog:
    """Logs how far the service has got, now and then until it has caught up."""

    def __init__(self, started: float) -> None:
        self._logged_at = started
        self._is_behind = True

    def tell(self, snapshot: "ServiceSnapshot") -> None:
        if not self._is_behind:
            return
        read = snapshot.events["read"]
        if not snapshot.catching_up:
            self._is_behind = False
            log.info("Caught up at %s events.", f"{read:,}")
        elif snapshot.saved_at > self._logged_at + _LOG_EVERY:
            self._logged_at = snapshot.saved_at
            log.info("Catching up: %s read, about %s to go.", f"{read:,}", f"{sum(snapshot.lag.values()):,}")
