"""Install the built wheel with no extras, outside the checkout, and use it."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.streams import cells, config_file, loans, naive

ROOT = Path(__file__).parents[1]


def test_the_wheel_alone_runs_the_demo_an_audit_and_a_kafka_monitor(kafka, tmp_path):
    def call(*words):
        return subprocess.run(words, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    call(sys.executable, "-m", "venv", "--without-pip", "clean")
    call(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", ROOT)
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "clean/bin/python"]
    call(*pip, "install", "--quiet", "--no-compile", *tmp_path.glob("*.whl"))
    assert not {"pandas", "scikit-learn", "confluent-kafka", "pyspark"} & set(call(*pip, "list").split())

    def streamfair(*words):
        return json.loads(call(tmp_path / "clean/bin/streamfair", *words, "--json"))

    assert [breach["group"] for breach in streamfair("demo", "--until-end")["breaches"]] == ["female"]
    example = [ROOT / "examples/loans.csv", "--config", ROOT / "examples/loans.toml"]
    assert (
        streamfair("audit", *example, "--out", "audit.html", "--local-law-144")["events"]["counted"] == 1_500
    )
    assert "Local Law 144" in (tmp_path / "audit.html").read_text()
    kafka.produce(topic := kafka.topic(), events := list(loans(500)), compression_type="zstd")
    config = config_file(tmp_path, {"type": "kafka", "bootstrap_servers": kafka.bootstrap, "topic": topic})
    assert cells(streamfair("run", config, "--until-end")) == naive(events)
