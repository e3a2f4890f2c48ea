import numpy as np
import pytest
import river.datasets
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

from streamfair import learners
from streamfair.learners._kernels import binning, trees


def nodes_of(model):
    return model.state()["arrays"]["nodes"][0]


def n_leaves(model):
    return 1 + np.count_nonzero(nodes_of(model)["child"])


def accuracy_at_end(X, y, kind=learners.FairHoeffdingTree, last=3_000):
    return (kind().predict_learn_many(X, y, group=None) == y)[-last:].mean()


@pytest.mark.parametrize("seed", range(5))
def test_the_best_split_is_the_one_scikit_learn_finds(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 2, size=(500, 6))
    y = rng.random(500) < 0.2 + X @ rng.dirichlet(np.ones(6)) * 0.7
    features, histogram = binning.new_features(6), np.zeros((6, binning.BINS, 2), np.float32)
    features["edges"][:, 3], features["size"] = 1, 4
    for f in range(6):
        np.add.at(histogram[f], 2 + X[:, f], np.column_stack([np.ones(500), y]))
    growth = learners.FairHoeffdingTree().state()["arrays"]["growth"][0]
    gain, feature, *_ = trees.best_split(features, histogram, growth)
    stump = DecisionTreeClassifier(criterion="entropy", max_depth=1).fit(X, y).tree_
    bits = stump.impurity @ (stump.n_node_samples * [1, -1, -1])
    assert (feature, gain) == (stump.feature[0], pytest.approx(2 * np.log(2) * bits))


def test_a_split_can_be_on_a_number_a_category_or_a_missing_value(make):
    rng = np.random.default_rng(0)
    X = {
        "a": rng.integers(10, size=12_000),
        "b": rng.choice(list("pqrstu"), 12_000),
        "c": rng.normal(size=12_000),
    }
    X["c"][rng.random(12_000) < 0.2] = np.nan
    assert accuracy_at_end(X, (X["a"] > 6) | (X["b"] == "r") | np.isnan(X["c"]), make) > 0.98


@pytest.mark.parametrize(("scale", "shift"), [(1e-200, 0), (1e200, 0), (1, 1.7e9)])
def test_the_units_of_a_feature_change_no_decision(make, scale, shift):
    rng = np.random.default_rng(0)
    values = rng.integers(-(10**6), 10**6, size=3_000)
    y = values + rng.normal(0, 3e5, 3_000) > 0
    plain, scaled = (
        make().predict_learn_many({"a": a}, y, group=None) for a in (values, values * scale + shift)
    )
    assert (plain == scaled).all()


def test_bins_follow_a_feature_out_of_its_range(make):
    values = np.random.default_rng(0).normal(size=30_000)
    moved = np.where(np.arange(30_000) < 15_000, values, 1e6 + 50 * values)
    assert accuracy_at_end({"a": moved}, values > 0.3, make) > 0.95


def test_bins_stay_ordered_and_even_under_a_value_that_only_rises():
    model = learners.FairHoeffdingTree()
    model.predict_learn_many({"time": np.arange(100_000)}, np.arange(100_000) % 2, group=None)
    feature = model.state()["arrays"]["features"][0]
    assert (np.diff(feature["edges"]) > 0).all()
    assert sorted(feature["slots"]) == list(range(binning.BINS))
    assert (feature["edges"] > 80_000).sum() > 20


def test_a_common_category_is_found_among_100_000_rare_ones(make):
    rng = np.random.default_rng(0)
    y = (rng.random(20_000) < 0.3) & (np.arange(20_000) > 5_000)
    assert (
        accuracy_at_end(
            {"shop": np.where(y, "common", np.char.add("s", rng.integers(100_000, size=20_000).astype(str)))},
            y,
            make,
        )
        > 0.97
    )


def test_boosting_learns_more_categories_than_there_are_bins():
    codes = np.random.default_rng(0).integers(150, size=20_000)
    assert (
        accuracy_at_end({"zip": np.char.add("z", codes.astype(str))}, codes % 2 == 0, learners.FairBoosting)
        > 0.85
    )


def test_2000_categories_are_learned_as_well_as_by_one_hot_logistic_regression():
    rng = np.random.default_rng(0)
    codes = rng.integers(2_000, size=40_000)
    y = rng.normal(0, 1.5, 2_000)[codes] + rng.logistic(size=40_000) > 0
    X = {"shop": np.char.add("s", codes.astype(str))}
    one_hot = OneHotEncoder().fit_transform(codes[:, None])
    rival = LogisticRegression().fit(one_hot[:20_000], y[:20_000]).score(one_hot[20_000:], y[20_000:])
    assert accuracy_at_end(X, y, lambda: learners.FairBoosting(None), last=20_000) >= rival
    X["id"] = np.char.add("u", np.arange(40_000).astype(str))  # more values than the table has room for
    assert accuracy_at_end(X, y, lambda: learners.FairBoosting(None), last=20_000) >= rival - 0.005


