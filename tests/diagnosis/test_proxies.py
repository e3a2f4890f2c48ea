import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import r2_score, roc_auc_score

from streamfair.diagnosis import diagnose

N = 12_000


def proxies(X, group):
    """With an id and noise beside the features."""
    rng = np.random.default_rng(9)
    X = X | {"id": np.arange(N), "name": [f"n{row}" for row in range(N)], "noise": rng.normal(size=N)}
    figures = diagnose(X, group=group, decision=rng.random(N) < 0.5).to_dict()
    return figures["proxies"], figures["proxies_together"]


@pytest.mark.parametrize("spell", [int, "zip {}".format])
def test_a_code_with_many_values_is_a_proxy_as_a_number_or_as_text(spell):
    rng = np.random.default_rng(0)
    area = rng.integers(300, size=N)
    chances = rng.beta(0.1, 0.25, 300)[area]
    group = rng.random(N) < chances
    codes = rng.choice(np.arange(10_000, 99_999), 300, replace=False)[area]
    (alone,), together = proxies({"zip": list(map(spell, codes))}, group)
    assert alone["feature"] == together["features"][0]["feature"] == "zip"
    assert alone["strength"] == pytest.approx(r2_score(group, chances), abs=0.02)
    assert together["strength"] == pytest.approx(r2_score(group, chances), abs=0.04)


def test_weak_proxies_are_strong_together():
    rng = np.random.default_rng(0)
    group = rng.random(N) < 0.5
    X = {f"weak {number}": rng.normal(0.4 * group) for number in range(8)}
    chances = expit(0.4 * (sum(X.values()) - 8 * 0.2))
    alone, together = proxies(X, group)
    assert alone[0]["strength"] < 0.06
    assert together["strength"] == pytest.approx(r2_score(group, chances), abs=0.05)
    assert together["auc"] == pytest.approx(roc_auc_score(group, chances), abs=0.03)
    assert {carrier["feature"] for carrier in together["features"]} >= set(X)


def test_two_features_may_tell_only_together():
    X = dict(zip("ab", np.random.default_rng(0).normal(size=(2, N)), strict=True))
    alone, together = proxies(X, X["a"] * X["b"] > 0)
    assert alone == []
    assert together["auc"] > 0.95
    assert {carrier["feature"] for carrier in together["features"]} == set(X)


def test_ids_and_noise_tell_nothing():
    alone, together = proxies({}, np.random.default_rng(0).integers(3, size=N))
    assert (alone, together["features"]) == ([], [])
    assert together["auc"] == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("spell", [int, "zip {}".format])
def test_a_scattered_code_is_described_by_a_set_of_its_values(spell):
    rng = np.random.default_rng(0)
    area = rng.integers(400, size=N)
    group = rng.random(N) < np.where(area % 2, 0.9, 0.1)
    (alone,), _ = proxies({"zip": list(map(spell, 10_000 + area))}, group)
    assert alone["condition"] == "zip is one of 200 values"
    assert alone["share"] == pytest.approx(0.9, abs=0.02)


def test_features_that_give_the_group_away_together_rank_it_perfectly():
    first, second = np.random.default_rng(0).integers(2, size=(2, N))
    alone, together = proxies({"first": first, "second": second}, first != second)
    assert not alone
    assert min(together["strength"], together["auc"]) > 0.97
