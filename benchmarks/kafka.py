"""`streamfair run` on a real broker, beside a hand-written loop. Start-up is included.

python -m benchmarks.kafka [--scale 0.1]
"""

import argparse
import os
import subprocess
import tempfile
import time
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from benchmarks.harness import command, table
from benchmarks.loops import PARTITIONS
from tests.support.crashes import counters
from tests.support.servers import Kafka, free_port, wait_for
from tests.support.streams import COMMAND, config_file

FEATURES = ["income", "amount", "debt", "years", "job", "purpose", "region"]
LEARNER = {"group": "sex", "features": [f"features.{name}" for name in FEATURES]}
UNTIMED = {"time": None}  # The peer reads no time either.
WITH_IDS = UNTIMED | {"id": "id"}
LOOP = "the confluent-kafka loop"


def _loans(size, rng):
    """Each as the JSON that follows an event's id and time."""
    numbers, choices = rng.normal(size=(size, 6)), rng.integers(12, size=(size, 4))
    for (a, b, c, d, e, f), (sex, job, purpose, region) in zip(
        numbers.round(3).tolist(), choices.tolist(), strict=True
    ):
        merit = a - c + (job % 3 - 1) / 2
        features = [a, b, c, d, f"job-{job}", f"use-{purpose}", f"area-{region}"]
        loan = {
            "applicant": {"sex": "female" if sex < 4 else "male", "age": 18 + sex * 5},
            "features": dict(zip(FEATURES, features, strict=True)),
            "outcome": {"status": "approved" if merit + e > 0.5 else "denied"},
            "repaid": merit + f > 0,
        }
        yield msgspec.json.encode(loan).decode()[1:]


def _spoiled(value, kind):
    flaw = [{"at": "never"}, {"outcome": {"status": "refer"}}, {"applicant": 7}, None][kind]
    return b"{oops" if flaw is None else msgspec.json.encode(msgspec.json.decode(value) | flaw)


def events(n, bad=0.0, seed=0, first=0):
    """Events of about 280 bytes, drawn from 200,000 loans, each with its own time and a random UUID."""
    rng = np.random.default_rng(seed)
    loans = np.array(list(_loans(min(n, 200_000), rng)), object)
    for start in range(0, n, 100_000):
        size = min(100_000, n - start)
        times = np.datetime_as_string(
            np.datetime64("2024-01-01", "ms") + 100 * (first + start + np.arange(size))
        )
        keys = os.urandom(16 * size).hex(" ", 16).split()
        values = [
            f'{{"id":"{key[:8]}-{key[8:12]}-{key[12:16]}-{key[16:20]}-{key[20:]}","at":"{at}Z",{loan}'.encode()
            for key, at, loan in zip(keys, times.tolist(), rng.choice(loans, size), strict=True)
        ]
        for row in np.flatnonzero(rng.random(size) < bad):
            values[row] = _spoiled(values[row], rng.integers(4))
        yield from values


class Speed(NamedTuple):
    rate: float  # events a second
    cpu_rate: float  # events for each second of CPU time, in all threads
    memory: float


def measure(n, *arguments):
    before = os.times()
    wall, memory = command(*arguments)
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return Speed(n / wall, n / cpu, memory)


