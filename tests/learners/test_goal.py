"""The selection rate is held, a gap is closed by lifting, and the learner says how far it got."""

import logging

import numpy as np
import pytest

from streamfair import learners

HOLDING = [learners.FairBoosting, learners.BoundaryShift]
LATE = slice(15_000, None)


def rates(yes, group, among=True, w=None):
    w = np.ones(len(yes)) if w is None else w
    chosen = [((group == name) & among)[LATE] for name in (0, 1)]
    return np.array([np.average(yes[LATE][rows], weights=w[LATE][rows]) for rows in chosen])


@pytest.mark.parametrize("kind", HOLDING)
@pytest.mark.parametrize("rate", [None, 0.1, 0.85])
def test_the_rate_is_held_and_the_lower_group_is_lifted_to_the_ratio(kind, rate, steady):
    X, y, group = steady
    model = kind(selection_rate=rate)
    yes = model.predict_learn_many(X, y, group=group)
    plain = kind(fairness=None, selection_rate=rate).predict_learn_many(X, y, group=group)
    target = rate or y[LATE].mean()
    assert [yes[LATE].mean(), plain[LATE].mean()] == pytest.approx([target, target], abs=0.01)
    low, high = rates(yes, group)
    assert low / high == pytest.approx(0.91, abs=0.025)
    assert low > rates(plain, group)[0] + 0.03
    status = model.status()
    assert status.limit_met is (True if status.ratio >= 0.9 else None)
    assert status.target_source == ("given" if rate else "labels")
    assert status.target_rate == pytest.approx(target, abs=0.015)


@pytest.mark.parametrize("kind", HOLDING)
@pytest.mark.parametrize("fairness", ["equal_opportunity", "predictive_equality", "equalized_odds"])
def test_the_error_rate_notions_lift_too(kind, fairness, steady):
    X, y, group = steady
    plain, yes = (kind(fairness=name).predict_learn_many(X, y, group=group) for name in (None, fairness))
    assert yes[LATE].mean() == pytest.approx(y[LATE].mean(), abs=0.01)
    for among in (True, y, ~y):
        assert rates(yes, group, among)[0] > rates(plain, group, among)[0]


@pytest.mark.parametrize("kind", HOLDING)
def test_productions_rate_is_the_default_even_when_only_its_approvals_get_labels(kind, steady):
    X, y, group = steady
    production = X["merit"] > 0.5
    labels = np.where(production, y, -1).astype(np.int8)
    model = kind()
    yes, _ = model.step_many(X, labels, group=group, production=production)
    assert y[production].mean() > 0.85
    assert yes[LATE].mean() == pytest.approx(production[LATE].mean(), abs=0.01)
    assert model.status().target_source == "production"

    yes, _ = kind(selection_rate=0.6).step_many(X, y, group=group, production=production)
    assert yes[LATE].mean() == pytest.approx(0.6, abs=0.01)
    free = kind(objective="accuracy")
    free.step_many(X, y, group=group, production=production)
    assert free.status().target_rate is None


@pytest.mark.parametrize("kind", HOLDING)
@pytest.mark.parametrize("source", ["given", "production"])
def test_an_imposed_rate_is_held_while_the_labels_drift(kind, source):
    rng = np.random.default_rng(0)
    merit = rng.normal(size=30_000)
    y = merit + np.linspace(-3, 2, 30_000) + rng.logistic(size=30_000) > 0
    model = kind(selection_rate=0.2 if source == "given" else None)
    yes, _ = model.step_many({"merit": merit}, y, group=rng.integers(2, size=30_000), production=merit > 0.84)
    assert yes[LATE].mean() == pytest.approx(0.2, abs=0.015)


def test_a_cutoffs_own_rate_is_held_and_nothing_moves_without_mitigation():
    rng = np.random.default_rng(0)
    group = (rng.random(30_000) < 0.8).astype(int)
    X = {"score": rng.normal(620 + 80 * group, 60)}
    yes = learners.BoundaryShift(cutoff=720).predict_learn_many(X, None, group=group)
    assert yes[LATE].mean() == pytest.approx((X["score"] > 720)[LATE].mean(), abs=0.003)
    plain = learners.BoundaryShift(cutoff=720, fairness=None).predict_learn_many(X, None, group=group)
    assert (plain == (X["score"] > 720)).all()


