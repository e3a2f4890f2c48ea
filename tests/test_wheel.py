"""Install the built wheel with no extras, outside the checkout, and use it."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.streams import cells, config_file, loans, naive

ROOT = Path(__file__).parents[1]


def test_the_wheel_alone_runs_the_demo_an_audit_and_a_kafka_monitor(kafka, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_OPT", "1")  # This copy compiles its own kernels, and runs them little.

    def call(*words):
        return subprocess.run(words, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    uv = [sys.executable, "-m", "uv", "--quiet"]
    call(sys.executable, "-m", "venv", "--without-pip", "clean")
    call(*uv, "build", "--wheel", "--out-dir", "built", ROOT)
    call(*uv, "pip", "install", "--python", "clean", *tmp_path.glob("built/*.whl"))
    installed = {path.name.partition("-")[0] for path in tmp_path.glob("clean/lib/*/*/*.dist-info")}
    assert "pyarrow" in installed
    assert not {"pandas", "scikit_learn", "confluent_kafka", "pyspark"} & installed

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
