import math

import fairlearn.metrics as fairlearn
import numpy as np
import pytest
from river import linear_model, preprocessing, utils
from scipy import stats
from sklearn import metrics as sklearn

from streamfair import Monitor, Rule, metrics
from streamfair.errors import InputError
from streamfair.metrics import intervals
from streamfair.metrics.counts import WIDTH


def figures(groups, decision, label=None, score=None, **settings):
    monitor = Monitor(["g"], **{"min_group_size": 1, "false_alarm_chance": 0} | settings)
    monitor.update_many(decision=decision, label=label, score=score, groups={"g": groups})
    return monitor.snapshot().to_dict()["attributes"]["g"]


def from_counts(settings=None, **groups):
    """Each group is (approved, in all)."""
    names = [name for name, (_, n) in groups.items() for _ in range(n)]
    return figures(names, [i < k for k, n in groups.values() for i in range(n)], **settings or {})


def stream(seed, n=600, n_groups=3):
    rng = np.random.default_rng(seed)
    group = rng.integers(n_groups, size=n)
    score = np.round(rng.random(n) * 0.8 + 0.05 * group, 3)
    return np.array(list("abcdef"))[group], score > 0.45, rng.random(n) < score, score


@pytest.mark.parametrize("seed", range(4))
def test_equals_fairlearn_and_scikit_learn(seed):
    group, decision, label, score = stream(seed, n_groups=2 + seed)
    ours = figures(group, decision, label, score)
    rates = {
        "selection_rate": fairlearn.selection_rate,
        "true_positive_rate": fairlearn.true_positive_rate,
        "false_positive_rate": fairlearn.false_positive_rate,
        "true_negative_rate": fairlearn.true_negative_rate,
        "false_negative_rate": fairlearn.false_negative_rate,
        "precision": sklearn.precision_score,
        "accuracy": sklearn.accuracy_score,
        "balanced_accuracy": sklearn.balanced_accuracy_score,
    }
    frame = fairlearn.MetricFrame(metrics=rates, y_true=label, y_pred=decision, sensitive_features=group)
    for name, row in frame.by_group.iterrows():
        own, mine = ours["groups"][name], group == name
        assert {rate: own[rate] for rate in rates} == pytest.approx(row.to_dict())
        assert own["impact_ratio"] == pytest.approx(row.selection_rate / frame.by_group.selection_rate.max())
        assert own["base_rate"] == pytest.approx(label[mine].mean())
        assert own["mean_score"] == pytest.approx(score[mine].mean())
        assert own["calibration"] == pytest.approx((score - label)[mine].mean())
    for gap in ("demographic_parity_difference", "demographic_parity_ratio", "equalized_odds_difference"):
        assert ours[gap] == pytest.approx(getattr(fairlearn, gap)(label, decision, sensitive_features=group))
    gaps = frame.difference()
    assert ours["equal_opportunity_difference"] == pytest.approx(gaps.true_positive_rate)
    assert ours["predictive_equality_difference"] == pytest.approx(gaps.false_positive_rate)
    assert ours["predictive_parity_difference"] == pytest.approx(gaps.precision)
    assert ours["disparate_mistreatment"] == pytest.approx(gaps.true_positive_rate + gaps.false_positive_rate)


def test_standardized_mean_difference_and_p_value_equal_scipy():
    group, decision, _, score = stream(0, n_groups=2)
    ours = figures(group, decision, score=score, reference={"g": "B"})["groups"]["a"]
    a, b = score[group == "a"], score[group == "b"]
    cohens_d = stats.ttest_ind(a, b).statistic * math.sqrt(1 / len(a) + 1 / len(b))
    assert ours["standardized_mean_difference"] == pytest.approx(cohens_d)
    table = stats.contingency.crosstab(group, decision).count
    assert ours["p_value"] == pytest.approx(stats.chi2_contingency(table, correction=False).pvalue)


def test_intervals_match_published_examples():
    z = intervals.critical_value()
    # Newcombe 1998: 81 of 263, and 56 of 70 against 48 of 80.
    assert intervals.rate(np.array(81), np.array(263), z)[1:] == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert intervals.difference(*np.array([56, 70, 48, 80]), z)[1:] == pytest.approx(
        (0.0524, 0.3339), abs=1e-4
    )


@pytest.mark.parametrize(
    ("rates", "sizes"),
    [
        ([0.5, 0.5, 0.5], [100, 100, 100]),
        ([0.3, 0.24], [800, 200]),
        ([0.02, 0.01], [5_000, 500]),
        ([0.3] * 11 + [0.2], [2_000] + [60] * 11),
    ],
)
def test_intervals_cover_the_truth(rates, sizes):
    rng, runs, covered = np.random.default_rng(0), 400, np.zeros(2)
    names = ("(unknown)", "(overflow)", *map(str, range(len(rates))))
    for _ in range(runs):
        cells = np.zeros((len(names), WIDTH))
        cells[2:, 1] = rng.binomial(sizes, rates)
        cells[2:, 0] = sizes - cells[2:, 1]
        result = metrics.assess("g", metrics.Counts(names, cells), metrics.Policy())
        checks = [
            (result.interval("demographic_parity_difference"), max(rates) - min(rates)),
            (result.interval("demographic_parity_ratio"), min(rates) / max(rates)),
        ]
        covered += [low <= truth <= high for (low, high), truth in checks]
    assert (covered / runs >= 0.925).all()  # 95%, less 2.3 standard errors of 400 runs
    # A single rate is cheap to simulate closely. Counts are whole, so Wilson's coverage swings around 95%.
    for rate, n in zip(rates, sizes, strict=True):
        _, low, high = intervals.rate(rng.binomial(n, rate, 100_000), np.array(n), intervals.critical_value())
        assert 0.92 <= ((low <= rate) & (rate <= high)).mean() <= 0.97


