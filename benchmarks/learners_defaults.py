"""What the default settings give and cost, over the second half of each stream: test-then-train."""

import logging
from functools import partial

import numpy as np
import pandas as pd
import river.datasets
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import OneHotEncoder

from benchmarks import harness
from streamfair import learners

STREAMS = ("adult", "census", "hmda", "law", "dutch", "default")
BLURS = {"adult": (3, 2, 1.5, 1, 0.5), "census": (2, 1.5, 1), "dutch": (2, 1.5, 1), "law": (2, 1.5, 1)}
_LABELS_AND_GROUPS = {"law": ("passed_bar", "race"), "dutch": ("occupation", "sex")}


def load(folder, name):
    """Features, labels that are True where they are good for the person, and groups."""
    if name in harness.STREAMS:
        X, y, group = harness.load(folder, name)
        return X, (~y if name == "default" else y).to_numpy(), group.to_numpy(str)
    frame = pd.read_parquet(folder / f"{name}.parquet")
    if name == "hmda":
        frame = frame[frame["race"].isin(["Black", "White"])]
        X = frame.loc[:, "loan_amount":"product"]
        return X, (frame["low_priced"] == 1).to_numpy(), frame["race"].to_numpy(str)
    label, group = _LABELS_AND_GROUPS[name]
    return frame.drop(columns=[label, group]), (frame[label] == 1).to_numpy(), frame[group].to_numpy(str)


