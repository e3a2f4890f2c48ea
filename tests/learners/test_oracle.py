"""Whole kernels against slow and obvious versions of their equations."""

import numpy as np
import pytest

from streamfair import learners


def naive_boundary_shift(scores, groups, weights, cutoff, rate, tolerance, min_ratio):
    """Yield each decision's boundary, by the equations in docs/learners-theory.md. Scores are not wild."""
    offset, own_weights, own_outcomes, times = {}, {}, {}, {}
    spacing, recent_spacing = {}, {}
    distances, outcomes, shortfalls = [], [], []
    shift = mean_offset = recent_rate = recent_excess = 0.0
    aim = min_ratio + 0.01
    slack = 0 if tolerance else (1 - aim) / (1 + aim)
    for n, (score, g, w) in enumerate(zip(scores, groups, weights, strict=True), 1):
        boundary = cutoff + shift - offset.setdefault(g, 0.0)
        yield boundary
        d = float(score > boundary)
        distances.append(abs(score - cutoff))
        spread = np.mean(distances)

        step = 0.002 * spread * 0.5 / np.sqrt(rate * (1 - rate)) * (1 + 10 / (1 + n / 200))
        excess = w / np.mean(weights[:n]) * (d - rate)
        recent_excess += (excess - recent_excess) / 2_000
        shift += step * (excess + 4 * recent_excess)

        own_weights.setdefault(g, []).append(w)
        own_rate = np.mean(own_outcomes.get(g) or [0])
        d = own_rate + w / np.mean(own_weights[g]) * (d - own_rate)
        own_outcomes.setdefault(g, []).append(d)
        d += np.sign(offset[g]) * (slack * d + (tolerance or 0) / 2)
        outcomes.append(d)
        pooled = np.mean(outcomes)
        recent_rate += (d - recent_rate) / min(n, 200)
        shortfalls.append(pooled - d)

        times.setdefault(g, [0]).append(n)
        last = times[g][-2]
        spacing[g] = n / (len(times[g]) - 1)
        previous = recent_spacing.get(g, 0)
        recent_spacing[g] = previous + (n - last - previous) / min(len(times[g]) - 1, 50)
        lag = shortfalls[-1] - sum(shortfalls[last:]) / max(spacing[g], (n - last) / 10)
        lean = (pooled - recent_rate) * (1 - recent_spacing[g] / spacing[g])
        lag -= lean - np.clip(lean, -0.2, 0.2)

        mean_offset += (offset[g] - mean_offset) / 500
        step = 0.007 * spread * (1 + 4 / (1 + (n - 1) / 1_000))
        offset[g] += step * min(spacing[g], 10) * lag - mean_offset * spacing[g] / 5_000


@pytest.mark.parametrize(("tolerance", "min_ratio"), [(None, 0.8), (0.05, 0.9)])
@pytest.mark.parametrize("seed", range(3))
def test_boundary_shift_follows_its_equations(seed, tolerance, min_ratio):
    rng = np.random.default_rng(seed)
    n = 450  # few enough that no mean has begun to fade
    groups = rng.permutation(np.repeat([0, 1, 2], [190, 160, 100]))
    scores = 600 + rng.choice([-1, 1], n, p=[0.4, 0.6]) * rng.uniform(10, 60, n) - 20 * groups + 0.5
    scores[0] = 650
    weights = rng.choice([1.0, 3.0], n)
    expected = list(naive_boundary_shift(scores, groups, weights, 600, 0.3, tolerance, min_ratio))

    model = learners.BoundaryShift(cutoff=600, selection_rate=0.3, tolerance=tolerance, min_ratio=min_ratio)
    for score, group, w, boundary in zip(scores, groups, weights, expected, strict=True):
        assert model.boundaries.get(group, boundary) == pytest.approx(boundary, abs=1e-9)
        model.observe_one(
            {"score": score}, model.predict_one({"score": score}, group=group), group=group, w=w
        )
    assert np.ptp(list(model.boundaries.values())) > 5
