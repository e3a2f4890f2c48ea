"""Lists of rows, KServe's log and Debezium's changes, from files."""

import json
import random

import numpy as np
import pytest

from streamfair.config import load_config
from streamfair.engine import Service
from streamfair.engine.upkeep import forget
from streamfair.errors import InputError
from streamfair.events import Records
from tests.support.streams import FIELDS, cells, config_file, lines, loans, naive, run

EVENTS = list(loans(600))
BATCHES = [EVENTS[start : start + 6] for start in range(0, 600, 6)]
PAIRED = {
    "time": None,
    "label": {"path": "request.repaid", "favorable": True},
    "decision": {"path": "response.predictions", "favorable": 1},
}
SEX = {"sex": {"path": "request.sex"}}


def test_each_item_of_a_list_is_a_row_and_is_accounted_for(tmp_path):
    records = [{"batch": i, "applications": batch} for i, batch in enumerate(BATCHES)]
    odd = [{"applications": []}, {"other": 1}, "{oops", {"applications": [7, {}]}, records[3]]
    source = lines(tmp_path / "loans.jsonl", records + odd)
    result = run(config_file(tmp_path, source, {"rows": "applications", "id": "@record.batch"})).to_dict()
    assert cells(result) == naive(EVENTS) and result["events"]["duplicate"] == 6
    reasons = ("no_rows", "missing_rows", "malformed", "wrong_type", "missing_decision")
    assert result["reasons"] == dict.fromkeys(reasons, 1)


def test_a_path_that_takes_one_item_of_several_is_called_out(tmp_path):
    source = lines(tmp_path / "loans.jsonl", [{"all": batch} for batch in BATCHES])
    fields = {"time": None, "label": None, "decision": FIELDS["decision"] | {"path": "all.0.outcome.status"}}
    path = config_file(tmp_path, source, fields, groups={"sex": {"path": "all.0.applicant.sex"}})
    with Service.open(load_config(path), follow=False) as service:
        service.run()
        assert "holds up to 6 items" in service.mappers["source"].partial_lists["all"]


def halves(batches):
    for number, batch in enumerate(batches):
        rows = [[e["applicant"]["person"], e["applicant"]["sex"], e["repaid"]] for e in batch]
        answers = [int(e["outcome"]["status"] == "approved") for e in batch]
        for side, data in (("request", {"instances": rows}), ("response", {"predictions": answers})):
            kind = f"org.kubeflow.serving.inference.{side}"
            yield {"specversion": "1.0", "id": f"call-{number}", "type": kind, "data": data}


def kserve(folder, events, mode="w", **fields):
    source = lines(folder / "log.jsonl", events, mode) | {
        "format": "kserve",
        "columns": ["who", "sex", "repaid"],
    }
    return config_file(folder, source, PAIRED | fields, groups=SEX)


def test_halves_meet_in_any_order_across_restarts_and_count_once(tmp_path):
    log = list(halves(BATCHES))
    log += log[:10] + [event | {"component": "transformer"} for event in log[:4]]
    random.Random(0).shuffle(log)
    for start in range(0, len(log), 60):
        result = run(kserve(tmp_path, log[start : start + 60], "a")).to_dict()
    assert cells(result) == naive(EVENTS) and result["reasons"] == {"filtered": 4}


def test_an_audit_counts_the_halves_that_never_met(tmp_path):
    log = list(halves(BATCHES))
    log[5]["data"]["predictions"].pop()
    with Service.open(load_config(kserve(tmp_path, log[1:3] + log[4:])), audit=True) as audit:
        result = audit.run().to_dict()
    assert result["reasons"] == {"no_response": 6, "no_request": 6, "unequal_rows": 5}
    assert cells(result) == naive(EVENTS[18:])


def test_a_forgotten_person_leaves_a_request_that_still_waits(tmp_path):
    request, response = halves(BATCHES[:1])
    run(path := kserve(tmp_path, [request], person="request.who"))
    forget(load_config(path), "person-1")
    assert not any(b"person-1" in file.read_bytes() for file in tmp_path.glob("loans.state*"))
    result = run(kserve(tmp_path, [response], "a", person="request.who")).to_dict()
    assert (result["events"]["counted"], result["reasons"]) == (4, {"forgotten": 2})


def test_a_path_must_say_which_half_holds_it(tmp_path):
    with pytest.raises(InputError, match=r"Begin the path 'who' with request\."):
        load_config(kserve(tmp_path, [], person="who"))


def test_changes_snapshots_and_deletes_leave_each_row_counted_once(tmp_path):
    def change(op, row):
        return {"before": None, "after": row, "op": op, "source": {}}

    appeals = [event | {"outcome": {"status": "approved"}} for event in EVENTS[::5]]
    unavailable = {"sex": "__debezium_unavailable_value"}
    final = list({event["id"]: event for event in EVENTS + appeals}.values())
    log = [change("c", event) for event in EVENTS]
    log += [{"schema": {}, "payload": change("u", event | {"applicant": unavailable})} for event in appeals]
    log += [change("d", None), "null", *(change("r", event) for event in final)]
    for event in log:  # A table's columns are flat.
        row = (event.get("payload", event)["after"] if isinstance(event, dict) else None) or {"applicant": {}}
        row["sex"] = row["applicant"].get("sex")
    source = lines(tmp_path / "log.jsonl", log) | {"format": "debezium"}
    result = run(config_file(tmp_path, source, {"id": "id"}, groups={"sex": {"path": "sex"}})).to_dict()
    assert cells(result) == naive(final)
    assert (result["events"]["counted"], result["reasons"]) == (600, {"tombstone": 1, "deleted": 1})


@pytest.mark.parametrize("id_path", [None, "@key.id", "id"])
@pytest.mark.parametrize("order", ["delete first", "create first", "flattened"])
def test_a_changed_key_is_known_by_its_headers_in_any_order(tmp_path, id_path, order):
    def record(op, row, header=None, other=None):
        value = {"op": op, "before": None, "after": row, "source": {"table": "loans"}}
        if op == "d":
            value |= {"before": {"id": row["id"]}, "after": None}
        headers = [(f"__debezium.{header}", json.dumps({"id": other}).encode())] if header else []
        return json.dumps(row if order == "flattened" else value), json.dumps({"id": row["id"]}), headers

    records = [record("c", row) for row in EVENTS]
    for row in EVENTS[::5]:
        new = row | {"id": f"new-{row['id']}"}
        pair = [record("d", row, "newkey", new["id"]), record("c", new, "oldkey", row["id"])]
        records += {"delete first": pair, "create first": pair[::-1], "flattened": pair[1:]}[order]
    values, keys, headers = map(list, zip(*records, strict=True))
    batch = Records(np.zeros(len(keys), int), np.arange(len(keys)), values, keys=keys, headers=headers)
    source = {"type": "http", "format": "debezium"}
    with Service.open(load_config(config_file(tmp_path, source, {"id": id_path}))) as service:
        service._pipeline.process({"source": service.mappers["source"](batch)})
        service.checkpoint()
        result = service.snapshot.to_dict()
    assert cells(result) == naive(EVENTS)
    assert (result["events"]["counted"], result["reasons"]) == (600, {"key_changed": 120})
