"""What the benchmarks share: the public data sets, a timer and a table printer."""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple


class Stream(NamedTuple):
    label: str
    positive: object
    group: str
    source: str
    ignore: tuple[str, ...] = ()


STREAMS = {
    "adult": Stream("income", ">50K", "sex", "Becker and Kohavi, UCI Adult"),
    "census": Stream("income", ">50K", "sex", "U.S. Census Bureau, UCI Census-Income (KDD)"),
    "bank": Stream("subscribed", "yes", "marital", "Moro, Cortez and Rita, UCI Bank Marketing"),
    "default": Stream("defaulted", 1, "sex", "Yeh and Lien, UCI Default of Credit Card Clients"),
    "compas": Stream(
        "two_year_recid", 1, "sex", "Angwin, Larson, Mattu and Kirchner, ProPublica", ("decile_score",)
    ),
}


def data_folder() -> Path:
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds adult.parquet")
    return parser.parse_known_args()[0].data


def load(folder: Path, name: str):
    """The features, labels and groups of a public stream, in stored order, as pandas objects."""
    import pandas as pd

    stream = STREAMS[name]
    frame = pd.read_parquet(folder / f"{name}.parquet")
    features = frame.drop(columns=[stream.label, stream.group, *stream.ignore])
    return features, frame[stream.label] == stream.positive, frame[stream.group]


def seconds(work: Callable[[], object], repeat: int = 3) -> float:
    """The best wall time of a few runs."""
    times = []
    for _ in range(repeat):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def command(*arguments: object) -> tuple[float, float]:
    """Run `python -m ...` to its end. Returns the wall time, start-up included, and the peak memory in MB."""
    # A child's peak starts from its parent's, so a fresh, small interpreter starts it and reports.
    timer = (
        "import resource, subprocess, sys, time; start = time.perf_counter(); "
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    )
    words = [sys.executable, "-c", timer, sys.executable, "-m", *map(str, arguments)]
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    wall, memory = map(float, done.stdout.split())
    return wall, memory
