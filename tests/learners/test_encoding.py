"""Estimators read features as the engine does, groups as a monitor does, and columns of any shape."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from streamfair import Monitor, anomaly, learners, preprocessing
from streamfair._columns.features import RESERVED_WORDS, read_feature
from streamfair.base.categories import CATEGORY, category_code
from streamfair.base.encoding import number, numbers
from streamfair.base.groups import Groups
from streamfair.errors import InputError
from streamfair.events import values
from streamfair.state import encode_state

WORDS = [
    *sorted(RESERVED_WORDS),
    "None",
    "NA",
    "3.5",
    "1e999",
    "1_000",
    "25-34",
    "nan(1)",
    "x" * 201,
    "Straße",
]
TEXTS = st.one_of(
    st.text(max_size=30),
    st.text("019+-.eE_ \t", max_size=5),
    st.text("@AZ[`az{ 1\x1f\x7f", max_size=20),
    st.sampled_from(WORDS).flatmap(lambda word: st.sampled_from([word, word.upper(), f" {word}"])),
)


@pytest.mark.parametrize("literal", [False, True])
@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view()], ids=str)
@given(texts=st.lists(st.none() | TEXTS), skip=st.integers(0, 3))
@example(texts=["", None, ""], skip=0)
def test_a_text_has_one_code_alone_and_in_any_column(kind, literal, texts, skip):
    column = pa.array(texts, kind)
    for same in (column[skip:], pa.chunked_array([column[:2], column[2:]])[skip:], texts[skip:]):
        np.testing.assert_array_equal(
            numbers(same, literal), [number(text, literal) for text in texts[skip:]]
        )


@settings(max_examples=200)
@given(texts=st.lists(TEXTS, min_size=1, max_size=5))
@example(texts=WORDS)
@example(texts=[word.upper() for word in WORDS])
def test_the_quick_paths_read_text_as_its_definition_does(texts):
    read = [read_feature(text) for text in texts]
    expected = np.array([category_code(value) if isinstance(value, str) else value for value in read], float)
    np.testing.assert_array_equal([number(text) for text in texts], expected)
    np.testing.assert_array_equal(numbers(pa.array(texts)), expected)


def test_python_reads_a_value_as_the_engine_does():
    column = ["Salaried", " salaried ", "3.5", "TRUE", "n/a", "", "inf", "Zürich", 7, 2.5, False, None]
    amounts, categories = values.feature(column)
    coded = [np.nan if name is None else category_code(name) for name in categories.to_pylist()]
    np.testing.assert_array_equal(numbers(column), np.where(np.isnan(amounts), coded, amounts))


def test_similar_texts_get_distinct_and_evenly_spread_codes():
    texts = [
        f"{prefix}{i}{suffix}"
        for prefix, suffix in (("", ""), ("customer-", ""), ("", "@example.org"))
        for i in range(33_000)
    ]
    shares = numbers(pa.array(texts), literal=True) / CATEGORY - 1
    assert len(set(shares)) > len(texts) - 10
    assert np.histogram(shares, 32, (0, 1))[0].std() < 2 * np.sqrt(len(texts) / 32)


def test_a_missing_group_is_no_group():
    column = ["A", None, np.nan, ("A", None), "B", "A", ("A", "x"), ("a ", "X"), "A & x", ("A", "unknown")]
    assert Groups().codes(column, admit=True).tolist() == [0, -1, -1, -1, 1, 0, 2, 2, 2, -1]


@pytest.mark.parametrize("declared", [[], ["Unknown"]])
def test_a_learner_mitigates_between_the_groups_that_a_monitor_compares(declared, tmp_path):
    group = ["Female", "female ", "male", "", "Unknown", "n/a", "Prefer not to say", "MALE"] * 40
    monitor = Monitor(["sex"], declared={"sex": declared})
    monitor.update_many(decision=np.ones(len(group), bool), groups={"sex": group})
    model = learners.BoundaryShift(cutoff=0.5)
    model.declare_groups(declared)
    model.clone().save(tmp_path / "model")
    model = learners.load(tmp_path / "model")
    model.predict_learn_many({"score": np.linspace(0, 1, len(group))}, None, group=group)
    assert set(model.boundaries) == {"Female", "male", *declared}
    assert set(model.boundaries) == set(monitor.snapshot().to_dict()["attributes"]["sex"]["groups"])


def test_a_declared_group_reaches_every_estimator_inside():
    model = preprocessing.Massaging(preprocessing.DisparateImpactRemover() | learners.FairHoeffdingTree())
    model.declare_groups("NA")
    model.learn_many({"x": np.arange(90.0)}, np.arange(90) % 2, group=["EU", "NA", "n/a"] * 30)
    state = model.state()
    for part in (state, state["classifier"]["remover"], state["classifier"]["classifier"]):
        assert part["groups"] == ["EU", "NA"]


MAKERS = {
    "learner": learners.FairHoeffdingTree,
    "reweighing": lambda: preprocessing.Reweighing(learners.FairHoeffdingTree()),
    "massaging": lambda: preprocessing.Massaging(learners.FairHoeffdingTree()),
    "repaired": lambda: preprocessing.DisparateImpactRemover() | learners.FairHoeffdingTree(),
    "detector": anomaly.FairOD,
}
TABLE = pd.DataFrame({"age": np.arange(80.0), "y": np.arange(80) % 3 == 0, "g": ["a", "b"] * 40, "w": 2.0})


@pytest.mark.parametrize("maker", MAKERS.values(), ids=MAKERS)
@pytest.mark.parametrize("shape", [lambda name: TABLE[[name]], lambda name: TABLE[[name]].to_numpy()])
def test_a_table_of_one_column_is_that_column(maker, shape):
    def learned(column):
        model = maker()
        model.step_many({"age": column("age")}, column("y"), group=column("g"), w=column("w"))
        return encode_state(model.state())

    assert learned(shape) == learned(TABLE.__getitem__)


@pytest.mark.parametrize("maker", MAKERS.values(), ids=MAKERS)
def test_series_in_different_orders_are_refused(maker):
    with pytest.raises(InputError, match="different orders"):
        maker().step_many(TABLE[["age"]], TABLE.y, group=TABLE.g[::-1])


@pytest.mark.parametrize("method", ["learn_many", "predict_learn_many"])
def test_labels_in_another_order_are_refused(method):
    with pytest.raises(InputError, match="different orders"):
        getattr(learners.FairHoeffdingTree(), method)(TABLE[["age"]], TABLE.y[::-1], group=None)


def test_bands_from_cut_are_groups_and_categories_that_can_be_saved(tmp_path):
    bands = pd.cut(TABLE.age, [-1, 40, 99])
    np.testing.assert_array_equal(numbers(bands), [number(band) for band in bands])
    model = learners.BoundaryShift(cutoff=40)
    model.predict_learn_many(TABLE[["age"]], None, group=bands)
    model.save(tmp_path / "model")
    loaded = learners.load(tmp_path / "model")
    assert list(loaded.boundaries) == ["(-1, 40]", "(40, 99]"]
    pd.testing.assert_frame_equal(
        *(own.predict_proba_many(TABLE[["age"]], group=bands) for own in (model, loaded))
    )


def test_predictions_keep_a_frames_index():
    X = TABLE[["age"]][::-1]
    model = learners.FairHoeffdingTree()
    assert model.predict_many(X).index.equals(X.index)
    assert model.predict_proba_many(X)[True].index.equals(X.index)
