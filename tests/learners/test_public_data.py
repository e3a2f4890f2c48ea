"""The figures that the learners are held to, on real streams in stored order."""

import functools

import numpy as np
import pytest

from benchmarks import harness, learners_defaults
from benchmarks.learners import (
    BoundaryShift,
    FairBoosting,
    balanced_accuracy,
    dial,
    error_gaps,
    gap,
    late,
    window_gaps,
)
from streamfair import learners


@functools.cache
def load(folder, name):
    X, y, group = harness.load(folder, name)
    return X, y.to_numpy(), group.factorize()[0]


FLOORS = [
    (
        BoundaryShift(),
        0.01,
        {"adult": 0.792, "census": 0.848, "bank": 0.853, "default": 0.695, "compas": 0.705},
    ),
    (FairBoosting(), 0.02, {"adult": 0.776, "census": 0.843, "bank": 0.848}),
    (FairBoosting(objective="accuracy"), 0.015, {"adult": 0.837, "census": 0.943}),
    (FairBoosting("equalized_odds"), 0.04, {"adult": 0.795, "census": 0.856, "bank": 0.856}),
    (learners.FABBOO(), 0.015, {"adult": 0.762, "census": 0.8, "bank": 0.8, "default": 0.672}),
    (learners.FairHoeffdingTree(0), 1, {"adult": 0.836, "census": 0.94}),
]


@pytest.mark.parametrize(
    ("model", "limit", "name", "floor"),
    [(model, limit, name, floor) for model, limit, floors in FLOORS for name, floor in floors.items()],
    ids=str,
)
def test_quality_and_gap(data, model, limit, name, floor):
    X, y, group = load(data, name)
    yes = model.clone().predict_learn_many(X, y, group=group)
    plain = getattr(model, "objective", None) == "accuracy" or isinstance(model, learners.FairHoeffdingTree)
    assert ((yes == y).mean() if plain else balanced_accuracy(yes, y)) >= floor
    by_errors = getattr(model, "fairness", None) == "equalized_odds"
    assert (error_gaps(yes, y, group) if by_errors else gap(yes, group)) <= limit


def test_the_tree_beats_a_raised_threshold(data):
    rows = {weight: list(map(float, row)) for weight, *row in dial(*load(data, "adult"))}
    accuracy, its_gap, ratio, rival = rows[1]
    assert accuracy >= max(0.826, rival)
    assert its_gap <= 0.1
    assert ratio >= 0.5
    assert (np.diff([row[1] for row in rows.values()]) < 0).all()


@pytest.mark.parametrize(
    ("kind", "total", "window"), [(BoundaryShift, 0.01, 0.05), (FairBoosting, 0.02, 0.08)]
)
def test_parity_holds_all_along_and_with_late_labels(data, kind, total, window):
    X, y, group = load(data, "adult")
    half = slice(len(y) // 2, None)
    prompt = kind().predict_learn_many(X, y, group=group)
    assert np.quantile(window_gaps(prompt, group, 5_000), 0.9) < window
    for delay in (2_000, 10_000):
        yes = late(kind(), X, y, group, delay)[half]
        assert balanced_accuracy(yes, y[half]) >= balanced_accuracy(prompt[half], y[half]) - 0.015
        assert gap(yes, group[half]) <= total
        assert np.quantile(window_gaps(yes, group[half], 0), 0.9) < window
        yes = late(kind(fairness="equal_opportunity"), X, y, group, delay)[half]
        assert gap(yes, group[half], y[half]) < 0.04


def test_the_trees_add_to_the_linear_stage_on_three_streams(data):
    def helps(X, y, group):
        models = FairBoosting(n_models=0), FairBoosting()
        bare, full = (balanced_accuracy(m.predict_learn_many(X, y, group=group), y) for m in models)
        return full > bare

    assert sum(helps(*load(data, name)) for name in harness.STREAMS) >= 3


def test_five_groups(data):
    X, y, _ = load(data, "adult")
    race = X["race"].factorize()[0]
    yes = BoundaryShift().predict_learn_many(X.drop(columns="race"), y, group=race)
    assert gap(yes, race, np.bincount(race)[race] > 1_000) <= 0.02


@pytest.mark.parametrize(
    ("name", "rate", "floor"),
    [
        ("adult", None, 0.834),
        ("census", None, 0.938),
        ("hmda", None, 0.868),
        ("law", None, 0.825),
        ("dutch", None, 0.772),
        ("default", None, 0.803),
        ("adult", 0.1, 0.82),
        ("adult", 0.35, 0.78),
    ],
)
def test_the_defaults_hold_the_rate_and_lift_the_lower_group(data, name, rate, floor):
    stream = learners_defaults.load(data, name)
    *_, before = learners_defaults.second_half(learners.FairBoosting(None, selection_rate=rate), *stream)
    model = learners.FairBoosting(selection_rate=rate)
    accuracy, selected, favorable, after = learners_defaults.second_half(model, *stream)
    assert accuracy >= floor
    assert selected == pytest.approx(rate or favorable, abs=0.01)
    assert after.min() / after.max() >= 0.88
    assert after[before.idxmin()] >= before.min()


def test_a_higher_lsat_never_lowers_the_share_approved(data):
    X, y, group = learners_defaults.load(data, "law")
    model = learners.FairBoosting()
    model.learn_many(X, y, group=group)
    assert learners_defaults.largest_fall(model, X, "lsat") == 0
