"""`streamfair run`: one service or many, with their HTTP endpoints."""

import gc
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from streamfair.cli import console, options, tables
from streamfair.cli.serving import endpoints, listening, serving
from streamfair.cli.signals import reload_on_signal, stop_on_signals
from streamfair.errors import InputError, RunError, StreamfairError

if TYPE_CHECKING:
    from streamfair.config import Config
    from streamfair.engine import Runner
    from streamfair.engine.member import Member
    from streamfair.engine.service import Show
    from streamfair.results.service_snapshot import ServiceSnapshot

log = logging.getLogger(__name__)
_LOG_EVERY = 10  # seconds, while catching up
_ALLOCATIONS_PER_COLLECTION = 200_000

Advance = Callable[[float, float], None]  # takes how many records are read, and how many are left


def run(
    paths: Annotated[
        list[Path],
        Argument(metavar="CONFIG...", help="A monitor's TOML config, several, or a folder of them."),
    ],
    until_end: Annotated[bool, Option("--until-end", help="Stop at the source's present end.")] = False,
    listen: options.Listen = None,
    spark: Annotated[
        str | None, Option(metavar="MASTER_URL", help="Read, join and count on Apache Spark.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Monitor streams, until stopped. Each resumes where it left off, and SIGHUP reloads the configs."""
    stop = stop_on_signals()
    console.start_log()
    is_alone = len(paths) == 1 and not paths[0].is_dir()
    if spark and not is_alone:
        raise InputError("--spark takes one config. Start a process for each.")
    if is_alone and (spark or until_end):
        _run_once(paths[0], stop, until_end, listen, spark, json)
        return
    reload = threading.Event() if until_end else reload_on_signal()
    if not is_alone:
        members = _run_many(paths, stop, reload, until_end, listen)
        _sum_up(members, until_end, json)
        return
    life = _run_alone(paths[0], stop, reload, listen).life
    if json and life and life.latest:
        console.show_json(life.latest.to_dict())


def _run_once(
    path: Path, stop: threading.Event, until_end: bool, listen: str | None, spark: str | None, json: bool
) -> None:
    """On the main thread, which Spark needs."""
    from streamfair.config import load_config
    from streamfair.offline.sanity_checks import check_run

    config = load_config(path)
    with (
        _open(config, spark, follow=not until_end) as service,
        serving(service, listen or config.http.listen, required=not until_end) as (_, publish),
        console.progress("Catching up") as advance,
    ):
        _collect_seldom()
        first = service.snapshot
        last = service.run(stop, _showing(first, publish, advance))
    if json:
        console.show_json(last.to_dict())
    elif until_end:
        tables.show_assessment(last.assessment())
    if until_end:
        check_run(first.tally, last.tally)


def _run_alone(path: Path, stop: threading.Event, reload: threading.Event, listen: str | None) -> "Member":
    """The endpoints answer only once the monitor has opened."""
    from streamfair.engine.fleet import Fleet
    from streamfair_connectors.http import FleetSite

    is_serving = False

    def watch(service: "Runner") -> "Show":
        nonlocal listen, is_serving
        listen = listen or service.config.http.listen
        app, publish = endpoints(service, listen)
        site.mount(service.config.name, app)
        if not is_serving:
            stack.enter_context(listening(site, listen, required=True))
            is_serving = True
        return _showing(service.snapshot, publish, advance)

    fleet = Fleet([path], watch)
    site = FleetSite(fleet.snapshots, alone=True)
    _collect_seldom()
    with ExitStack() as stack, console.progress("Catching up") as advance:
        fleet.run(stop, reload)
    return fleet.members[0]


def _run_many(
    paths: Sequence[Path], stop: threading.Event, reload: threading.Event, until_end: bool, listen: str | None
) -> list["Member"]:
    from streamfair.config.finding import config_files, shared_address
    from streamfair.engine.fleet import Fleet
    from streamfair_connectors.http import FleetSite

    address = listen or shared_address(config_files(paths))

    def watch(service: "Runner") -> "Show":
        app, publish = endpoints(service, address, is_alone=False)
        site.mount(service.config.name, app)
        return _showing(service.snapshot, publish, None)

    console.name_monitors_in_log()
    fleet = Fleet(paths, watch, follow=not until_end)
    site = FleetSite(fleet.snapshots, alone=False)
    _collect_seldom()
    with listening(site, address, required=not until_end):
        fleet.run(stop, reload)
    return fleet.members


def _sum_up(members: Sequence["Member"], until_end: bool, json: bool) -> None:
    """Print each monitor's result. A run to the end fails if any of them did."""
    from streamfair.offline.sanity_checks import check_run

    results = {}
    failures = {}
    for member in members:
        life = member.life
        if member.error or not (life and life.first and life.latest):
            failures[member.path] = member.error
            continue
        results[member.name] = life.latest
        try:
            check_run(life.first.tally, life.latest.tally)
        except InputError as error:
            failures[member.path] = error
    if json:
        console.show_json({name: last.to_dict() for name, last in results.items()})
    elif until_end:
        for name, last in results.items():
            console.say(f"Monitor {name}", "bold")
            tables.show_assessment(last.assessment())
            console.say()
    if until_end and failures:
        raise _as_one_error(failures, len(members))


def _as_one_error(failures: Mapping[Path, Exception | None], n_monitors: int) -> StreamfairError:
    kind = InputError if all(isinstance(error, InputError) for error in failures.values()) else RunError
    listed = " ".join(f"{path}: {error}" for path, error in failures.items())
    return kind(f"{len(failures)} of {n_monitors} monitors failed. {listed}")


def _collect_seldom() -> None:
    """Collections that scan long-lived objects cost more than decoding does."""
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)


def _showing(first: "ServiceSnapshot", publish: "Show", advance: Advance | None) -> "Show":
    backlog = _BacklogLog(first.saved_at)

    def show(snapshot: "ServiceSnapshot") -> None:
        publish(snapshot)
        if advance:
            advance(snapshot.events["read"], sum(snapshot.lag.values()) if snapshot.catching_up else 0)
        backlog.tell(snapshot)

    return show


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
