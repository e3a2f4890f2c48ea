"""A state and a checkpoint that 0.1.0 wrote with --spark resume in another folder, on another broker."""

from tests.connectors.spark_cluster import Cluster
from tests.golden.recorded import FORMAT_1
from tests.golden.spark_monitor import SparkMonitor


def test_a_spark_state_goes_on_as_it_would_have(kafka, tmp_path, monkeypatch):
    monkeypatch.setenv("BOOTSTRAP_SERVERS", kafka.bootstrap)
    with Cluster(daemons=False) as cluster:
        results = SparkMonitor(FORMAT_1 / "spark", tmp_path, kafka, cluster).check()
    opened, continued = (part["report"] for part in results.values())
    assert continued["labels"]["joined"] > opened["labels"]["joined"] > 0
    assert continued["events"]["duplicate"] > opened["events"]["duplicate"] > 0
