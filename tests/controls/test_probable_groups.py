"""Controls beside group probabilities, where the true groups are known to the test alone."""

import numpy as np
import pytest

from streamfair import Monitor
from tests.controls.applicants import reasons

NAMES = ["small", "large", "third"]


def monitored(ratio, follows_group, n=150_000, n_numbers=0, **settings):
    """The band follows the true group, or another draw from the same probabilities."""
    rng = np.random.default_rng(0)
    chances = rng.dirichlet([0.25, 0.6, 0.15], n)
    group, twin = (rng.random((2, n, 1)) > chances.cumsum(1)[:, :-1]).sum(-1)
    band = rng.binomial(3, np.where((group if follows_group else twin) == 0, 0.3, 0.7))
    chance = np.array([0.1, 0.3, 0.5, 0.8])[band] * np.array([ratio, 1, 1.1])[group]
    controls = {"band": band} | {f"x{place}": rng.normal(0, 1, n) for place in range(n_numbers)}
    monitor = Monitor(
        ["g"], controls=list(controls), probabilities={"g": NAMES}, reference={"g": "large"}, **settings
    )
    groups = {"g": dict(zip(NAMES, chances.T, strict=True))}
    monitor.update_many(decision=rng.random(n) < chance, groups=groups, controls=controls)
    return monitor


def adjusted(*arguments, **settings):
    return monitored(*arguments, **settings, false_alarm_chance=0).snapshot().results()["g"].adjusted


@pytest.mark.parametrize("n_numbers", [0, 3])
def test_a_control_that_follows_the_probabilities_leaves_the_true_ratio(n_numbers):
    groups = adjusted(0.7, False, n_numbers=n_numbers).groups
    assert groups["small"]["impact_ratio"] == pytest.approx(0.7, abs=0.03)
    assert groups["third"]["impact_ratio"] == pytest.approx(1.1, abs=0.03)


def test_a_control_that_follows_the_true_group_explains_no_breach_away():
    result = adjusted(0.76, True)
    low, high = result.groups["small"].interval("impact_ratio")
    assert low < 0.76 < 0.8 < result.groups["small"]["impact_ratio"] < high
    assert (result.status, reasons(result)) == ("too_few", ["untested_rule"])


@pytest.mark.parametrize("follows_group", [False, True])
def test_a_fair_lender_passes_whatever_the_control_follows(follows_group):
    assert adjusted(1, follows_group).status == "ok"


@pytest.mark.parametrize(("ratio", "groups"), [(0.8, []), (0.55, ["small"])])
def test_alerts_keep_to_the_limit(ratio, groups):
    assert [breach.group for breach in monitored(ratio, False).breaches] == groups
