"""Throughput on a standalone Spark cluster with one and two executors, beside the single process."""

import json
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from benchmarks.harness import table
from tests.connectors.spark_cluster import Cluster
from tests.support.servers import Kafka, free_port, get

PARTITIONS = 2
CONFIG = """
[source]
type = "kafka"
bootstrap_servers = "{servers}"
topic = "{topic}"
[fields]
{id}
time = "at"
decision = {{ path = "status", favorable = "approved", unfavorable = "denied" }}
label = {{ path = "repaid", favorable = true }}
[groups.sex]
path = "applicant.sex"
[groups.race]
path = "applicant.race"
"""
EVENT = (
    '{"id":"application-%d","at":%d,"status":"%s","repaid":%s,"amount":%d,"purpose":"home improvement",'
    '"applicant":{"sex":"%s","race":"%s","age":%d,"income":%d,"postcode":"%05d"}}'
)


def produce(kafka: Kafka, n: int) -> str:
    """Loan decisions of about 200 bytes, stamped at 10,000 a second."""
    rng = np.random.default_rng(0)
    topic = kafka.topic(PARTITIONS)
    stamps = (1_700_000_000_000 + np.arange(n) // 10).tolist()
    status, repaid, sex, race = (
        np.array(values, object)[rng.integers(len(values), size=n)]
        for values in (["approved", "denied"], ["true", "false", "null"], ["female", "male"], list("ABCDE"))
    )
    amount, age, income, postcode = (rng.integers(18, top, n).tolist() for top in (10**5, 90, 10**6, 10**5))
    rows = zip(range(n), stamps, status, repaid, amount, sex, race, age, income, postcode, strict=True)
    partitions = (np.arange(n) % PARTITIONS).tolist()
    values = ((EVENT % row).encode() for row in rows)
    kafka.produce(topic, values, partitions=partitions, timestamps=stamps, compression_type="lz4")
    return topic


def measure(start, config: Path, n: int) -> tuple[float, float, dict]:
    """The events a second after the first batch, which warms the executors; the whole time; the result."""
    listen = f"127.0.0.1:{free_port()}"
    seen = {}  # by number of records read, when that was first shown
    began = time.monotonic()
    command = "run", config, "--until-end", "--json", "--listen", listen
    process = start(*command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)

    def watch() -> None:
        while process.poll() is None:
            with suppress(OSError):
                lags = re.findall(rb"^streamfair_\w*lag\w*{.*} (\S+)", get(f"http://{listen}/metrics"), re.M)
                if lags and (read := n - sum(map(float, lags))):
                    seen.setdefault(read, time.monotonic())
            time.sleep(0.2)

    threading.Thread(target=watch, daemon=True).start()
    result = json.loads(process.communicate()[0])
    first = min(seen)
    last = max(seen)
    return (last - first) / (seen[last] - seen[first]), time.monotonic() - began, result


def single(*arguments, **popen) -> subprocess.Popen:
    return subprocess.Popen([sys.executable, "-m", "streamfair", *map(str, arguments)], **popen)


def rows(kafka: Kafka, cluster: Cluster, folder: Path):
    for job, field, n in (("Count", "", 2_400_000), ("Drop duplicates and count", 'id = "id"', 900_000)):
        text = CONFIG.format(servers=kafka.bootstrap, topic=produce(kafka, n), id=field)
        expected = None
        for executors in range(3):
            config = folder / f"run-{n}-{executors}.toml"
            config.write_text(text)
            settings = {"spark.cores.max": executors, "spark.streamfair.batchRecords": n // 3 + PARTITIONS}

            def spark(*arguments, settings=settings, **popen) -> subprocess.Popen:
                return cluster.streamfair(*arguments, settings=settings, **popen)

            rate, seconds, result = measure(spark if executors else single, config, n)
            counts = result["events"], result["attributes"]
            expected = expected or counts
            where = ["One process", "Spark, one executor", "Spark, two executors"][executors]
            yield (
                job,
                f"{n:,}",
                where,
                f"{rate:,.0f}",
                f"{seconds:.0f}",
                "yes" if counts == expected else "NO",
            )


def main() -> None:
    header = "Job", "Events", "Where", "Events a second", "Seconds with start-up", "Same counts"
    with Kafka() as kafka, Cluster() as cluster, tempfile.TemporaryDirectory() as folder:
        table("Spark: catching up with a topic", header, rows(kafka, cluster, Path(folder)))


if __name__ == "__main__":
    main()
