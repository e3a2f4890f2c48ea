"""Fifty kills and three broker restarts over a million decisions with late labels and a learner."""

import tempfile
from pathlib import Path

from benchmarks.harness import table
from tests.support.crashes import survive
from tests.support.servers import Kafka

if __name__ == "__main__":
    with Kafka() as kafka, tempfile.TemporaryDirectory() as folder:
        broken, unbroken, fallen, unsaved = survive(kafka, Path(folder), 1_000_000, kills=50, restarts=3)
    rows = [
        ["Decisions and labels read", f"{broken[0]['events']['read']:,} and {broken[0]['labels']['read']:,}"],
        ["Kills, and those with unsaved work in hand", f"{len(unsaved)}, {sum(map(bool, unsaved))}"],
        ["Counts, windows, history, alerts and learner equal an unbroken run's", broken == unbroken],
        ["Exported counters that ever fell", len(fallen)],
    ]
    table("Crash safety", ["", "Result"], rows)
