"""Forty monitors in one process: their memory and CPU under light traffic, and kills. It needs Linux."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from benchmarks.harness import table
from tests.support.fleets import survive_together
from tests.support.servers import Kafka, free_port, wait_for
from tests.support.streams import COMMAND, config_file, loans

MONITORS = 40
BACKLOG = 12_000  # decisions of each, which fill the default windows
SECONDS = 120
SCRAPE_EVERY = 15
KILLS = 4
GROUPS = {"sex": {"path": "applicant.sex"}, "job": {"path": "job"}}


def usage(pid):
    """The CPU seconds so far, and the memory now and at its peak, in MB."""
    ticks = Path(f"/proc/{pid}/stat").read_text().split()[13:15]
    status = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    memory = [int(status[key].split()[0]) / 1024 for key in ("VmRSS", "VmHWM")]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), *memory


def scrape(address):
    with build_opener(ProxyHandler({})).open(f"http://{address}/metrics") as answer:
        return answer.read()


def light_traffic(kafka, folder):
    """Each monitor has a topic of three partitions, which gets one decision a second."""
    from confluent_kafka import Producer

    events = [event | {"at": time.time()} for event in loans(BACKLOG + SECONDS)]
    topics = [kafka.topic(3) for _ in range(MONITORS)]
    producer = Producer({"bootstrap.servers": kafka.bootstrap})
    for number, topic in enumerate(topics):
        source = {"type": "kafka", "bootstrap_servers": kafka.bootstrap, "topic": topic}
        config_file(folder, source, {"id": "id", "score": "score"}, f"m{number}", groups=GROUPS)
        for event in events[:BACKLOG]:
            producer.produce(topic, json.dumps(event))
        producer.flush()
    address = f"127.0.0.1:{free_port()}"

    def have_counted(n):
        time.sleep(2)
        return scrape(address).count(b'outcome="counted"} %d.0' % n) == MONITORS

    with subprocess.Popen(
        [*COMMAND, "run", folder, "--listen", address], stderr=subprocess.DEVNULL
    ) as process:
        try:
            wait_for(lambda: have_counted(BACKLOG), 600)
            cpu_before, *_ = usage(process.pid)
            started = time.monotonic()
            for second, event in enumerate(events[BACKLOG:]):
                for topic in topics:
                    producer.produce(topic, json.dumps(event | {"at": time.time()}))
                if second % SCRAPE_EVERY == 0:
                    scrape(address)
                time.sleep(max(0, started + second + 1 - time.monotonic()))
            cpu, memory, peak = usage(process.pid)
            cores = (cpu - cpu_before) / (time.monotonic() - started)
            producer.flush()
            wait_for(lambda: have_counted(len(events)), 60)
        finally:
            process.kill()
    return [f"{cores:.3f}", f"{memory:,.0f}", f"{peak:,.0f}"]


if __name__ == "__main__":
    with Kafka() as kafka, tempfile.TemporaryDirectory() as quiet, tempfile.TemporaryDirectory() as killed:
        row = light_traffic(kafka, Path(quiet))
        table(f"{MONITORS} monitors with light traffic", ["Cores", "MB", "Peak MB"], [row])
        wrong, fallen, n_unsaved = survive_together(kafka, Path(killed), MONITORS, 3_000, KILLS)
    rows = [
        ["Kills, and those with unsaved work in hand", f"{KILLS}, {n_unsaved}"],
        ["Monitors whose counts differ from a naive count", len(wrong)],
        ["Exported counters that ever fell", len(fallen)],
    ]
    table(f"{MONITORS} monitors killed together", ["", "Result"], rows)
