"""A verdict names what broke it, and is never `ok` without sight."""

import itertools
import math
import subprocess
import sys

import fairlearn.metrics as fairlearn
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from streamfair import Monitor, Rule, metrics
from streamfair.errors import InputError
from streamfair.metrics import DEFAULT_RULES, intervals


def snapshot_of(sizes, **settings):
    """`sizes` has each group's favorable decisions and all its decisions."""
    monitor = Monitor(["g"], **{"rules": DEFAULT_RULES} | settings)
    for group, (hits, n) in sizes.items():
        monitor.update_many(decision=np.arange(n) < hits, groups={"g": [group] * n})
    return monitor.snapshot("all")


def result_of(sizes, **settings):
    return snapshot_of(sizes, **settings).results()["g"]


def test_twenty_percent_denied_against_nine_is_not_ok():
    result = result_of({"A": (9_100, 10_000), "B": (8_000, 10_000)})
    assert result.groups["B"].rules == {"four_fifths": "ok", "denials": "breach"}
    assert [str(finding) for finding in result.findings] == [
        "The unfavorable rate of B is 20.0% against 9.0% for A. The ratio is 2.222, and the rule denials "
        "asks for at most 2 (p-value < 0.001)."
    ]


def test_exactly_twice_is_inside_and_a_ratio_to_zero_is_not_a_number():
    assert result_of({"A": (90, 100), "B": (80, 100)}).status == "ok"
    (finding,) = result_of({"A": (100, 100), "B": (85, 100)}).findings
    assert (finding.status, finding.value, finding.value_text) == ("breach", None, "infinite")


