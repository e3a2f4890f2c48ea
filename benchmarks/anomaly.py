"""FairOD against its base detector for parity and quality, and against River's HalfSpaceTrees for speed."""

import numpy as np
import pandas as pd
from river import anomaly as river_anomaly
from sklearn.metrics import roc_auc_score

from benchmarks.harness import data_folder, load, seconds, table
from streamfair import anomaly

SEEDS = range(10)


def quality(X, outliers, group, seed):
    """The figures of the base detector and of FairOD over the second half of a stream."""
    half = slice(len(group) // 2, None)
    runs = [
        anomaly.FairOD(fairness=f, seed=seed).step_many(X, group=group) for f in (None, "demographic_parity")
    ]
    known = {"group": np.asarray(group)[half], "outliers": np.asarray(outliers)[half]}
    return [
        anomaly.assess(~passed[half], scores[half], base_scores=runs[0][1][half], **known)
        | {"auc": roc_auc_score(known["outliers"], scores[half])}
        for passed, scores in runs
    ]


def medians(name, make):
    runs = [quality(*make(seed), seed) for seed in SEEDS]
    for detector, found in zip(("base", "FairOD"), zip(*runs, strict=True), strict=True):
        overall = [
            np.median([run[key] for run in found]) for key in ("flag_rate_ratio", "group_fidelity", "auc")
        ]
        precisions = (
            f"{group} {np.median([run['groups'][group]['average_precision'] for run in found]):.2f}"
            for group in found[0]["groups"]
        )
        yield name, detector, *(f"{value:.3f}" for value in overall), ", ".join(precisions)


def speed(name, X, _, group):
    """HalfSpaceTrees takes only numbers from 0 to 1, and gets them ready-made, outside the timing."""
    X, group, n = pd.DataFrame(X), pd.Series(group), 10_000
    numbers = X.select_dtypes("number")
    scaled = ((numbers - numbers.min()) / (numbers.max() - numbers.min()))[:n].to_dict("records")
    events = list(zip(X[:n].to_dict("records"), group[:n], strict=True))

    def trees():
        detector = river_anomaly.HalfSpaceTrees(seed=0)
        for x in scaled:
            detector.score_one(x)
            detector.learn_one(x)

    def one_by_one():
        detector = anomaly.FairOD()
        for x, own in events:
            detector.score_one(x)
            detector.learn_one(x, group=own)

    peer, one = n / seconds(trees), n / seconds(one_by_one)
    many = len(X) / seconds(lambda: anomaly.FairOD().step_many(X, group=group), repeat=5)
    return name, f"{peer:,.0f}", *(f"{ours:,.0f} ({ours / peer:.1f}x)" for ours in (one, many))


def main():
    folder = data_folder()
    streams = {
        "Synth1": lambda seed: anomaly.Synth1(50_000, seed).columns(),
        "Synth2": lambda seed: anomaly.Synth2(50_000, seed).columns(),
        "adult": lambda _: load(folder, "adult"),
        "default": lambda _: load(folder, "default"),
    }
    header = ["Data", "Detector", "Flag-rate ratio", "Group fidelity", "ROC AUC", "Average precision"]
    rows = (row for name, make in streams.items() for row in medians(name, make))
    table(f"Second half of the stream, median of {len(SEEDS)} seeds", header, rows)
    rng = np.random.default_rng(0)
    streams["200 features, 500 groups"] = lambda _: (
        rng.normal(size=(20_000, 200)),
        None,
        rng.integers(500, size=20_000),
    )
    header = ["Data", "HalfSpaceTrees", "FairOD, one at a time", "FairOD, batch"]
    table(
        "Events scored and learned a second",
        header,
        (speed(name, *make(0)) for name, make in streams.items()),
    )


if __name__ == "__main__":
    main()
