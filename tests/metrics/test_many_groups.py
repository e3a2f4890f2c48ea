"""Among many groups only some pairs are compared, and the figures are those of all pairs."""

import numpy as np
import pytest

from streamfair import Monitor
from streamfair.metrics import Counts, Policy, Rule, assess, intervals
from streamfair.metrics import counts as c
from streamfair.metrics.registry import GAPS

POLICY = Policy((Rule("ratio", ratio=0.8), Rule("difference", "true_positive_rate", difference=0.1)), 5)


def random_counts(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(31, 200)
    sizes = rng.choice([rng.integers(3, 12, n), rng.integers(20, 2_000, n), np.full(n, 40)])
    cells = np.zeros((n, c.WIDTH))
    cells[:, c.LABELS] = rng.multinomial(sizes, rng.dirichlet(np.full(4, rng.choice([0.5, 20])), n))
    cells[:, c.DECISIONS] = cells[:, [c.TN, c.FP]] + cells[:, [c.FN, c.TP]]
    mean, variance = rng.normal(size=n), rng.choice([0, 0.1, 1, 9], n)
    cells[:, [c.N_SCORED, c.SUM_SCORE, c.SUM_SCORE_SQ]] = (sizes * [np.ones(n), mean, mean**2 + variance]).T
    return Counts((*c.RESERVED, *map(str, range(n))), np.vstack([np.zeros((2, c.WIDTH)), cells]))


@pytest.mark.parametrize("seed", range(25))
def test_gaps_and_statuses_are_those_of_all_pairs(seed, monkeypatch):
    counts = random_counts(seed)
    chosen = assess("g", counts, POLICY)
    monkeypatch.setattr(intervals, "contenders", lambda hits, n, z: np.arange(len(n)))
    every = assess("g", counts, POLICY)
    assert chosen.statuses == every.statuses
    assert {(own.rule, own.group): own.value for own in chosen.findings} == {
        (own.rule, own.group): own.value for own in every.findings
    }
    for gap in GAPS:
        assert chosen.interval(gap) == pytest.approx(every.interval(gap))


@pytest.mark.parametrize("seed", range(25))
def test_the_widest_distance_in_scores_is_that_of_all_pairs(seed):
    counts = random_counts(seed)
    n, total, squares = counts.cells[counts.sizes >= 5][:, [c.N_SCORED, c.SUM_SCORE, c.SUM_SCORE_SQ]].T
    mean = total / n
    spread = (squares - n * mean**2).round(6)
    pooled = np.sqrt((spread[:, None] + spread) / (n[:, None] + n - 2))
    distances = (mean[:, None] - mean)[pooled > 0] / pooled[pooled > 0]
    assert assess("g", counts, POLICY)["standardized_mean_difference"] == pytest.approx(distances.max())


@pytest.mark.parametrize("n_groups", [3, 100])
def test_a_group_with_no_approval_is_named_against_the_best_off(n_groups):
    approvals = np.linspace(0, 100, n_groups).round()
    monitor = Monitor(["g"])
    decisions = (np.arange(100) < approvals[:, None]).ravel()
    monitor.update_many(decision=decisions, groups={"g": np.arange(n_groups).repeat(100)})
    worst = monitor.snapshot().results()["g"].findings[0]
    assert (worst.group, worst.against, worst.status) == ("0", str(n_groups - 1), "breach")