@pytest.mark.parametrize("seed", range(40))
def test_findings_equal_a_naive_look_at_every_pair(seed):
    rng = np.random.default_rng(seed)
    sizes = {
        name: (int(rng.binomial(n, rng.uniform(0.3, 0.8))), int(n))
        for name, n in zip("ABCD", rng.integers(40, 400, 4), strict=True)
    }
    measure = ["selection_rate", "unfavorable_rate"][seed % 2]
    limit = [{"ratio": 0.75}, {"difference": 0.12345}][seed // 2 % 2]
    counts = {g: (k if measure == "selection_rate" else n - k, n) for g, (k, n) in sizes.items()}
    expected = {}
    z = stats.norm.isf(0.025 / 6)
    for pair in itertools.combinations(counts, 2):
        low, high = sorted(pair, key=lambda g: counts[g][0] / counts[g][1])
        arrays = np.array([*counts[low], *counts[high]], float)
        if "ratio" in limit:
            gap = intervals.ratio(*arrays, z)
            outside, sure = gap.value < 0.75, gap.high < 0.75
        else:
            gap = intervals.difference(*arrays, z)
            outside, sure = gap.value < -0.12345, gap.high < -0.12345
        worse = low if measure == "selection_rate" else high
        if outside and expected.get(worse) != "breach":
            expected[worse] = "breach" if sure else "watch"

    findings = result_of(sizes, rules=[Rule("r", measure, **limit)]).findings
    assert {finding.group: finding.status for finding in findings} == expected
    for finding in findings:
        table = [(k, n - k) for k, n in (counts[finding.group], counts[finding.against])]
        assert finding.p_value == pytest.approx(stats.chi2_contingency(table, correction=False).pvalue)
        assert finding.excess > 0


FAIR = {"A": (100, 200), "B": (100, 200)}


@pytest.mark.parametrize(
    ("sizes", "settings", "reason"),
    [
        (FAIR | {"NA": (200, 401)}, {}, "no_group"),
        (FAIR | {None: (200, 401)}, {}, "no_group"),
        ({"A": (80, 80), "B": (140, 140), None: (0, 180)}, {}, "no_group"),  # 40% against 70%, in truth
        ({"A": (0, 180), "B": (0, 140), "NA": (80, 80)}, {}, "no_group"),
        (FAIR | {"Prefer not to say": (0, 40)}, {}, "no_group"),
        (FAIR | {f"rare {i}": (10, 20) for i in range(21)}, {}, "small_groups"),
        (FAIR, {"reference": {"g": "mael"}}, "missing_reference"),
        (
            FAIR,
            {"rules": [*DEFAULT_RULES, Rule("r", ratio=0.9, attribute="g", reference="C")]},
            "missing_reference",
        ),
        ({"A": (100, 200), "B": (5, 10)}, {}, "nothing_compared"),
        (FAIR, {"rules": [*DEFAULT_RULES, Rule("r", "true_positive_rate", ratio=0.9)]}, "untested_rule"),
        ({"A": (0, 200), "B": (0, 200)}, {}, "one_outcome"),
    ],
)
def test_ok_needs_sight(sizes, settings, reason):
    snapshot = snapshot_of(sizes, **settings)
    plain = snapshot.to_dict()
    assert (plain["status"], plain["conclusive"], plain["attributes"]["g"]["status"]) == (
        "too_few",
        False,
        "too_few",
    )
    assert [obstacle["reason"] for obstacle in plain["attributes"]["g"]["obstacles"]] == [reason]


def test_some_unknowns_are_no_obstacle_and_a_breach_that_is_seen_stands():
    result = result_of(FAIR | {"Prefer not to say": (70, 150), "NA": (0, 20), None: (0, 2)})
    assert (result.status, result.conclusive, result.unknown) == ("ok", True, 172)
    assert list(result.non_answers.items()) == [("Prefer not to say", 150), ("NA", 20)]
    result = result_of({"A": (150, 200), "B": (20, 200), "NA": (0, 5_000)})
    assert (result.status, result.conclusive) == ("breach", False)


def test_a_few_heavy_denials_without_a_group_are_an_obstacle():
    monitor = Monitor(["g"], rules=DEFAULT_RULES)
    groups = ["A"] * 200 + ["B"] * 200 + [None] * 10
    monitor.update_many(
        decision=[True, False] * 200 + [False] * 10, groups={"g": groups}, weight=[1] * 400 + [10] * 10
    )
    assert [obstacle.reason for obstacle in monitor.snapshot().results()["g"].obstacles] == ["no_group"]


@pytest.mark.parametrize("reference", [0, False])
def test_a_reference_that_is_falsy_is_a_reference(reference):
    sizes = {reference: (100, 1_000), not reference if reference is False else 1: (300, 1_000)}
    rule = Rule("r", ratio=0.8, attribute="g", reference=reference)
    assert result_of(sizes).status == "breach"
    assert result_of(sizes, rules=[rule]).status == "ok"
    counts = snapshot_of(sizes).counts["all"]["g"]
    assert metrics.assess("g", counts, metrics.Policy(references={"g": reference})).status == "ok"


def test_by_group_is_fairlearns_frame():
    rng = np.random.default_rng(0)
    sex = pd.Series(rng.choice(["f", "m"], 500), name="sex")
    decision, label = rng.random((2, 500)) < 0.5
    monitor = Monitor(["sex"])
    monitor.update_many(decision=decision, label=label, groups={"sex": sex})
    names = ["selection_rate", "true_positive_rate"]
    expected = fairlearn.MetricFrame(
        metrics={name: getattr(fairlearn, name) for name in names},
        y_true=label,
        y_pred=decision,
        sensitive_features=sex,
    )
    pd.testing.assert_frame_equal(monitor.snapshot().by_group[names], expected.by_group)
    several = Monitor(["sex", "age"])
    several.update(decision=True, groups={"sex": "f", "age": "old"})
    assert several.snapshot().by_group.loc[("age", "old"), "n"] == 1


def test_by_group_without_pandas_says_what_to_do(monkeypatch):
    snapshot = snapshot_of(FAIR)
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(InputError, match="pip install pandas"):
        _ = snapshot.by_group


def test_river_metrics_count_rows_for_the_minimum_and_refuse_bad_weights():
    metric = metrics.DemographicParityDifference()
    metric.update(None, True, w=0.5, group="a")
    metric.update(None, False, w=0.5, group="b")
    assert metric.get() == 1
    metric.update(None, True, w=1.5, group="b")
    assert metric.get() == 0.25
    for weight in (-1, math.nan, math.inf, None, "1"):
        with pytest.raises(InputError, match="weight"):
            metric.update(None, True, w=weight, group="a")
    heavy = metrics.DemographicParityDifference(min_group_size=2)
    heavy.update(None, True, w=100, group="a")
    heavy.update(None, False, w=100, group="b")
    assert math.isnan(heavy.get())


def test_river_metrics_are_listed_without_being_imported():
    script = (
        "import sys; from streamfair import metrics; "
        "assert 'EqualizedOddsDifference' in dir(metrics) and not hasattr(metrics, 'Counter'); "
        "metrics.Rule; assert 'river' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    kinds = {kind.__name__ for kind in metrics.FairnessMetric.__subclasses__()}
    assert kinds <= set(metrics.__all__)


def test_a_persons_repeats_change_no_figure_interval_or_p_value():
    group = np.repeat(["A", "B"], 100)
    decision = np.r_[np.arange(100) < 50, np.arange(100) < 35]
    label = np.arange(200) % 3 > 0
    results = []
    for repeats in (1, 7):
        monitor = Monitor(["g"])
        rows = np.tile(np.arange(200), repeats)
        monitor.update_many(
            decision=decision[rows], label=label[rows], groups={"g": group[rows]}, person=rows
        )
        results.append(monitor.snapshot("all").results()["g"])
    once, repeated = results
    assert (once.status, repeated.status, repeated.groups["B"].n) == ("watch", "watch", 700)
    assert repeated.values == once.values
    assert repeated.findings[0].p_value == pytest.approx(once.findings[0].p_value)
    for measure in ("selection_rate", "impact_ratio", "true_positive_rate"):
        assert repeated.groups["B"][measure] == once.groups["B"][measure]
        assert repeated.groups["B"].interval(measure) == pytest.approx(once.groups["B"].interval(measure))
