import os
import zipfile

import numpy as np
import pytest
from river import linear_model

from streamfair import datasets, learners
from streamfair.base import registry
from streamfair.errors import InputError
from streamfair.state import FORMAT, decode_state, encode_state


@pytest.fixture
def trained(make, whole):
    X, y, group = whole(datasets.AbruptDrift(5_000))
    model = make()
    model.predict_learn_many(X, y, group=[(name, ("nested", i % 2)) for i, name in enumerate(group)])
    return model


def test_a_loaded_model_is_the_saved_one(trained, tmp_path):
    trained.save(tmp_path / "model")
    loaded = learners.load(tmp_path / "model")
    assert (repr(loaded), encode_state(loaded.state())) == (repr(trained), encode_state(trained.state()))
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o600]


def test_the_state_holds_no_category_text(trained):
    outline, buffers = encode_state(trained.state())
    assert b"salaried" not in b"".join([outline, *buffers])


def test_a_wrapped_learner_keeps_its_parameters(tmp_path):
    model = learners.BoundaryShift(learners.FairHoeffdingTree(0.25, max_leaves=7), tolerance=0.1)
    model.save(tmp_path / "model")
    assert repr(learners.load(tmp_path / "model")) == repr(model)


def test_a_foreign_classifier_is_refused_by_name(tmp_path):
    with pytest.raises(InputError, match="LogisticRegression is not one of streamfair's"):
        learners.BoundaryShift(linear_model.LogisticRegression()).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_subclass_is_saved_once_it_is_registered(tmp_path, monkeypatch):
    class Cautious(learners.FairHoeffdingTree):
        def __init__(self, margin=0.1):
            super().__init__()
            self.margin = margin

    monkeypatch.setattr(registry, "_registered", {})
    with pytest.raises(InputError, match=r"register\('your-id', Cautious\)"):
        Cautious().save(tmp_path / "model")
    registry.register("acme.cautious", Cautious)
    Cautious(0.3).save(tmp_path / "model")
    loaded = learners.load(tmp_path / "model")
    assert (type(loaded), loaded.margin) == (Cautious, 0.3)
    monkeypatch.setattr(registry, "_registered", {})
    with pytest.raises(InputError, match=r"register\('acme.cautious', YourClass\)"):
        learners.load(tmp_path / "model")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    learners.FairHoeffdingTree(0.5).save(tmp_path / "model")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        learners.FairHoeffdingTree(2).save(tmp_path / "model")
    assert [learners.load(path).fairness_weight for path in tmp_path.iterdir()] == [0.5]


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-40], lambda b: b[:60] + b"????" + b[64:]])
def test_a_damaged_file_is_refused(tmp_path, damage):
    path = tmp_path / "model"
    learners.FairBoosting().save(path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match="damaged"):
        learners.load(path)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ({"format": FORMAT + 1}, "newer streamfair"),
        ({"format": 1, "model": {"package": "errors", "class": "RunError"}, "state": {}}, "not hold a model"),
        ({"format": FORMAT, "estimator": {"id": "os:system"}}, "no estimator 'os:system'"),
    ],
)
def test_another_format_or_class_is_refused(tmp_path, saved, message):
    with zipfile.ZipFile(tmp_path / "model", "w") as archive:
        archive.writestr("0", encode_state(saved)[0])
    with pytest.raises(InputError, match=message):
        learners.load(tmp_path / "model")


@pytest.mark.parametrize(
    ("array", "field", "value"),
    [("nodes", "child", 9_999), ("nodes", "child", 1), ("nodes", "feature", 6), ("features", "slots", 32)],
)
def test_an_index_out_of_range_is_refused(whole, array, field, value):
    X, y, group = whole(datasets.AbruptDrift(5_000))
    model = learners.FairHoeffdingTree()
    model.predict_learn_many(X, y, group=group)
    state = decode_state(*encode_state(model.state()))
    state["arrays"][array][field] = value
    with pytest.raises(InputError, match="damaged"):
        model.clone().restore(state)


@pytest.mark.parametrize(
    ("array", "field", "value"),
    [("nodes", "child", 9_999), ("summary", "newest", 8), ("summary", "members", 9)],
)
def test_an_index_out_of_range_in_the_average_is_refused(array, field, value):
    state = learners.FairBoosting().state()
    state["average"][array][field] = value
    with pytest.raises(InputError, match="damaged"):
        learners.FairBoosting().restore(state)


def test_an_array_of_another_shape_is_refused():
    state = learners.FairBoosting().state()
    state["arrays"]["losses"] = np.zeros(2)
    with pytest.raises(InputError, match="'losses'"):
        learners.FairBoosting().restore(state)