def test_an_empty_group_is_not_a_fair_group():
    result = from_counts({"declared": {"g": ["B"]}}, A=(3, 4))
    assert (result["demographic_parity_difference"], result["status"]) == (None, "too_few")
    assert (result["groups"]["B"]["n"], result["groups"]["B"]["selection_rate"]) == (0, None)
    assert result["groups"]["A"]["impact_ratio"] is None


def test_an_undefined_rate_is_not_a_number():
    result = figures(list("AABB"), [1, 0, 0, 0], [1, 0, 0, 0])
    assert result["groups"]["B"]["true_positive_rate"] is None
    assert result["equalized_odds_difference"] is None
    assert result["predictive_equality_difference"] == 0
    assert result["left_out"]["true_positive_rate"] == ["B"]


def test_text_outcomes_are_refused_and_nothing_is_counted():
    monitor = Monitor(["g"])
    with pytest.raises(InputError, match="approve"):
        monitor.update_many(decision=["approve", "deny"], groups={"g": ["A", "B"]})
    with pytest.raises(InputError, match="label"):
        monitor.update(decision=True, label="yes", groups={"g": "A"})
    with pytest.raises(InputError, match="finite"):
        monitor.update(decision=True, score=math.inf, groups={"g": "A"})
    with pytest.raises(InputError, match="no attribute 'G'"):
        monitor.update(decision=True, groups={"G": "A"})
    assert monitor.snapshot().to_dict()["events"]["read"] == 0


def test_missing_groups_are_unknown_and_never_the_reference():
    monitor = Monitor(["g"], min_group_size=1)
    for groups in [{"g": "A"}, {"g": " a"}, {"g": "B"}, {"g": None}, {"g": math.nan}, {}]:
        monitor.update(decision=groups.get("g") not in ("A", "B"), groups=groups)
    result = monitor.snapshot().to_dict()["attributes"]["g"]
    assert {name: group["n"] for name, group in result["groups"].items()} == {"A": 2, "B": 1}
    assert (result["unknown"], result["reference"]) == (3, "A")


@pytest.mark.parametrize("groups", [{"A": (5, 25), "B": (4, 25)}, {"B": (4, 25), "A": (5, 25)}])
def test_exactly_four_fifths_is_not_below_it(groups):
    result = from_counts(**groups)
    assert (result["demographic_parity_ratio"], result["status"]) == (0.8, "ok")


def test_status_separates_chance_from_evidence():
    assert from_counts(A=(20, 40), B=(15, 40))["status"] == "watch"
    result = from_counts(A=(2_000, 4_000), B=(1_500, 4_000), C=(1_900, 4_000))
    assert [group["status"] for group in result["groups"].values()] == ["ok", "breach", "ok"]
    assert from_counts({"reference": {"g": "B"}}, A=(2_000, 4_000), B=(1_500, 4_000))["status"] == "ok"


def test_a_rule_on_denials_flags_the_group_that_is_denied_more():
    rules = [Rule("denials", "unfavorable_rate", ratio=0.5), Rule("approvals", ratio=0.8)]
    result = from_counts({"rules": rules}, A=(9_800, 10_000), B=(9_400, 10_000))
    assert result["groups"]["B"]["rules"] == {"denials": "breach", "approvals": "ok"}
    assert result["groups"]["A"]["status"] == "ok"


def test_labels_on_approvals_alone_leave_error_rates_undefined():
    group, decision, label, _ = stream(0)
    result = figures(group, decision, np.where(decision, label, None))
    own = result["groups"]["a"]
    assert (own["true_positive_rate"], own["accuracy"], result["equalized_odds_difference"]) == (None,) * 3
    assert own["precision"] == pytest.approx(label[decision & (group == "a")].mean())
    assert "unfavorable" in result["error_rates_undefined"]


def test_groups_past_the_cap_overflow_and_declared_ones_keep_their_place():
    result = figures([*range(10_000), "late"], [True] * 10_001, declared={"g": ["late"]})
    assert (len(result["groups"]), result["overflow"], result["groups"]["late"]["n"]) == (1_000, 9_001, 1)


@pytest.mark.parametrize(("seed", "size"), [(0, 30), (1, 111), (2, 200)])
def test_river_metrics_roll_like_a_window(seed, size):
    group, decision, label, score = stream(seed, 200)
    expected = figures(group[-size:], decision[-size:], label[-size:], score[-size:])
    for kind in metrics.FairnessMetric.__subclasses__():
        settings = {"name": "mean_score", "of": "A"} if kind is metrics.GroupMeasure else {}
        rolling = utils.Rolling(kind, window_size=size, **settings)
        for g, d, y, s in zip(group, decision, label, score, strict=True):
            rolling.update(y, d, group=g, score=s)
        wanted = expected["groups"]["a"]["mean_score"] if settings else expected[kind.measure]
        assert rolling.get() == pytest.approx(math.nan if wanted is None else wanted, nan_ok=True)
    assert math.isnan(metrics.DemographicParityRatio().clone().get())
    assert metrics.DemographicParityRatio().works_with(
        preprocessing.StandardScaler() | linear_model.LogisticRegression()
    )
