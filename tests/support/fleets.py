"""Run many monitors on a real broker in one process, and kill it at random moments."""

import contextlib
import random
import signal
import subprocess
import time

from streamfair.config import load_config
from streamfair.results.history import read_history
from tests.support.crashes import counters
from tests.support.servers import free_port, wait_for
from tests.support.streams import COMMAND, cells, config_file, messy, naive


def counted(samples):
    """By monitor, the records of its source that it has read."""
    read = {}
    for (name, *labels), value in samples.items():
        if name == "streamfair_events_total":
            monitor = dict(labels)["monitor"]
            read[monitor] = read.get(monitor, 0) + value
    return read


def survive_together(kafka, folder, n_monitors, events, kills):
    """The monitors whose counts differ from a naive count, the counters that fell, and the unsaved kills.

    Each monitor has a topic of decisions and one of late labels, and one more config is broken throughout.
    """
    rng = random.Random(0)
    address = f"127.0.0.1:{free_port()}"
    streams = {f"m{number}": messy(events, number) for number in range(n_monitors)}
    topics = {name: (kafka.topic(2), kafka.topic(1)) for name in streams}
    paths = {}
    for name, own in topics.items():
        source, late = ({"type": "kafka", "bootstrap_servers": kafka.bootstrap, "topic": t} for t in own)
        paths[name] = config_file(folder, source, {"id": "id"}, name, labels=late)
    (folder / "broken.toml").write_text("[")
    produced = dict.fromkeys(streams, 0)
    highest, fallen, n_unsaved = {}, set(), 0

    def produce(life):
        for name, sides in streams.items():
            for topic, records in zip(topics[name], sides, strict=True):
                due = records[len(records) * life // (kills + 1) : len(records) * (life + 1) // (kills + 1)]
                kafka.produce(topic, due, [r["id"] for r in due], timestamps=[r["at"] * 1000 for r in due])
            produced[name] = len(sides[0]) * (life + 1) // (kills + 1)

    def scrape():
        time.sleep(0.005 * n_monitors)  # Scrapes without a pause would starve the monitors.
        now = counters(address)
        steady = {key: value for key, value in now.items() if key[0] != "streamfair_monitor_failures_total"}
        fallen.update(key for key, value in steady.items() if value < highest.get(key, 0))
        highest.update(steady)
        return counted(now)

    for life in range(kills + 1):
        produce(life)
        before = counted(highest)
        command = [*COMMAND, "run", folder, "--listen", address]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                if life == kills:
                    wait_for(lambda: scrape() == produced, 600)
                    process.send_signal(signal.SIGTERM)
                    assert process.wait(300) == 0
                    break
                wait_for(lambda old=before: any(n > old.get(name, 0) for name, n in scrape().items()), 600)
                deadline = time.monotonic() + rng.uniform(0, 0.01 * n_monitors)
                while time.monotonic() < deadline:
                    with contextlib.suppress(OSError):
                        scrape()
                n_unsaved += counted(highest) != produced
            finally:
                process.kill()

    subprocess.run([*COMMAND, "run", *paths.values(), "--until-end"], check=True, capture_output=True)
    results = {name: cells(read_history(load_config(path)).to_dict()) for name, path in paths.items()}
    return [name for name in streams if results[name] != naive(*streams[name])], fallen, n_unsaved
