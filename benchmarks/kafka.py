"""`streamfair run` on a real broker, beside hand-written loops. Start-up is included."""

import os
import subprocess
import tempfile
import time
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.harness import command, table
from benchmarks.loops import PARTITIONS
from tests.support.crashes import counters
from tests.support.servers import Kafka, free_port, wait_for
from tests.support.streams import COMMAND, config_file

FEATURES = ["income", "amount", "debt", "years", "job", "purpose", "region"]
LEARNER = {"group": "sex", "features": [f"features.{name}" for name in FEATURES]}


def events(n, bad=0.0, seed=0):
    """Loan events of about 300 bytes, with random ids in the form of UUIDs."""
    rng = np.random.default_rng(seed)
    for start in range(0, n, 100_000):
        size = min(100_000, n - start)
        numbers, choices = rng.normal(size=(size, 6)), rng.integers(12, size=(size, 4))
        times = np.datetime_as_string(np.datetime64("2024-01-01", "ms") + 100 * (start + np.arange(size)))
        for (a, b, c, d, e, f), (sex, job, purpose, region), at, broken in zip(
            numbers.round(3).tolist(), choices.tolist(), times.tolist(), rng.random(size) < bad, strict=True
        ):
            key, merit = os.urandom(16).hex(), a - c + (job % 3 - 1) / 2
            value = {
                "id": f"{key[:8]}-{key[8:12]}-{key[12:16]}-{key[16:20]}-{key[20:]}",
                "at": f"{at}Z",
                "applicant": {"sex": "female" if sex < 4 else "male", "age": 18 + sex * 5},
                "features": dict(
                    zip(FEATURES, [a, b, c, d, f"job-{job}", f"use-{purpose}", f"area-{region}"], strict=True)
                ),
                "outcome": {"status": "approved" if merit + e > 0.5 else "denied"},
                "repaid": merit + f > 0,
            }
            flaw = (
                [{"at": "never"}, {"outcome": {"status": "refer"}}, {"applicant": 7}, None][sex % 4]
                if broken
                else {}
            )
            yield b"{oops" if flaw is None else msgspec.json.encode(value | flaw)


class Bench:
    def __init__(self, kafka, folder):
        self.kafka, self.folder = kafka, folder

    def topic(self, values):
        name, values = self.kafka.topic(PARTITIONS), iter(values)
        while portion := list(islice(values, 500_000)):
            self.kafka.produce(name, portion, linger_ms=20)
        return name

    def config(self, topic, client="kafka-python", **tables):
        source = {
            "type": "kafka",
            "bootstrap_servers": self.kafka.bootstrap,
            "topic": topic,
            "client": client,
        }
        return config_file(Path(tempfile.mkdtemp(dir=self.folder)), source, **tables)

    def ours(self, topic, n, repeat=2, **settings):
        settings = {"fields": {"time": None}} | settings  # the peers read no time either
        wall, memory = min(
            command("streamfair", "run", self.config(topic, **settings), "--until-end") for _ in range(repeat)
        )
        return n / wall, memory

    def peer(self, name, topic, n, repeat=2):
        return (
            n
            / min(command("benchmarks.loops", name, self.kafka.bootstrap, topic, n) for _ in range(repeat))[0]
        )

    def delays(self, client, seconds=8):
        """How long each event took to show on /metrics, at 1,000 events a second."""
        from confluent_kafka import Producer

        topic, address, sent, delays = self.topic([]), f"127.0.0.1:{free_port()}", [], []
        producer, values = Producer({"bootstrap.servers": self.kafka.bootstrap}), events(10**6)
        words = [*COMMAND, "run", self.config(topic, client), "--listen", address]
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
    rate, memory = ours
    return [name, f"{rate:,.0f}", f"{memory:,.0f}", peer, f"{theirs:,.0f}", f"{rate / theirs:.2f}"]


def throughput(bench, n=3_000_000):
    clean, dirty, small = (bench.topic(events(size, bad)) for size, bad in [(n, 0), (n, 0.01), (n // 3, 0)])
    bare, fast = bench.peer("bare", clean, n), bench.ours(clean, n, client="confluent")
    timed = bench.ours(clean, n, client="confluent", fields={})
    yield compare("Monitor", bench.ours(clean, n), "bare kafka-python loop", bare)
    yield compare(
        "Monitor, `fast`", fast, "confluent-kafka, orjson, River matrices", bench.peer("rolling", clean, n)
    )
    yield compare(
        "Monitor, `fast`, 1% bad events",
        bench.ours(dirty, n, client="confluent", fields={}),
        "the clean stream, both with times",
        timed[0],
    )
    yield compare("Monitor, `fast`, also reading ISO times", timed, "the same without times", fast[0])
    learning = bench.ours(small, n // 3, learner=LEARNER)
    yield compare(
        "With the default learner",
        learning,
        "kafka-python, River's tree",
        bench.peer("learning", small, n // 3, 1),
    )
    n = 10_000_000
    large = bench.topic(events(n))
    late = {"type": "kafka", "bootstrap_servers": bench.kafka.bootstrap, "topic": bench.topic([])}
    waiting = bench.ours(large, n, 1, fields={"id": "id"}, labels=late)
    yield compare(
        "10 million UUIDs waiting for labels",
        waiting,
        "bare kafka-python loop",
        bench.peer("bare", large, n, 1),
    )


if __name__ == "__main__":
    with Kafka() as kafka, tempfile.TemporaryDirectory() as folder:
        bench = Bench(kafka, folder)
        table(
            "Kafka throughput", ["Run", "Events/s", "Peak MB", "Peer", "Events/s", "Ratio"], throughput(bench)
        )
        rows = (
            [client, *(f"{q:.2f}" for q in np.quantile(bench.delays(client), [0.5, 1]))]
            for client in ("kafka-python", "confluent")
        )
        table("Seconds until an event shows on /metrics", ["Client", "Median", "Longest"], rows)
