"""Unpack a golden monitor, and drive it through the command line."""

import gc
import json
import logging
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from confluent_kafka.admin import AdminClient, NewTopic
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from streamfair.cli import app
from tests.golden.recorded import assert_holds, read, unzip
from tests.support.servers import free_port, get, wait_for


@contextmanager
def _process_restored():
    """`run` takes over the signals, the log and the garbage collector of its process."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    logs = [logging.getLogger(name) for name in (None, "streamfair")]
    settings, thresholds = [(log.handlers[:], log.level, log.propagate) for log in logs], gc.get_threshold()
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for log, (sinks, level, propagate) in zip(logs, settings, strict=True):
            log.handlers, log.propagate = sinks, propagate
            log.setLevel(level)
        gc.set_threshold(*thresholds)
        gc.unfreeze()


def streamfair(*words):
    """What a command prints under --json. It runs in this process, so that learners are loaded once."""
    with _process_restored():
        result = CliRunner().invoke(app, [*map(str, words), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def series_when_caught_up(listen, ended):
    """By name, each series' labels and value. It gives up if `ended()`."""

    def page():
        families = text_string_to_metric_families(get(f"http://{listen}/metrics").decode())
        series = {}
        for sample in (sample for family in families for sample in family.samples):
            labels = ",".join(f"{key}={value}" for key, value in sorted(sample.labels.items()))
            series.setdefault(sample.name, {})[labels] = float(sample.value)
        return not any(series["streamfair_catching_up"].values()) and series

    return wait_for(lambda: ended() or page(), 400, "the monitor to catch up")


class Monitor:
    """A golden folder's config in `folder`. Sources are files, or topics of `kafka`."""

    def __init__(self, golden, folder, kafka=None):
        self.golden, self.folder, self.kafka = golden, folder, kafka
        self.config = shutil.copy(golden / "monitor.toml", folder)

    def unpack(self):
        (self.folder / "monitor.state").write_bytes(unzip(self.golden / "monitor.state.gz"))

    def append(self, part):
        for path in sorted(self.golden.glob(f"*.{part}.*.gz")):
            name, _, suffix, _ = path.name.split(".")
            if self.kafka:
                self._produce(name, read(path), create=part == 1)
            else:
                with (self.folder / f"{name}.{suffix}").open("ab") as file:
                    file.write(unzip(path))

    def _produce(self, topic, records, create):
        if create:
            admin = AdminClient({"bootstrap.servers": self.kafka.bootstrap, "log_level": 0})
            admin.create_topics([NewTopic(topic, 2, 1)])[topic].result()
        partitions, stamps, values = zip(*records, strict=True)
        self.kafka.produce(topic, values, partitions=partitions, timestamps=stamps)

    def report(self):
        return streamfair("report", self.config)

    def run_to_end(self):
        return streamfair("run", self.config, "--until-end", "--listen", f"127.0.0.1:{free_port()}")

    def series(self):
        """Start the monitor, read /metrics, and stop it as Ctrl-C does."""
        listen, ended = f"127.0.0.1:{free_port()}", threading.Event()

        def scrape():
            try:
                return series_when_caught_up(listen, ended.is_set)
            finally:
                if not ended.is_set():
                    signal.raise_signal(signal.SIGINT)

        with ThreadPoolExecutor(1) as pool:
            scraped = pool.submit(scrape)
            try:
                streamfair("run", self.config, "--listen", listen)
            finally:
                ended.set()
        return scraped.result()

    def results(self):
        """What the state gives as it opens, and once the second part is counted."""
        self.unpack()
        self.append(1)
        opened = {"report": self.report(), "series": self.series()}
        self.append(2)
        continued = {"run": self.run_to_end(), "report": self.report(), "series": self.series()}
        return {"opened": opened, "continued": continued}

    def check(self):
        """The results, which must be the recorded ones."""
        results = self.results()
        assert_holds(results, read(self.golden / "results.json.gz"))
        return results
