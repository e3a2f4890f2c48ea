"""In the papers' setting, gaps close on generated streams. Fairlearn measures them."""

from functools import partial

import fairlearn.metrics
import numpy as np
import pytest
from river import naive_bayes

from streamfair import datasets, learners
from streamfair.errors import InputError

PAPERS = {"objective": "balanced_accuracy", "tolerance": 0.0}
FairBoosting = partial(learners.FairBoosting, **PAPERS)
BoundaryShift = partial(learners.BoundaryShift, **PAPERS)
CONSTRAINED = [FairBoosting, BoundaryShift, learners.FABBOO]
MEASURES = {
    "demographic_parity": fairlearn.metrics.demographic_parity_difference,
    "equal_opportunity": fairlearn.metrics.true_positive_rate_difference,
    "predictive_equality": fairlearn.metrics.false_positive_rate_difference,
    "equalized_odds": fairlearn.metrics.equalized_odds_difference,
}


def signed_gap(yes, favored):
    return yes[favored].mean() - yes[~favored].mean()


def credit_scores(n, groups=2, seed=0):
    rng = np.random.default_rng(seed)
    group = rng.integers(groups, size=n)
    return rng.normal(700 - 60 * group / (groups - 1), 60), group


@pytest.mark.parametrize("kind", CONSTRAINED)
@pytest.mark.parametrize("fairness", MEASURES)
def test_each_notion_closes_its_gap(kind, fairness, steady):
    X, y, group = steady
    plain, fair = (kind(fairness=name).predict_learn_many(X, y, group=group) for name in (None, fairness))
    before, after = (MEASURES[fairness](y, yes, sensitive_features=group) for yes in (plain, fair))
    assert before > 0.1
    assert after < (0.04 if kind is learners.FABBOO else 0.02)  # its rule needs some debt to act on
    assert (fair == y).mean() > 0.7


@pytest.mark.parametrize("kind", CONSTRAINED)
def test_the_gap_comes_to_rest_at_the_tolerance(kind, steady):
    X, y, group = steady
    yes = kind(tolerance=0.12).predict_learn_many(X, y, group=group)
    assert signed_gap(yes[10_000:], group[10_000:] == 1) == pytest.approx(0.12, abs=0.02)


@pytest.mark.parametrize("kind", CONSTRAINED[:2])
def test_a_gap_within_the_tolerance_is_left_alone(kind, steady):
    X, y, group = steady
    plain, loose = (
        model.predict_learn_many(X, y, group=group) for model in (kind(fairness=None), kind(tolerance=0.6))
    )
    assert abs(signed_gap(plain, group == 1) - signed_gap(loose, group == 1)) < 0.02


@pytest.mark.parametrize("kind", [*CONSTRAINED, partial(learners.FairBoosting, min_ratio=1.0)])
@pytest.mark.parametrize("seed", range(3))
def test_a_reversed_bias_is_met_within_5000_events(kind, seed, whole):
    X, y, group = whole(datasets.BiasReversal(30_000, position=25_000, seed=seed))
    yes = kind().predict_learn_many(X, y, group=group)
    assert abs(signed_gap(yes[-2_000:], group[-2_000:] == "A")) < 0.05


@pytest.mark.parametrize("kind", CONSTRAINED[:2])
def test_the_objective_sets_the_boundary(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 1))
    y = X[:, 0] + rng.logistic(size=20_000) > 3
    balanced, plain = (
        kind(objective=o).predict_learn_many(X, y, group=None) for o in ("balanced_accuracy", "accuracy")
    )
    assert balanced[y].mean() > 0.6
    assert (plain == y).mean() > 1 - y.mean() - 0.003


@pytest.mark.parametrize("fairness", ["demographic_parity", "equalized_odds"])
@pytest.mark.parametrize("kind", [partial(FairBoosting, monotone=False), learners.FairBoosting])
def test_groups_that_differ_only_by_chance_cost_little(kind, fairness, whole):
    X, y, _ = whole(datasets.BiasReversal(150_000, bias=0))
    group = np.random.default_rng(0).integers(10, size=len(y))
    plain, fair = (kind(name).predict_learn_many(X, y, group=group) == y for name in (None, fairness))
    assert fair[-50_000:].mean() > plain[-50_000:].mean() - 0.012  # without the pull, twice this


def test_the_trees_gap_falls_as_its_weight_rises(steady):
    X, y, group = steady
    gaps = [
        signed_gap(learners.FairHoeffdingTree(w).predict_learn_many(X, y, group=group), group == 1)
        for w in (0, 0.25, 1, 4)
    ]
    assert gaps == sorted(gaps, reverse=True)
    assert gaps[2] < gaps[0] / 2


def test_offsets_do_not_wind_up_while_no_labels_come(steady):
    X, y, group = steady
    model = FairBoosting()
    model.predict_learn_many({name: column[:300] for name, column in X.items()}, y[:300], group=group[:300])
    model.predict_learn_many(X, None, group=group)
    yes = model.predict_learn_many(X, y, group=group)
    assert (
        min(signed_gap(yes[i : i + 2_000], group[i : i + 2_000] == 1) for i in range(0, 10_000, 500)) > -0.15
    )


