"""How often the search and the alerts' explanations are right, and what they cost."""

import logging
import sys
import tempfile
import time
from collections import Counter
from itertools import product
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

import streamfair
from benchmarks.harness import table
from streamfair.config import parse_config
from streamfair.engine import Service
from streamfair.explain import SegmentSearch
from streamfair.state.codec import encode_state
from tests.explain.streams import (
    CAUSES,
    CHANGE,
    CODED_CAUSES,
    DESIGNS,
    EVEN_GAPS,
    PLANTED,
    coded_stream,
    feed,
    made_file,
    made_stream,
    sampled_file,
)
from tests.support.servers import Kafka

RUNS = 20


def segments(seed, n, **kind):
    columns, approved, sex = made_file(seed, n, **kind)
    return columns, SegmentSearch(columns, approved).run(sex).segments


def planted():
    def first(name, n, seeds=range(RUNS)):
        found = (segments(seed, n, planted=name) for seed in seeds)
        return sum(
            bool(own) and (own[0].group, own[0].where.keys()) == ("female", PLANTED[name](columns).keys())
            for columns, own in found
        )

    sizes = (20_000, 50_000)
    rows = [[name, *(first(name, n) for n in sizes)] for name in PLANTED]
    table(
        f"Files of {RUNS} in which the planted segment comes first",
        ["Segment", *map("{:,} rows".format, sizes)],
        rows,
    )
    more = [[first("three columns", sizes[0], range(1_000, 1_200))]]
    table("The same in 200 more files", [f"Three columns, {sizes[0]:,} rows"], more)


def fair():
    def cell(n, gap, pockets):
        return sum(bool(segments(seed, n, gap=gap, pockets=pockets)[1]) for seed in range(RUNS))

    files = {"2,000 rows": (2_000, 0), "50,000 rows": (50_000, 0), "20,000 with pockets": (20_000, 6)}
    rows = [[gap, *(cell(n, gap, pockets) for n, pockets in files.values())] for gap in EVEN_GAPS]
    table(f"Files of {RUNS} with a segment, where there is none", ["Even gap", *files], rows)


def weighted():
    def found(seed, design, **kind):
        columns, approved, sex, weights = sampled_file(seed, 50_000, design, **kind)
        return SegmentSearch(columns, approved, weights=weights).run(sex).segments

    rows = [[design, sum(bool(found(seed, design)) for seed in range(RUNS))] for design in DESIGNS]
    table(f"Weighted samples of fair files, of {RUNS}, with a segment", ["Sample", "With a segment"], rows)


def explanations(seed, scenario):
    """That of the alarm, as a service that keeps up would log it, and the final one."""
    stream = made_stream(seed, [scenario])
    monitor = streamfair.Monitor(["sex"], context=list(stream[0]))
    done = 0 if scenario.startswith("always") else CHANGE
    feed(monitor, stream, 0, done)
    while not (monitor.breaches and monitor.breaches[0].explanation) and done < len(stream[1]):
        feed(monitor, stream, done, done + 200)
        done += 200
    return monitor.breaches[0].explanation, feed(monitor, stream, done).breaches[0].explanation


def causes():
    rows = []
    for scenario, cause in CAUSES.items():
        shares = np.array(
            [[getattr(own, cause) for own in explanations(seed, scenario)] for seed in range(RUNS)]
        )
        rows.append([scenario, cause, *(shares >= 0.7).sum(0), f"{shares[:, 1].min():.2f}"])
    header = ["Stream", "Cause", "At the alarm", "Final", "Lowest final share"]
    table(f"Runs of {RUNS} that give the right cause at least 70%", header, rows)


