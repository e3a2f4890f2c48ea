"""Sampling weights, against Fairlearn and Kish's formula."""

import json

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame, selection_rate, true_positive_rate
from scipy.stats import binomtest

import streamfair
from streamfair import Monitor
from streamfair.errors import InputError
from tests.support.populations import population

DECISION = {"groups": "race", "decision": "ok", "favorable": True, "weight": "w"}


@pytest.fixture
def survey():
    rng = np.random.default_rng(0)
    people = population(rng, 1_500, [0.6, 0.4, 0.5], spread=0.8, kept_favorable=0.5)
    columns = {"race": people.group, "ok": people.decision, "w": people.weight}
    return pd.DataFrame(columns).assign(label=rng.random(1_500) < 0.6, score=rng.random(1_500).round(3))


def feed(monitor, rows, scale=1.0):
    monitor.update_many(
        decision=rows.ok, groups=rows, label=rows.label, score=rows.score, weight=rows.w * scale
    )
    return monitor


def assert_weighted(found, rows):
    metrics = {"selection_rate": selection_rate, "true_positive_rate": true_positive_rate}
    weights = {name: {"sample_weight": rows.w} for name in metrics}
    expected = MetricFrame(
        metrics=metrics,
        y_true=rows.label,
        y_pred=rows.ok,
        sensitive_features=rows.race,
        sample_params=weights,
    ).by_group
    expected["n"] = rows.groupby("race").size()
    expected["mean_score"] = (rows.score * rows.w).groupby(rows.race).sum() / rows.groupby("race").w.sum()
    assert found[expected.columns].to_numpy() == pytest.approx(expected.to_numpy())


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_figures_are_weighted_in_every_window_on_any_scale(survey, scale):
    monitor = feed(Monitor(["race"], [777, "1h"]), survey, scale)
    assert_weighted(monitor.snapshot(777).by_group, survey[-777:])
    assert_weighted(monitor.snapshot("1h").by_group, survey)
    found = monitor.snapshot("all").results()["race"]
    plain = feed(Monitor(["race"]), survey).snapshot().results()["race"]
    for name, group in found.groups.items():
        assert group.status == plain.groups[name].status != "too_few"
        assert group.interval("impact_ratio") == pytest.approx(plain.groups[name].interval("impact_ratio"))


def test_an_audit_and_its_report_are_weighted(survey, tmp_path):
    given = {"label": "label", "label_favorable": True, "score": "score", "out": tmp_path / "report.json"}
    result = streamfair.audit(survey, **DECISION, **given)
    assert_weighted(result.by_group, survey)
    report = json.loads(given["out"].read_text())
    black = report["attributes"]["race"]["groups"]["black"]
    assert black["selection_rate"] == pytest.approx(result.by_group.selection_rate["black"])
    everyone = report["overall"]["production"]["selection_rate"]
    assert everyone == pytest.approx(np.average(survey.ok, weights=survey.w))
    assert not report["local_law_144"]


def test_single_events_some_with_no_weight_survive_saving_and_merging(survey, tmp_path):
    survey.loc[:400, "w"] = 1.0
    first, second = Monitor(["race"], 2_000), Monitor(["race"], 2_000)
    for row in survey.itertuples():
        (first if row.Index < 200 else second).update(
            decision=row.ok,
            groups={"race": row.race},
            label=row.label,
            score=row.score,
            weight=None if row.w == 1 else row.w,
        )
        if row.Index == 300:
            second.snapshot()
    second.save(tmp_path / "saved")
    first.merge(Monitor.load(tmp_path / "saved"))
    for window in first.windows:
        assert_weighted(first.snapshot(window).by_group, survey)


def test_intervals_rest_on_the_effective_size():
    weight = np.tile([1.0, 1.0, 3.0, 3.0], 25)  # Kish's size is 200 ** 2 / 500 = 80.
    monitor = Monitor(["g"])
    monitor.update_many(decision=[True, False] * 50, groups={"g": ["a"] * 100}, weight=weight)
    group = monitor.snapshot().results()["g"].groups["a"]
    assert (group.n, group["effective_n"]) == pytest.approx((100, 80))
    assert group.interval("selection_rate") == pytest.approx(binomtest(40, 80).proportion_ci(method="wilson"))


