"""`init`, `check` and `audit` on files of each shape, and what a service shows of revisions and halves."""

import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

import streamfair
from streamfair.config import load_config
from streamfair.errors import InputError
from streamfair.offline.check import check
from streamfair.offline.draft import draft_config
from streamfair_connectors.prometheus import exposition
from tests.support import feeds
from tests.support.streams import cells, config_file, lines, run

FRAME = feeds.applications(600)
FLAT = {"time": None, "label": None}
KSERVE = feeds.kserve(FRAME, binary_share=0)


def source_of(folder, records, mode="w"):
    return lines(folder / "log.jsonl", [own.value for own in records if own.value is not None], mode)


def configured(folder, source, decision, group, **fields):
    fields = FLAT | {"decision": {"path": decision, "favorable": True}} | fields
    return config_file(folder, source, fields, groups={"sex": {"path": group}})


def verdict(path):
    checked = check(load_config(path), 5_000)
    checked.raise_on_mistakes()
    return checked.verdict


def series(snapshot, name):
    families = text_string_to_metric_families(exposition(snapshot).decode())
    samples = [own for family in families for own in family.samples if own.name == f"streamfair_{name}"]
    return {(own.labels.get("group"), own.labels.get("decision")): own.value for own in samples if own.value}


@pytest.mark.parametrize(
    ("records", "more", "truth"),
    [
        (feeds.rows(FRAME), {}, FRAME),
        (KSERVE, {}, FRAME),
        (feeds.kserve(FRAME, feeds.kserve_v1, binary_share=0), {"columns": ["income", "sex"]}, FRAME),
        (feeds.debezium(FRAME), {}, feeds.appealed(FRAME)),
    ],
)
def test_a_draft_of_a_file_needs_only_the_favorable_value(tmp_path, records, more, truth):
    draft = draft_config("loans", source_of(tmp_path, records) | more)
    path = tmp_path / "loans.toml"
    path.write_text(draft.replace("favorable = [], unfavorable = []", "favorable = true", 1))
    assert verdict(path) == "The config works."
    assert cells(run(path).to_dict()) == feeds.oracle(truth)


@pytest.mark.parametrize(
    ("records", "decision", "group", "cause"),
    [
        (feeds.rows(FRAME), "approved", "sex", 'rows = "applications"'),
        (feeds.rows(FRAME), "applications.0.approved", "applications.0.sex", "list of several"),
        (KSERVE, "data.outputs.0.data.0", "data.inputs.1.data.0", 'format = "kserve"'),
        (feeds.debezium(FRAME), "payload.after.approved", "payload.after.sex", 'format = "debezium"'),
    ],
)
def test_check_fails_a_config_that_reads_a_feed_as_plain_events(tmp_path, records, decision, group, cause):
    with pytest.raises(InputError, match=cause):
        verdict(configured(tmp_path, source_of(tmp_path, records), decision, group))


def test_the_first_of_several_applicants_is_a_doubt_in_check_and_audit(tmp_path):
    events = [{"ok": i % 3 > 0, "applicants": [{"sex": "fm"[i % 2]}, {"sex": "m"}]} for i in range(200)]
    path = configured(tmp_path, lines(tmp_path / "log.jsonl", events), "ok", "applicants.0.sex")
    assert "may be wrong. 'applicants' holds up to 2 items" in verdict(path)
    with pytest.warns(UserWarning, match="'applicants' holds up to 2 items"):
        streamfair.audit(tmp_path / "log.jsonl", config=path)


@pytest.mark.parametrize(
    "listed", [{"reasons": [{"score": 0.1}]}, {"applicants": [{"marital_status": "single", "score": 700}]}]
)
def test_a_list_beside_a_decision_is_not_taken_for_rows(tmp_path, listed):
    source = lines(tmp_path / "log.jsonl", [row | listed for row in FRAME.to_dict("records")])
    assert "rows =" not in draft_config("loans", source)
    assert verdict(configured(tmp_path, source, "approved", "sex")) == "The config works."


