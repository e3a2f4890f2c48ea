"""A learner decides alike in its service, exported and served, and can start another service."""

import tomllib

import pytest

from streamfair import learners
from streamfair.catalog.exported import ServedModel
from streamfair.config import load_config
from streamfair.engine import Service
from streamfair.engine.export import export
from streamfair.errors import InputError
from streamfair_connectors.inference import inference_app
from tests.golden.monitors import Monitor
from tests.golden.recorded import FORMAT_1
from tests.serving.applications import (
    FEATURES,
    GROUPS,
    LEARNER,
    OUTPUT,
    applications,
    outputs_of,
    request_of,
    value_at,
)
from tests.support.streams import config_file, lines, run

OWN_SCORE = {"decision": None, "score": {"path": "risk", "favorable_below": -0.75}}


def service_config(folder, n=1_500, fields=(), **tables):
    source = lines(folder / "in.jsonl", applications(n))
    tables = {"groups": GROUPS, "learner": LEARNER} | tables
    return config_file(folder, source, {"id": "id", **dict(fields)}, **tables)


def ask(file, event):
    model = ServedModel.load(file)
    client = inference_app(model, "m").test_client()
    answer = client.post("/v2/models/m/infer", json=request_of([event], model.inputs))
    return outputs_of(answer), answer.json["model_version"]


@pytest.mark.parametrize(
    "options",
    [{}, {"type": "boundary-shift"}, {"preprocess": "massaging"}],
    ids=["default", "by group", "pre-processed"],
)
def test_exported_served_and_in_service_decisions_are_identical(options, tmp_path, sent):
    path = service_config(tmp_path, learner=LEARNER | options, output=OUTPUT)
    config = load_config(path)
    file = tmp_path / "loans.model"
    decisions = set()
    with Service.open(config) as service:
        while service.step():
            pass
        for event in applications(12, seed=1, first=1_500):
            service.checkpoint()
            version = export(config, file)
            lines(tmp_path / "in.jsonl", [event], "a")
            while sent[-1]["id"] != event["id"]:
                service.step()
            record = sent[-1]

            x = {feature: value_at(event, feature) for feature in FEATURES}
            group = "female" if event["applicant"]["title"] == "Ms" else "male"
            exported = learners.load(file).freeze().decide(x, group=group)
            assert (record["favorable"], record["version"]) == (exported.decision, version)
            assert record["score"] == pytest.approx(exported.probability, rel=1e-3)
            assert record["reasons"] == [reason._asdict() for reason in exported.reasons]

            served, served_version = ask(file, event)
            assert (served["decision"], served["probability"]) == (
                [exported.decision],
                [exported.probability],
            )
            assert list(filter(None, served["reasons"])) == [reason.feature for reason in exported.reasons]
            assert served_version == exported.version == version
            decisions.add(exported.decision)
    assert decisions == {True, False}


def test_a_risk_score_and_binned_groups_are_served_as_the_service_reads_them(tmp_path, sent):
    groups = GROUPS | {"debt": {"path": "debt", "bins": [0]}}
    learner = {"type": "boundary-shift", "group": "sex & debt"}
    tables = {"groups": groups, "intersections": [["sex", "debt"]], "learner": learner, "output": OUTPUT}
    path = service_config(tmp_path, 3_000, OWN_SCORE, **tables)
    run(path)
    agree_with_production = set()
    for event in applications(15, seed=2, first=3_000):
        export(load_config(path), tmp_path / "model")
        lines(tmp_path / "in.jsonl", [event], "a")
        run(path)
        served, _ = ask(tmp_path / "model", event)
        assert served["decision"] == [sent[-1]["favorable"]]
        assert served["contributions"][0] == sent[-1]["reasons"][0]["contribution"]
        assert "probability" not in served
        agree_with_production.add(sent[-1]["favorable"] == (event["risk"] < -0.75))
    assert agree_with_production == {True, False}

    model = ServedModel.load(tmp_path / "model")
    for score in (None, "high", 1e300, 10**400):
        with pytest.raises(InputError, match="no usable score"):
            model.decide([{"risk": score, "applicant.sex": "F", "debt": 1}])


@pytest.mark.parametrize(
    "options", [{}, {"type": "fair-tree", "preprocess": "reweighing"}, {"type": "fair-od"}]
)
def test_an_output_changes_no_decision_under_late_labels(options, tmp_path, sent):
    events = list(applications(800))
    labels = lines(tmp_path / "labels.jsonl", [event | {"at": event["at"] + 305} for event in events])
    results = []
    for name, tables in [("quiet", {}), ("sending", {"output": OUTPUT})]:
        tables |= {"groups": GROUPS, "learner": LEARNER | options, "labels": labels | {"time": "at"}}
        path = config_file(tmp_path, lines(tmp_path / "in.jsonl", events), {"id": "id"}, name, **tables)
        results.append(run(path).to_dict()["models"])
    assert results[0] == results[1]
    assert [record["id"] for record in sent] == [event["id"] for event in events]


