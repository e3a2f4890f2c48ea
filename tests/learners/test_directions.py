"""Numbers keep pointing the way that they were declared to, or clearly do."""

import numpy as np
import pytest
from sklearn.isotonic import IsotonicRegression

from streamfair import learners
from streamfair.errors import InputError
from streamfair.learners._kernels import directions


def exam(n, seed=0):
    """A test score helps everyone, but goes so strongly with the group that mitigation would reverse it."""
    rng = np.random.default_rng(seed)
    group = (rng.random(n) < 0.7).astype(int)
    X = {
        "test": np.round(rng.normal(2 * group) * 5),
        "debt": rng.normal(-0.3 * group),
        "age": rng.uniform(-2, 2, n),
        "town": rng.choice(["a", "b", "c"], n),
    }
    merit = 0.12 * X["test"] - 1.5 * X["debt"] - X["age"] ** 2 + 0.5 * X["debt"] * (X["town"] == "a")
    return X, merit + rng.logistic(size=n) > 0, group


def largest_fall(model, X, name, direction):
    """The most that anyone's score falls as one feature alone moves in its direction."""
    grid = np.quantile(X[name][~np.isnan(X[name])], np.linspace(0, 1, 60))[::direction]
    rows = {other: np.repeat(column[:40], len(grid)) for other, column in X.items()}
    rows[name] = np.tile(grid, 40)
    scores = model.step_many(rows, None, group=None, served=np.zeros(len(rows[name]), np.int8))[1]
    both = np.stack([model.proba_many(rows), scores]).reshape(80, -1)
    return (np.maximum.accumulate(both, axis=1) - both).max()


@pytest.mark.parametrize("options", [{}, {"objective": "accuracy", "tolerance": 0}, {"fairness": None}])
def test_declared_directions_hold_exactly_at_every_moment(options):
    X, y, group = exam(20_000)
    X["debt"][::7] = np.nan
    model = learners.FairBoosting(monotone={"test": 1, "debt": -1, "age": 1}, **options)
    cuts = [0, 10, 63, 200, 1_001, 5_000, 12_345, 20_000]
    for rows in map(slice, cuts, cuts[1:]):
        model.learn_many({name: column[rows] for name, column in X.items()}, y[rows], group=group[rows])
        for name, direction in model.monotone.items():
            assert largest_fall(model, X, name, direction) < 1e-12


def test_by_default_a_one_way_number_is_not_turned_around():
    X, y, group = exam(20_000)
    free, default = learners.FairBoosting(monotone=False), learners.FairBoosting()
    for model in (free, default):
        model.learn_many(X, y, group=group)
    assert largest_fall(free, X, "test", 1) > 0.05
    assert default.directions == {"test": 1, "debt": -1}
    assert largest_fall(default, X, "test", 1) < 1e-12


def test_a_direction_is_found_with_the_other_features_held_equal_and_follows_drift():
    rng = np.random.default_rng(0)
    income = rng.normal(size=30_000)
    loan = 0.8 * income + 0.6 * rng.normal(size=30_000)
    y = 3 * income - loan + rng.logistic(size=30_000) > 0
    assert np.corrcoef(loan, y)[0, 1] > 0.3
    model = learners.FairBoosting()
    model.learn_many({"income": income, "loan": loan}, y, group=np.ones(30_000))
    assert model.directions == {"income": 1, "loan": -1}
    yes = model.predict_learn_many(
        {"income": income[:5_000], "loan": loan[:5_000]}, ~y[:5_000], group=[1] * 5_000
    )
    assert model.directions["income"] == -1
    assert (yes != y[:5_000])[-1_000:].mean() > 0.75


def test_a_number_that_counts_both_ways_by_interaction_is_not_held():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 15_000))
    y = (a > 0.3) ^ (b > 0.3)
    model = learners.FairBoosting()
    yes = model.predict_learn_many({"a": a, "b": b}, y, group=rng.integers(2, size=15_000))
    assert model.directions == {}
    assert (yes == y)[-5_000:].mean() > 0.93


@pytest.mark.parametrize("seed", range(5))
def test_the_isotonic_fit_is_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    points = np.zeros(30, directions.POINT)
    points["height"] = np.arange(30) / 10 + rng.normal(size=30)
    points["weight"] = rng.uniform(0.1, 5, 30)
    expected = IsotonicRegression().fit_transform(
        np.arange(30), points["height"], sample_weight=points["weight"]
    )
    directions.fit_rising(points)
    assert points["height"] == pytest.approx(expected)


@pytest.mark.parametrize("name", ["tset", "town"])
def test_a_direction_for_what_is_no_number_is_warned_about(name):
    X, y, group = exam(1_000)
    with pytest.warns(UserWarning, match=name):
        learners.FairBoosting(monotone={name: 1}).learn_many(X, y, group=group)


@pytest.mark.parametrize("monotone", [True, "yes", {"a": 2}, {"a": "up"}, ["a"]])
def test_other_directions_are_refused(monotone):
    with pytest.raises(InputError, match="Choose 'auto'"):
        learners.FairBoosting(monotone=monotone)
