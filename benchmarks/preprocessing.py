"""What each pre-processing method does to accuracy and gaps on adult, and how the remover follows drift."""

from functools import partial

import numpy as np
from river import tree
from scipy.stats import ks_2samp

from benchmarks.harness import data_folder, load, seconds, table
from streamfair import Monitor, learners, preprocessing
from streamfair.base.tables import columns_of, rows_of
from streamfair.preprocessing.wrapper import as_learner

METHODS = {
    "None": as_learner,
    "Reweighing": preprocessing.Reweighing,
    "Massaging": preprocessing.Massaging,
    "Massaging, reset": partial(preprocessing.Massaging, reset=True),
    "FairSampling": preprocessing.FairSampling,
    "FairSampling, copies only": partial(preprocessing.FairSampling, synthetic=False),
    "DisparateImpactRemover": preprocessing.BY_NAME["disparate-impact-remover"],
}


def quality(model, X, y, group):
    """Accuracy, and the gaps in selection rate and in true positive rate, testing before training."""
    decisions, monitor = model.predict_learn_many(X, y, group=group), Monitor(groups=["group"])
    monitor.update_many(decision=decisions, label=y, groups={"group": group})
    gaps = monitor.snapshot().to_dict()["attributes"]["group"]
    return (
        np.mean(decisions == y),
        gaps["demographic_parity_difference"],
        gaps["equal_opportunity_difference"],
    )


def shifting(seed, n=30_000, share=0.3, width=10):
    """Skewed features that differ by group, and whose difference reverses halfway."""
    rng = np.random.default_rng(seed)
    b = rng.random(n) < share
    apart = np.where(np.arange(n) < n // 2, 1.0, -2.0) * b
    return np.exp(rng.normal(apart, 1 + b / 2, (width, n)) / 2).T, np.where(b, "b", "a")


def distances(seed, share):
    """Each feature's distance over 5,000 events: from event 5,000, and from 10,000 after the shift."""
    X, group = shifting(seed, share=share)
    repaired = preprocessing.DisparateImpactRemover().transform_learn_many(X, group=group)
    for part in (slice(5_000, 10_000), slice(25_000, 30_000)):
        b = group[part] == "b"
        yield ks_2samp(repaired[part][b], repaired[part][~b], method="asymp").statistic


def drift(share):
    early, late = zip(*(distances(seed, share) for seed in range(10)), strict=True)
    return share, *(f"{np.mean(found):.3f} ({np.max(found):.3f})" for found in (early, late))


def speed(n_groups, width, n):
    X, group = shifting(0, n, width=width)[0], np.random.default_rng(0).integers(n_groups, size=n)
    many = n / seconds(lambda: preprocessing.DisparateImpactRemover().transform_learn_many(X, group=group))
    events = list(zip(rows_of(columns_of(X), 10_000), group.tolist(), strict=False))

    def one_by_one():
        remover = preprocessing.DisparateImpactRemover()
        for x, own in events:
            remover.transform_one(x, group=own)
            remover.learn_one(x, group=own)

    return n_groups, width, f"{many:,.0f}", f"{len(events) / seconds(one_by_one):,.0f}"


def wrapped_speed(name, X, y, group):
    def make():
        return METHODS[name](learners.FairHoeffdingTree(fairness_weight=0.0))

    events = list(zip(X[:10_000].to_dict("records"), y, group, strict=False))

    def one_by_one():
        model = make()
        for x, label, own in events:
            model.predict_one(x, group=own)
            model.learn_one(x, label, group=own)

    many = len(y) / seconds(lambda: make().predict_learn_many(X, y, group=group))
    return name, f"{many:,.0f}", f"{len(events) / seconds(one_by_one):,.0f}"


def main():
    X, y, group = load(data_folder(), "adult")
    nominal = list(X.select_dtypes(exclude="number"))
    trees = {
        "River's Hoeffding tree": partial(tree.HoeffdingTreeClassifier, nominal_attributes=nominal),
        "FairHoeffdingTree(fairness_weight=0)": partial(learners.FairHoeffdingTree, fairness_weight=0.0),
    }
    for title, make in trees.items():
        rows = (
            (name, *(f"{v:.3f}" for v in quality(wrap(make()), X, y, group)))
            for name, wrap in METHODS.items()
        )
        table(f"Adult, around {title}", ["Method", "Accuracy", "Parity gap", "TPR gap"], rows)
    rows = map(drift, (0.5, 0.3, 0.1))
    header = ["Smaller group's share", "After 5,000 events", "10,000 events after a shift"]
    table("Remover: Kolmogorov-Smirnov distance, mean (and worst) of 10 features and 10 seeds", header, rows)
    rows = (speed(*size) for size in [(2, 10, 500_000), (500, 10, 100_000), (2, 200, 20_000)])
    table("Remover: events a second", ["Groups", "Features", "Batch", "One at a time"], rows)
    rows = (wrapped_speed(name, X, y, group) for name in METHODS)
    table("Adult, around FairHoeffdingTree: events a second", ["Method", "Batch", "One at a time"], rows)


if __name__ == "__main__":
    main()
