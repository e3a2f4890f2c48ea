"""What every learner promises, whichever interface is used."""

import copy
import decimal
import pickle
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from river import checks, compose, evaluate, linear_model, metrics, preprocessing

from streamfair import datasets, learners
from streamfair.base import encoding
from streamfair.errors import InputError
from streamfair.learners.goal import RATES
from streamfair.state import decode_state, encode_state

MAKERS = [
    learners.FairHoeffdingTree,
    lambda: learners.BoundaryShift(learners.FairBoosting("equal_opportunity")),
    *(
        lambda kind=kind, fairness=fairness: kind(fairness=fairness)
        for kind in (learners.FairBoosting, learners.BoundaryShift, learners.FABBOO)
        for fairness in RATES
    ),
]


def frozen(model):
    return encode_state(model.state())


def messy_rows(rng, n, delay):
    """Rows (x, y, group, origin, w) with mixed and missing values, a late feature, and late labels."""
    rows, waiting = [], []
    for t, (x, y, extras) in enumerate(datasets.AbruptDrift(n, seed=int(rng.integers(100)))):
        x |= {"mixed": [1, 2.5, "a", True, None, np.nan, np.inf][rng.integers(7)], "id": f"u{t}"}
        if t > n // 3:
            x["a late one"] = float(y) + rng.normal()
        if rng.random() < 0.1:
            del x["income"]
        group = [extras["group"], (extras["group"], t % 3), None][rng.choice(3, p=[0.7, 0.2, 0.1])]
        w = [1.0, 0.0, 2.5][rng.choice(3, p=[0.8, 0.1, 0.1])]
        is_late = rng.random() < 0.5
        if is_late and rng.random() < 0.8:
            waiting.append((x, int(y), group, len(rows), w))
        rows.append((x, -1 if is_late else int(y), group, -1, w))
        if len(waiting) > delay:
            rows.append(waiting.pop(0))
    return rows


def one_at_a_time(model, rows):
    decisions, scores = [], []
    for x, y, group, origin, w in rows:
        scores.append(model.score_one(x, group=group))
        decisions.append(decisions[origin] if origin >= 0 else model.predict_one(x, group=group))
        if y < 0:
            model.observe_one(x, decisions[-1], group=group, w=w)
        else:
            model.learn_one(x, y, group=group, decision=decisions[-1] if origin >= 0 else None, w=w)
    return decisions, scores


def in_batches(make, rows, cuts):
    """Each batch goes to a new instance, restored from the stored state of the last."""
    model, decisions, scores = make(), [], []
    for start, stop in zip([0, *cuts], [*cuts, len(rows)], strict=True):
        x, y, group, origin, w = ([row[k] for row in rows[start:stop]] for k in range(5))
        X = {name: [row.get(name) for row in x] for name in {name for row in x for name in row}}
        served = [decisions[at] if 0 <= at < start else -1 for at in origin]
        origin = [at - start if at >= start else -1 for at in origin]
        result = model.step_many(X, y, group=group, served=served, origin=origin, w=w)
        decisions += result[0].tolist()
        scores += result[1].tolist()
        state, model = decode_state(*frozen(model)), make()
        model.restore(state)
    return decisions, scores


@pytest.mark.parametrize("maker", MAKERS)
@settings(max_examples=3)
@given(seed=st.integers(1, 999), delay=st.integers(0, 200), cuts=st.lists(st.integers(0, 1_500), max_size=3))
def test_batches_cut_anywhere_and_restored_equal_single_events(maker, seed, delay, cuts):
    rows = messy_rows(np.random.default_rng(seed), 1_500, delay)
    assert in_batches(maker, rows, sorted(cuts)) == one_at_a_time(maker(), rows)


def test_chunks_of_a_long_batch_change_nothing(make, monkeypatch):
    rows = messy_rows(np.random.default_rng(0), 1_000, 50)
    expected = in_batches(make, rows, [])
    monkeypatch.setattr(encoding, "CHUNK", 97)
    assert in_batches(make, rows, []) == expected


