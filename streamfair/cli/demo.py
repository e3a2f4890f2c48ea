"""`streamfair demo`: the service on a generated loan stream, or that stream into a Kafka topic."""

import logging
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from streamfair.cli import console, options
from streamfair.cli.serving import serving
from streamfair.cli.signals import stop_on_signals
from streamfair.errors import InputError, RunError

if TYPE_CHECKING:
    from streamfair.results.service_snapshot import ServiceSnapshot

_DAYS = 30  # that the stream spans
_STEP = 500  # events for each checkpoint, when paced


def demo(
    until_end: Annotated[bool, Option("--until-end", help="Run at full speed, and then exit.")] = False,
    listen: options.Listen = None,
    bootstrap_servers: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Only produce the events, to this Kafka.")
    ] = None,
    topic: Annotated[str | None, Option(help="The topic to produce to. It must exist.")] = None,
    json: options.Json = False,
) -> None:
    """Watch a generated loan stream whose bias sets in midway. No broker is needed."""
    if bool(bootstrap_servers) != bool(topic):
        raise InputError("--bootstrap-servers and --topic go together.")
    if topic and (listen or json):
        raise InputError("With --topic the demo only produces events. Leave out --listen and --json.")
    stop = stop_on_signals(unwinds=True)
    console.start_log(logging.ERROR)
    if bootstrap_servers and topic:
        _produce(bootstrap_servers, topic, until_end, stop)
        return
    with tempfile.TemporaryDirectory(prefix="streamfair-demo-") as folder:
        _monitor(Path(folder), listen, sys.stdout.isatty() and not (until_end or json), json, stop)


def _produce(bootstrap_servers: str, topic: str, at_once: bool, stop: threading.Event) -> None:
    from streamfair.config import ConnectorConfig
    from streamfair.demo import EVENTS
    from streamfair.demo.producer import produce
    from streamfair.engine.connectors import make_sink

    table = ConnectorConfig("kafka", {"bootstrap_servers": bootstrap_servers, "topic": topic})
    with closing(make_sink(table, "demo")) as sink:
        console.note(f"Producing {EVENTS:,} loan decisions to {topic}. The bias sets in midway.")
        sent = produce(sink, stop, at_once)
    console.note(f"Produced {sent:,} events.")


def _monitor(folder: Path, listen: str | None, paced: bool, json: bool, stop: threading.Event) -> None:
    from streamfair._columns.times import DAY
    from streamfair.cli.narration import Narrator
    from streamfair.demo import EVENTS, loan_config, loan_events
    from streamfair.engine import Service

    config = loan_config(folder)
    events = loan_events(start=time.time() - _DAYS * DAY, interval=_DAYS * DAY / EVENTS)
    narrator = Narrator(paced)
    console.note(
        f"A lender decides on {EVENTS:,} generated loan applications over {_DAYS} days. Midway, its model "
        "starts to mark women down. A fair learner decides beside it, in shadow."
    )

    def feed() -> None:
        file.writelines(event + b"\n" for event in islice(events, _STEP if paced else None))
        file.flush()

    def show(snapshot: "ServiceSnapshot") -> None:
        publish(snapshot)
        if not json:
            narrator.tell(snapshot)
        feed()

    with ExitStack() as stack:
        file = stack.enter_context(Path(config.source.options["path"]).open("wb"))
        feed()
        service = stack.enter_context(Service.open(config, follow=paced))
        try:
            address, publish = stack.enter_context(serving(service, listen or config.http.listen))
        except RunError:
            if listen:
                raise
            address, publish = stack.enter_context(serving(service, "127.0.0.1:0"))
        if paced:
            console.say(f"Open http://{address}/ and watch the impact ratio of sex cross its limit.", "bold")
            console.say(f"Prometheus would scrape http://{address}/metrics.")
        console.note("On a first run the learner is compiled, which can take half a minute.")
        last = service.run(stop, show)
    if json:
        console.show_json(last.to_dict())
    elif not narrator.has_summed_up:
        narrator.sum_up(last)
