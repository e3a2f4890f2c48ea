"""A standalone Spark cluster on loopback, for tests and benchmarks: a master, and a worker with two cores."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pyspark

from tests.support.servers import _cached, _run, _start, free_port, get

POM = f"""<project><modelVersion>4.0.0</modelVersion>
<groupId>streamfair</groupId><artifactId>test-spark</artifactId><version>1</version><dependencies>
<dependency><groupId>org.apache.spark</groupId><artifactId>spark-sql-kafka-0-10_2.13</artifactId>
<version>{pyspark.__version__}</version></dependency></dependencies></project>"""
QUICK_START = (
    "-XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData -Xms200m -XX:MetaspaceSize=256m "
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote -XX:-PrintWarnings"
)
HOME = Path(pyspark.__file__).parent


def _fetch_connector(folder):
    (folder / "pom.xml").write_text(POM)
    wanted = "spark-sql-kafka-0-10_2.13,spark-token-provider-kafka-0-10_2.13,kafka-clients,commons-pool2"
    goal = "dependency:copy-dependencies"
    _run("mvn", "-q", "-B", goal, "-DoutputDirectory=out", f"-DincludeArtifactIds={wanted}", cwd=folder)


class Cluster:
    """A context manager. Each executor is a process of its own, with one core."""

    def __init__(self, daemons=True):
        """Without `daemons`, it runs only commands with a local master."""
        self._has_daemons = daemons

    def __enter__(self):
        self._jars = _cached(f"spark-kafka-{pyspark.__version__}", _fetch_connector)
        self._scratch = tempfile.TemporaryDirectory(prefix="spark-", ignore_cleanup_errors=True)
        self.folder, self._processes = Path(self._scratch.name), []
        port, page = free_port(), free_port()
        self.url, self._page = f"spark://127.0.0.1:{port}", f"http://127.0.0.1:{page}/json/"
        self._env = {
            "SPARK_HOME": HOME,
            "SPARK_SCALA_VERSION": "2.13",
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_LOCAL_DIRS": self.folder,
            "SPARK_DAEMON_MEMORY": "256m",
            "SPARK_DAEMON_JAVA_OPTS": f"{QUICK_START} -Dspark.master.rest.enabled=false",
            "OMP_NUM_THREADS": 1,
        }
        if not self._has_daemons:
            return self
        try:
            self._daemon("master.Master", "--port", port, "--webui-port", page, ready=self._is_up)
            size = "--cores", 2, "--memory", "4g", "--work-dir", self.folder / "work", "--webui-port", 0
            self._daemon("worker.Worker", *size, self.url, ready=lambda: self._status()["aliveworkers"])
        except BaseException:
            self.__exit__()
            raise
        return self

    def _daemon(self, name, *arguments, ready):
        env = [f"{key}={value}" for key, value in self._env.items()]
        program = HOME / "bin" / "spark-class", f"org.apache.spark.deploy.{name}", "--host", "127.0.0.1"
        command = list(map(str, ["env", *env, *program, *arguments]))
        self._processes.append(_start(command, self.folder / f"{name}.log", ready))

    def __exit__(self, *_):
        for pid in [*self.executors(), *(process.pid for process in self._processes)]:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for process in self._processes:
            process.wait()
        self._scratch.cleanup()

    def _is_up(self):
        """A master that is still starting answers with its HTML page in place of the JSON."""
        with suppress(json.JSONDecodeError):
            return self._status()

    def _status(self):
        return json.loads(get(self._page))

    def executors(self):
        """The process ids of this worker's executors."""
        if not self._processes:
            return []
        parents = ",".join(str(process.pid) for process in self._processes)
        found = subprocess.run(["pgrep", "-P", parents, "-f", "ExecutorBackend"], capture_output=True)
        return list(map(int, found.stdout.split()))

    def streamfair(self, *arguments, settings=(), master=None, setup="", **popen):
        """Start a command on this cluster. `settings` are Spark's, and `setup` is Python to run first."""
        with tempfile.NamedTemporaryFile("w", dir=self.folder, suffix=".conf", delete=False) as file:
            defaults = {"spark.executor.cores": 1}
            for role in ("driver", "executor"):
                defaults[f"spark.{role}.memory"] = "768m"
                defaults[f"spark.{role}.extraClassPath"] = f"{self._jars}/*"
                defaults[f"spark.{role}.extraJavaOptions"] = QUICK_START
            file.writelines(f"{key} {value}\n" for key, value in (defaults | dict(settings)).items())
        env = os.environ | {key: str(value) for key, value in self._env.items()}
        env["PYSPARK_SUBMIT_ARGS"] = f"--properties-file {file.name} pyspark-shell"
        program = f"{setup}\nfrom streamfair.cli import main\nmain()"
        command = [sys.executable, "-c", program, *map(str, arguments), "--spark", master or self.url]
        return subprocess.Popen(command, env=env, **popen)