def test_sizes_are_about_people_and_one_heavy_row_is_no_sample():
    def status(n, weight):
        monitor = Monitor(["g"])
        monitor.update_many(decision=[True, False] * n, groups={"g": ["a"] * n + ["b"] * n}, weight=weight)
        result = monitor.snapshot().results()["g"]
        return result.status, [obstacle.reason for obstacle in result.obstacles]

    assert status(100, np.full(200, 1e-6)) == ("ok", [])
    assert status(10, np.full(20, 1e6)) == ("too_few", ["nothing_compared"])
    assert status(100, np.r_[1e4, 1e4, np.ones(198)]) == ("too_few", ["imprecise_groups"])


def test_rows_without_a_usable_weight_are_accounted_for(survey):
    spoiled = survey.astype({"w": object})
    spoiled.loc[:4, "w"] = [0, -1, None, "heavy", 1e300]
    with pytest.warns(UserWarning, match="bad_weight"):
        result = streamfair.audit(spoiled, **DECISION)
    assert result.to_dict()["reasons"] == {"zero_weight": 1, "bad_weight": 4}
    pd.testing.assert_frame_equal(result.by_group, streamfair.audit(survey[5:], **DECISION).by_group)
    for bad in (-1, np.nan, "heavy", np.inf):
        with pytest.raises(InputError, match="is no weight"):
            Monitor(["g"]).update(decision=True, groups={"g": "a"}, weight=bad)


@pytest.mark.parametrize("n_weighed_denials", [0, 4])
def test_weights_that_leave_out_the_denials_do_not_pass(n_weighed_denials):
    loans = pd.DataFrame(
        {"race": ["black", "white"] * 1_000, "ok": [True, True, False, False] * 500, "w": 1.0}
    )
    loans.loc[loans.index[~loans.ok][n_weighed_denials:], "w"] = 0
    result = streamfair.audit(loans, **DECISION)
    assert result.status == "too_few"
    assert [obstacle.reason for obstacle in result.attributes["race"].obstacles] == ["one_outcome"]


def test_zero_weights_are_no_obstacle_beside_denials_or_without_decisions():
    people = pd.DataFrame({"race": ["black", "white"] * 3_000, "w": [0, 0, 1] * 2_000})
    people = people.assign(ok=people.index % 5 > 0, pay=100 + people.index % 7)
    assert streamfair.audit(people, **DECISION).status == "ok"
    assert streamfair.audit(people, groups="race", amount="pay", weight="w").status == "ok"


def test_a_group_that_has_lost_its_weights_does_not_pass(survey):
    survey["ok"] = survey.index % 2 == 0
    survey["w"] = np.where(survey.race == "black", np.nan, 1)
    with pytest.raises(InputError, match="no usable weight"):
        streamfair.audit(survey, **DECISION)


@pytest.mark.parametrize("scale", [1, 1e-9])
@pytest.mark.parametrize(
    ("group", "weights", "reason"),
    [
        (None, [100] * 40, "no_group"),
        ("c", [500] * 10, "small_groups"),
        ("c", [500] + [1] * 39, "imprecise_groups"),
    ],
)
def test_a_few_people_who_hold_much_of_the_weight_must_be_compared(group, weights, reason, scale):
    groups = ["a", "b"] * 1_000 + [group] * len(weights)
    weight = scale * np.r_[np.ones(2_000), weights]
    columns = {"g": groups, "ok": np.arange(len(groups)) % 4 < 2, "w": weight}
    result = streamfair.audit(columns, groups="g", decision="ok", favorable=True, weight="w")
    assert result.status == "too_few"
    assert [own.reason for own in result.attributes["g"].obstacles] == [reason]
