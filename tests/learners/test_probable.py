"""Learners that are told only the probabilities of groups."""

import numpy as np
import pandas as pd
import pytest

import streamfair
from benchmarks import learners_defaults
from streamfair import learners, preprocessing
from streamfair.config import load_config
from streamfair.engine import Service
from streamfair.errors import InputError

CONFIG = """
name = "loans"
source = { type = "file", path = "loans.csv" }
fields.label = { path = "repaid", favorable = [true] }
groups.sex.path = "sex"
groups.race.probabilities = { a = "p_a", b = "p_b" }
groups.truth.path = "race"
intersections = [["race", "sex"]]
[learner]
features = ["x", "z"]
"""


def stream(n, seed=0):
    """Group b has lower x, on which the label depends. The feature z tells of the group alone."""
    rng = np.random.default_rng(seed)
    is_b = rng.random(n) < 0.3
    X = {"x": rng.normal(-0.8 * is_b), "z": rng.normal(2.0 * is_b)}
    y = X["x"] + rng.normal(0, 0.7, n) > 0
    chance = learners_defaults.blurred(is_b, 1.5, rng)
    return X, y, is_b, {"a": 1 - chance, "b": chance}


def true_ratio(decisions, is_lower):
    half = slice(len(decisions) // 2, None)
    return decisions[half][is_lower[half]].mean() / decisions[half][~is_lower[half]].mean()


def test_adult_with_sex_blurred(data):
    X, y, group = learners_defaults.load(data, "adult")
    is_female = group == "Female"
    chance = learners_defaults.blurred(is_female, 1.5, np.random.default_rng(0))
    model = learners.FairBoosting()
    decisions = model.predict_learn_many(X, y, group={"Female": chance, "Male": 1 - chance})
    assert 0.85 <= true_ratio(decisions, is_female) <= 1.05
    assert (decisions == y).mean() > 0.82


def test_the_status_estimates_the_true_rates():
    X, y, is_b, probabilities = stream(19_999)
    model = learners.FairBoosting(fairness=None)
    decisions = model.predict_learn_many(X, y, group=probabilities)[10_000:]
    truth = {"a": decisions[~is_b[10_000:]].mean(), "b": decisions[is_b[10_000:]].mean()}
    assert model.status().group_rates == pytest.approx(truth, abs=0.03)


def test_the_tree_closes_as_much_of_the_gap_as_with_known_groups():
    X, y, is_b, probabilities = stream(30_000)
    known, probable = (
        true_ratio(learners.FairHoeffdingTree().predict_learn_many(X, y, group=group), is_b)
        for group in (is_b, probabilities)
    )
    assert known - 0.05 < probable < 1
    assert probable > true_ratio(y, is_b) + 0.2


@pytest.mark.parametrize("make", [learners.FairBoosting, learners.FairHoeffdingTree])
def test_one_event_at_a_time_and_after_saving_is_as_one_batch(make, tmp_path):
    X, y, _, probabilities = stream(1_500)
    X, probabilities = pd.DataFrame(X), pd.DataFrame(probabilities)
    probabilities.iloc[::7] = None
    expected = make().predict_learn_many(X, y, group=dict(probabilities.items()))
    first = make()
    first.learn_many(X[:1_000], y[:1_000], group=dict(probabilities[:1_000].items()))
    first.save(tmp_path / "model")
    model = learners.load(tmp_path / "model")
    for row in range(1_000, 1_500):
        x, group = X.iloc[row].to_dict(), probabilities.iloc[row].to_dict()
        assert model.predict_one(x, group=group) == expected[row]
        model.learn_one(x, y[row], group=group)


@pytest.mark.parametrize(
    ("make", "group", "message"),
    [
        (learners.BoundaryShift, {"a": 0.5, "b": 0.5}, "cannot take probabilities"),
        (learners.FABBOO, {"a": 0.5, "b": 0.5}, "cannot take probabilities"),
        (lambda: preprocessing.Reweighing(learners.FairBoosting()), {"a": 1}, "cannot take probabilities"),
        (learners.FairBoosting, {"a": 0.9, "b": 0.9}, "add up to at most 1"),
        (learners.FairBoosting, {"a": [0.1, 0.2], "b": [0.9, 0.8]}, "one probability"),
    ],
)
def test_mistakes_are_named(make, group, message):
    with pytest.raises(InputError, match=message):
        make().learn_one({"x": 1}, True, group=group)


@pytest.mark.parametrize("attribute", ["race", "race & sex"])
def test_the_services_learner_mitigates_for_probable_groups(attribute, tmp_path):
    X, y, is_b, probabilities = stream(30_000)
    columns = {"repaid": y, "race": np.where(is_b, "b", "a"), "sex": ["f", "m"] * 15_000}
    pd.DataFrame(X | columns | {f"p_{name}": own for name, own in probabilities.items()}).to_csv(
        tmp_path / "loans.csv", index=False
    )
    (tmp_path / "loans.toml").write_text(f'{CONFIG}group = "{attribute}"')
    with Service.open(load_config(tmp_path / "loans.toml"), follow=False) as service:
        figures = service.run().assessment().to_dict()
    assert figures["attributes"]["truth"]["demographic_parity_ratio"] > 0.85


@pytest.mark.parametrize(("feature", "found"), [("z", []), ("surname", [("surname", "race")])])
def test_the_service_flags_a_feature_that_restates_a_probability(feature, found, tmp_path):
    X, y, _, probabilities = stream(1_000)
    surname = np.char.add("n", probabilities["b"].round(1).astype(str))
    columns = {"repaid": y, "race": "a", "sex": ["f", "m"] * 500, "surname": surname}
    pd.DataFrame(X | columns | {f"p_{name}": own for name, own in probabilities.items()}).to_csv(
        tmp_path / "loans.csv", index=False
    )
    (tmp_path / "loans.toml").write_text(CONFIG.replace('"z"', f'"{feature}"') + 'group = "race"')
    with Service.open(load_config(tmp_path / "loans.toml"), follow=False) as service:
        restatements = service.run().to_dict()["restatements"]
    assert [(own["feature"], own["attribute"]) for own in restatements] == found


def test_a_config_with_a_learner_that_needs_known_groups_is_refused(tmp_path):
    (tmp_path / "loans.csv").write_text("x,z,repaid,race,sex,p_a,p_b\n")
    (tmp_path / "loans.toml").write_text(f'{CONFIG}group = "race"\ntype = "boundary-shift"')
    with (
        pytest.raises(InputError, match="cannot take probabilities"),
        Service.open(load_config(tmp_path / "loans.toml")),
    ):
        pass


def evaluated(n, extra=lambda X, probabilities: {}, **options):
    X, y, is_b, probabilities = stream(n)
    columns = X | probabilities | {"repaid": y} | extra(X, probabilities)
    result = streamfair.evaluate(
        columns, probabilities={"race": ["a", "b"]}, label="repaid", label_favorable=[True], **options
    )
    return result, X, y, is_b, probabilities


def test_evaluate_estimates_what_the_true_groups_get():
    result, X, y, is_b, probabilities = evaluated(30_000)
    decisions = learners.FairBoosting().predict_learn_many(X, y, group=probabilities)
    change = result.comparisons["fair-boosting"]
    assert list(result.features) == ["x", "z"]
    assert change.impact_ratio.clearly_rises
    assert change.impact_ratio.after == pytest.approx(change.verdict.reached)
    assert change.impact_ratio.after == pytest.approx(true_ratio(decisions, is_b), abs=0.06)
    shares = np.column_stack(list(probabilities.values()))[15_000:]
    by_least_squares = np.linalg.lstsq(shares, decisions[15_000:].astype(float))[0]
    assert [change.groups[name].after for name in "ab"] == pytest.approx(by_least_squares, abs=0.005)
    assert "only probable" in result.notes[-1]


def test_evaluate_finds_a_common_cut_off_for_probable_groups_in_an_intersection():
    def extra(X, _):
        return {"score": X["x"], "sex": ["f", "m", "m", None] * 2_500}

    result, X, _, is_b, _ = evaluated(10_000, extra, groups=["sex"], score="score", min_ratio=0.7)
    assert list(result.comparisons["common cut-off"].groups) == ["f & a", "f & b", "m & a", "m & b"]
    figures = result.learners["common cut-off"].headline.values
    assert 0.7 <= figures["demographic_parity_ratio"] < 0.72
    selected = X["x"] > np.quantile(X["x"], 1 - figures["selection_rate"])
    assert selected[is_b].mean() / selected[~is_b].mean() == pytest.approx(0.72, abs=0.06)


@pytest.mark.parametrize(
    ("extra", "options", "message"),
    [
        (
            lambda _, own: {"surname": np.char.add("n", own["b"].round(1).astype(str))},
            {},
            "'surname' restates",
        ),
        (lambda _, own: {"b": own["b"] * 3}, {}, "probabilities of .* cannot be used"),
        (lambda *_: {}, {"learners": ["boundary-shift"]}, "cannot take probabilities"),
    ],
)
def test_evaluate_refuses_what_would_make_its_estimates_wrong(extra, options, message):
    with pytest.raises(InputError, match=message):
        evaluated(1_000, extra, **options)