def test_a_foreign_classifier_is_served_alike_in_batches():
    rows = [
        ({"debt": x["debt_ratio"], "income": x.get("income")}, *rest)
        for x, *rest in messy_rows(np.random.default_rng(0), 400, 9)
    ]
    model = learners.BoundaryShift(preprocessing.StandardScaler() | linear_model.LogisticRegression())
    x, y, group, origin, w = map(list, zip(*rows, strict=True))
    decisions, scores = model.clone().step_many(pd.DataFrame(x), y, group=group, origin=origin, w=w)
    assert (decisions.tolist(), scores.tolist()) == one_at_a_time(model, rows)
    assert len(set(scores)) > 300


@pytest.mark.filterwarnings("ignore:.*needs the group")
def test_river_conventions(make):
    checks.check_estimator(make())


def test_river_measures_the_model_and_not_the_compiler(make):
    model = make()
    model.learn_one({"a": 1}, True, group="A")
    assert model._raw_memory_usage < 10 * 2**20


def test_a_pipeline_passes_the_group_on(make):
    model = compose.Discard("commute") | make()
    accuracy = evaluate.progressive_val_score(datasets.AbruptDrift().take(3_000), model, metrics.Accuracy())
    assert accuracy.get() > 0.66
    assert sorted(model[-1].state()["groups"]) == ["A", "B"]


def test_every_kind_of_frame_gives_the_same_scores(make, whole, monkeypatch):
    monkeypatch.setattr(encoding, "CHUNK", 400)
    X, y, group = whole(datasets.AbruptDrift(1_000))
    frame = pd.DataFrame(X).assign(flag=y ^ (X["commute"] > 20), count=np.arange(1_000) % 7)
    frame = frame.astype({"flag": "boolean", "count": "Int64"}).set_axis(np.arange(1_000)[::-1])
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.1)
    table = pa.Table.from_pandas(frame, preserve_index=False)
    rows = [
        (x, int(label), name, -1, 1.0)
        for x, label, name in zip(frame.to_dict("records"), y, group, strict=True)
    ]
    expected = one_at_a_time(make(), rows)[1]
    frames = [
        frame,
        frame.astype(object),
        frame.astype({"district": "category", "count": "category"}),
        pa.concat_tables([table[:300], table[300:]]),
        table.to_pydict(),
        table.drop_columns("district").append_column("district", table["district"].cast(pa.string_view())),
        dict(zip(table.column_names, table.columns, strict=True))
        | {"district": table["district"].dictionary_encode()},
    ]
    for same in frames:
        assert make().step_many(same, y, group=pa.array(group))[1].tolist() == expected


def test_an_array_has_features_named_by_position(make):
    X = np.random.default_rng(0).normal(size=(2_000, 12))
    model = make()
    model.learn_many(X, X[:, 10] > 0, group=None)
    assert [model.predict_one({10: value}, group=None) for value in (-1, 1)] == [False, True]
    assert (
        model.predict_many(X[:50], group=None).tolist()
        == (model.predict_proba_many(X[:50], group=None)[:, 1] > 0.5).tolist()
    )


def test_predicting_changes_no_state(make, whole):
    X, y, group = whole(datasets.AbruptDrift(2_000))
    model = make()
    model.predict_learn_many(X, y, group=group)
    before = frozen(model)
    model.predict_one({"income": 1e9, "new": "thing"}, group="C")
    model.score_one({"district": "nowhere"}, group="A")
    model.predict_many(X | {"new": y}, group=np.where(y, "A", "D"))
    assert frozen(model) == before


def test_a_copy_goes_on_alone(make):
    model, rows = make(), messy_rows(np.random.default_rng(0), 300, 0)
    one_at_a_time(model, rows)
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    expected = one_at_a_time(model, rows)
    assert [one_at_a_time(other, rows) for other in copies] == [expected, expected]


def test_only_the_learners_that_say_so_decide_by_group(make, whole):
    X, y, group = whole(datasets.AbruptDrift(20_000, position=20_000))
    model = make()
    model.predict_learn_many(X, y, group=group)
    as_a, as_b = (model.predict_many(X, group=[name] * len(y)) for name in "AB")
    assert (as_a != as_b).any() == model.uses_group_to_decide
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.predict_one({}, group=None)
        model.predict_one({})
        model.learn_one({}, True)
        model.predict_learn_many({"income": [1]}, [True])
    assert [warning.filename for warning in caught] == [__file__] * (3 if model.uses_group_to_decide else 2)


