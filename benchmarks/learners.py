"""How accurate and how fair the learners are: test-then-train, in the papers' setting."""

import logging
import sys
from functools import partial

import numpy as np

from benchmarks.harness import STREAMS, data_folder, load, table
from streamfair import datasets, learners

WINDOW = 2_000
PAPERS = {"objective": "balanced_accuracy", "tolerance": 0.0}
FairBoosting = partial(learners.FairBoosting, **PAPERS)
BoundaryShift = partial(learners.BoundaryShift, **PAPERS)


def balanced_accuracy(yes, y):
    return (yes[y].mean() + 1 - yes[~y].mean()) / 2


def rates(yes, group):
    return [yes[group == name].mean() for name in np.unique(group)]


def gap(yes, group, among=slice(None)):
    return np.ptp(rates(yes[among], group[among]))


def error_gaps(yes, y, group):
    return gap(yes, group, y) + gap(yes, group, ~y)


def window_gaps(yes, group, start):
    return [gap(yes, group, slice(i, i + WINDOW)) for i in range(start, len(yes) - WINDOW + 1, 100)]


def late(model, X, y, group, delay):
    """The decisions when each label comes `delay` events after its decision."""
    n = len(y)
    order = np.argsort(np.concatenate([np.arange(n), np.arange(n) + delay + 0.5]), kind="stable")
    rows, is_label = order % n, order >= n
    origin = np.where(is_label, np.flatnonzero(~is_label)[rows], -1)
    labels = np.where(is_label, y[rows], -1).astype(np.int8)
    return model.step_many(X.iloc[rows], labels, group=group[rows], origin=origin)[0][~is_label]


def generated(stream):
    parts, y, group = zip(*stream.batches(), strict=True)
    X = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return X, np.concatenate(y), np.concatenate(group)


def shuffled(X, y, group):
    order = np.random.default_rng(0).permutation(len(y))
    return X.iloc[order], y[order], group[order]


def headline(streams):
    models = {
        "BoundaryShift": BoundaryShift,
        "FairBoosting": FairBoosting,
        "FairBoosting, no trees": partial(FairBoosting, n_models=0),
        "FairBoosting, equalized odds": partial(FairBoosting, "equalized_odds"),
        "FairBoosting, no fairness": partial(FairBoosting, None),
        "FABBOO": learners.FABBOO,
        "FairBoosting, accuracy": partial(FairBoosting, objective="accuracy"),
        "FairHoeffdingTree, accuracy": learners.FairHoeffdingTree,
        "FairHoeffdingTree, accuracy, weight 0": partial(learners.FairHoeffdingTree, 0),
    }
    for name, make in models.items():
        cells = []
        for X, y, group in streams:
            yes = make().predict_learn_many(X, y, group=group)
            quality = (yes == y).mean() if "accuracy" in name else balanced_accuracy(yes, y)
            unfairness = error_gaps(yes, y, group) if "odds" in name else gap(yes, group)
            cells.append(f"{quality:.4f} / {unfairness:.3f}")
        yield name, *cells


def dial(X, y, group):
    """Each weight beside the plain tree with the best raised threshold that has as small a gap."""
    scores = learners.FairHoeffdingTree(0).step_many(X, y, group=group)[1]
    raised = [
        ((yes == y).mean(), gap(yes, group)) for yes in (scores > t for t in np.arange(0.5, 1.01, 0.005))
    ]
    for weight in (0, 0.25, 0.5, 1, 2, 4):
        yes = learners.FairHoeffdingTree(weight).predict_learn_many(X, y, group=group)
        low, high = sorted(rates(yes, group))
        rival = max(accuracy for accuracy, its_gap in raised if its_gap <= high - low)
        yield weight, f"{(yes == y).mean():.4f}", f"{high - low:.3f}", f"{low / high:.2f}", f"{rival:.4f}"


def notions(X, y, group):
    for make in (BoundaryShift, FairBoosting):
        settings = [("demographic_parity", tolerance) for tolerance in (0.0, 0.05, 0.1)]
        settings += [(name, 0.0) for name in ("equal_opportunity", "predictive_equality", "equalized_odds")]
        for fairness, tolerance in settings:
            yes = make(fairness=fairness, tolerance=tolerance).predict_learn_many(X, y, group=group)
            gaps = (f"{gap(yes, group, among):.3f}" for among in (slice(None), y, ~y))
            yield type(make()).__name__, fairness, tolerance, f"{balanced_accuracy(yes, y):.4f}", *gaps


