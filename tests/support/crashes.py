"""Kill a service at random moments while it reads a real broker, and watch what it exports."""

import contextlib
import random
import signal
import subprocess
import sys
import time

from prometheus_client.parser import text_string_to_metric_families

from streamfair.config import load_config
from streamfair.results.history import read_history
from tests.support.servers import PATIENCE, free_port, get, wait_for
from tests.support.streams import COMMAND, cells, config_file, messy, naive, run

# The service may save its work before any kill can strike, so in one life it saves nothing after its start.
NEVER_SAVING = """from streamfair import cli, engine
assert engine.Service._save_and_show
engine.Service._save_and_show = lambda *_: None
cli.main()"""


def counters(address):
    families = text_string_to_metric_families(get(f"http://{address}/metrics").decode())
    samples = (sample for family in families if family.type == "counter" for sample in family.samples)
    return {(sample.name, *sorted(sample.labels.items())): sample.value for sample in samples}


def survive(kafka, folder, events, kills, restarts, seed=0):
    """The broken run's results and the unbroken run's, the counters that fell, and where each kill struck.

    The events are produced in portions, so that each life of the service has work to be killed in.
    """
    rng, address = random.Random(seed), f"127.0.0.1:{free_port()}"
    decisions, labels = messy(events, seed)
    topics = [kafka.topic(3), kafka.topic(2)]
    lives = kills + 1
    edges = [decisions[len(decisions) * life // lives]["at"] for life in range(1, lives)]

    def produce(life):
        start, end = ([0, *edges, float("inf")])[life : life + 2]
        for topic, records in zip(topics, (decisions, labels), strict=True):
            due = [record for record in records if start <= record["at"] < end]
            kafka.produce(topic, due, [r["id"] for r in due], timestamps=[r["at"] * 1000 for r in due])

    def config(name):
        source, late = ({"type": "kafka", "bootstrap_servers": kafka.bootstrap, "topic": t} for t in topics)
        learner = {"group": "sex", "features": ["applicant.income", "job"]}
        return config_file(folder, source, {"id": "id", "score": "score"}, name, labels=late, learner=learner)

    highest, fallen, struck = {}, set(), []
    longest_life = 0.6  # seconds, which follow the machine's speed so that kills strike around the saves
    n_saved = 0

    def scrape():
        now = counters(address)
        fallen.update(key for key, value in highest.items() if now.get(key, 0) < value)
        highest.update(now)
        return sum(value for key, value in now.items() if key[0] == "streamfair_events_total") + 1

    for life in range(lives):
        produce(life)
        path = config("broken")
        program = [sys.executable, "-c", NEVER_SAVING] if life == 1 else COMMAND
        with subprocess.Popen(
            [*program, "run", path, "--listen", address], stderr=subprocess.DEVNULL
        ) as service:
            try:
                wait_for(lambda: service.poll() is not None or scrape())
                assert service.poll() is None
                if life == kills:
                    kafka.restart()
                    wait_for(lambda: scrape() > len(decisions), 600)
                    service.send_signal(signal.SIGTERM)
                    assert service.wait(PATIENCE) == 0
                    break
                if life % (lives // restarts + 1) == lives // restarts:
                    kafka.restart()
                deadline = time.monotonic() + rng.uniform(0, longest_life)
                while time.monotonic() < deadline:
                    with contextlib.suppress(OSError):
                        scrape()
                    time.sleep(0.01)
                n_before, n_saved = n_saved, int(scrape()) - 1
                struck.append(sum(d["at"] < edges[life] for d in decisions) - n_saved)
                longest_life *= 0.8 if n_saved > n_before else 1.25
            finally:
                service.kill()

    results = []
    for path in (config("broken"), config("unbroken")):
        view = run(path)
        windows = {key: [shot.attributes(w) for w in shot.counts] for key, shot in view.snapshots.items()}
        results.append((view.to_dict(), windows, cells(read_history(load_config(path)).to_dict())))
    assert cells(results[0][0]) == naive(decisions, labels)
    return *results, fallen, struck