def test_a_label_is_not_seen_before_its_decision(make):
    rng = np.random.default_rng(0)
    y = rng.random(10_000) < 0.5
    X = {"id": [f"u{i}" for i in range(len(y))], "noise": rng.normal(size=len(y))}
    assert abs((make().predict_learn_many(X, y, group=rng.integers(2, size=len(y))) == y).mean() - 0.5) < 0.02


ODD = st.one_of(
    st.floats(),
    st.integers(-(10**400), 10**400),
    st.text(),
    st.sampled_from(
        [None, pd.NA, pd.NaT, b"x", [1], {"a": 1}, decimal.Decimal("1.5"), "\ud800", "x" * 10_000]
    ),
)


@given(values=st.lists(ODD, min_size=1, max_size=12), w=st.sampled_from([1e-12, 1.0, 1e9]))
@pytest.mark.parametrize("kind", learners.BY_NAME.values())
@settings(max_examples=10)
def test_odd_values_and_weights_give_sound_probabilities(kind, values, w):
    rows = [({"odd": value}, i % 3 % 2, i % 2, -1, w) for i, value in enumerate(values * 30)]
    decisions, scores = one_at_a_time(kind(), rows)
    assert all(0 <= score <= 1 for score in scores)
    assert in_batches(kind, rows, []) == (decisions, scores)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.learn_one({"a": 1}, "deny", group="A"), "'deny'"),
        (lambda m: m.learn_one({"a": 1}, -1, group="A"), "label is -1"),
        (lambda m: m.learn_one({"a": 1}, True, group="A", w=np.nan), "w is nan"),
        (lambda m: m.observe_one({"a": 1}, "approve", group="A"), "'approve'"),
        (lambda m: m.predict_learn_many({"a": [1, 2]}, ["approve", "deny"], group=None), "'approve'"),
        (lambda m: m.predict_learn_many({"a": [1, 2]}, np.array([1, -1]), group=None), "label is -1"),
        (lambda m: m.predict_learn_many({"a": [1, 2]}, [True], group=None), "one value for each row"),
        (lambda m: m.predict_learn_many(pd.Series([1, 2]), [1, 0], group=None), "Pass a frame"),
        (lambda m: m.step_many({"a": [1, 2]}, [1, 0], group=None, origin=[-1, 1]), "earlier row"),
        (lambda m: m.step_many({"a": [1, 2]}, [1, 0], group=None, w=[1, -1]), "weight"),
        (lambda m: m.learn_one(dict.fromkeys(range(1_001), 1), True, group="A"), "at most 1,000 features"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(make, call, message):
    model = make()
    with pytest.raises(InputError, match=message):
        call(model)
    assert frozen(model) == frozen(make())


@pytest.mark.parametrize(
    "build",
    [
        lambda: learners.FairBoosting("parity"),
        lambda: learners.FairBoosting(objective="f1"),
        lambda: learners.FairBoosting(tolerance=-0.1),
        lambda: learners.FairHoeffdingTree(fairness_weight=np.nan),
        lambda: learners.FairHoeffdingTree(max_leaves=0),
        lambda: learners.FABBOO(n_models=2.5),
        lambda: learners.BoundaryShift(cutoff="high"),
    ],
)
def test_a_bad_parameter_is_refused_with_the_choices(build):
    with pytest.raises(InputError, match="Choose"):
        build()


def test_the_state_stops_growing_whatever_the_groups_and_categories(make):
    model, rng, sizes = make(), np.random.default_rng(0), set()
    for start in range(0, 60_000, 20_000):
        ids = np.arange(start, start + 20_000)
        model.predict_learn_many({"id": ids.astype(str), "time": ids}, rng.random(20_000) < 0.3, group=ids)
        outline, buffers = frozen(model)
        sizes.add(len(outline) + sum(map(len, buffers)))
    assert len(sizes) == 1
    assert len(model.state()["groups"]) == 1_000
