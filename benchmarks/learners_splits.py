"""The fair tree's split rule beside the two published ones, each in the same plain tree, on adult.

The tree here is a slow NumPy one over bins fixed in advance. It learns in chunks, after deciding on them.
"""

import numpy as np
import pandas as pd
from scipy.special import entr

from benchmarks.harness import data_folder, load, table
from streamfair import learners

CHUNK = 250
EVIDENCE = 16


def entropy(cells):
    """`cells[..., group, label]` are counts."""
    labels = cells.sum(-2)
    return entr(labels / labels.sum(-1, keepdims=True)).sum(-1)


def label_gap(cells, otherwise=0.0):
    rates = cells[..., 1] / cells.sum(-1)
    gap = np.abs(rates[..., 0] - rates[..., 1])
    return np.where(np.isnan(gap), otherwise, gap)


def best_split(tests, cell, merit):
    parent = np.bincount(cell, minlength=4).reshape(2, 2)
    left = np.stack([tests[cell == k].sum(0) for k in range(4)], axis=-1).reshape(-1, 2, 2)
    share, before = left.sum((1, 2)) / len(cell), label_gap(parent)
    gain = entropy(parent) - share * entropy(left) - (1 - share) * entropy(parent - left)
    fair = before - share * label_gap(left, before) - (1 - share) * label_gap(parent - left, before)
    merits = np.where(2 * len(cell) * gain > EVIDENCE, merit(gain, fair), 0)
    return merits.argmax() if merits.max() > 0 else None


def decisions(tests, y, group, merit):
    leaf, yes, cell = np.zeros(len(y), int), np.zeros(len(y), bool), 2 * group + y
    born, value = [0], [False]
    for stop in range(CHUNK, len(y) + CHUNK, CHUNK):
        yes[stop - CHUNK : stop] = np.array(value)[leaf[stop - CHUNK : stop]]
        for at in np.unique(leaf[stop - CHUNK : stop]):
            rows = np.flatnonzero(leaf[:stop] == at)
            value[at], fresh = y[rows].mean() > 0.5, rows[rows >= born[at]]
            if (test := best_split(tests[fresh], cell[fresh], merit)) is not None:
                for side in (True, False):
                    leaf[(leaf == at) & (tests[:, test] == side)] = len(born)
                    born.append(stop)
                    value.append(y[rows[tests[rows, test] == side]].mean() > 0.5)
    return yes


def main():
    X, y, group = load(data_folder(), "adult")
    y, group, numeric = y.to_numpy(), group.factorize()[0], X.select_dtypes("number")
    cuts = [
        column <= cut
        for _, column in numeric.items()
        for cut in np.quantile(column.unique(), np.arange(1, 30) / 30)
    ]
    tests = np.column_stack([pd.get_dummies(X.drop(columns=numeric.columns)), *cuts])
    merits = {"information gain": lambda gain, fair: gain}
    merits["the product"] = lambda gain, fair: np.where(np.abs(fair) < 1e-9, gain, gain * fair)
    for weight in (1, 10, 30, 100):
        merits[f"gain * exp({weight} * fairness gain)"] = lambda gain, fair, w=weight: gain * np.exp(w * fair)
    with np.errstate(invalid="ignore"):
        results = {name: decisions(tests, y, group, merit) for name, merit in merits.items()}
    for weight in (0.5, 1):
        model = learners.FairHoeffdingTree(weight)
        results[f"FairHoeffdingTree({weight})"] = model.predict_learn_many(X, y, group=group)
    rows = []
    for name, yes in results.items():
        low, high = sorted(np.bincount(group, yes) / np.bincount(group))
        rows.append((name, f"{(yes == y).mean():.4f}", f"{high - low:.3f}", f"{low / high:.2f}"))
    table("Split rules", ["Rule", "Accuracy", "Parity gap", "Impact ratio"], rows)


if __name__ == "__main__":
    main()
