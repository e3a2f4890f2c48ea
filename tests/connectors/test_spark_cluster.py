"""Spark against the single process, on a standalone cluster with two executors and a real broker."""

import json
import os
import signal
import subprocess
import sys
from subprocess import PIPE

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from confluent_kafka import Producer

from streamfair.config import load_config
from streamfair.engine import Service
from streamfair.results.history import read_history
from streamfair.state.store import open_store
from tests.connectors.spark_cluster import Cluster
from tests.connectors.spark_streams import CONFIG, assert_same, loans
from tests.support.servers import free_port, get, wait_for

# So that little data takes several tasks, batches and folders.
SMALL = """from streamfair_connectors.spark import jobs, pieces
jobs._FEW_ROWS, jobs._MAX_FOLDERS, pieces._PIECE_ROWS = 1_000, 2, 1"""


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        yield cluster


def finish(process):
    try:
        output, _ = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == 0
    return json.loads(output)


def saved(path):
    with open_store(path, owner=False) as store, store.transaction(write=False):
        return store.load().get("spark", {})


def saved_batch(path):
    return saved(path).get("batch", -1) if path.exists() else -1


def test_counts_equal_the_single_process_after_killing_an_executor_and_the_driver(cluster, kafka, tmp_path):
    topics = kafka.topic(3), kafka.topic(2)
    for topic, records in zip(topics, loans(6_000), strict=True):
        stamps, values = zip(*records, strict=True)
        # Partitions of unequal size, so that Spark's batches cut them at different times.
        partitions = [i % 2 if topic == topics[1] or i % 10 or i > 3_000 else 2 for i in range(len(values))]
        events = [value if isinstance(value, dict) else {} for value in values]
        headers = [[("product", event["product"])] if "product" in event else [] for event in events]
        kafka.produce(topic, values, [event.get("id") for event in events], headers, partitions, stamps)
    aborting = Producer({"bootstrap.servers": kafka.bootstrap, "transactional.id": topics[0], "log_level": 0})
    aborting.init_transactions()
    aborting.begin_transaction()
    aborting.produce(topics[0], b"never committed", partition=2)
    aborting.flush()
    aborting.abort_transaction()
    login = f"""bootstrap_servers = "{kafka.secure_bootstrap}"
        sasl_mechanism = "SCRAM-SHA-256"
        sasl_username = "{kafka.username}"
        sasl_password = "{kafka.password}"
        ssl_cafile = "{kafka.ca_file}"
    """
    for name in ("single", "spark"):
        text = CONFIG.format(source=topics[0], labels=topics[1], servers=login)
        (tmp_path / f"{name}.toml").write_text(text)
    single, spark = (load_config(tmp_path / f"{name}.toml") for name in ("single", "spark"))
    with Service.open(single, follow=False) as service:
        expected = service.run()
    assert min(expected.labels.values()) > 0 and min(expected.events.values()) > 0
    assert expected.joins["conflicts"] and expected.joins["expired"]

    log, listen = (tmp_path / "log").open("w+"), f"127.0.0.1:{free_port()}"
    command = "run", tmp_path / "spark.toml", "--listen", listen, "--json"
    options = {"settings": {"spark.streamfair.batchRecords": 2_000}, "stdout": PIPE, "stderr": log}

    def wait_for_batch(number):
        wait_for(lambda: driver.poll() is not None or saved_batch(spark.state_path) >= number, 300)
        assert driver.poll() is None, (tmp_path / "log").read_text()

    driver = cluster.streamfair(*command, setup=SMALL, **options)
    try:
        wait_for_batch(0)
        victim, _ = cluster.executors()
        os.kill(victim, signal.SIGKILL)
        wait_for_batch(1)
        assert b"streamfair_events_total" in get(f"http://{listen}/metrics")
    finally:
        driver.kill()
        driver.wait()
    wait_for(lambda: not cluster.executors())
    # As if the driver had died between saving a batch and Spark's marking it done, so that it is replayed.
    (checkpoint,) = tmp_path.glob("spark.state-spark/*")
    last = saved_batch(spark.state_path)
    for done in [*checkpoint.glob(f"stream/commits/*{last}*"), *checkpoint.glob(f"stream/*/*{last + 1}*")]:
        done.unlink()
    assert read_history(spark).to_dict()["events"]["read"] < expected.events["read"]
    assert saved(spark.state_path)["jobs"]["closed_before"] == -np.inf  # Nothing expires in a backlog.

    result = finish(cluster.streamfair(*command, "--until-end", setup=SMALL, **options))
    assert_same(result, expected.to_dict())
    assert {(b["attribute"], b["group"]) for b in result["breaches"]} >= {("sex", "female")}
    history, wanted = read_history(spark), read_history(single)
    assert_same(history.to_dict(), wanted.to_dict())
    assert history.days.keys() == wanted.days.keys()
    assert all(history.days[key].keys() == days.keys() for key, days in wanted.days.items())

    assert not any(
        file.stat().st_mode & 0o077 for file in [checkpoint, *checkpoint.glob("entries/*/*.parquet")]
    )
    assert not list(checkpoint.glob("events/*"))
    entries = [pq.read_table(file) for file in checkpoint.glob("entries/*/*.parquet")]
    stored = repr([table.to_pydict() for table in entries]).encode()
    files = [*checkpoint.rglob("*"), *cluster.folder.rglob("std*"), tmp_path / "log", spark.state_path]
    for content in [stored, *(file.read_bytes() for file in files if file.is_file())]:
        assert b"applicant-" not in content and kafka.password.encode() not in content
    assert sum(map(len, entries)) > 100

    # A shorter retention applies to what is pending, though no record comes.
    for name in ("single", "spark"):
        (tmp_path / f"{name}.toml").write_text(text.replace('"2d"', '"6h"'))
    with Service.open(load_config(tmp_path / "single.toml"), follow=False) as service:
        shortened = service.run().to_dict()
    assert shortened["expired"] > result["expired"]
    assert_same(finish(cluster.streamfair(*command, "--until-end", master="local[1]", **options)), shortened)


