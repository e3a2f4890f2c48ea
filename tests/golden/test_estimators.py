"""Estimators that 0.1.0 saved give the same answers, and learn on to the same answers."""

import inspect
import json
from itertools import cycle, islice

import numpy as np
import pyarrow as pa
import pytest

from streamfair import anomaly, learners, preprocessing
from streamfair._columns.values import canonical_key, display_text
from streamfair.anomaly import inputs
from streamfair.base import registry
from streamfair.base.encoding import number, numbers
from streamfair.base.storage import Stored
from tests.golden.estimators import ESTIMATORS, answer, events_of, learn, results_of
from tests.golden.recorded import FORMAT_1, assert_holds, read

CASES = read(ESTIMATORS / "cases.json.gz")
KNOWN = json.loads((FORMAT_1 / "known_answers.json").read_text())


def check(name):
    case = CASES[name]
    assert_holds(results_of(name, events_of(case["events"]), case["served"]), case["results"])


def check_answers(model, name, stage="loaded"):
    probes = events_of(CASES[name]["events"])["probes"]
    assert_holds([answer(model, x, group) for x, _, group in probes], CASES[name]["results"][stage])


def replace_class(monkeypatch, estimator_id, kind):
    """Have an id stand for a class that lies in another module."""
    monkeypatch.setattr(registry, "Elsewhere", kind, raising=False)
    monkeypatch.setitem(registry.BUILT_IN, estimator_id, "streamfair.base.registry:Elsewhere")


@pytest.mark.parametrize("name", CASES)
def test_a_saved_estimator_goes_on_as_it_would_have(name):
    check(name)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case["served"]])
def test_it_still_does_once_saved_in_todays_format(name, tmp_path):
    learners.load(ESTIMATORS / f"{name}.model").save(tmp_path / "model")
    model = learners.load(tmp_path / "model")
    check_answers(model, name)
    learn(model, events_of(CASES[name]["events"])["more"])
    check_answers(model, name, "continued")


@pytest.mark.parametrize("name", ["fair-boosting", "boundary-shift", "boundary-shift-on-score"])
def test_it_is_frozen_as_it_stands_until_it_has_an_average(name):
    model = learners.load(ESTIMATORS / f"{name}.model")
    events = events_of(CASES[name]["events"])
    probes = [(x, group) for x, _, group in events["probes"] if x.keys() == model.schema.keys()]

    def share_alike():
        predictor = model.freeze()
        return np.mean(
            [predictor.predict_one(x, group=g) == model.predict_one(x, group=g) for x, g in probes]
        )

    assert share_alike() == 1
    learn(model, islice(cycle(events["more"]), 6_000))
    assert share_alike() > 0.85


def test_it_keeps_its_reading_of_text_inside_a_new_wrapper(tmp_path):
    old = learners.load(ESTIMATORS / "fair-tree-tuned.model")
    preprocessing.Reweighing(learners.BoundaryShift(old)).save(tmp_path / "model")
    check_answers(learners.load(tmp_path / "model").classifier.classifier, "fair-tree-tuned")


def test_categories_keep_their_codes():
    texts = [case["text"] for case in KNOWN["category"]]
    codes = [float.fromhex(case["code"]) for case in KNOWN["category"]]
    assert [number(text, literal=True) for text in texts] == codes
    assert numbers(pa.array(texts), literal=True).tolist() == codes
    assert numbers(pa.array(["SALARIED", " Salaried"])).tolist() == [codes[texts.index("salaried")]] * 2


@pytest.mark.parametrize(("key", "function"), [("spelling", display_text), ("identity", canonical_key)])
def test_values_fold_as_they_did(key, function):
    assert [function(case["value"]) for case in KNOWN[key]] == [case[key] for case in KNOWN[key]]


def test_every_public_estimator_has_an_id():
    public = [
        getattr(package, name) for package in (learners, preprocessing, anomaly) for name in package.__all__
    ]
    estimators = {kind for kind in public if inspect.isclass(kind) and issubclass(kind, Stored)}
    assert estimators - {learners.Learner} == set(map(registry.class_of, registry.BUILT_IN))


@pytest.mark.parametrize("name", ["fair-tree-tuned", "boundary-shift-around-tree", "massaging"])
def test_a_class_may_move_be_renamed_and_gain_a_parameter(name, monkeypatch, tmp_path):
    class Renamed(learners.FairHoeffdingTree):
        def __init__(self, explain=False, fairness_weight=9.0, max_depth=1, max_leaves=2):
            super().__init__(fairness_weight=fairness_weight, max_depth=max_depth, max_leaves=max_leaves)
            self.explain = explain

    replace_class(monkeypatch, "fair-tree", Renamed)
    model = learners.load(ESTIMATORS / f"{name}.model")
    assert getattr(model, "classifier", model).explain is False
    check_answers(model, name)


def test_a_record_may_gain_a_field_and_change_their_order(monkeypatch):
    fields = [(name, inputs.INPUT[name]) for name in reversed(inputs.INPUT.names)]
    monkeypatch.setattr(inputs, "INPUT", np.dtype([("added", "f8"), *fields]))
    restored = learners.load(ESTIMATORS / "fair-od.model").state()["inputs"]
    monkeypatch.undo()
    expected = learners.load(ESTIMATORS / "fair-od.model").state()["inputs"]
    assert not restored["added"].any()
    for name in expected.dtype.names:
        np.testing.assert_array_equal(restored[name], expected[name])
