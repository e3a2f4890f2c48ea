import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import checks, linear_model
from river.preprocessing import StandardScaler
from scipy.stats import ks_2samp, norm

from benchmarks.preprocessing import distances
from streamfair.preprocessing import DisparateImpactRemover, Repaired

MEANS = np.array([0.0, 2.0, 10.0])


def trained(level=1.0):
    rng = np.random.default_rng(0)
    group, remover = rng.integers(3, size=12_000), DisparateImpactRemover(level)
    X = {
        "x": rng.normal(MEANS[group], 1 + group),
        "zeros": np.where(rng.random(12_000) < 0.8, 0, rng.exponential(1 + group)),
        "bit": (rng.random(12_000) < 0.2 + 0.3 * group).astype(int),
    }
    remover.learn_many(X, group=group)
    return remover


@pytest.fixture(scope="module")
def remover():
    return trained()


@pytest.mark.parametrize("level", [0.5, 1.0])
def test_it_matches_feldmans_repair_on_known_distributions(level):
    remover, z = trained(level), norm.ppf([0.2, 0.5, 0.8])
    target = np.median(MEANS[:, None] + np.arange(1, 4)[:, None] * z, axis=0)
    for group, mean in enumerate(MEANS):
        x = mean + (1 + group) * z
        repaired = remover.transform_many({"x": x}, group=[group] * 3)["x"]
        assert repaired == pytest.approx((1 - level) * x + level * target, abs=0.2)


def test_level_zero_is_the_identity():
    x = {"x": 2**60 + 1, "zeros": 0.3, "other": "text"}
    assert trained(0.0).transform_one(x, group=2) == x


@given(values=st.lists(st.floats(-1e300, 1e300), min_size=2), group=st.integers(0, 2))
def test_order_within_a_group_is_kept(remover, values, group):
    values = np.sort([*values, *np.linspace(-5, 20, 500), 0])
    repaired = remover.transform_many({"x": values, "zeros": values}, group=[group] * len(values))
    assert all((np.diff(column) >= 0).all() for column in repaired.values())


def test_all_but_measurements_passes_through(remover):
    for value in ["text", None, np.inf, float("nan")]:
        x = {"x": value, "zeros": 0, "bit": 1, "new": 4}
        assert all(
            a is b for a, b in zip(remover.transform_one(x, group=0).values(), x.values(), strict=True)
        )
    assert remover.transform_many({"x": ["text", None, 0.0]}, group=[0] * 3)["x"].tolist() == [
        "text",
        None,
        pytest.approx(2, abs=0.2),
    ]
    assert all(remover.transform_one({"x": 0}, group=group) == {"x": 0} for group in (None, "unseen"))


@pytest.mark.parametrize("kind", [pd.DataFrame, pa.table, lambda X: pd.DataFrame(X, index=[9, 4])])
def test_a_frame_comes_back_in_its_own_type(remover, kind):
    X = kind({"x": [0, 10], "city": ["a", "b"]})
    repaired = remover.transform_many(X, group=[0, 2])
    assert type(repaired) is type(X) and np.array_equal(getattr(X, "index", 0), getattr(repaired, "index", 0))
    assert np.asarray(repaired["x"]) == pytest.approx([2, 2], abs=0.2)
    assert np.asarray(X["x"]).tolist() == [0, 10]


def test_a_frame_with_numbered_or_mixed_columns_is_repaired():
    group, remover = np.arange(2_000) % 2, DisparateImpactRemover()
    X = pd.DataFrame({0: np.arange(2_000) % 50 + 100 * group, 1: [1.5, 7.5, "a", None] * 500})
    repaired = remover.transform_learn_many(X, group=group)
    assert list(repaired) == [0, 1] and repaired[0][1_000:].between(49, 101).all()
    assert repaired[1][-4:].tolist() == [4.5, 4.5, "a", None]


@pytest.mark.parametrize("seed", range(3))
def test_groups_look_alike_early_and_after_a_shift(seed):
    assert np.max(list(distances(seed, share=0.3))) < 0.05


def test_a_rare_group_and_a_wild_value_are_coped_with():
    rng = np.random.default_rng(0)
    rare = rng.random(200_000) < 0.004
    x = rng.normal(3 * rare)
    x[150_000] = 1e300
    repaired = DisparateImpactRemover().transform_learn_many({"x": x}, group=rare)["x"][100_000:]
    assert ks_2samp(repaired[rare[100_000:]], repaired[~rare[100_000:]]).statistic < 0.1
    assert np.quantile(repaired, 0.99) < 6


def test_a_chain_hands_on_the_group_and_a_pipeline_that_cannot_warns(remover):
    assert isinstance(remover | (StandardScaler() | linear_model.LogisticRegression()), Repaired)
    with pytest.warns(UserWarning, match="without the group"):
        (remover | StandardScaler()).transform_one({"x": 1.0})


@pytest.mark.filterwarnings("ignore:.*without the group")
def test_river_conventions():
    checks.check_estimator(DisparateImpactRemover())