@pytest.mark.parametrize("kind", [*HOLDING, learners.FABBOO])
def test_weights_count_toward_parity(kind, steady):
    X, y, group = steady
    w = np.where((group == 1) & (X["merit"] > 0.5), 400.0, 100.0)
    options = {"tolerance": 0.0} if kind is learners.FABBOO else {"tolerance": 0.0, "selection_rate": 0.5}
    yes, _ = kind(**options).step_many(X, y, group=group, w=w)
    assert abs(np.diff(rates(yes, group, w=w))) < 0.025
    assert abs(np.diff(rates(yes, group))) > 0.08
    if kind in HOLDING:
        assert np.average(yes[LATE], weights=w[LATE]) == pytest.approx(0.5, abs=0.01)


def test_the_unit_of_the_weights_changes_no_decision(steady):
    X, y, group = steady
    w = np.random.default_rng(0).choice([0.5, 1, 4], len(y))
    small, large = (learners.FairBoosting().step_many(X, y, group=group, w=w * unit)[0] for unit in (1, 1024))
    assert (small == large).all()


def test_a_limit_out_of_reach_is_reported_with_the_best_ratio(caplog):
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=30_000)
    merit = rng.normal(1.5 * group)
    y = 2 * (merit - 0.75) + rng.logistic(size=30_000) > 0
    model = learners.FairBoosting(monotone={"merit": 1})
    with caplog.at_level(logging.WARNING):
        yes = model.predict_learn_many({"merit": merit}, y, group=group)
    status = model.status()
    assert status.limit_met is False
    assert status.ratio <= status.best_ratio < 0.7
    assert f"not met. The best ratio so far was {status.best_ratio:.3f}" in caplog.text
    assert yes[LATE].mean() == pytest.approx(y[LATE].mean(), abs=0.01)
    assert (yes == y)[LATE].mean() > 0.75  # it has not turned into a lottery


def status_after(counts, **options):
    """The status of a learner that has observed, in each group, so many favorable decisions of so many."""
    model = learners.BoundaryShift(cutoff=0, **options)
    for group, (favorable, n) in counts.items():
        for place in range(n):
            model.observe_one({"score": 0.0}, place < favorable, group=group)
    return model.status()


@pytest.mark.parametrize(
    ("favorable", "met", "words"),
    [
        (900, True, "0.900, so the limit of 0.9 is met"),
        (890, None, "0.890, so the limit of 0.9 is missed, though chance could explain that"),
        (800, False, "0.800, so the limit of 0.9 is not met"),
    ],
)
def test_a_limit_is_met_only_by_a_ratio_that_reaches_it(favorable, met, words):
    status = status_after({"a": (1_000, 2_000), "b": (favorable, 2_000)})
    assert status.limit_met is met
    assert words in str(status)


@pytest.mark.parametrize(("favorable", "met"), [(900, True), (780, None), (600, False)])
def test_a_tolerance_is_met_only_by_a_gap_within_it(favorable, met):
    assert status_after({"a": (1_000, 2_000), "b": (favorable, 2_000)}, tolerance=0.1).limit_met is met


@pytest.mark.parametrize(("favorable", "met"), [(2, False), (15, True)])
def test_a_small_group_is_named_and_can_deny_that_the_limit_is_met(favorable, met):
    status = status_after({"a": (1_000, 2_000), "b": (1_000, 2_000), "c": (favorable, 40)})
    assert (status.ratio, status.limit_met, status.small_groups) == (1, met, ("c",))
    assert str(status).endswith("too few events to count in that figure: 1.")


def test_a_small_group_at_the_top_does_not_hide_a_gap_between_large_ones():
    assert status_after({"a": (1_000, 2_000), "b": (780, 2_000), "c": (26, 50)}).limit_met is False


@pytest.mark.parametrize("kind", HOLDING)
def test_the_status_is_that_of_the_latest_decisions_and_is_saved(kind, steady, tmp_path):
    X, y, group = steady
    model = kind()
    assert (model.status().ratio, model.status().limit_met) == (None, None)
    yes = model.predict_learn_many({name: X[name][:22_000] for name in X}, y[:22_000], group=group[:22_000])
    latest = {name: yes[15_000:][group[15_000:22_000] == name].mean() for name in (0, 1)}
    status = model.status()
    assert status.group_rates == pytest.approx(latest)
    assert status.ratio == pytest.approx(latest[0] / latest[1])
    assert status.selection_rate == pytest.approx(yes[15_000:].mean())
    model.save(tmp_path / "model")
    assert learners.load(tmp_path / "model").status() == status


@pytest.mark.parametrize(("fairness", "limit"), [(None, 0.015), ("demographic_parity", 0.03)])
def test_scores_are_calibrated(fairness, limit, steady):
    X, y, group = steady
    scores = learners.FairBoosting(fairness).step_many(X, y, group=group)[1][LATE]
    tenths = np.array_split(np.argsort(scores), 10)
    assert np.mean([abs(scores[rows].mean() - y[LATE][rows].mean()) for rows in tenths]) < limit
