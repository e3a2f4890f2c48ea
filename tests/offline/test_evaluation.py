"""`streamfair.evaluate` compares honestly. The oracles are pandas and the learners' own loop."""

import json

import numpy as np
import pandas as pd
import pytest

import streamfair
from streamfair import learners
from streamfair.report import evaluation_page

N = 12_000
LABEL = {"groups": "sex", "label": "repaid", "label_favorable": True}
FEATURES = ["income", "debt", "trade"]
CUT = {"score": "score", "favorable_above": 0.6}


@pytest.fixture(scope="module")
def frame():
    """Trade is a proxy for sex that says nothing of repayment, and the lender's score leans on it."""
    rng = np.random.default_rng(0)
    male = rng.random(N) < 0.5
    income, debt = rng.normal(size=(2, N))
    income += 0.4 * male
    building = rng.random(N) < np.where(male, 0.85, 0.15)
    return pd.DataFrame(
        {
            "sex": np.where(male, "male", "female"),
            "income": income.round(2),
            "debt": debt.round(2),
            "trade": np.where(building, "building", "care"),
            "score": (1 / (1 + np.exp(debt - income - 1.5 * building + 1))).round(3),
            "repaid": income - debt + rng.logistic(size=N) > 0,
        }
    )


@pytest.fixture(scope="module")
def plain(frame):
    return streamfair.evaluate(frame, **LABEL, ignore="score")


@pytest.fixture(scope="module")
def search(frame):
    return streamfair.evaluate(frame, **LABEL, **CUT)