@pytest.mark.parametrize("kind", CONSTRAINED[:2])
def test_labels_that_come_in_nightly_bursts_cause_no_swings(kind, steady):
    X, y, group = steady
    model, gaps = kind(), []
    for start in [*range(0, 30_000, 5_000)] * 3:
        day = slice(start, start + 5_000)
        rows = {name: column[day] for name, column in X.items()}
        yes = model.step_many(rows, None, group=group[day])[0]
        model.step_many(rows, y[day], group=group[day], served=yes)
        gaps.append(signed_gap(yes, group[day] == 1))
    assert np.abs(gaps[9:]).max() < 0.08, gaps


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_a_users_score_on_any_scale_reaches_parity_without_labels(scale):
    score, group = credit_scores(20_000)
    model = BoundaryShift(cutoff=670 * scale)
    yes, raw = model.step_many({"score": score * scale}, None, group=group)
    assert (raw == score * scale).all()
    assert abs(signed_gap(yes, group == 0)) < 0.005
    assert model.boundaries == pytest.approx({0: 700 * scale, 1: 640 * scale}, abs=6 * scale)


def test_the_boundary_shown_is_the_boundary_used_and_a_stranger_gets_the_common_one():
    score, group = credit_scores(5_000)
    model = BoundaryShift(cutoff=670)
    model.step_many({"score": score}, None, group=group)
    for name, boundary in (model.boundaries | {"unseen": 670, None: 670, np.nan: 670}).items():
        assert model.predict_proba_one({"score": boundary}, group=name)[True] == 0.5
        assert [model.predict_one({"score": boundary + d}, group=name) for d in (0, 1e-6)] == [False, True]
        assert model.predict_one({"score": 850}, group=name)


def test_boundaries_move_smoothly_and_repay_no_old_debt():
    score, group = credit_scores(12_000)
    score[6_000::500] = 1e12
    model, path, yes = BoundaryShift(cutoff=670), [], []
    for value, name in zip(score, group, strict=True):
        yes.append(model.predict_one({"score": value}, group=name))
        model.observe_one({"score": value}, yes[-1], group=name)
        path.append(model.boundaries.get(1, 670))
    assert np.abs(np.diff(path[1_000:])).max() < 60 / 15  # of the scores' standard deviation
    windows = [
        signed_gap(np.array(yes[i : i + 1_000]), group[i : i + 1_000] == 0) for i in range(0, 11_000, 250)
    ]
    assert min(windows) > -0.04


def test_500_groups_come_together():
    score, group = credit_scores(500_000, groups=500)
    yes = BoundaryShift(cutoff=670).predict_learn_many({"score": score}, None, group=group)
    rates = np.bincount(group, yes) / np.bincount(group)
    assert np.ptp(rates) < 0.05
    assert yes.mean() == pytest.approx((score > 670).mean(), abs=0.01)


def test_a_group_that_returns_after_a_long_absence_keeps_its_boundary():
    score, group = credit_scores(10_000)
    model = BoundaryShift(cutoff=670)
    model.step_many({"score": score}, None, group=group)
    before = model.boundaries[1] - 670
    model.step_many({"score": np.tile(score[group == 0], 6) + 100}, None, group=[0] * 6 * (group == 0).sum())
    model.observe_one({"score": 640}, False, group=1)
    assert model.boundaries[1] - 670 == pytest.approx(before, abs=15)


def test_a_shift_in_both_the_mix_and_the_rate_opens_a_bounded_gap():
    rng = np.random.default_rng(0)
    late = np.arange(40_000) >= 30_000
    first = rng.random(40_000) < np.where(late, 0.9, 0.5)
    score = rng.normal(np.where(late, 0.5, -1))
    yes = BoundaryShift(cutoff=0).predict_learn_many({"score": score}, None, group=first)
    assert abs(signed_gap(yes, first)) < abs(signed_gap(score > 0, first)) - 0.03
    assert abs(signed_gap(yes[late], first[late])) < 0.3


@pytest.mark.parametrize("x", [{"score": None}, {"score": np.inf}, {"score": "high"}, {"a": 1, "b": 2}])
def test_a_score_that_is_no_number_is_never_a_denial(x):
    model = BoundaryShift(cutoff=0.5)
    with pytest.raises(InputError, match="score"):
        model.predict_one(x, group="A")
    with pytest.raises(InputError, match="score"):
        model.step_many({name: [value] for name, value in x.items()}, None, group=["A"])


def test_boundaries_shift_around_any_river_classifier(steady):
    X, y, group = steady
    X, y, group = {"merit": X["merit"][:4_000]}, y[:4_000], group[:4_000]
    plain, fair = (
        BoundaryShift(naive_bayes.GaussianNB(), name).predict_learn_many(X, y, group=group)
        for name in (None, "demographic_parity")
    )
    assert signed_gap(plain, group == 1) > 0.08
    assert abs(signed_gap(fair, group == 1)) < 0.02
