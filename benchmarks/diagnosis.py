"""How often `diagnose` names a known cause, and how long it takes on real data."""

import time

import numpy as np

from benchmarks.harness import data_folder, load, table
from streamfair.diagnosis import diagnose

SEEDS = range(10)


def population(seed, share=0.5, n=8_000, width=6):
    """Standard normal features, and whether each row is in group b."""
    rng = np.random.default_rng(seed)
    return rng, rng.normal(size=(n, width)), rng.random(n) < share


def case(rng, X, b, y, flipped=0.05, classifier=None):
    y = y ^ (rng.random(len(y)) < flipped)
    return {"X": X, "y": y, "group": np.where(b, "b", "a"), "classifier": classifier}


def too_few_rows(seed):
    """Both groups follow a rule of the same difficulty, on features of their own. Group b is 2.5%."""
    rng, X, b = population(seed, share=0.025, width=20)
    X[b, :10] = X[~b, 10:] = 0
    return case(rng, X, b, X.sum(1) > 0)


def too_simple(seed):
    """A linear model, where group b's rule is a product."""
    from river import linear_model

    rng, X, b = population(seed, n=3_000, width=4)
    y = np.where(b, X[:, 0] * X[:, 1], X[:, 0] + X[:, 1]) > 0
    return case(rng, X, b, y, classifier=linear_model.LogisticRegression())


def noisier_labels(seed):
    rng, X, b = population(seed)
    return case(rng, X, b, X[:, 0] + X[:, 1] > 0, flipped=np.where(b, 0.2, 0.05))


def planted_subpopulation(seed):
    """Group b's labels are noisy only in the north."""
    rng, X, b = population(seed)
    region = rng.choice(["north", "east", "south", "west"], len(b))
    columns = {f"x{i}": column for i, column in enumerate(X.T)} | {"region": region}
    return case(rng, columns, b, X[:, 0] + X[:, 1] > 0, np.where(b & (region == "north"), 0.4, 0.05))


def no_gap(seed):
    rng, X, b = population(seed, share=0.3)
    return case(rng, X, b, X[:, 0] + X[:, 1] > 0, flipped=0.1)


def first_subpopulation(figures):
    return figures["slices"][0]["description"] if figures["slices"] else None


CASES = {
    too_few_rows: lambda figures: figures["cause"] == "too_few_rows",
    too_simple: lambda figures: figures["cause"] == "model",
    noisier_labels: lambda figures: figures["cause"] == "noise",
    planted_subpopulation: lambda figures: first_subpopulation(figures) == "region = north",
    no_gap: lambda figures: figures["cause"] is None,
}


def real(folder, name):
    X, y, group = load(folder, name)
    start = time.perf_counter()
    figures = diagnose(X, y, group=group).to_dict()
    errors = ", ".join(f"{name} {own['error']:.3f}" for name, own in figures["groups"].items())
    return name, errors, figures["cause"], first_subpopulation(figures), f"{time.perf_counter() - start:.1f}"


def main():
    folder = data_folder()
    rows = (
        (make.__name__, sum(right(diagnose(**make(seed)).to_dict()) for seed in SEEDS))
        for make, right in CASES.items()
    )
    table("Generated cases", ["Case", f"Right, of {len(SEEDS)} seeds"], rows)
    header = ["Data", "Error", "Cause", "First subpopulation", "Seconds"]
    table("Real data", header, (real(folder, name) for name in ("adult", "census")))


if __name__ == "__main__":
    main()
