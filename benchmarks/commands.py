"""Whole commands, start-up included. The peers of `audit` are DuckDB, and pandas with Fairlearn."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks.harness import command, table

LABEL = ["--label", "repaid", "--label-favorable", "true"]
DECISION = ["--decision", "status", "--favorable", "approved", *LABEL]


def loans(n, groups=2):
    rng = np.random.default_rng(0)

    def names(choices):
        return pa.array(choices).take(rng.integers(len(choices), size=n))

    score = rng.random(n).round(4)
    return pa.table(
        {
            "id": np.arange(n),
            "day": np.datetime64("2024-01-01") + np.arange(n) * 365 // n,
            "sex": names(["Female", "Male"]),
            "branch": names([f"branch {i}" for i in range(groups)]),
            "score": score,
            "status": pa.array(["denied", "approved"]).take((score > 0.6).view(np.int8)),
            "repaid": rng.random(n) < score,
        }
    )


def with_fairlearn(path):
    import pandas as pd
    from fairlearn import metrics

    frame = pd.read_csv(path, usecols=["sex", "status", "repaid"])
    rates = {
        name: getattr(metrics, name)
        for name in ("selection_rate", "true_positive_rate", "false_positive_rate")
    }
    result = metrics.MetricFrame(
        metrics=rates, y_true=frame.repaid, y_pred=frame.status == "approved", sensitive_features=frame.sex
    )
    print(result.by_group, result.difference())


def row(name, *arguments, repeat=3, by=None, fairlearn=False):
    """With a column to group `by`, DuckDB counts the same file."""
    wall, memory = min(command("streamfair", *arguments) for _ in range(repeat))
    peers = [
        by and min(command("benchmarks.group_by", arguments[1], by) for _ in range(repeat)),
        fairlearn and command("benchmarks.commands", "--peer", arguments[1]),
    ]
    beside = [f"{own[0]:.2f} s, {own[1]:,.0f} MB ({own[0] / wall:.2f}x)" if own else "" for own in peers]
    return [name, f"{wall:.2f}", f"{memory:,.0f}", *beside]


def cases(folder):
    def save(name, data):
        (pyarrow.csv.write_csv if name.endswith("csv") else pyarrow.parquet.write_table)(data, folder / name)
        return folder / name

    yield row("`--help`", "--help")
    for n in (100, 1_000_000, 10_000_000):
        path = save("loans.csv", data := loans(n, 500))
        yield row(
            f"`audit`, {n:,} rows of CSV",
            "audit",
            path,
            "--group",
            "sex",
            *DECISION,
            by="sex",
            fairlearn=n <= 1_000_000,  # More takes it minutes.
        )
    yield row(
        "the same in Parquet", "audit", save("loans.parquet", data), "--group", "sex", *DECISION, by="sex"
    )
    duckdb.sql(f"COPY (FROM '{folder / 'loans.parquet'}') TO '{folder / 'loans.jsonl'}'")
    yield row(
        "the same in JSON Lines", "audit", folder / "loans.jsonl", "--group", "sex", *DECISION, by="sex"
    )
    yield row("the CSV by 500 groups", "audit", path, "--group", "branch", *DECISION, by="branch")
    report = ["--score", "score", "--time", "day", "--out", folder / "audit.html"]
    yield row("the CSV with scores, days and `--out`", "audit", path, "--group", "sex", *DECISION, *report)

    rng, n = np.random.default_rng(1), 100_000
    base = loans(1_000_000).select(["sex", "score", "branch", "repaid"])
    shops = pa.array([f"shop {i} " + "x" * 150 for i in rng.integers(100_000, size=2 * n)])
    wide = pa.table(
        {f"x{i}": rng.normal(size=n).round(3) for i in range(198)}
        | dict(zip(base.column_names, base[:n].columns, strict=True))
    )
    evaluate = ["--group", "sex", *LABEL, "--learner", "fair-boosting"]
    os.environ["NUMBA_CACHE_DIR"] = str(folder / "cache")
    yield row(
        "`evaluate`, 100 rows, first run ever", "evaluate", save("a.csv", base[:100]), *evaluate, repeat=1
    )
    for name, data in [
        ("100 rows", base[:100]),
        ("100,000 rows", base[:n]),
        ("1,000,000 rows", base),
        ("100,000 rows of 200 features", wide),
        ("200,000 rows, a category of 100,000 long strings", base[: 2 * n].append_column("shop", shops)),
    ]:
        yield row(f"`evaluate`, {name}", "evaluate", save("a.csv", data), *evaluate, repeat=2)
    shutil.rmtree(folder / "cache", ignore_errors=True)
    yield row("`demo --until-end`, first run ever", "demo", "--until-end", repeat=1)


if __name__ == "__main__" and sys.argv[1:2] == ["--peer"]:
    with_fairlearn(sys.argv[2])
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        table(
            "Commands",
            ["Command", "Seconds", "Peak MB", "DuckDB", "pandas and Fairlearn"],
            cases(Path(scratch)),
        )
