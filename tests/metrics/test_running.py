"""The River metrics keep their own sums, and must give a monitor's figures."""

import math
from itertools import combinations

import numpy as np
import pytest
from scipy.stats import ttest_ind

from streamfair import Monitor, metrics
from streamfair.metrics.counts import round_score, round_scores
from streamfair.metrics.registry import GAPS, GROUP_MEASURES

KINDS = [kind for kind in metrics.FairnessMetric.__subclasses__() if kind is not metrics.GroupMeasure]


@pytest.mark.parametrize("seed", range(20))
def test_after_updates_and_reverts_each_metric_has_the_monitors_figure(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.choice([4, 30, 200]))
    decision = rng.random(n) < rng.choice([0, 0.5, 0.9])
    is_labeled = decision if seed % 4 == 0 else rng.random(n) < 0.8
    label = np.where(is_labeled, rng.random(n) < 0.6, None)
    group = rng.choice(["a", "A ", "b", "c", "n/a", None], n)
    score = rng.random(n).round(3)
    weight = rng.uniform(1, 1 + seed, n) if seed % 2 else np.ones(n)

    kept = slice(n // 3, None)
    monitor = Monitor(["g"], min_group_size=2)
    monitor.update_many(
        decision=decision[kept],
        label=label[kept],
        groups={"g": group[kept]},
        score=score[kept],
        weight=weight[kept] if seed % 2 else None,
    )
    result = monitor.snapshot().results()["g"]
    expected = {kind(min_group_size=2): result[kind.measure] for kind in KINDS}
    if seed % 2:  # In River a weight is a number of events, and so adds to a deviation's degrees of freedom.
        expected = {metric: own for metric, own in expected.items() if metric._rates}
    if "b" in result.groups:
        figures = result.groups["b"]
        expected |= {metrics.GroupMeasure(name, "B", 2): figures[name] for name in GROUP_MEASURES}

    assert {kind.measure for kind in KINDS} == set(GAPS)
    for metric, figure in expected.items():
        for change, rows in ((metric.update, range(n)), (metric.revert, range(n // 3))):
            for row in rows:
                change(label[row], decision[row], weight[row], group=group[row], score=score[row])
        assert metric.get() == pytest.approx(math.nan if figure is None else figure, nan_ok=True), vars(
            metric
        )


@pytest.mark.parametrize("seed", range(5))
def test_the_widest_distance_is_that_of_all_pairs_where_spreads_differ(seed):
    rng = np.random.default_rng(seed)
    samples = [rng.normal(rng.normal(), rng.lognormal(), rng.integers(2, 9)).round(2) for _ in range(12)]
    metric = metrics.StandardizedMeanDifference()
    for group, scores in enumerate(samples):
        for score in scores:
            metric.update(None, True, group=group, score=score)
    distances = [
        abs(ttest_ind(one, other).statistic) * math.sqrt(1 / len(one) + 1 / len(other))
        for one, other in combinations(samples, 2)
    ]
    assert metric.get() == pytest.approx(max(distances))


def test_one_score_is_rounded_as_a_column_is():
    rng = np.random.default_rng(0)
    sizes = 10.0 ** np.arange(-32, 30)
    scores = np.concatenate([[0], sizes, -sizes * 1.0005, np.outer(sizes, rng.normal(size=20) / 9).ravel()])
    assert list(map(round_score, scores.tolist())) == round_scores(scores).tolist()