def delays(X, y, group):
    half = slice(len(y) // 2, None)
    for make in (BoundaryShift, FairBoosting):
        for fairness, among in (("demographic_parity", np.ones_like(y)), ("equal_opportunity", y)):
            for delay in (0, 2_000, 10_000):
                yes = late(make(fairness=fairness), X, y, group, delay)
                windows = window_gaps(yes, group, len(y) // 2 if delay else 5_000)
                yield (
                    *(type(make()).__name__, fairness, delay, f"{balanced_accuracy(yes[half], y[half]):.4f}"),
                    f"{gap(yes[half], group[half], among[half]):.3f}",
                    f"{np.quantile(windows, 0.9):.3f}" if among.all() else "",
                )


def races(X, y, _):
    race = X["race"].to_numpy()
    large = X.groupby("race")["race"].transform("size").to_numpy() > 1_000
    for make in (BoundaryShift, FairBoosting, learners.FABBOO):
        yes = make().predict_learn_many(X.drop(columns="race"), y, group=race)
        yield (
            type(make()).__name__,
            f"{balanced_accuracy(yes, y):.4f}",
            f"{gap(yes, race, large):.3f}",
            f"{gap(yes, race):.3f}",
        )


def paradox(X, y, group):
    for make in (BoundaryShift, FairBoosting):
        yes = make().predict_learn_many(X, y, group=group)
        yield (
            type(make()).__name__,
            *(f"{q:.3f}" for q in np.quantile(window_gaps(yes, group, 5_000), [0.5, 0.9, 1])),
        )


def reversals():
    for make in (BoundaryShift, FairBoosting, learners.FABBOO):
        needed = []
        for seed in range(10):
            stream = datasets.BiasReversal(seed=seed)
            X, y, group = generated(stream)
            gaps = np.array(window_gaps(make().predict_learn_many(X, y, group=group), group, stream.position))
            needed.append(WINDOW + 100 * int(np.argmax(gaps < 0.05)))
        yield type(make()).__name__, int(np.median(needed)), max(needed)


def main():
    logging.disable(logging.WARNING)  # The tables show where a limit is not met.
    streams = {}
    for name in STREAMS:
        X, y, group = load(data_folder(), name)
        streams[name] = X, y.to_numpy(), group.to_numpy(str)
    title = "Balanced accuracy / parity gap (accuracy, or TPR gap + FPR gap, where the row says so)"
    table(f"{title}, in stored order", ["", *streams], headline(streams.values()))
    if "--more" in sys.argv:
        table("The same, shuffled", ["", *streams], headline([shuffled(*s) for s in streams.values()]))
        drifts = {name: generated(getattr(datasets, name)()) for name in datasets.__all__}
        table("The same, on generated streams", ["", *drifts], headline(drifts.values()))
    adult = streams["adult"]
    header = ["fairness_weight", "Accuracy", "Parity gap", "Impact ratio", "Accuracy of a raised threshold"]
    table("The tree's dial, on adult", header, dial(*adult))
    header = ["Learner", "fairness", "tolerance", "Balanced accuracy", "Parity gap", "TPR gap", "FPR gap"]
    table("Notions and tolerances, on adult", header, notions(*adult))
    header = ["Learner", "fairness", "Delay", "Balanced accuracy", "Gap", "90th percentile of window gaps"]
    table("Late labels, over the second half of adult", header, delays(*adult))
    header = ["Learner", "Balanced accuracy", "Gap among groups over 1,000", "Gap among all five"]
    table("Adult by race", header, races(*adult))
    table(
        "Window gaps on bank", ["Learner", "Median", "90th percentile", "Largest"], paradox(*streams["bank"])
    )
    title = "Events from a reversal of bias to the end of a 2,000-event window with a gap under 0.05"
    table(title, ["Learner", "Median of 10 streams", "Worst"], reversals())


if __name__ == "__main__":
    main()
