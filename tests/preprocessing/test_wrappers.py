from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from river import base, checks, linear_model, naive_bayes, tree
from river.preprocessing import StandardScaler

from benchmarks.harness import load
from benchmarks.preprocessing import quality
from streamfair import learners, preprocessing
from streamfair.base.river_adapter import RiverAdapter
from streamfair.errors import InputError
from streamfair.state import encode_state
from tests.learners.test_contract import in_batches, messy_rows, one_at_a_time


@pytest.fixture(params=preprocessing.BY_NAME)
def wrap(request):
    return preprocessing.BY_NAME[request.param]


class Recorder(base.Classifier):
    """Scores an event by its feature `s`, and keeps what it is taught."""

    def __init__(self):
        self.taught = []

    def learn_one(self, x, y, w=1.0):
        self.taught.append(x | {"y": y, "w": w})

    def predict_proba_one(self, x):
        return {False: 1 - x["s"], True: x["s"]}


def taught(wrapper, shares=(0.2, 0.6), n=16_384, **options):
    """The stream, and what a classifier is taught from its second half. Group g's label is s < shares[g]."""
    rng = np.random.default_rng(0)
    g, s = rng.integers(len(shares), size=n), rng.random(n)
    X = pd.DataFrame(
        {"s": s * (0.6 + 0.4 * g / len(shares)), "g": g.astype(str), "t": np.arange(n).astype(str)}
    )
    y, model = s > 1 - np.array(shares)[g], wrapper(Recorder(), **options)
    model.learn_many(X, y, group=g)
    rows = pd.DataFrame(model.classifier.taught)
    return X.assign(y=y).set_index("t"), rows[rows.t.astype(int) >= n // 2]


@pytest.mark.parametrize("name", preprocessing.BY_NAME)
@settings(max_examples=3)
@given(seed=st.integers(1, 999), delay=st.integers(0, 200), cuts=st.lists(st.integers(0, 1_500), max_size=3))
def test_batches_cut_anywhere_and_restored_equal_single_events(name, seed, delay, cuts):
    def make():
        return preprocessing.BY_NAME[name](learners.FairBoosting())

    rows = messy_rows(np.random.default_rng(seed), 1_500, delay)
    assert in_batches(make, rows, sorted(cuts)) == one_at_a_time(make(), rows)


def test_a_river_classifier_is_served_alike_in_batches(wrap):
    rows = [
        ({"income": x.get("income"), "kind": "ab"[x["debt_ratio"] > 0.3]}, *rest)
        for x, *rest in messy_rows(np.random.default_rng(0), 900, 9)
    ]
    model = wrap(tree.HoeffdingTreeClassifier(nominal_attributes=["kind"]))
    x, y, group, origin, w = map(list, zip(*rows, strict=True))
    decisions, scores = model.clone().step_many(pd.DataFrame(x), y, group=group, origin=origin, w=w)
    assert (decisions.tolist(), scores.tolist()) == one_at_a_time(model, rows)
    assert len(set(scores)) > 100


@pytest.mark.filterwarnings("ignore:.*needs the group")
def test_river_conventions(wrap):
    checks.check_estimator(wrap(learners.FairHoeffdingTree(max_leaves=4)))


def test_a_saved_model_goes_on_alike_and_stops_growing(wrap, tmp_path):
    rng = np.random.default_rng(0)
    X, y, group = rng.normal(size=(9_000, 3)), rng.random(9_000) < 0.4, rng.integers(3, size=9_000)
    model = wrap(learners.FairHoeffdingTree())
    model.learn_many(X[:3_100], y[:3_100], group=group[:3_100])
    model.save(tmp_path / "model")
    loaded, size = learners.load(tmp_path / "model"), sum(map(len, encode_state(model.state())[1]))
    for own in (model, loaded):
        own.learn_many(X[3_100:8_100], y[3_100:8_100], group=group[3_100:8_100])
    assert encode_state(loaded.state()) == encode_state(model.state())
    assert sum(map(len, encode_state(model.state())[1])) == size


def test_a_frozen_wrapper_decides_as_it_does_and_gives_reasons(wrap):
    rng = np.random.default_rng(0)
    X, group = rng.normal(size=(1_500, 2)), rng.integers(2, size=1_500)  # too few for an average
    model = wrap(learners.FairBoosting(None))
    model.learn_many(X, X[:, 1] + group > 0.5, group=group)
    predictor = model.freeze()
    for x in ({0: 0.0, 1: -2.0}, {0: 0.0, 1: 2.0}):
        prediction = predictor.decide(x, group=1)
        assert prediction.probability == model.score_one(x, group=1)
        assert (prediction.decision, prediction.reasons[0].feature) == (x[1] > 0, 1)
    with pytest.raises(InputError, match="cannot be explained or frozen"):
        wrap(Recorder()).freeze()


def test_only_the_remover_decides_by_group(wrap):
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=3_000)
    X = {"x": rng.normal(group)}
    model = wrap(learners.FairBoosting(None))
    model.learn_many(X, X["x"] > 0.5, group=group)
    same = np.array_equal(model.proba_many(X, group=group), model.proba_many(X, group=1 - group))
    assert same != model.uses_group_to_decide
    assert model.uses_group_to_decide == isinstance(model, preprocessing.Repaired)