@pytest.fixture
def folder(tmp_path):
    rng, n = np.random.default_rng(0), 12_000
    sex = rng.choice(["female", "male", None], n)
    columns = {
        "id": rng.integers(0, n, n),
        "Applicant": pa.StructArray.from_arrays([pa.array(sex), rng.integers(18, 80, n)], ["sex", "age"]),
        "score": (rng.random(n) + 0.2 * (sex == "male")).astype("f4"),
        "repaid": pa.array(rng.random(n) < 0.7, mask=rng.random(n) < 0.3),
        "at": (1.7e18 + rng.random(n) * 20 * 3_600e9).astype("datetime64[ns]"),
        "region": rng.choice(["north", "south", "west"], n),
        "price": rng.random(n) + 0.2 * (sex == "male"),
        "stage": rng.choice(["applied", "offered", "hired"], n),
    }
    pq.write_to_dataset(pa.table(columns), tmp_path / "loans", ["region"], max_rows_per_group=700)
    return tmp_path / "loans"


def audit_both_ways(cluster, *arguments, **options):
    command = ["audit", *map(str, arguments), "--json"]
    expected = finish(subprocess.Popen([sys.executable, "-m", "streamfair", *command], stdout=PIPE))
    assert_same(finish(cluster.streamfair(*command, stdout=PIPE, **options)), expected)
    return expected


def test_audit_of_a_folder_equals_the_single_process(cluster, folder):
    options = (
        "--group applicant.sex --group region --group applicant.age --bins applicant.age=25,60 --score score "
        "--favorable-above 0.6 --label repaid --label-favorable true --time at --from 2023-11-15 "
        "--amount price --furthest-stage stage=applied,offered,hired"
    )
    result = audit_both_ways(cluster, folder, *options.split(), master="local[1]")
    assert 0 < result["events"]["counted"] < 12_000
    assert result["attributes"]["applicant.sex"]["groups"]["female"]["amount_difference"] < -0.15
    assert list(result["outcomes"]) == ["offered", "hired"]


def test_audit_drops_duplicates_across_batches_and_rewritten_folders(cluster, folder):
    config = folder.with_suffix(".toml")
    config.write_text("""
        source = { type = "file", path = "loans" }
        fields = { id = "id", score = { path = "score", favorable_above = 0.6 } }
        groups.sex.path = "applicant.sex"
    """)
    result = audit_both_ways(cluster, folder, "--config", config, setup=SMALL)
    assert result["events"]["duplicate"] > 4_000 and result["conflicts"] > 4_000