@pytest.mark.parametrize("name", ["fair-boosting", "boundary-shift-on-score", "disparate-impact-remover"])
def test_a_state_of_format_1_is_exported_and_left_as_it_is(name, tmp_path):
    Monitor(FORMAT_1 / "states" / name, tmp_path).unpack()
    before = (tmp_path / "monitor.state").read_bytes()
    version = export(load_config(tmp_path / "monitor.toml"), tmp_path / "model")
    assert (tmp_path / "monitor.state").read_bytes() == before
    served = ServedModel.load(tmp_path / "model")
    served.warm_up()
    assert served.version == version
    features = tomllib.loads((tmp_path / "monitor.toml").read_text())["learner"].get("features", [])
    assert set(features) <= set(served.inputs)


def test_export_replaces_only_a_model_and_needs_a_trained_learner(tmp_path):
    path = service_config(tmp_path, 0)
    config = load_config(path)
    run(path)
    with pytest.raises(InputError, match="learned no label"):
        export(config, tmp_path / "model")
    for out in (path, config.state_path, tmp_path):
        with pytest.raises(InputError, match="is no model"):
            export(config, out)
    with pytest.raises(InputError, match="learner 'other' was added"):
        export(
            load_config(service_config(tmp_path, 0, learner=LEARNER | {"name": "other"})), tmp_path / "model"
        )


def test_a_warm_start_goes_on_as_the_first_service_does(tmp_path, sent):
    first = service_config(tmp_path, learner=LEARNER | {"min_ratio": 0.8}, output=OUTPUT)
    run(first)
    export(load_config(first), tmp_path / "loans.model")
    later = list(applications(300, seed=3, first=1_500))
    lines(tmp_path / "in.jsonl", later, "a")
    run(first)
    tables = {"groups": GROUPS, "learner": LEARNER | {"start_from": "loans.model"}, "output": OUTPUT}
    second = config_file(tmp_path, lines(tmp_path / "later.jsonl", later), {"id": "id"}, "second", **tables)
    assert run(second).learner.limit.value == 0.8
    assert sent[1_800:] == sent[1_500:1_800]
    (tmp_path / "loans.model").unlink()
    run(second)  # The state has the learner now.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start_from": "absent.model"}, "Cannot read learner.start_from"),
        ({"start_from": "model", "type": "fair-tree"}, "was a FairBoosting and is now a FairHoeffdingTree"),
        ({"start_from": "model", "min_ratio": 0.8}, "min_ratio was 0.9 and is now 0.8"),
        ({"start_from": "model"}, r"features was \['income'\]"),
        ({"monotone": {"income": 1}}, "monotone names 'income', which is not in learner.features"),
        ({"monotone": {"applicant": {"income": 1}}}, "dotted path in quotes"),
    ],
)
def test_a_learner_that_does_not_fit_is_refused_before_any_event(options, message, tmp_path):
    model = learners.FairBoosting()
    model.learn_one({"income": 1.0}, True, group="a")
    model.save(tmp_path / "model")
    with pytest.raises(InputError, match=message):
        run(service_config(tmp_path, 0, learner=LEARNER | options))


def test_a_model_that_was_trained_for_another_attribute_is_refused(tmp_path):
    first = service_config(tmp_path, 300)
    run(first)
    export(load_config(first), tmp_path / "loans.model")
    groups = {"age": {"path": "applicant.age", "bins": [40]}}
    learner = LEARNER | {"group": "age", "start_from": "loans.model"}
    source = lines(tmp_path / "later.jsonl", [])
    second = config_file(tmp_path, source, {"id": "id"}, "second", groups=groups, learner=learner)
    with pytest.raises(InputError, match=r"learner\.group was read from .* and is now read from .*age"):
        run(second)


def test_the_parameters_come_from_toml(tmp_path):
    options = {"selection_rate": 0.2, "min_ratio": 0.8, "monotone": {"applicant.income": 1, "debt": -1}}
    path = service_config(tmp_path, 4_000, learner=LEARNER | options)
    assert run(path).assessment().comparison.change.selection_rate.after == pytest.approx(0.2, abs=0.015)
    export(load_config(path), tmp_path / "model")
    model = learners.load(tmp_path / "model")
    assert (model.min_ratio, model.directions) == (0.8, options["monotone"])
    run(path)  # The stored parameters equal the config's.