def test_the_trees_learn_bananas():
    rows, y = zip(*river.datasets.Bananas(), strict=True)
    X = {name: [x[name] for x in rows] for name in rows[0]}
    assert accuracy_at_end(X, np.array(y), lambda: learners.FairBoosting(None), last=len(y) // 2) >= 0.87


def test_boosted_trees_learn_what_no_linear_stage_can():
    a, b = np.random.default_rng(0).normal(size=(2, 30_000))
    X, y = {"a": a, "b": b}, (a > 0.3) ^ (b > 0.3)
    assert accuracy_at_end(X, y, lambda: learners.FairBoosting(n_models=0)) < 0.86
    assert accuracy_at_end(X, y, learners.FairBoosting) > 0.93


def test_every_learner_recovers_when_the_rule_is_inverted(make):
    a, b = np.random.default_rng(0).normal(size=(2, 34_000))
    y = (a + b > 0) ^ (np.arange(34_000) >= 30_000)
    assert accuracy_at_end({"a": a, "b": b}, y, make, last=1_000) > 0.85


def test_a_stale_tree_is_replaced_from_the_root():
    X = dict(zip("ab", np.random.default_rng(0).normal(size=(2, 10_000)), strict=True))
    model = learners.FairHoeffdingTree()
    for feature, name in enumerate(X):
        model.predict_learn_many(X, X[name] > 0, group=None)
        assert nodes_of(model)[0]["child"] > 0
        assert nodes_of(model)[0]["feature"] == feature


def test_noise_grows_almost_nothing():
    rng = np.random.default_rng(0)
    model = learners.FairHoeffdingTree()
    model.predict_learn_many(rng.normal(size=(50_000, 5)), rng.random(50_000) < 0.5, group=None)
    assert n_leaves(model) < 20


@pytest.mark.parametrize(("max_depth", "max_leaves"), [(8, 256), (5_000, 12)])
def test_a_stream_that_forces_a_chain_meets_the_caps(max_depth, max_leaves):
    # Each block brings two new categories with opposite labels, so the last leaf must split again.
    time = np.arange(100_000)
    model = learners.FairHoeffdingTree(0, max_depth, max_leaves)
    model.predict_learn_many(
        {"kind": np.char.add("k", (time // 200 * 2 + time % 2).astype(str))}, time % 2 == 0
    )
    assert nodes_of(model)["depth"].max() == min(max_depth, max_leaves - 1)
    assert n_leaves(model) <= max_leaves


def test_a_chain_2000_deep_is_saved_walked_and_pruned(tmp_path):
    model = learners.FairHoeffdingTree(0, max_depth=2_000, max_leaves=2_001)
    model.learn_one({"a": 0}, True)
    nodes, at = nodes_of(model), 0
    for depth in range(2_000):
        left = 2 * depth + 1
        nodes[["child", "low", "high", "credit"]][at] = left, depth, depth, 6
        nodes[["parent", "depth", "value", "weight"]][left : left + 2] = at, depth + 1, depth % 2, 500
        at = left + 1
    model.save(tmp_path / "model")
    loaded, a = learners.load(tmp_path / "model"), np.arange(2_000)
    assert (loaded.predict_many({"a": a}) == a % 2).all()
    loaded.predict_learn_many({"a": np.full(50, 1_999)}, np.zeros(50, bool))
    assert n_leaves(loaded) < 5
    assert (nodes_of(loaded)["parent"] >= 0).sum() == 2 * n_leaves(loaded) - 2


@pytest.mark.parametrize("seed", range(3))
def test_binning_by_the_block_gives_the_bins_of_binning_by_the_event(seed):
    rng = np.random.default_rng(seed)
    n = 2 * binning.HALF_LIFE + 500
    X = {
        "drifts": rng.normal(np.arange(n) / 500),
        "codes": np.char.add("c", (rng.zipf(1.3, n) % 90 + np.arange(n) // 700).astype(str)),
        "comes late": np.where(np.arange(n) > 300, rng.integers(5, size=n), np.nan),
    }
    y = rng.choice([0, 1, -1], n).astype(np.int8)  # -1 is no label
    by_block, by_event = learners.FairHoeffdingTree(), learners.FairBoosting(fairness=None, n_models=0)
    for model in (by_block, by_event):
        model.learn_many(X, y, group=None)
    found, expected = (model.state()["arrays"]["features"] for model in (by_block, by_event))
    for field in ("edges", "total", "inside", "slots", "seen"):
        assert (found[field] == expected[field]).all()
