import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from streamfair import Monitor, Rule
from streamfair.alerts import Breach
from streamfair.alerts.betting import BET_SIZES, Pairs, log_returns
from streamfair.alerts.breach import PATIENCE
from streamfair.alerts.target import RuleTarget
from streamfair.metrics import FOUR_FIFTHS
from tests.alerts.streams import changes, feed

DENIALS = Rule("denials", "unfavorable_rate", ratio=0.8)
GAP = Rule("gap", difference=0.1)
share = st.floats(0, 1)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("rule", [Rule("ratio", ratio=0.8), DENIALS, GAP])
@pytest.mark.parametrize("sign", [1, -1])
@given(n=st.integers(1, 30), other_n=st.integers(1, 90), level=share, center=st.none() | share)
def test_a_bet_returns_at_most_one_on_the_limit(rule, sign, n, other_n, level, center):
    slope, offset = line = RuleTarget(rule, "g", [], np.zeros(0), np.zeros(0), 1, {}).line(
        rule.ratio or rule.difference
    )
    other_rate = offset / slope + level * (1 - offset / slope)
    rate = np.clip(slope * other_rate - offset, 0, 1)
    center = other_rate if center is None else center
    hits, other_hits = np.indices((n + 1, other_n + 1))
    pairs = Pairs(hits[..., None], n, other_hits[..., None], other_n, center)
    chances = binom.pmf(hits, n, rate.round(12)) * binom.pmf(other_hits, other_n, round(other_rate, 12))
    mean = (np.exp(log_returns(line, sign * BET_SIZES, pairs)) * chances[..., None]).sum((0, 1))
    assert mean.max() <= 1 + 1e-9
    if center == other_rate:  # The bound is tight, not met by simply losing.
        assert mean == pytest.approx(1)


def test_false_alarms_stay_inside_a_loose_budget_while_base_rates_and_shares_drift(rng):
    alarmed = 0
    for _ in range(100):
        monitor = Monitor(["g"], false_alarm_chance=0.5, per_events=20_000)
        for base, small in [(0.6, 0.1), (0.1, 0.5)] * 2:
            feed(monitor, rng, 4_990, [base, 0.8 * base], (1 - small, small))
        alarmed += bool(monitor.drain_transitions())
    assert 0 < alarmed <= 25  # the part of the one group that is at its limit


def test_a_breach_names_its_pair_counts_interval_and_start(rng):
    monitor = Monitor(["g"])
    feed(monitor, rng, 20_000, [0.3, 0.3], time=np.arange(20_000) + 1e9)
    assert monitor.breaches == []
    group, decision = feed(monitor, rng, 5_000, [0.3, 0.1], time=np.arange(20_000, 25_000) + 1e9)
    [breach] = monitor.breaches
    assert (breach.group, breach.against, breach.rule, breach.limit) == ("b", "a", "four_fifths", 0.8)
    assert 20_000 <= breach.start.event <= 20_500 < breach.raised.event < 22_500
    assert breach.start.time == 1e9 + breach.start.event - 1
    span = slice(breach.start.event - 20_000, breach.raised.event - 20_000)
    own, other = decision[span][group[span] == 1], decision[span][group[span] == 0]
    assert (breach.hits, breach.n) == (own.sum(), len(own))
    assert (breach.against_hits, breach.against_n) == (other.sum(), len(other))
    assert breach.value == pytest.approx(own.mean() / other.mean())
    assert breach.interval[0] < breach.value < breach.interval[1] < 0.8
    assert f"{breach.hits} of {breach.n}" in str(breach)
    assert monitor.snapshot().to_dict()["breaches"] == [breach.to_dict()]


def test_a_long_breach_fires_once_and_resolves_soon(rng):
    monitor = Monitor(["g"])
    feed(monitor, rng, 300_000, [0.3, 0.21])
    feed(monitor, rng, 50_000, [0.3, 0.3])
    feed(monitor, rng, 10_000, [0.3, 0.1])
    first, end, second = changes(monitor, Breach)
    assert [first.state, end.state, second.state] == ["firing", "resolved", "firing"]
    assert 300_000 < end.at.event < 312_000
    assert abs(second.alert.start.event - 350_000) < 1_000


