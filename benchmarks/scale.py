"""A service with 100 slices of 1,000 groups and the default windows: its memory, and the time of a scrape."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import table

SLICES = 100
GROUPS = 1_000
SPAN = 30 * 86_400
CONFIG = """
source = { type = "file", path = "events.parquet" }
groups.group.path = "group"
fields = { decision = { path = "ok", favorable = [true] }, time = "time", slice = "slice" }
"""
# A process of its own, so that its peak is the service's alone.
SERVICE = """
import pathlib, re, sys, time
from streamfair.config import load_config
from streamfair.engine import Service
from streamfair_connectors.prometheus import exposition

with Service.open(load_config(pathlib.Path(sys.argv[1])), follow=False) as service:
    start = time.perf_counter()
    snapshot = service.run()
    counted = time.perf_counter()
    n_series = exposition(snapshot).count(b"\\nstreamfair_")
    scraped = time.perf_counter()
peak = int(re.search(r"VmHWM:\\s+(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]) / 1024
print(f"{counted - start:.1f} {peak:.0f} {n_series:,} {scraped - counted:.2f}")
"""


def measure(n):
    rng = np.random.default_rng(0)
    columns = {
        "group": rng.integers(GROUPS, size=n),
        "slice": rng.integers(SLICES, size=n),
        "ok": rng.random(n) < 0.5,
        "time": time.time() - SPAN + np.arange(n) * SPAN / n,
    }
    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(pa.table(columns), Path(folder, "events.parquet"))
        config = Path(folder, "scale.toml")
        config.write_text(CONFIG)
        done = subprocess.run(
            [sys.executable, "-c", SERVICE, config], check=True, capture_output=True, text=True
        )
    return f"{n:,}", *done.stdout.split()


if __name__ == "__main__":
    header = ["Events in 30 days", "Seconds to count", "Peak MB", "Series", "Seconds for a first scrape"]
    table(f"{SLICES} slices of {GROUPS:,} groups", header, map(measure, (200_000, 1_000_000, 4_000_000)))