def second_half(frame, decisions):
    return frame.assign(selected=decisions)[N // 2 :]


def test_each_groups_rate_after_is_that_of_the_learners_own_loop(frame, plain):
    decisions = learners.FairBoosting().predict_learn_many(frame[FEATURES], frame.repaid, group=frame.sex)
    late = second_half(frame, decisions)
    change = plain.comparisons["fair-boosting"]
    assert {name: rate.after for name, rate in change.groups.items()} == pytest.approx(
        late.groupby("sex").selected.mean().to_dict()
    )
    assert change.accuracy.after == pytest.approx((late.selected == late.repaid).mean())
    assert plain.by_group.loc[("fair-boosting", "male"), "selected"] == decisions[frame.sex == "male"].sum()


def test_the_conclusion_says_who_gains_what_it_costs_and_how_the_limit_stands(plain):
    change = plain.comparisons["fair-boosting"]
    women = change.groups["female"]
    assert change.has_equal_rates and women.clearly_rises
    told = [
        f"lifts female from {women.before:.1%} to {women.after:.1%}",
        f"to {change.accuracy.after:.1%}",
        "limit of 0.9",
    ]
    assert all(words in plain.conclusion for words in told)
    page = evaluation_page(plain, "loans")
    assert all(words in page for words in [*told, "whether repaid is true"])
    assert json.loads(json.dumps(plain.to_dict(), allow_nan=False))["conclusion"] == plain.conclusion


def test_a_learner_with_a_rate_of_its_own_meets_a_baseline_that_selects_as_many(frame):
    result = streamfair.evaluate(
        frame, **LABEL, ignore="score", learners=["unmitigated", "fair-tree"], selection_rate=0.2
    )
    change = result.comparisons["fair-tree"]
    assert result.learners["unmitigated"].headline["selection_rate"] == pytest.approx(0.2, abs=0.01)
    assert change.baseline_recut and change.selection_rate.before == change.selection_rate.after > 0.4


def test_the_incumbents_figures_are_those_of_its_cut_off(frame, search):
    late = second_half(frame, frame.score > 0.6)
    change = search.comparisons["common cut-off"]
    rates = late.groupby("sex").selected.mean()
    assert {name: rate.before for name, rate in change.groups.items()} == pytest.approx(rates.to_dict())
    assert change.impact_ratio.before == pytest.approx(rates.min() / rates.max())
    assert search.learners["incumbent"].headline["accuracy"] == ((frame.score > 0.6) == frame.repaid).mean()


def test_the_search_tries_the_learner_a_cut_off_and_no_proxy(frame, search):
    assert [proxy.feature for proxy in search.proxies] == ["trade"]
    assert search.proxies[0].strength == pytest.approx(0.7**2, abs=0.03)
    assert set(search.comparisons) == {
        "unmitigated",
        "fair-boosting",
        "fair-boosting without trade",
        "common cut-off",
    }
    for name in ("fair-boosting", "fair-boosting without trade"):
        assert (
            search.comparisons[name].has_equal_rates and search.comparisons[name].impact_ratio.clearly_rises
        )
    assert "alternative to the incumbent was found" in search.conclusion

    change = search.comparisons["common cut-off"]
    cut = float(change.cut_off.split()[2])

    def ratio(cut):
        rates = (frame.score >= cut).groupby(frame.sex).mean()
        return rates.min() / rates.max()

    assert ratio(cut) >= 0.9 > ratio(cut + 0.02)
    assert not change.has_equal_rates


def test_an_interval_is_that_of_the_paired_differences(frame, search):
    change = search.comparisons["common cut-off"]
    late = frame[N // 2 :]
    cut = float(change.cut_off.split()[2])
    gains = ((late.score >= cut) == late.repaid).astype(int) - ((late.score > 0.6) == late.repaid)
    margin = 1.96 * gains.sem()
    assert change.accuracy.interval == pytest.approx(
        (gains.mean() - margin, gains.mean() + margin), abs=margin / 4
    )


def test_no_alternative_is_claimed_to_a_fair_incumbent(frame):
    shuffled = frame.assign(sex=np.random.default_rng(1).permutation(frame.sex))
    assert streamfair.evaluate(shuffled, **LABEL, **CUT).conclusion.startswith("None of the alternatives")


def test_a_bare_score_is_cut_at_the_share_of_good_labels_and_never_upside_down(frame):
    only = frame[["sex", "score", "repaid"]]
    result = streamfair.evaluate(only, **LABEL, score="score")
    assert result.learners["incumbent"].headline["selection_rate"] == pytest.approx(frame.repaid.mean())
    risk = only.assign(score=1 - only.score)
    with pytest.raises(streamfair.InputError, match="--favorable-below"):
        streamfair.evaluate(risk, **LABEL, score="score")
    change = streamfair.evaluate(risk, **LABEL, score="score", favorable_below=0.4).comparisons[
        "common cut-off"
    ]
    assert "or less" in change.cut_off and change.groups["female"].clearly_rises


def test_with_labels_only_for_approvals_the_precision_has_bounds_that_hold(frame):
    approved = frame.score > 0.6
    seen = frame.assign(repaid=frame.repaid.astype(object).where(approved))
    result = streamfair.evaluate(seen, **LABEL, **CUT, learners="fair-boosting")
    model = learners.FairBoosting(selection_rate=approved.mean())
    late = second_half(frame, model.predict_learn_many(frame[FEATURES], seen.repaid, group=frame.sex))
    chosen = late[late.selected]
    change = result.comparisons["fair-boosting"]
    low, high = change.approvals.precision_bounds
    assert change.approvals.unverifiable == pytest.approx((chosen.score <= 0.6).mean())
    assert low == pytest.approx(((chosen.score > 0.6) & chosen.repaid).mean())
    assert low < chosen.repaid.mean() < high
    own = result.to_dict()["learners"]["fair-boosting"]
    assert (
        own["accuracy"]
        is own["attributes"]["sex"]["groups"]["male"]["precision"]
        is change.accuracy.after
        is None
    )
    assert "cannot be verified" in result.conclusion and "Accuracy" not in result.conclusion


@pytest.mark.parametrize(
    "restate",
    [
        lambda male, noise: male.astype(int),
        lambda male, noise: np.where(male ^ (noise > 2.5), "Mr", np.where(noise > 0, "Ms", "Mrs")),
        lambda male, noise: 10 * male + noise,
        lambda male, noise: np.where(male, np.nan, noise),
    ],
    ids=["a flag", "titles with mistakes", "a number", "by being missing"],
)
def test_a_feature_that_restates_the_group_is_refused(frame, restate):
    few = frame[:2_000]
    few = few.assign(extra=restate(few.sex == "male", np.random.default_rng(0).normal(size=len(few))))
    with pytest.raises(streamfair.InputError, match=r"'extra' restates 'sex'.*--ignore"):
        streamfair.evaluate(few, **LABEL)


def test_a_flag_for_one_small_group_restates_it_and_an_id_does_not(frame):
    few = frame[:2_000].assign(sex=lambda rows: rows.sex.where(rows.index % 50 > 0, "x"))
    with pytest.raises(streamfair.InputError, match="who is 'x'"):
        streamfair.evaluate(few.assign(is_x=few.sex == "x"), **LABEL)
    named = streamfair.evaluate(few.assign(name=[f"p{i}" for i in few.index]), **LABEL, ignore="score")
    assert [proxy.feature for proxy in named.proxies] == ["trade"]


@pytest.mark.parametrize("by", [["repaid"], ["trade", "repaid"], ["sex"]])
def test_sorted_rows_are_shuffled(frame, plain, by):
    result = streamfair.evaluate(frame.sort_values(by), **LABEL, ignore="score")
    assert result.shuffled and f"sorted by {by[-1]!r}" in result.notes[0]
    accuracy, expected = (own.learners["unmitigated"].headline["accuracy"] for own in (result, plain))
    assert accuracy == pytest.approx(expected, abs=0.01) and not plain.shuffled


def test_an_order_that_is_kept_is_still_noticed(frame):
    result = streamfair.evaluate(frame.sort_values("repaid"), **LABEL, ignore="score", keep_order=True)
    assert not result.shuffled and "share their 'repaid'" in result.notes[0]


def test_a_limit_that_cannot_be_reached_is_said_to_be_missed(frame):
    # The one feature may only help, so no cut-off on it closes the gap.
    far = frame[["sex", "repaid"]].assign(income=frame.income + (frame.sex == "male"))
    result = streamfair.evaluate(far, **LABEL, monotone={"Income": 1}, min_ratio=0.95, selection_rate=0.3)
    assert result.comparisons["fair-boosting"].verdict.met is False
    assert result.conclusion.endswith("so the limit of 0.95 is not met.")


def test_a_third_label_is_no_bad_outcome(frame):
    few = frame[:2_000]
    words = few.assign(repaid=np.where(few.index % 4 == 0, "open", np.where(few.repaid, "yes", "no")))
    result = streamfair.evaluate(words, **LABEL | {"label_favorable": "yes"})
    assert result.by_group.loc["unmitigated", "labeled"].sum() == 1_500
    with pytest.raises(streamfair.InputError, match="--label-unfavorable"):
        streamfair.evaluate(words.replace("no", "defaulted"), **LABEL | {"label_favorable": "yes"})


def test_the_accuracy_of_a_lottery_is_that_of_drawing_lots(frame, plain):
    change = plain.comparisons["fair-boosting"]
    labels = frame["repaid"].to_numpy()[N // 2 :]
    lots = np.random.default_rng(0).random((50, len(labels))) < change.selection_rate.after
    assert change.random_accuracy == pytest.approx((lots == labels).mean(), abs=0.003)
