"""How long `streamfair report` takes over a year of history, and what the live page costs a service."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import seconds, table
from streamfair.config import load_config
from streamfair.engine import Service
from streamfair.report import LivePage

EVENTS = 2_000_000
CONFIG = """
intersections = [["sex", "race"]]
source = {{ type = "file", path = "year.parquet" }}
groups = {{ sex = {{ path = "sex" }}, race = {{ path = "race" }} }}
[fields]
time = "time"
score = {{ path = "score", favorable_above = 0.5 }}
label = {{ path = "label", favorable = [true] }}
slice = {slices}
"""


def write_year(folder: Path, races: int, slices: int) -> Path:
    rng = np.random.default_rng(0)
    score = rng.random(EVENTS)
    columns = {
        "time": np.linspace(1_672_531_200, 1_704_067_199, EVENTS),
        "sex": rng.choice(["female", "male"], EVENTS),
        "race": rng.integers(races, size=EVENTS),
        "product": rng.integers(slices, size=EVENTS),
        "score": score,
        "label": rng.random(EVENTS) < score,
    }
    pq.write_table(pa.table(columns), folder / "year.parquet")
    path = folder / "year.toml"
    path.write_text(CONFIG.format(slices=["product"] * (slices > 1)))
    return path


def measure(races: int, slices: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        path = write_year(Path(folder), races, slices)
        with Service.open(load_config(path), follow=False) as service:
            page = LivePage(service.snapshot)
            publishing = []

            def publish(view):
                start = time.perf_counter()
                page.publish(view)
                publishing.append(time.perf_counter() - start)

            service.run(show=publish)
        command = [sys.executable, "-m", "streamfair", "report", path, "--out"]
        runs = (
            partial(subprocess.run, [*command, f"{folder}/report.{kind}"], check=True, capture_output=True)
            for kind in ("html", "json", "csv")
        )
        return [
            f"{2 + 3 * races} groups, {slices} {'slices' if slices > 1 else 'slice'}",
            *(f"{seconds(run, repeat=2):.2f} s" for run in runs),
            f"{1e3 * seconds(page.html):.0f} ms",
            f"{1e6 * np.median(publishing):.0f} µs",
        ]


if __name__ == "__main__":
    table(
        f"The whole `report` command over 365 days and {EVENTS:,} scored decisions, and the live page",
        ["History", "HTML", "JSON", "CSV", "Live page refresh", "Live page per checkpoint"],
        (measure(*shape) for shape in [(7, 1), (50, 1), (7, 10)]),
    )
