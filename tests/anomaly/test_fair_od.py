import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from river import checks, datasets
from sklearn.metrics import average_precision_score, ndcg_score, roc_auc_score

from benchmarks.anomaly import quality
from streamfair import anomaly, learners
from streamfair.anomaly import autoencoder, losses
from streamfair.errors import InputError
from streamfair.state import encode_state
from tests.learners.test_contract import in_batches, messy_rows


@pytest.mark.parametrize("loss", ["reconstruction", "parity", "fidelity", "both"])
def test_gradients_equal_finite_differences(loss):
    rng = np.random.default_rng(0)
    net = rng.normal(0, 0.3, (4, 2, autoencoder.WIDTH))[:, 0]
    clean, noise = rng.normal(size=(2, 4, 120))
    base = rng.exponential(size=120) * (loss != "parity")  # with no base scores there is no ranking to keep
    groups = rng.integers(-1, 3, 120).astype(np.int16)
    pressure = np.array([2.0, -1.0, 0.5]) * (loss != "fidelity")

    def evaluate():
        if loss == "reconstruction":
            return losses.reconstruction(net, clean + noise, clean, losses.trust(base, 3))
        return losses.fairness(net, clean, base, groups, groups.argsort(), pressure, 6.0)[:2]

    gradient, numerical = evaluate()[1], np.empty(net.shape)
    for at in np.ndindex(net.shape):
        values = []
        for step in (1e-6, -2e-6, 1e-6):
            net[at] += step
            values.append(evaluate()[0])
        numerical[at] = (values[0] - values[1]) / 2e-6
    assert np.abs(gradient).max() > 1e-3
    assert gradient == pytest.approx(numerical, abs=1e-7)


@pytest.mark.parametrize("generator", [anomaly.Synth1, anomaly.Synth2])
def test_the_papers_streams_are_flagged_equally_at_little_cost(generator):
    runs = [quality(*generator(50_000, seed).columns(), seed) for seed in range(5)]
    found = [
        (b["flag_rate_ratio"], f["flag_rate_ratio"], f["group_fidelity"], b["auc"] - f["auc"])
        for b, f in runs
    ]
    plain, ratio, fidelity, cost = np.median(found, axis=0)
    assert plain < 0.9 <= ratio and fidelity >= 0.92 and cost <= 0.02


def test_outliers_are_not_learned_however_long_the_stream():
    X, outliers, group = anomaly.Synth1(300_000, seed=0).columns()
    scores = anomaly.FairOD().step_many(X, group=group)[1]
    assert roc_auc_score(outliers[-20_000:], scores[-20_000:]) > 0.98
    assert np.quantile(scores[-20_000:], 0.99) < 3 * np.quantile(scores[30_000:50_000], 0.99)


def test_three_groups_come_together():
    rng = np.random.default_rng(0)
    group = rng.choice(3, 60_000, p=[0.6, 0.25, 0.15])
    X = rng.normal(np.array([[0, 0, 0], [3, 0, 0], [0, 4, 0]])[group])
    plain, fair = quality(X, rng.random(60_000) < 0.05, group, 0)
    assert plain["flag_rate_ratio"] < 0.6 and fair["flag_rate_ratio"] > 0.85


@settings(max_examples=4)
@given(seed=st.integers(1, 999), delay=st.integers(0, 200), cuts=st.lists(st.integers(0, 1_500), max_size=3))
def test_batches_cut_anywhere_and_restored_equal_single_events(seed, delay, cuts):
    rows, detector = messy_rows(np.random.default_rng(seed), 1_500, delay), anomaly.FairOD()
    decisions, scores = [], []
    for x, _, group, origin, _ in rows:
        scores.append(detector.score_one(x))
        decisions.append(decisions[origin] if origin >= 0 else not detector.classify(scores[-1]))
        if origin < 0:
            detector.learn_one(x, group=group)
    assert in_batches(anomaly.FairOD, rows, sorted(cuts)) == (decisions, scores)
    assert not all(decisions)


def test_a_saved_detector_scores_alike_and_scoring_changes_nothing(tmp_path):
    X, _, group = anomaly.Synth2(3_000, seed=0).columns()
    detector = anomaly.FairOD(flag_rate=0.1, seed=3)
    detector.learn_many(X, group=group)
    detector.save(tmp_path / "detector")
    scores, loaded = detector.score_many(X), learners.load(tmp_path / "detector")
    assert encode_state(loaded.state()) == encode_state(detector.state())
    assert scores[-1] == loaded.score_one({name: column[-1] for name, column in X.items()}) > 0


