"""A golden monitor that runs on a local Spark."""

import json
import tarfile
from subprocess import PIPE

from tests.golden.monitors import Monitor, series_when_caught_up
from tests.support.servers import free_port


class SparkMonitor(Monitor):
    def __init__(self, golden, folder, kafka, cluster):
        super().__init__(golden, folder, kafka)
        self.cluster = cluster

    def unpack(self):
        with tarfile.open(self.golden / "state.tar.gz") as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)  # since Python 3.11.4
            archive.extractall(self.folder)

    def _start(self, *words, port):
        words = "run", self.config, "--json", "--listen", f"127.0.0.1:{port}", *words
        return self.cluster.streamfair(*words, master="local[1]", stdout=PIPE)

    def run_to_end(self):
        return _finish(self._start("--until-end", port=free_port()))

    def series(self):
        driver = self._start(port=(port := free_port()))
        try:
            return series_when_caught_up(f"127.0.0.1:{port}", lambda: driver.poll() is not None)
        finally:
            driver.terminate()
            _finish(driver)


def _finish(driver):
    try:
        output, _ = driver.communicate(timeout=400)
    finally:
        driver.kill()
    assert driver.returncode == 0
    return json.loads(output)
