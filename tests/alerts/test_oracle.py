"""The sequential test against a slow one that follows docs/alerts-method.md event by event."""

import math

import numpy as np
import pytest

from streamfair import Monitor, Rule

SIZES = [0.04, 0.1, 0.2, 0.4, 0.85]
CHANCE = 0.05 * 0.95  # the rest is for drift
HORIZON = 1_000_000


class Rates:
    """Each group's recent rate: its hits against those expected, times the largest group's base rate."""

    def __init__(self):
        self.hits, self.expected, self.n, self.size = ({"a": 0.0, "b": 0.0} for _ in range(4))

    def before(self, look):
        for group in "ab":
            self.size[group] = self.size[group] * math.exp(-1 / 32) + len(look[group])
        largest = max("ab", key=self.size.get)
        base = (self.expected[largest] + 0.5) / (self.n[largest] + 1)
        rates = {group: base * (self.hits[group] + 0.5) / (self.expected[group] + 0.5) for group in "ab"}
        common = sum(look["a"] + look["b"]) / 100
        for group, outcomes in look.items():
            fade = math.exp(-len(outcomes) / 1_000)
            self.hits[group] = self.hits[group] * fade + sum(outcomes)
            self.expected[group] = self.expected[group] * fade + common * len(outcomes)
            self.n[group] = self.n[group] * fade + len(outcomes)
        return {group: min(max(rate, 0.001), 0.999) for group, rate in rates.items()}


def one_return(size, own, others, other_rate, slope, offset):
    other_center = max(other_rate, offset / slope)
    center = slope * other_center - offset
    up = size * slope * len(own) / (slope * len(own) + len(others))
    down = size - up
    return math.prod(1 + up * (x - other_center) for x in others) * math.prod(
        1 - down * (x - center) for x in own
    )


def naive(groups, good, slope, offset):
    """For group b: the events of its first alarm and of its resolution, and its wealth after each look."""
    rates = Rates()
    wealth = [0.0] * len(SIZES)
    moves = []
    totals = []
    for end in range(100, len(groups) + 1, 100):
        events = list(zip(groups[end - 100 : end], good[end - 100 : end], strict=True))
        look = {name: [int(x) for group, x in events if group == name] for name in "ab"}
        rate = rates.before(look)["a"]
        if moves:
            payment, direction = 100 / 1_000_000, -1
        else:
            early = 200 / (end - 100 + 200) - 200 / (end + 200)
            payment, direction = CHANCE * (0.75 * 100 / HORIZON + 0.25 * early) / 2, 1
        if moves or slope * rate - offset > 0:
            wealth = [
                (own + payment / len(SIZES))
                * one_return(direction * size, look["b"], look["a"], rate, slope, offset)
                for own, size in zip(wealth, SIZES, strict=True)
            ]
        totals.append(sum(wealth))
        if sum(wealth) >= 1 and end >= 300:
            moves.append(end)
            wealth = [0.0] * len(SIZES)
        if len(moves) == 2:
            break
    return moves, totals


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("rule", "slope", "offset", "fair", "unfair"),
    [
        (Rule("r", ratio=0.8), 0.8, 0, 0.4, 0.22),
        (Rule("r", difference=0.1), 1, 0.1, 0.5, 0.3),
        (Rule("r", "unfavorable_rate", ratio=0.8), 1.25, 0.25, 0.8, 0.65),
    ],
)
def test_alarms_resolutions_and_evidence_are_those_of_a_naive_test(seed, rule, slope, offset, fair, unfair):
    rng = np.random.default_rng(seed)
    groups = rng.choice(["a", "b"], 20_000, p=[0.65, 0.35])
    is_unfair = (groups == "b") & (np.arange(20_000) >= 2_000 * seed) & (np.arange(20_000) < 9_000)
    decisions = rng.random(20_000) < np.where(is_unfair, unfair, fair)
    (fires, resolves), wealth = naive(groups, decisions, slope, offset)

    monitor = Monitor(["g"], rules=[rule])
    cut = fires - 100
    monitor.update_many(decision=decisions[:cut], groups={"g": groups[:cut]})
    progress = 1 - math.log(wealth[cut // 100 - 1]) / math.log(CHANCE * 0.75 * 100 / HORIZON)
    assert monitor.snapshot().evidence["g", "b", "r"] == pytest.approx(progress, abs=1e-3)
    monitor.update_many(decision=decisions[cut:], groups={"g": groups[cut:]})
    found = [(t.state, t.at.event) for t in monitor.drain_transitions() if t.alert.kind == "breach"]
    assert found == [("firing", fires), ("resolved", resolves)]