@pytest.mark.parametrize("flag_rate", [0.01, 0.2])
def test_the_flag_rate_holds_through_wild_values_and_a_change_of_scale(flag_rate):
    X, outliers, group = anomaly.Synth1(60_000, seed=0).columns()
    X["x1"][[5, 45_000]] = 1e300, -1e140
    X["x2"][20_000:] = 1e6 * X["x2"][20_000:] + 1e12
    X |= {"constant": np.ones(60_000), "empty": [None] * 60_000, "id": [f"u{i}" for i in range(60_000)]}
    passed, scores = anomaly.FairOD(flag_rate).step_many(X, group=group)
    assert np.isfinite(scores).all() and not passed[45_000]
    assert 1 - passed[40_000:].mean() == pytest.approx(flag_rate, rel=0.2)
    assert roc_auc_score(outliers[40_000:], scores[40_000:]) > 0.9


def test_a_state_that_names_an_unknown_group_is_refused():
    state = anomaly.FairOD().state()
    state["members"][0] = 5
    with pytest.raises(InputError, match="damaged"):
        anomaly.FairOD().restore(state)


def test_events_with_no_features_and_empty_batches_do_no_harm():
    detector = anomaly.FairOD()
    assert detector.step_many({}, group=["a", "b"] * 300)[0].all()
    assert detector.step_many({"x": []}, group=[])[1].size == 0


def test_a_rare_category_is_an_outlier():
    detector = anomaly.FairOD()
    detector.learn_many({"city": ["Oslo", "Rome"] * 2_000, "x": np.random.default_rng(0).normal(size=4_000)})
    flags = [detector.classify(detector.score_one({"city": city, "x": 0.0})) for city in ("Oslo", "Lima")]
    assert flags == [False, True]


def test_river_conventions(monkeypatch):
    class Offline:  # River's check would download its data
        def take(self, n):
            return [({**x, "x3": 1.0, "x4": -x["x1"]}, y) for x, y, _ in anomaly.Synth1(n, seed=0)]

    monkeypatch.setattr(datasets, "CreditCard", Offline)
    checks.check_estimator(anomaly.FairOD())


@pytest.mark.parametrize("options", [{"flag_rate": 5}, {"fairness": "equal_opportunity"}])
def test_a_bad_parameter_is_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        anomaly.FairOD(**options)


@given(seed=st.integers(0, 999))
def test_the_measures_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    scores, base = rng.integers(8, size=(2, 200))
    group, outliers = rng.choice(["a", "b"], 200), rng.random(200) < 0.3
    figures = anomaly.assess(scores > 5, scores, group=group, base_scores=base, outliers=outliers)
    for name, own in figures["groups"].items():
        rows = group == name
        gains = 2 ** ((base[rows] - base[rows].min()) / np.ptp(base[rows])) - 1
        assert own["fidelity"] == pytest.approx(ndcg_score([gains], [scores[rows]]))
        assert own["average_precision"] == pytest.approx(
            average_precision_score(outliers[rows], scores[rows])
        )
    a, b = (own["fidelity"] for own in figures["groups"].values())
    assert figures["group_fidelity"] == pytest.approx(2 * a * b / (a + b))


def test_undefined_measures_are_none():
    figures = anomaly.assess(
        [False] * 80, np.zeros(80), group=["a", "b"] * 39 + [None] * 2, outliers=[0] * 80
    )
    assert figures["flag_rate_ratio"] is figures["group_fidelity"] is None
    assert figures["groups"]["a"] == {"n": 39, "flag_rate": 0.0, "fidelity": None, "average_precision": None}


def test_the_generators_have_the_papers_moments():
    X, outliers, group = anomaly.Synth1(100_000, seed=0).columns()
    b = group == "b"
    found = [b.mean(), outliers.mean(), X["x1"][b].mean(), X["x1"][~b].mean(), X["x2"][outliers].mean()]
    assert found == pytest.approx([1 / 6, 0.05, 150, 180, 10], rel=0.03)
    X, outliers, group = anomaly.Synth2(100_000, seed=0).columns()
    usual = X["x1"][~outliers & (group == "a")]
    assert [usual.mean(), usual.var(), np.abs(X["x2"][outliers]).mean()] == pytest.approx(
        [-1, 1.44, 2], rel=0.04
    )


@pytest.mark.parametrize(("declared", "ratio"), [([], 0.5), (["NA"], 0.0)])
def test_a_non_answer_is_assessed_only_if_it_is_declared(declared, ratio):
    flags, group = [1, 1, 1, 0, 0, 0], ["EU", "eu ", "US", "US", "NA", "NA"]
    figures = anomaly.assess(flags, flags, group=group, declared=declared, min_group_size=2)
    assert (set(figures["groups"]), figures["flag_rate_ratio"]) == ({"EU", "US", *declared}, ratio)
