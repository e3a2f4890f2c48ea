"""`streamfair serve` speaks the Open Inference Protocol, and refuses what does not fit."""

import json
import re
import subprocess

import numpy as np
import pytest

from streamfair import anomaly, learners
from streamfair.catalog.exported import ServedModel
from streamfair.errors import InputError
from streamfair_connectors.inference import inference_app
from streamfair_connectors.inference.requests import MAX_BYTES, MAX_ROWS
from tests.serving.applications import outputs_of
from tests.support.streams import COMMAND

INFER = "/v2/models/loans/infer"
ROWS = [{"income": 2.0, "job": "clerk"}, {"income": -2.0, "job": " COOK"}, {"income": np.nan, "job": "cook"}]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    rng = np.random.default_rng(0)
    income = rng.normal(size=3_000)
    job = rng.choice(["clerk", "cook"], 3_000)
    model = learners.FairBoosting()
    repaid = income + (job == "clerk") + rng.normal(size=3_000) > 0.5
    model.learn_many({"income": income, "job": job}, repaid, group=rng.integers(2, size=3_000))
    path = tmp_path_factory.mktemp("models") / "loans.model"
    model.save(path)
    return path


@pytest.fixture(scope="module")
def client(file):
    return inference_app(ServedModel.load(file), "loans").test_client()


def tensor(name, data, shape=None, datatype="FP64", **more):
    return {"name": name, "shape": shape or [len(data)], "datatype": datatype, "data": data} | more


JOB = tensor("job", ["cook"], datatype="BYTES")


def test_a_public_client_gets_the_frozen_models_answers(file):
    triton = pytest.importorskip("tritonclient.http")
    expected = list(map(learners.load(file).freeze().decide, ROWS))
    command = [*COMMAND, "serve", str(file), "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            serving = next(line for line in server.stderr if "Compiling kernel" not in line)
            address = re.search(r"http://([^/]+)/", serving)[1]
            client = triton.InferenceServerClient(address)
            assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("loans")
            assert not client.is_model_ready("other")
            assert client.get_server_metadata()["name"] == "streamfair"
            metadata = client.get_model_metadata("loans")
            assert metadata["versions"] == [expected[0].version]
            for binary in (False, True):
                inputs = []
                for own in metadata["inputs"]:
                    values = np.array(
                        [row[own["name"]] for row in ROWS], object if own["name"] == "job" else float
                    )
                    inputs.append(triton.InferInput(own["name"], [len(ROWS)], own["datatype"]))
                    inputs[-1].set_data_from_numpy(values, binary_data=binary)
                answer = client.infer("loans", inputs, model_version=expected[0].version, request_id="r1")
                assert answer.get_response()["id"] == "r1"
                assert answer.as_numpy("decision").tolist() == [own.decision for own in expected]
                assert answer.as_numpy("probability").tolist() == [own.probability for own in expected]
                assert answer.as_numpy("reasons")[:, 0].tolist() == [
                    own.reasons[0].feature for own in expected
                ]
            with pytest.raises(triton.InferenceServerException, match="lacks 'job'"):
                client.infer("loans", inputs[:1])
            client.close()
        finally:
            server.terminate()
    assert server.returncode == 0


def test_flat_nested_and_whole_row_tensors_mean_the_same(file, client):
    flat = [tensor("income", [2, -2]), tensor("job", ["clerk", "cook"], datatype="BYTES")]
    nested = [tensor("income", [[2], [-2]], [2, 1]), tensor("job", ["clerk", "cook"], [2, 1], "BYTES")]
    expected = outputs_of(client.post(INFER, json={"inputs": flat}))
    assert expected["decision"] == [True, False]
    assert outputs_of(client.post(INFER, json={"inputs": nested})) == expected
    by_rows = inference_app(ServedModel.load(file), "loans", ["job", "income"]).test_client()
    for data in ([["clerk", "2"], ["cook", "-2"]], ["clerk", 2, "cook", -2]):
        assert (
            outputs_of(by_rows.post(INFER, json={"inputs": [tensor("x", data, [2, 2], "BYTES")]})) == expected
        )
    chosen = client.post(INFER, json={"inputs": flat, "outputs": [{"name": "decision"}]})
    assert outputs_of(chosen) == {"decision": [True, False]}
    assert outputs_of(client.post(INFER, json={"inputs": [tensor("income", [], [0])]}))["decision"] == []


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ("{", 400, "not valid JSON"),
        ("[" * 100_000, 400, "not valid JSON"),
        ({"instances": [[1]]}, 400, "no inference request"),
        ({"inputs": [tensor("income", [1], [-1]), JOB]}, 400, "no inference request"),
        ({"inputs": [tensor("income", [1, 2], [1]), JOB]}, 400, "fit its shape"),
        ({"inputs": [tensor("income", [1, 2]), JOB]}, 400, "as many rows"),
        ({"inputs": [tensor("income", [{"a": 1}]), JOB]}, 400, "must be numbers"),
        ({"inputs": [tensor("income", [1]), tensor("job", ["\ud800"])]}, 400, "valid text"),
        ({"inputs": [tensor("income", [1]), tensor("income", [1]), JOB]}, 400, "same name"),
        ({"inputs": [tensor("x", [1, 2], [1, 2])]}, 400, "--columns"),
        ({"inputs": [tensor("Income", [1]), JOB]}, 400, "no input 'Income'"),
        ({"inputs": [tensor("income", ["plenty"]), JOB]}, 400, "Row 0: 'income' is not a number"),
        ({"inputs": [tensor("income", [None]), tensor("job", [""])]}, 400, "Every feature"),
        ({"inputs": [tensor("income", [1]), JOB], "outputs": [{"name": "y"}]}, 400, "no such output"),
        (
            {"inputs": [tensor("income", None, [1], parameters={"binary_data_size": 8}), JOB]},
            400,
            "not as long",
        ),
        ({"inputs": [tensor("income", [1], [MAX_ROWS + 1])]}, 413, "10,000 rows"),
        (" " * (MAX_BYTES + 1), 413, "bytes"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_request_that_does_not_fit_is_refused_with_the_cause(client, body, status, message):
    answer = client.post(INFER, data=body if isinstance(body, str) else json.dumps(body))
    assert answer.status_code == status
    assert message in answer.json["error"]
    assert "plenty" not in answer.text


@pytest.mark.parametrize("path", ["/v2/models/other", "/v2/models/loans/versions/1/ready"])
def test_another_model_or_version_is_not_found(client, path):
    answer = client.get(path)
    assert answer.status_code == 404
    assert "no such model" in answer.json["error"]


def test_a_model_that_decides_by_group_is_not_asked_without_one(tmp_path):
    learners.BoundaryShift(cutoff=0).save(tmp_path / "model")
    client = inference_app(ServedModel.load(tmp_path / "model"), "loans").test_client()
    assert "decides by group" in client.post(INFER, json={"inputs": [tensor("score", [1])]}).json["error"]


def test_a_file_that_cannot_be_served_is_refused(tmp_path):
    anomaly.FairOD().save(tmp_path / "detector")
    learners.FairBoosting().save(tmp_path / "untrained")
    (tmp_path / "text").write_text("no model")
    causes = {
        "detector": "cannot be served",
        "untrained": "not learned",
        "text": "damaged",
        "absent": "Cannot read",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            ServedModel.load(tmp_path / name)
