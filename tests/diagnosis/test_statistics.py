import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls
from scipy.stats import norm

from streamfair.diagnosis import curves, noise
from streamfair.diagnosis.features import Feature

SIZES = np.array([100.0, 200, 400, 800, 1_600])


def test_the_noise_bounds_hold_the_known_error_of_two_gaussians():
    rng = np.random.default_rng(0)
    y = rng.random(3_000) < 0.5
    features = [Feature.of("x", rng.normal(2 * y)), Feature.of("idle", rng.normal(size=3_000))]
    bounds = noise.bounds(features, y, np.arange(3_000))
    assert all((low or 0) < norm.cdf(-1) < high for low, high in bounds.values())
    # With the means two deviations apart, these have closed forms.
    assert bounds["mahalanobis"][1] == pytest.approx(0.25, abs=0.01)
    assert bounds["bhattacharyya"] == pytest.approx((0.1025, 0.3033), abs=0.01)


def test_many_idle_features_do_not_pass_for_signal():
    rng = np.random.default_rng(0)
    assert noise.mahalanobis(rng.normal(size=(200, 80)), rng.random(200) < 0.5)[1] > 0.44


def test_equal_rows_are_not_all_judged_by_one_neighbor():
    y = np.arange(2_000) % 10 == 0
    assert noise.outvoted(np.zeros((2_000, 1)), y, 1).mean() == pytest.approx(0.18, abs=0.03)


@given(errors=st.lists(st.floats(0, 1), min_size=5, max_size=5))
def test_a_curve_fits_as_well_as_non_negative_least_squares(errors):
    (scale,), (exponent,), (limit,) = curves.fit(SIZES, np.array([errors]))
    best = min(
        nnls(np.c_[SIZES**-power, np.ones(5)] * SIZES[:, None] ** 0.5, errors * SIZES**0.5)[1]
        for power in np.linspace(0.3, 1.5, 25)
    )
    assert min(scale, limit) >= 0
    assert np.sqrt(SIZES @ (scale * SIZES**-exponent + limit - errors) ** 2) == pytest.approx(best, abs=1e-6)


@given(
    values=st.lists(st.sampled_from([None, -1_234_567.25, 0, 1, 2.5, 3, 1_234_568]), min_size=1, max_size=60)
)
def test_a_condition_describes_the_rows_that_it_counts(values):
    feature = Feature.of("x", values)
    counts = feature.within(feature.tally(np.zeros(len(values), int), 1))[:, 0]
    for (first, last), count in zip(feature.conditions(), counts, strict=True):
        test = feature.describe(first, last).replace("≤", "<=").replace(" = ", " == ")
        matches = [x is None if first == 0 else x is not None and eval(test) for x in values]
        assert sum(matches) == count
