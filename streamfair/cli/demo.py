"""`streamfair demo`: the service on a generated loan stream, or that stream into a Kafka topic."""

import logging
import signal
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from streamfair.cli import console, options, tables
from streamfair.cli.run import serving
from streamfair.errors import InputError, RunError

if TYPE_CHECKING:
    from streamfair.results.service_snapshot import ServiceSnapshot

_DAYS = 30  # that the stream spans
_STEP = 500  # events for each checkpoint, when paced
_EVERY = 2_500  # events between lines in the terminal
_RATE = 100  # events a second into a topic: slow enough for Prometheus to draw the drift
_COLUMNS = {
    "Impact ratio": "demographic_parity_ratio",
    "Selection gap": "demographic_parity_difference",
    "TPR gap": "equal_opportunity_difference",
}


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
    stop = _stop_on_signals()
    console.start_log(logging.ERROR)
    if topic:
        _produce({"bootstrap_servers": bootstrap_servers, "topic": topic}, until_end, stop)
        return
    with tempfile.TemporaryDirectory(prefix="streamfair-demo-") as folder:
        _monitor(Path(folder), listen, sys.stdout.isatty() and not (until_end or json), json, stop)


def _stop_on_signals() -> threading.Event:
    """Unlike the service's, a second signal or a closed terminal still unwinds, and so removes the files."""
    stop = threading.Event()

    def handle(*_: object) -> None:
        if stop.is_set():
            sys.exit(1)
        threading.Thread(target=stop.set).start()

    for name in {"SIGINT", "SIGTERM", "SIGHUP"}.intersection(dir(signal)):
        signal.signal(getattr(signal, name), handle)
    return stop


def _produce(table: dict[str, Any], at_once: bool, stop: threading.Event) -> None:
    from streamfair.config import ConnectorConfig
    from streamfair.demo import EVENTS, loan_events
    from streamfair.engine.connectors import make_sink

    with closing(make_sink(ConnectorConfig("kafka", table), "demo")) as sink:
        console.note(f"Producing {EVENTS:,} loan decisions to {table['topic']}. The bias sets in midway.")
        start, sent = time.time() - at_once * EVENTS / _RATE, 0
        for event in loan_events(start=start, interval=1 / _RATE):
            if stop.wait(start + sent / _RATE - time.time()):
                break
            sink.send(None, event, ())
            sent += 1
            if not at_once and sent % _RATE == 0:
                sink.flush()
        sink.flush()
    console.note(f"Produced {sent:,} events.")


def _monitor(folder: Path, listen: str | None, paced: bool, json: bool, stop: threading.Event) -> None:
    from streamfair._columns.times import DAY
    from streamfair.demo import EVENTS, loan_config, loan_events
    from streamfair.engine import Service

    config = loan_config(folder)
    events = loan_events(start=time.time() - _DAYS * DAY, interval=_DAYS * DAY / EVENTS)
    told: set[object] = set()
    console.note(
        f"A lender decides on {EVENTS:,} generated loan applications over {_DAYS} days. Midway, its model "
        "starts to mark women down. A fair learner decides beside it, in shadow."
    )

    def tell(topic: object, text: str, style: str | None = None) -> None:
        if topic not in told and not json:
            told.add(topic)
            console.say(text, style)

    def feed() -> None:
        file.writelines(event + b"\n" for event in islice(events, _STEP if paced else None))
        file.flush()

    def show(view: "ServiceSnapshot") -> None:
        publish(view)
        counted = view.events["counted"]
        if paced and counted >= _EVERY:
            ratios = (
                f"{tables.figure(own.attributes()['sex']['demographic_parity_ratio'], '.2f')} in {model}"
                for (model, _), own in view.snapshots.items()
            )
            tell(counted // _EVERY, f"Decision {counted:,}: the impact ratio of sex is {', '.join(ratios)}.")
        if counted >= EVENTS // 2:
            tell("bias", f"Decision {EVENTS // 2:,}: the bias sets in.", "yellow")
        for (model, _), snapshot in view.snapshots.items():
            for alert in sorted([*snapshot.drifts, *snapshot.breaches], key=lambda a: a.raised.event):
                text = f"Decision {alert.raised.event:,}: {alert.kind} in {model}. {alert}"
                tell(text, text, "bold red" if alert.kind == "breach" else "yellow")
        feed()
        if counted == EVENTS and paced and "end" not in told:
            _summarize(view)
            tell("end", "The stream has ended, and the page stays up. Press Ctrl-C to stop.", "bold")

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
        view = service.run(stop, show)
    if json:
        console.show_json(view.to_dict())
    elif "end" not in told:
        _summarize(view)


def _summarize(view: "ServiceSnapshot") -> None:
    console.say()
    console.say(
        f"By sex, over the last {min(int(view.config.windows[0]), view.events['counted']):,} decisions:"
    )
    rows = []
    for (model, _), snapshot in view.snapshots.items():
        figures = snapshot.attributes()["sex"]
        approved = (figures["groups"].get(sex, {}).get("selection_rate") for sex in ("female", "male"))
        rows.append(
            [
                model,
                *(tables.figure(rate, ".1%") for rate in approved),
                *(tables.figure(figures[name]) for name in _COLUMNS.values()),
                len(snapshot.breaches),
            ]
        )
    console.show_table(["Model", "Women approved", "Men approved", *_COLUMNS, "Breaches"], rows)
    console.say()
    console.say("Try it on your own decisions: `streamfair audit --help`, then `streamfair init --help`.")