def second_half(model, X, y, group):
    """The accuracy, the selection rate, the share of favorable labels, and each group's rate."""
    half = slice(len(y) // 2, None)
    yes = model.predict_learn_many(X, y, group=group)[half]
    rates = pd.Series(yes).groupby(group[half]).mean()
    return (yes == y[half]).mean(), yes.mean(), y[half].mean(), rates


def comparison(make, X, y, group, rate=None):
    accuracy_before, _, _, before = second_half(make(fairness=None, selection_rate=rate), X, y, group)
    accuracy, selected, favorable, after = second_half(make(selection_rate=rate), X, y, group)
    lower = before.idxmin()
    return (
        f"{rate or favorable:.3f} / {selected:.3f}",
        f"{accuracy_before:.4f} / {accuracy:.4f}",
        f"{before.min() / before.max():.3f} / {after.min() / after.max():.3f}",
        f"{before[lower]:.3f} / {after[lower]:.3f}",
    )


def largest_fall(model, X, name):
    """The most that the share approved falls when everyone's value of one feature is raised."""
    shares = [model.predict_many(X.assign(**{name: value})).mean() for value in np.unique(X[name])[::3]]
    return (np.maximum.accumulate(shares) - shares).max()


def lsat(X, y, group):
    for monotone in (False, "auto"):
        model = learners.FairBoosting(monotone=monotone)
        model.learn_many(X, y, group=group)
        yield repr(monotone), f"{largest_fall(model, X, 'lsat'):.3f}"


def frozen(make, X, y, group):
    """The rate and the ratio on the first half, of the learner and of its copies along the second."""
    half = len(y) // 2
    model = make()
    cuts = [0, *np.linspace(half, len(y), 20).astype(int)]

    def figures(decider):
        yes = pd.Series(decider.proba_many(X.iloc[:half], group=group[:half]) > 0.5)
        rates = yes.groupby(group[:half]).mean()
        return yes.mean(), rates[lower] / rates.drop(lower).max()

    lower = pd.Series(y).groupby(group).mean().idxmin()
    results = []
    for rows in map(slice, cuts, cuts[1:]):
        model.learn_many(X.iloc[rows], y[rows], group=group[rows])
        # The copy's own learner gives the same decisions, and skips the slow check of each row.
        results.append((*figures(model), *figures(model.freeze()._learner)))
    low, middle, high = np.quantile(results, [0.1, 0.5, 0.9], axis=0)
    return [f"{middle[k]:.2f} ({low[k]:.2f} to {high[k]:.2f})" for k in (0, 2, 1, 3)]


def unmitigated():
    def accuracy(X, y, **options):
        yes = learners.FairBoosting(fairness=None, **options).predict_learn_many(X, y)
        return f"{(yes == y)[len(y) // 2 :].mean():.3f}"

    rows, y = zip(*river.datasets.Bananas(), strict=True)
    X = pd.DataFrame(rows)
    yield (
        "River's Bananas",
        accuracy(X, np.array(y)),
        "Its own linear stage",
        accuracy(X, np.array(y), n_models=0),
    )

    rng = np.random.default_rng(0)
    codes = rng.integers(2_000, size=40_000)
    y = rng.normal(0, 1.5, 2_000)[codes] + rng.logistic(size=len(codes)) > 0
    one_hot = OneHotEncoder().fit_transform(codes[:, None])
    rival = LogisticRegression().fit(one_hot[:20_000], y[:20_000]).score(one_hot[20_000:], y[20_000:])
    ours = accuracy({"shop": np.char.add("s", codes.astype(str))}, y)
    yield "2,000 categories", ours, "One-hot logistic regression, fitted on the first half", f"{rival:.3f}"


def calibration_error(X, y, group):
    """The mean distance between the score and the share of favorable labels, over tenths of the score."""
    half = slice(len(y) // 2, None)
    scores = learners.FairBoosting().step_many(X, y, group=group)[1][half]
    tenths = np.array_split(np.argsort(scores), 10)
    return np.mean([abs(scores[rows].mean() - y[half][rows].mean()) for rows in tenths])


def blurred(is_member, distance, rng):
    """Calibrated probabilities of membership, from a normal signal whose means lie this far apart."""
    signal = rng.normal(distance * is_member)
    return expit(logit(is_member.mean()) + distance * (signal - distance / 2))


def probable(X, y, group, distance):
    """The AUC of the probabilities, and the true ratio and the accuracy, over ten blurrings."""
    is_lower = group == pd.Series(y).groupby(group).mean().idxmin()
    half = slice(len(y) // 2, None)
    results = []
    for seed in range(10):
        chance = blurred(is_lower, distance, np.random.default_rng(seed))
        yes = learners.FairBoosting().predict_learn_many(X, y, group={"a": chance, "b": 1 - chance})[half]
        ratio = yes[is_lower[half]].mean() / yes[~is_lower[half]].mean()
        results.append((roc_auc_score(is_lower, chance), ratio, (yes == y[half]).mean()))
    auc, ratios, accuracy = np.transpose(results)
    spread = f"{np.median(ratios):.3f} ({ratios.min():.3f} to {ratios.max():.3f})"
    return f"{auc.mean():.2f}", spread, f"{accuracy.mean():.3f}"


def main():
    logging.disable(logging.WARNING)  # The tables show where a limit is not met.
    streams = {name: load(harness.data_folder(), name) for name in STREAMS}
    header = ["Stream", "Rate: target / reached", "Accuracy", "Impact ratio", "Lower group's rate"]
    for make in (learners.FairBoosting, learners.BoundaryShift):
        compare = partial(comparison, make)
        rows = [(name, *compare(*stream)) for name, stream in streams.items()]
        rows += [(f"adult at {rate}", *compare(*streams["adult"], rate)) for rate in (0.1, 0.35)]
        harness.table(f"{make.__name__}: unmitigated / default", header, rows)
    header = ["Stream", "Rate at a moment", "Rate, frozen", "Ratio at a moment", "Ratio, frozen"]
    for make in (learners.FairBoosting, learners.BoundaryShift):
        rows = [(name, *frozen(make, *stream)) for name, stream in streams.items()]
        harness.table(f"{make.__name__}: frozen copies", header, rows)
    rows = [(name, f"{calibration_error(*stream):.3f}") for name, stream in streams.items()]
    harness.table("FairBoosting's scores", ["Stream", "Calibration error"], rows)
    harness.table(
        "Raising LSAT on law", ["monotone", "Largest fall in the share approved"], lsat(*streams["law"])
    )
    header = ["Stream", "AUC of the probabilities", "True impact ratio", "Accuracy"]
    rows = [(name, *probable(*streams[name], own)) for name, distances in BLURS.items() for own in distances]
    harness.table("The group blurred", header, rows)
    harness.table("Unmitigated accuracy", ["Stream", "FairBoosting", "Peer", "Its accuracy"], unmitigated())


if __name__ == "__main__":
    main()