def test_the_callers_data_is_left_as_it_was(wrap):
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=2_000)
    X, y = rng.normal(group, size=(2, 2_000)).T, (rng.random(2_000) < 0.2 + 0.5 * group).astype(np.int8)
    before = X.copy(), y.copy()
    wrap(learners.FairHoeffdingTree()).step_many(X, y, group=group)
    assert np.array_equal(X, before[0]) and np.array_equal(y, before[1])


@pytest.mark.parametrize(
    "wrapper", [preprocessing.Reweighing, preprocessing.Massaging, preprocessing.FairSampling]
)
@pytest.mark.parametrize("shares", [(0.2, 0.6), (0.1, 0.3, 0.5, 0.7)])
def test_every_group_is_taught_the_overall_rate(wrapper, shares):
    _, rows = taught(wrapper, shares)
    for _, own in rows.groupby("g"):
        assert np.average(own.y, weights=own.w) == pytest.approx(np.mean(shares), abs=0.03)


def test_reweighing_gives_kamiran_and_calders_weights():
    weights = taught(preprocessing.Reweighing)[1].groupby(["g", "y"]).w.mean()
    assert weights.tolist() == pytest.approx([0.6 / 0.8, 0.4 / 0.2, 0.6 / 0.4, 0.4 / 0.6], rel=0.05)


def test_weights_become_repeats_for_a_classifier_that_takes_none():
    model = preprocessing.Reweighing(naive_bayes.GaussianNB())
    for i in range(2_000):
        model.learn_one({"x": float(i % 7)}, i % 2 == 0, group=None, w=[0.25, 1.5][i % 2])
    assert model.classifier.class_counts == pytest.approx(Counter({True: 250, False: 1_500}), abs=1)


class Witness(RiverAdapter):
    """A learner that keeps the weight of each decision that it observes."""

    weighs_decisions = True

    def __init__(self, classifier):
        super().__init__(classifier)
        self.observed = []

    def observe_one(self, x, decision, *, group=None, w=1.0):
        self.observed.append(w)

    def step_many(self, X, y, *, served, origin, w, **others):
        self.observed += w[(served < 0) & (origin < 0)].tolist()
        return super().step_many(X, y, served=served, origin=origin, w=w, **others)


def test_reweighing_trains_with_its_weights_and_observes_with_the_callers():
    rng = np.random.default_rng(0)
    group, s, w = rng.integers(2, size=400), rng.random(400), rng.choice([1.0, 3.0], 400)
    y = s < 0.2 + 0.6 * group
    plain = preprocessing.Reweighing(Recorder())
    batched, single = (preprocessing.Reweighing(Witness(Recorder())) for _ in range(2))
    for model in (plain, batched):
        model.learn_many({"s": s}, y, group=group, w=w)
    for i in range(400):
        single.learn_one({"s": s[i]}, y[i], group=group[i], w=w[i])
    assert len({row["w"] for row in plain.classifier.taught}) > 300
    for model in (batched, single):
        assert model.classifier.observed == w.tolist()
        assert model.classifier.classifier.taught == plain.classifier.taught


