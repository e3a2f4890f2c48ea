"""`Monitor`, with its alerts on and a final snapshot, beside one River rolling confusion matrix a group."""

import timeit
from collections import defaultdict
from functools import partial

import numpy as np
import pandas as pd
from river import metrics, utils

from benchmarks.harness import data_folder, seconds, table
from streamfair import Monitor
from streamfair import metrics as fairness


def compare(name, group, label):
    decision = label ^ (np.random.default_rng(0).random(len(label)) < 0.15)
    events = list(zip(decision.tolist(), label.tolist(), group.tolist(), strict=True))

    def river():
        matrices = defaultdict(lambda: utils.Rolling(metrics.ConfusionMatrix, window_size=10_000))
        for d, y, g in events:
            matrices[g].update(y, d)

    def one():
        monitor = Monitor(["g"], 10_000)
        for d, y, g in events:
            monitor.update(decision=d, label=y, groups={"g": g})
        monitor.snapshot()

    def many():
        monitor = Monitor(["g"], 10_000)
        monitor.update_many(decision=decision, label=label, groups={"g": group})
        monitor.snapshot()

    peer, *ours = (
        len(events) / seconds(work, 3 if len(events) > 100_000 else 15) for work in (river, one, many)
    )
    return [name, f"{peer:,.0f}", *(f"{rate:,.0f} ({rate / peer:.1f}x)" for rate in ours)]


def cases():
    adult, rng, n = pd.read_parquet(data_folder() / "adult.parquet"), np.random.default_rng(1), 1_000_000
    rich = (adult.income == ">50K").to_numpy()
    yield compare("adult by sex", adult.sex, rich)
    yield compare("adult by race", adult.race, rich)
    yield compare("adult by sex, first 1,000", adult.sex[:1_000], rich[:1_000])
    for name, groups in [
        ("2 groups", ["a", "b"]),
        ("500 groups", range(500)),
        ("200-letter names", [c * 200 for c in "ab"]),
    ]:
        yield compare(
            f"1 million events, {name}",
            pd.Series(list(map(str, groups))).take(rng.integers(len(groups), size=n)),
            rng.random(n) < 0.3,
        )


def reads():
    rng = np.random.default_rng(0)
    classes = ("DemographicParityRatio", "EqualizedOddsDifference", "StandardizedMeanDifference")
    kinds = {name: getattr(fairness, name) for name in classes}
    for name in ("mean_score", "impact_ratio", "p_value", "standardized_mean_difference"):
        kinds[f"GroupMeasure of `{name}`"] = partial(fairness.GroupMeasure, name, 0)
    for name, kind in kinds.items():
        row = [name]
        for n_groups in (2, 10):
            metric = kind()
            for label, decision, score, group in rng.random((5_000, 4)).tolist():
                metric.update(label < 0.5, decision < 0.5, group=int(group * n_groups), score=score)
            row.append(f"{min(timeit.repeat(metric.get, number=1_000)) * 1_000:.1f}")
        yield row


if __name__ == "__main__":
    table("Microseconds for a River metric's `get()`", ["Metric", "2 groups", "10 groups"], reads())
    table("Monitor, in events a second", ["Input", "River", "`update`", "`update_many`"], cases())