def coded():
    def outcome(seed, scenario, n_codes):
        stream = coded_stream(seed, [scenario], n_codes, as_numbers=seed % 2 == 1)
        monitor = feed(streamfair.Monitor(["sex"], context=list(stream[0])), stream)
        why = next((own.explanation for own in monitor.breaches if own.group == "female"), None)
        share = why and getattr(why, CODED_CAUSES[scenario])
        return "untold" if share is None else "right" if share >= 0.7 else "wrong"

    def cell(scenario, n_codes):
        outcomes = Counter(outcome(seed, scenario, n_codes) for seed in range(RUNS))
        return " / ".join(str(outcomes[own]) for own in ("right", "untold", "wrong"))

    sizes = (300, 3_000, 30_000)
    rows = [[name, cause, *(cell(name, n) for n in sizes)] for name, cause in CODED_CAUSES.items()]
    header = ["Stream", "Cause", *map("{:,} codes".format, sizes)]
    table(f"Runs of {RUNS} whose final explanation is right / gives no split / is wrong", header, rows)


def processor_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def million():
    columns, approved, sex = made_file(0, 1_000_000, planted="three columns")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "loans.csv")
        pd.DataFrame(columns | {"sex": sex, "approved": approved}).to_csv(path, index=False)
        given = {"groups": "sex", "decision": "approved", "favorable": True}
        rows = [
            [explain, f"{processor_seconds(lambda: streamfair.audit(path, explain=explain, **given)):.1f}"]  # noqa: B023
            for explain in (False, True)
        ]
    table("An audit of a million rows of CSV with 20 other columns", ["--explain", "CPU seconds"], rows)


def serve(source, context, key=None):
    fields = {"time": "at", "decision": {"path": "approved", "favorable": True}, "context": context}
    fields |= {"id": key} if key else {}
    tables = {"name": "loans", "source": source, "fields": fields, "groups": {"sex": {"path": "sex"}}}
    with tempfile.TemporaryDirectory() as folder:
        config = parse_config(tables | {"state": {"path": f"{folder}/state"}})
        with Service.open(config, follow=False) as service:
            return processor_seconds(service.run)


def cost():
    for n in (200_000, 1_000_000):
        backlog(n)


def backlog(n):
    context, approved, sex = made_stream(0, ["marked down"], n, n // 2)
    frame = pd.DataFrame(context | {"sex": sex, "approved": approved, "at": 1_700_000_000 + np.arange(n)})
    frame["id"] = [f"loan-{number}" for number in range(n)]
    documents = list(map(msgspec.json.encode, frame.to_dict("records")))
    rows = []
    with tempfile.TemporaryDirectory() as folder, Kafka() as kafka:
        Path(folder, "loans.jsonl").write_bytes(b"\n".join(documents))
        frame.to_csv(Path(folder, "loans.csv"), index=False)
        topic = kafka.topic(1)
        kafka.produce(topic, documents, linger_ms=20)
        sources = {
            "Kafka": {"type": "kafka", "bootstrap_servers": kafka.bootstrap, "topic": topic},
            "JSON lines": {"type": "file", "path": f"{folder}/loans.jsonl"},
            "CSV": {"type": "file", "path": f"{folder}/loans.csv"},
        }
        for (name, source), key in product(sources.items(), (None, "id")):
            seconds = [[serve(source, own, key) for own in ([], list(context))] for _ in range(2)]
            plain, full = np.min(seconds, 0)
            rows.append(
                [
                    f"{name}, with ids" if key else name,
                    f"{n / plain:,.0f}",
                    f"{n / full:,.0f}",
                    f"{1 - plain / full:.0%}",
                ]
            )
    table(
        f"The service on {n:,} events, in events a CPU second",
        ["Source", "Plain", "Ten columns", "Slower by"],
        rows,
    )


def memory():
    stream = made_stream(0, [], 100_000)
    monitor = streamfair.Monitor(["sex"], context=list(stream[0]))
    rows = []
    for done in range(1, 101):
        feed(monitor, stream)
        if done in (1, 10, 100):
            outline, buffers = encode_state(monitor.state())
            rows.append([f"{done * 100_000:,}", sum(map(len, [outline, *buffers])) // 1_000])
    table("A monitor with ten columns of context", ["Events", "Its state in kB"], rows)


if __name__ == "__main__":
    logging.disable()
    parts = [planted, fair, weighted, million, causes, coded, cost, memory]
    for part in [part for part in parts if part.__name__ in sys.argv] or parts:
        part()
