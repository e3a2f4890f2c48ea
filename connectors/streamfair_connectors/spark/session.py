"""Start Spark, and explain its failures."""

import os
import re
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import pyspark
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.java_gateway import launch_gateway
from pyspark.sql import SparkSession

from streamfair.errors import InputError, RunError

CONNECTOR = f"org.apache.spark:spark-sql-kafka-0-10_2.13:{pyspark.__version__}"
_AT_LAUNCH = {"spark.ui.showConsoleProgress": "false", "spark.hadoop.fs.permissions.umask-mode": "077"}
_DEFAULTS = {
    "spark.ui.enabled": "false",  # it has no login
    "spark.log.level": "OFF",  # a failure is explained once, below
    "spark.sql.execution.arrow.maxRecordsPerBatch": "50000",
}


@contextmanager
def session(master: str, name: str, kafka: bool, secrets: Sequence[str] = ()) -> Iterator[SparkSession]:
    """A session under the user's own Spark settings, with defaults for those that they leave open."""
    if not re.fullmatch(r"local(\[.+\])?|yarn|(spark|k8s)://.+", master):
        raise InputError(f"{master!r} is not a Spark master. Write spark://HOST:7077, yarn or 'local[*]'.")
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    if master.startswith("local") or urlsplit(master).netloc.startswith(("127.0.0.1:", "localhost:")):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    launch = pyspark.SparkConf(loadDefaults=False).setMaster(master).setAll(list(_AT_LAUNCH.items()))
    if kafka and os.environ.keys().isdisjoint({"PYSPARK_SUBMIT_ARGS", "SPARK_CONF_DIR", "SPARK_HOME"}):
        launch.set("spark.jars.packages", CONNECTOR)
    warnings.filterwarnings("ignore", ".*pandas", FutureWarning)  # only Arrow is used
    interrupt, spark = signal.getsignal(signal.SIGINT), None
    try:
        # Standard output is for results.
        gateway = pyspark.SparkContext._gateway or launch_gateway(launch, {"stdout": sys.__stderr__})
        pyspark.SparkContext._ensure_initialized(gateway=gateway)
        conf = pyspark.SparkConf().setMaster(master).setAppName(f"streamfair-{name}")
        for key, value in _DEFAULTS.items():
            conf.setIfMissing(key, value)
        spark = SparkSession(pyspark.SparkContext(conf=conf))
        signal.signal(signal.SIGINT, interrupt)  # Spark put in a handler of its own
        yield spark
    except (PySparkException, Py4JError, ConnectionError) as error:
        raise _explain(str(error), master, spark is not None, secrets) from None
    finally:
        if spark is not None:
            with suppress(Py4JError, ConnectionError):
                spark.stop()


def _explain(text: str, master: str, started: bool, secrets: Sequence[str]) -> RunError:
    """The root cause alone, since the rest may quote the query's options."""
    if "data source: kafka" in text:
        return RunError(f"Spark has no Kafka connector. Set spark.jars.packages to {CONNECTOR}.")
    causes = re.findall(r"^(?:Caused by: |: )?([\w.$]+(?:Error|Exception): .*)", text, re.MULTILINE)
    cause = causes[-1] if causes else text.strip().partition("\n")[0]
    for secret in secrets:
        cause = cause.replace(secret, "***")
    if not started:
        return RunError(f"Cannot start Spark on {master} ({cause[:400]}). Check Java 17+ and the master.")
    return RunError(
        f"Spark stopped ({cause[:400]}). Set spark.log.level to WARN for more. The last checkpoint stands."
    )


class Folder:
    """A folder that only its owner can read, on any file system that Spark reaches."""

    def __init__(self, spark: SparkSession, address: str) -> None:
        java: Any = spark._jvm
        self._hadoop, self._read = java.org.apache.hadoop.fs, java.org.apache.commons.io.IOUtils.toString
        self._root = self._hadoop.Path(address)
        self._files = self._root.getFileSystem(spark._jsparkSession.sessionState().newHadoopConf())
        self._files.mkdirs(self._root)
        self._files.setPermission(self._root, self._hadoop.permission.FsPermission("700"))

    def _path(self, name: str) -> Any:
        return self._hadoop.Path(self._root, name)

    def __truediv__(self, name: str) -> str:
        return str(self._path(name).toString())

    def names(self, within: str) -> list[str]:
        path = self._path(within)
        found = self._files.listStatus(path) if self._files.exists(path) else ()
        return [entry.getPath().getName() for entry in found]

    def read(self, name: str) -> str:
        stream = self._files.open(self._path(name))
        try:
            return str(self._read(stream, "UTF-8"))
        finally:
            stream.close()

    def delete(self, name: str) -> None:
        self._files.delete(self._path(name), True)