@pytest.mark.parametrize(
    ("rule", "rates", "shares", "n", "expected"),
    [
        (Rule("r", ratio=0.8), [0.02, 0.008], (0.8, 0.2), 80_000, {"b"}),
        (Rule("r", ratio=0.8), [0.3, 0.1], (0.99, 0.01), 80_000, {"b"}),
        (Rule("r", ratio=0.8), [0.3, 0.7], (0.99, 0.01), 80_000, {"a"}),
        (Rule("r", ratio=0.8), [0.9, 0.0], (0.5, 0.5), 300, {"b"}),
        (Rule("r", ratio=0.8), [0.0, 0.0], (0.5, 0.5), 20_000, set()),
        (Rule("r", ratio=0.8), [0.98, 0.94], (0.8, 0.2), 30_000, set()),
        (DENIALS, [0.98, 0.94], (0.8, 0.2), 30_000, {"b"}),
        (DENIALS, [1.0, 1.0], (0.8, 0.2), 20_000, set()),
        (GAP, [0.5, 0.3], (0.8, 0.2), 20_000, {"b"}),
        (GAP, [0.1, 0.02], (0.8, 0.2), 20_000, set()),
        (Rule("r", ratio=0.8), [0.4, 0.6, 0.2], (0.4, 0.3, 0.3), 30_000, {"a", "c"}),
        (
            Rule("r", ratio=0.8, attribute="g", reference=" A"),
            [0.4, 0.6, 0.2],
            (0.4, 0.3, 0.3),
            30_000,
            {"c"},
        ),
    ],
)
def test_the_right_groups_breach(rng, rule, rates, shares, n, expected):
    monitor = Monitor(["g"], rules=[rule])
    feed(monitor, rng, n, rates, shares)
    assert {breach.group for breach in monitor.breaches} == expected


def test_one_group_in_500_is_found(rng):
    group = rng.integers(500, size=400_000)
    monitor = Monitor(["g"])
    monitor.update_many(decision=rng.random(len(group)) < np.where(group == 7, 0.1, 0.5), groups={"g": group})
    assert [breach.group for breach in monitor.breaches] == ["7"]


@pytest.mark.parametrize(("tiny", "earlier_rate"), [([0.01], 0.6), ([0.0008] * 500, 0.3)])
def test_tiny_groups_that_seem_high_hide_no_breach(rng, tiny, earlier_rate):
    monitor, shares = Monitor(["g"]), [0.8 - sum(tiny), 0.2, *tiny]
    feed(monitor, rng, 100_000, [earlier_rate] * len(shares), shares)
    feed(monitor, rng, 30_000, [0.3, 0.18] + [0.3] * len(tiny), shares)
    assert [(breach.group, breach.against) for breach in monitor.breaches] == [("b", "a")]


def test_a_vanished_comparator_is_replaced_and_a_vanished_group_lapses(rng):
    monitor = Monitor(["g"], rules=[FOUR_FIFTHS])
    feed(monitor, rng, 20_000, [0.5, 0.5, 0.58, 0.1], (0.3, 0.2, 0.4, 0.1))
    feed(monitor, rng, PATIENCE + 100, [0.5, 0.2])
    first_steps = [change for change in changes(monitor, Breach) if change.alert.step == 1]
    seen = [(change.state, change.alert.group, change.alert.against) for change in first_steps]
    assert seen[0][:2] == ("firing", "d")
    assert seen[1:] == [("firing", "b", "a"), ("lapsed", *seen[0][1:])]


def test_small_and_unknown_groups_are_never_compared():
    monitor = Monitor(["g"], min_group_size=500)
    group = np.tile(["big", "big", "small", "unknown", "unknown"], 499)
    monitor.update_many(decision=group == "big", groups={"g": group})
    assert monitor.breaches == []
    monitor.update_many(decision=group == "big", groups={"g": group})
    assert {breach.group for breach in monitor.breaches} == {"small"}


def test_compas_breaches_by_race_and_not_by_shuffled_race(data):
    frame = pd.read_parquet(data / "compas.parquet")

    def named(race):
        monitor = Monitor(["race"])
        monitor.update_many(decision=frame.decile_score < 5, groups={"race": race.to_numpy()})
        return {change.alert.group for change in monitor.drain_transitions()}

    assert "African-American" in named(frame.race)
    assert not any(named(frame.race.sample(frac=1, random_state=seed)) for seed in range(20))
