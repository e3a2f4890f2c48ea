import numpy as np
import pytest

from streamfair import Monitor, Rule
from streamfair.alerts import Drift
from tests.alerts.streams import changes, feed


@pytest.mark.parametrize(
    ("rule", "before", "after"), [(Rule("r", ratio=0.8), 1, 0.85), (Rule("r", difference=0.1), 0, -0.075)]
)
def test_a_move_inside_the_limit_is_signaled_once_and_then_settles(rule, before, after):
    rng, monitor = np.random.default_rng(0), Monitor(["g"], rules=[rule])
    feed(monitor, rng, 100_000, [0.5, 0.5])
    feed(monitor, rng, 30_000, [0.5, 0.425])
    [drift] = monitor.drifts
    assert monitor.breaches == []
    assert (drift.group, drift.against, drift.start.event) == ("b", "a", 100_000)
    assert (drift.before, drift.value) == pytest.approx((before, after), abs=0.05)
    assert monitor.snapshot().to_dict()["drifts"] == [drift.to_dict()]
    feed(monitor, rng, 100_000, [0.5, 0.425])
    assert [change.state for change in changes(monitor, Drift)] == ["firing", "resolved"]


def test_base_rates_and_shares_that_drift_together_do_not_move_the_gap():
    rng, monitor = np.random.default_rng(0), Monitor(["g"])
    for step in range(100):
        swing = step > 50 and step % 2  # Pooled over the swings, the ratio would fall from 0.9 to 0.5.
        base, small = (0.6, 0.05) if swing else (0.1, 0.6)
        feed(monitor, rng, 3_010, [base, 0.9 * base], (1 - small, small))
    assert changes(monitor, Drift) == []


@pytest.mark.parametrize("rate", [0.02, 0.5])
def test_steady_small_groups_stay_inside_a_loose_budget(rate):
    rng, monitor = np.random.default_rng(0), Monitor(["g"], false_alarm_chance=0.5, per_events=100_000)
    feed(monitor, rng, 1_000_000, [rate] * 11, [0.9] + [0.01] * 10)
    assert sum(change.state == "firing" for change in changes(monitor, Drift)) <= 1  # 0.5 are allowed for


def test_the_anchor_is_replaced_when_it_vanishes():
    rng, monitor = np.random.default_rng(0), Monitor(["g"])
    feed(monitor, rng, 30_000, [0.5, 0.5, 0.5], (0.6, 0.3, 0.1))
    feed(monitor, rng, 50_000, [0.5, 0.5, 0.5], (0, 0.7, 0.3))
    feed(monitor, rng, 30_000, [0.5, 0.5, 0.42], (0, 0.7, 0.3))
    assert [(drift.group, drift.against) for drift in monitor.drifts] == [("c", "b")]


def test_many_moves_and_anchors_are_the_same_in_one_batch_as_period_by_period():
    rng = np.random.default_rng(5)
    phase = np.arange(240_000) // 30_000
    group = rng.choice([0, 0, 1, 2], len(phase))
    group[(phase >= 5) & (group == 0)] = 1  # The anchor vanishes.
    decision = rng.random(len(phase)) < np.where((group == 2) & (phase % 2 == 1), 0.4, 0.5)

    def moves(size):
        monitor = Monitor(["g"])
        found = []
        for start in range(0, len(group), size):
            monitor.update_many(
                decision=decision[start : start + size], groups={"g": group[start : start + size]}
            )
            found += [own for own in monitor.drain_transitions() if own.alert.kind == "drift"]
        return found, monitor.state()["alerts"]["rules"]

    at_once, by_period = moves(len(group)), moves(10_000)
    assert len(at_once[0]) >= 4 and at_once[0] == by_period[0]
    np.testing.assert_equal(at_once[1], by_period[1])