def kserve(folder, records, mode="w", **fields):
    source = source_of(folder, records, mode) | {"format": "kserve"}
    return configured(folder, source, "response.approved", "request.sex", **fields)


def test_check_says_when_only_one_half_is_logged(tmp_path):
    responses = [own for own in KSERVE if own.value["type"].endswith("response")]
    with pytest.raises(InputError, match="holds only responses"):
        verdict(kserve(tmp_path, responses))


def test_a_half_that_comes_again_is_not_missed(tmp_path):
    snapshot = run(path := kserve(tmp_path, KSERVE))
    n_repeated = len(KSERVE) - 2 * FRAME.call.nunique()
    assert 0 < series(snapshot, "halves_repeated_total")[None, None] <= n_repeated
    assert not series(snapshot, "halves_waiting")
    assert streamfair.audit(tmp_path / "log.jsonl", config=path).to_dict()["reasons"] == {}


def test_another_model_on_the_topic_is_filtered_whatever_its_columns(tmp_path):
    other = {"inferenceservicename": "images", "data": {"instances": [[1, 2, 3]]}}
    records = feeds.kserve(FRAME, feeds.kserve_v1, binary_share=0)
    source = source_of(tmp_path, records + [feeds.Record(own.value | other) for own in records[:9]])
    source |= {"format": "kserve", "columns": ["income", "sex"]}
    where = {"@headers.ce_inferenceservicename": "loans"}
    result = run(configured(tmp_path, source, "response.predictions", "request.sex", where=where)).to_dict()
    assert cells(result) == feeds.oracle(FRAME) and result["reasons"] == {"filtered": 9}


def test_a_change_with_no_id_is_not_counted_twice(tmp_path):
    source = source_of(tmp_path, feeds.debezium(FRAME)) | {"format": "debezium"}
    with pytest.raises(InputError, match="missing_id"):
        verdict(configured(tmp_path, source, "approved", "sex"))


def test_appeals_show_by_group_and_leave_the_counter_of_decisions(tmp_path):
    source = source_of(tmp_path, feeds.debezium(FRAME)) | {"format": "debezium"}
    snapshot = run(path := configured(tmp_path, source, "approved", "sex", id="id"))
    final = feeds.appealed(FRAME)
    overturned = final[final.approved != FRAME.approved]

    def by_outcome(frame):
        return frame.groupby(["sex", frame.approved.map({True: "favorable", False: "unfavorable"})]).size()

    assert series(snapshot, "decisions_total") == by_outcome(FRAME).to_dict()
    assert series(snapshot, "overturned_total") == by_outcome(overturned).to_dict()
    result = snapshot.to_dict()
    assert result["revised"] == series(snapshot, "revised_total")[None, None] == len(overturned)
    for (sex, outcome), n in by_outcome(overturned).items():
        assert result["attributes"]["sex"]["groups"][sex][f"overturned_to_{outcome}"] == n
    audited = streamfair.audit(tmp_path / "log.jsonl", config=path, out=tmp_path / "report.html")
    assert cells(audited.to_dict()) == feeds.oracle(final)
    assert "Overturned to favorable" in (tmp_path / "report.html").read_text()


def test_an_appeal_that_passes_through_a_review_is_overturned(tmp_path):
    states = ["denied", "review", "approved", "review", "approved"]
    decision = {"path": "status", "favorable": "approved", "unfavorable": "denied", "ignore": "review"}
    for status in states:  # Each comes in a run of its own, so the stored entry must carry the outcome.
        source = lines(tmp_path / "log.jsonl", [json.dumps({"id": 1, "sex": "f", "status": status})], "a")
        fields = FLAT | {"id": "id", "repeats": "latest", "decision": decision}
        result = run(config_file(tmp_path, source, fields, groups={"sex": {"path": "sex"}})).to_dict()
    group = result["attributes"]["sex"]["groups"]["f"]
    assert (group["n"], group["overturned_to_favorable"], group["overturned_to_unfavorable"]) == (1, 1, 0)
