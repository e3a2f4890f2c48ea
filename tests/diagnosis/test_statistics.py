import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls
from scipy.stats import entropy, norm
from sklearn.metrics import mutual_info_score

from streamfair.diagnosis import curves, noise
from streamfair.diagnosis.features import Feature
from streamfair.diagnosis.proxies import find_proxies
from streamfair.diagnosis.subpopulations import concentrations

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


def test_a_subpopulation_of_two_conditions_is_found_and_none_in_an_even_gap():
    rng = np.random.default_rng(0)
    age, city, worse = (
        rng.integers(20, 60, 20_000),
        rng.choice(list("abcd"), 20_000),
        rng.random(20_000) < 0.4,
    )
    features = [Feature.of("age", age), Feature.of("city", city), Feature.of("idle", rng.random(20_000))]
    chance = rng.random(20_000)
    planted = concentrations(
        features, worse, ~worse, chance < 0.1 + 0.4 * (worse & (city == "c") & (age > 39))
    )
    assert [part.description for part in planted] == ["city = c and age > 39"]
    assert planted[0].share_of_gap == pytest.approx(1, abs=0.15)
    assert concentrations(features, worse, ~worse, chance < 0.1 + 0.1 * worse) == []


def test_a_proxys_strength_is_its_share_of_the_groups_entropy():
    rng = np.random.default_rng(0)
    group = rng.integers(3, size=5_000)
    area = np.array(list("abcde"))[np.where(rng.random(5_000) < 0.7, group, rng.integers(5, size=5_000))]
    features = [Feature.of("id", [f"u{i}" for i in range(5_000)]), Feature.of("area", area)]
    (proxy,) = find_proxies(features, group, ["a", "b", "c"])
    assert proxy.strength == pytest.approx(
        mutual_info_score(area, group) / entropy(np.bincount(group)), abs=0.002
    )
    assert proxy.condition == f"area = {proxy.group}"
