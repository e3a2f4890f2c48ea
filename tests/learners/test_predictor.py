"""Explanations add up, and a frozen model keeps its learner's figures or refuses."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from river import naive_bayes
from scipy.special import logit

from streamfair import datasets, learners
from streamfair.base.tables import rows_of
from streamfair.errors import InputError


@pytest.fixture(scope="module")
def loans(whole):
    X, y, group = whole(datasets.AbruptDrift(12_000, position=12_000))
    X["shop"] = np.char.add("s", np.random.default_rng(0).integers(300, size=len(y)).astype(str))
    X["commute"] = np.where(np.arange(len(y)) % 9, X["commute"], np.nan)
    return X, y, group


@pytest.fixture
def trained(make, loans):
    X, y, group = loans
    model = make()
    model.learn_many(X, y, group=group)
    return model, list(rows_of({name: column[:200] for name, column in X.items()}, 200))


def test_contributions_add_up_to_the_log_odds_with_one_constant(trained):
    live, rows = trained
    for model, events in ((live, [*rows, {}, {"income": "none", "shop": "new"}]), (live.freeze(), rows)):
        scores = np.array([model.score_one(x, group="A") for x in events])
        sums = np.array([sum(model.explain_one(x, group="A").values()) for x in events])
        finite = (scores > 1e-6) & (scores < 1 - 1e-6)
        assert np.ptp((logit(scores) - sums)[finite]) < 1e-7
        assert sums.std() > 0.3


def test_contributions_recover_a_known_rule_next_to_a_typical_event():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 30_000))
    y = 2 * a - b + 1.5 + np.random.default_rng(1).logistic(size=30_000) > 0
    model = learners.FairBoosting(fairness=None)
    model.learn_many({"a": a, "b": b, "noise": noise, "same": np.ones(30_000)}, y)
    found = [model.explain_one({"a": a[i], "b": b[i], "noise": noise[i], "same": 1.0}) for i in range(2_000)]
    for name, values, slope in (("a", a, 2), ("b", b, -1), ("noise", noise, 0), ("same", a, 0)):
        line = np.polyfit(values[:2_000], [contributions[name] for contributions in found], 1)
        assert line == pytest.approx([slope, 0], rel=0.2, abs=0.2)  # the outer bins flatten the tails
    prediction = model.freeze().decide({"a": -1.0, "b": 1.0, "noise": 1.0, "same": 1.0}, n_reasons=2)
    assert not prediction.decision
    assert [reason.feature for reason in prediction.reasons] == ["a", "b"]


def test_a_predictor_answers_the_same_whatever_happens_next(trained, loans, tmp_path):
    model, rows = trained
    predictor = model.freeze()
    expected = [(predictor.predict_one(x, group="B"), predictor.score_one(x, group="B")) for x in rows]
    live = [model.predict_one(x, group="B") for x in rows]
    assert np.equal(live, [decision for decision, _ in expected]).mean() > 0.85
    assert learners.version_of(model) == predictor.version
    model.save(tmp_path / "model")
    X, y, group = loans
    model.learn_many(X, ~y, group=group)
    assert model.freeze().version != predictor.version
    for same in (
        predictor,
        learners.load(tmp_path / "model").freeze(),
        pickle.loads(pickle.dumps(predictor)),
    ):
        assert same.version == predictor.version
        with ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(lambda x, same=same: same.decide(x, group="B"), rows))
        assert [answer[:2] for answer in answers] == expected
    for answer in answers:
        assert all((reason.contribution > 0) == answer.decision for reason in answer.reasons)
    batch = {name: column[:200] for name, column in X.items()}
    assert predictor.predict_many(batch, group=["B"] * 200).tolist() == [decision for decision, _ in expected]


def applicants(n, seed):
    rng = np.random.default_rng(seed)
    group = rng.choice(["A", "B"], n)
    X = {"income": rng.normal(-0.8 * (group == "B")), "area": rng.normal(2.0 * (group == "B"))}
    return X, X["income"] + rng.normal(0, 0.7, n) > 0, group


def rate_and_ratio(model, X, group):
    yes = model.proba_many(X, group=group) > 0.5
    return yes.mean(), yes[group == "B"].mean() / yes[group == "A"].mean()


def settled(model):
    """A frozen copy's own learner, which decides on a batch without checking each row."""
    return model.freeze()._learner


@pytest.mark.parametrize("kind", [learners.FairBoosting, learners.BoundaryShift])
def test_frozen_copies_stay_nearer_the_rate_and_the_ratio_than_the_moment_does(kind):
    model = kind(selection_rate=0.3)
    new, _, new_group = applicants(20_000, seed=99)
    figures = []
    for seed, n in enumerate([20_000, *[2_300] * 12]):
        X, y, group = applicants(n, seed)
        model.learn_many(X, y, group=group)
        figures.append([rate_and_ratio(own, new, new_group) for own in (model, settled(model))])
    moment, frozen = np.sqrt(((np.array(figures) - [0.3, 0.9]) ** 2).mean(0))
    assert (frozen < [0.015, 0.05]).all()
    assert (frozen < 0.7 * moment).all()