def test_a_river_classifier_has_no_opinion_until_it_is_trained(wrap):
    assert wrap(naive_bayes.GaussianNB()).score_one({"x": 1.0}, group="a") == 0.5


def test_massaging_changes_only_borderline_labels():
    stream, rows = taught(preprocessing.Massaging)
    changed = rows[rows.y.to_numpy() != stream.y[rows.t].to_numpy()]
    promoted, demoted = changed[changed.g == "0"], changed[changed.g == "1"]
    assert promoted.y.all() and not demoted.y.any()
    # To reach a rate of 0.4, the groups' cuts move from 0.8 and 0.4 to 0.6, before scaling.
    assert promoted.s.min() / 0.6 > 0.52 and demoted.s.max() / 0.8 < 0.68


def test_massaging_leaves_a_chunk_alone_within_the_tolerance():
    stream, rows = taught(preprocessing.Massaging, tolerance=0.5)
    assert rows.y.tolist() == stream.y[rows.t].tolist()


def test_massaging_can_reset_the_classifier():
    assert len(taught(preprocessing.Massaging, chunk_size=512, reset=True)[1]) == 512


@pytest.mark.parametrize("synthetic", [False, True])
def test_sampling_adds_rows_inside_thin_cells_and_drops_borderline_ones(synthetic):
    stream, rows = taught(preprocessing.FairSampling, synthetic=synthetic)
    source = stream.loc[rows.t]
    assert rows.y.tolist() == source.y.tolist()
    new = rows[rows.s.to_numpy() != source.s.to_numpy()]
    assert set(zip(new.g, new.y, strict=True)) == ({("0", True), ("1", False)} if synthetic else set())
    assert new[new.y].s.between(0.8 * 0.6, 0.6).all() and (new[~new.y].s <= 0.4 * 0.8).all()
    assert rows[(rows.g == "1") & rows.y].s.min() / 0.8 > 0.52


@pytest.mark.parametrize("wrapper", [preprocessing.Massaging, preprocessing.FairSampling])
def test_many_small_equal_groups_keep_their_labels(wrapper):
    stream, rows = taught(wrapper, shares=(0.4,) * 300)
    kept = rows[rows.y.to_numpy() == stream.y[rows.t].to_numpy()].t.nunique()
    assert kept / (rows.t.astype(int).max() - len(stream) // 2) > 0.9


def test_a_pipeline_is_wrapped_and_passes_the_group(wrap):
    rng = np.random.default_rng(0)
    model = wrap(StandardScaler() | linear_model.LogisticRegression())
    x = rng.normal(size=1_500)
    assert (
        model.predict_learn_many({"x": x}, x > 0, group=rng.integers(2, size=1_500)) == (x > 0)
    ).mean() > 0.9


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: preprocessing.Reweighing(StandardScaler()), "not a classifier"),
        (lambda: preprocessing.Massaging(Recorder(), chunk_size=0), "chunk_size"),
        (lambda: preprocessing.Massaging(Recorder(), tolerance=2), "tolerance"),
        (
            lambda: preprocessing.FairSampling(Recorder()).learn_one({"s": 0}, "yes", group=None),
            "label is 'yes'",
        ),
        (lambda: preprocessing.Reweighing(Recorder()).learn_one({"s": 0}, True, group=None, w=-1), "w is -1"),
        (lambda: preprocessing.Reweighing(Recorder()).state(), "cannot be saved"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_gaps_on_adult(data):
    adult = load(data, "adult")
    plain, reweighed, massaged = (
        quality(wrapper(learners.FairHoeffdingTree(fairness_weight=0.0)), *adult)
        for wrapper in (lambda model: model, preprocessing.Reweighing, preprocessing.Massaging)
    )
    assert reweighed[1] <= plain[1] * 2 / 3
    assert massaged[1] <= 0.06 and massaged[0] >= plain[0] - 0.03