class Bench:
    def __init__(self, kafka, folder):
        self.kafka, self.folder = kafka, folder

    def topic(self, values, name=None):
        """A new topic with these values, or the one that is named with these too."""
        name, values = name or self.kafka.topic(PARTITIONS), iter(values)
        while portion := list(islice(values, 500_000)):
            self.kafka.produce(name, portion, linger_ms=20)
        return name

    def table(self, topic):
        return {"type": "kafka", "bootstrap_servers": self.kafka.bootstrap, "topic": topic}

    def config(self, topic, **tables):
        return config_file(Path(tempfile.mkdtemp(dir=self.folder)), self.table(topic), **tables)

    def ours(self, topic, n, **settings):
        settings = {"fields": UNTIMED} | settings
        return measure(n, "streamfair", "run", self.config(topic, **settings), "--until-end")

    def peer(self, topic, n):
        return measure(n, "benchmarks.loops", self.kafka.bootstrap, topic, n)

    def delays(self, seconds=5):
        """How long each event took to show on /metrics, at 1,000 events a second."""
        from confluent_kafka import Producer

        topic, address, sent, delays = self.topic([]), f"127.0.0.1:{free_port()}", [], []
        producer, values = Producer({"bootstrap.servers": self.kafka.bootstrap}), events(10**6)
        words = [*COMMAND, "run", self.config(topic), "--listen", address]
        with subprocess.Popen(words, stderr=subprocess.DEVNULL) as service:
            wait_for(lambda: counters(address))
            next(values)
            start = time.monotonic()
            while len(delays) < 1_000 * seconds:
                while len(sent) < 1_000 * (time.monotonic() - start):
                    producer.produce(topic, next(values))
                    sent.append(time.monotonic())
                shown = sum(n for key, n in counters(address).items() if key[0] == "streamfair_events_total")
                delays += [time.monotonic() - at for at in sent[len(delays) : int(shown)]]
                time.sleep(0.02)
            service.terminate()
        producer.flush()
        return delays


def compare(name, ours, peer, theirs):
    ratios = [f"{ours.rate / theirs.rate:.2f}", f"{ours.cpu_rate / theirs.cpu_rate:.2f}"]
    return [name, f"{ours.rate:,.0f}", f"{ours.memory:,.0f}", peer, f"{theirs.rate:,.0f}", *ratios]


def in_turns(n_rounds, *runs):
    """Each run's median speed and highest peak. They take turns, since the machine's speed drifts."""
    rounds = np.array([[run() for run in runs] for _ in range(n_rounds)])
    return [Speed(*np.median(own[:, :2], axis=0), own[:, 2].max()) for own in rounds.swapaxes(0, 1)]


def throughput(bench, n, n_waiting):
    # The kernels are compiled once, on the first run ever.
    bench.ours(bench.topic(events(200_000)), 1, fields=WITH_IDS, learner=LEARNER)
    clean, spoiled = bench.topic(events(n)), bench.topic(events(n, bad=0.01))
    loop, plain, with_ids, learning, timed, dirty = in_turns(
        5,
        lambda: bench.peer(clean, n),
        lambda: bench.ours(clean, n),
        lambda: bench.ours(clean, n, fields=WITH_IDS),
        lambda: bench.ours(clean, n, learner=LEARNER),
        lambda: bench.ours(clean, n, fields={}),
        lambda: bench.ours(spoiled, n, fields={}),
    )
    yield compare("Monitor", plain, LOOP, loop)
    yield compare("With ids", with_ids, LOOP, loop)
    yield compare("With the default learner", learning, LOOP, loop)
    yield compare("Also reading ISO times", timed, LOOP, loop)
    yield compare("1% bad events", dirty, "the clean stream, both with times", timed)
    large = bench.topic(events(n_waiting - n, seed=1, first=n), clean)
    labels = bench.table(bench.topic([]))
    loop, waiting = in_turns(
        3,
        lambda: bench.peer(large, n_waiting),
        lambda: bench.ours(large, n_waiting, fields=WITH_IDS, labels=labels),
    )
    yield compare(f"With {n_waiting:,} ids waiting for labels", waiting, LOOP, loop)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--scale", type=float, default=1, help="the share of the usual numbers of events")
    scale = parser.parse_known_args()[0].scale
    with Kafka() as kafka, tempfile.TemporaryDirectory() as folder:
        bench = Bench(kafka, folder)
        rows = throughput(bench, int(3_000_000 * scale), int(10_000_000 * scale))
        table(
            "Kafka throughput",
            ["Run", "Events/s", "Peak MB", "Peer", "Events/s", "Ratio", "By CPU time"],
            rows,
        )
        delays = [f"{seconds:.2f}" for seconds in np.quantile(bench.delays(), [0.5, 1])]
        table("Seconds until an event shows on /metrics", ["Median", "Longest"], [delays])