def test_a_frozen_copy_leaves_a_rule_behind_once_the_labels_do():
    model = learners.FairBoosting()
    for n, is_reversed in ((20_000, False), (3_000, True)):
        X, y, group = applicants(n, seed=n)
        model.learn_many(X, y ^ is_reversed, group=group)
    assert (settled(model).predict_many(X) == ~y).mean() > (model.predict_many(X) == ~y).mean() - 0.02


def test_frozen_boundaries_leave_a_scale_behind_once_the_scores_do():
    model = learners.BoundaryShift(cutoff=0, selection_rate=0.3)
    for n, mean in ((30_000, 0), (8_000, 1)):
        X, _, group = applicants(n, seed=n)
        scores = {"score": X["income"] + mean}
        model.learn_many(scores, None, group=group)
    assert rate_and_ratio(settled(model), scores, group)[0] == pytest.approx(0.3, abs=0.04)


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_groups_frozen_boundary_moves_with_the_scores(seed):
    rng = np.random.default_rng(seed)
    model = learners.BoundaryShift(cutoff=0, selection_rate=0.3)
    group = rng.choice(["A", "rare"], 115_000, p=[0.995, 0.005])
    model.learn_many({"score": rng.normal(2 * (np.arange(len(group)) > 100_000))}, None, group=group)
    decisions = settled(model).predict_many({"score": rng.normal(2, 1, 5_000)}, group=["rare"] * 5_000)
    assert decisions.mean() == pytest.approx(0.3, abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_a_frozen_copy_keeps_each_direction_however_lately_it_was_found(seed):
    model = learners.FairBoosting()
    grid = {"income": np.tile(np.linspace(-4, 4, 100), 9), "area": np.repeat(np.linspace(-2, 4, 9), 100)}
    X, y, group = applicants(6_000, seed)
    model.learn_many(X, y, group=None)  # With no groups, it looks for no directions.
    for more in range(100, 200):
        X, y, group = applicants(256, seed=more)
        model.learn_many(X, y, group=group)
        if "income" in model.directions:
            break
    assert model.directions["income"] == 1
    assert (np.diff(settled(model).proba_many(grid).reshape(9, 100)) >= 0).all()


def test_an_event_that_is_no_dict_is_refused(trained):
    model, rows = trained
    with pytest.raises(InputError, match="this is a list"):
        model.freeze().decide(list(rows[0].values()), group="B")


def test_a_predictor_refuses_what_does_not_fit_and_reads_the_rest_as_training_did(trained):
    model, rows = trained
    predictor = model.freeze()
    x = rows[1]
    refused = {
        "lacks": {},
        "lacks 'income'": {name: value for name, value in x.items() if name != "income"},
        "no feature 'Income'": x | {"Income": 1},
        "'income' is not a number": x | {"income": "lots"},
        "'employment' is a number": x | {"employment": 2},
        "Every feature": dict.fromkeys(x),
    }
    for message, event in refused.items():
        with pytest.raises(InputError, match=message):
            predictor.decide(event, group="A")
        with pytest.raises(InputError):
            predictor.predict_many({"shop": [None]} | {name: [event[name]] for name in event}, group=["A"])
    respelled = x | {"income": repr(x["income"]), "employment": x["employment"].upper()}
    assert predictor.decide(respelled, group="A") == predictor.decide(x, group="A")
    absent = {name: value for name, value in x.items() if name != "commute"}
    assert predictor.decide(absent, group="A") == predictor.decide(x | {"commute": None}, group="A")
    if model.uses_group_to_decide:
        with pytest.raises(InputError, match="decides by group"):
            predictor.decide(x)


def test_only_a_trained_learner_of_ours_can_be_frozen():
    with pytest.raises(InputError, match="Train it"):
        learners.FairBoosting().freeze()
    with pytest.raises(InputError, match="cannot be explained or frozen"):
        learners.BoundaryShift(naive_bayes.GaussianNB()).freeze()


def test_boundaries_around_a_users_score_can_be_frozen():
    prediction = learners.BoundaryShift(cutoff=600).freeze().decide({"score": 580}, group="A")
    assert prediction[:3] == (False, 580, (("score", -20),))


def test_explained_steps_are_the_steps_of_a_batch_each_explained_before_it_is_learned(make, loans):
    X, y, group = loans
    rows = np.r_[0:600, 0:300]  # the labels of the first 300 come late
    X = {name: column[rows] for name, column in X.items()}
    labels = np.where(np.arange(900) < 300, -1, y[rows]).astype(np.int8)
    given = {"group": group[rows], "origin": np.r_[[-1] * 600, 0:300], "production": X["debt_ratio"] < 0.3}
    model, twin = make(), make()
    decisions, scores, explanations = model.explain_steps(X, labels, **given)
    expected = twin.step_many(X, labels, **given)
    assert (decisions.tolist(), scores.tolist()) == (expected[0].tolist(), expected[1].tolist())
    assert learners.version_of(model) == learners.version_of(twin)
    assert explanations[600:] == [None] * 300

    before = make()
    before.step_many({name: X[name][:599] for name in X}, labels[:599], **{k: given[k][:599] for k in given})
    assert explanations[599] == before.explain_one({name: X[name][599] for name in X})
