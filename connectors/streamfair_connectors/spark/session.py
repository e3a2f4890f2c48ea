"""Start Spark, and explain its failures."""

import os
import re
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import pyspark
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from streamfair.errors import InputError, RunError
from streamfair_connectors.spark.internals import launch_java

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
    interrupt = signal.getsignal(signal.SIGINT)
    spark = None
    try:
        launch_java(launch)
        conf = pyspark.SparkConf().setMaster(master).setAppName(f"streamfair-{name}")
        for key, value in _DEFAULTS.items():
            conf.setIfMissing(key, value)
        spark = SparkSession(pyspark.SparkContext(conf=conf))
        signal.signal(signal.SIGINT, interrupt)  # Spark put in a handler of its own
        yield spark
    except (PySparkException, Py4JError, ConnectionError) as error:
        raise explain(str(error), master, spark is not None, secrets) from None
    finally:
        if spark is not None:
            with suppress(Py4JError, ConnectionError):
                spark.stop()


def explain(text: str, master: str, started: bool, secrets: Sequence[str]) -> RunError:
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
