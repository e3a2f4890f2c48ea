"""Feeds that hold several models or tables, repeat themselves, or come in no fixed order."""

import pytest

import streamfair
from streamfair.config import load_config
from streamfair.errors import InputError
from streamfair.offline.check import check
from streamfair.offline.draft import draft_config
from streamfair.report.opening import live_opening
from streamfair.results.history import read_history
from tests.support import feeds
from tests.support.streams import cells, config_file, lines, run

FRAME = feeds.applications(300)
ROWS = FRAME.drop(columns="call").to_dict("records")
KSERVE = [own.value for own in feeds.kserve(FRAME, binary_share=0)]
FINAL = feeds.appealed(FRAME)


def change(op, row, table="loans", at=1):
    return {"op": op, "before": None, "after": row, "source": {"table": table, "ts_ms": at}}


CREATES = [change("c", row) for row in ROWS]
APPEALS = [change("u", row, at=2) for row in FINAL[FINAL.approved != FRAME.approved].to_dict("records")]
OTHER_MODEL = [own | {"id": f"other-{own['id']}", "inferenceservicename": "fraud"} for own in KSERVE[:60]]
OTHER_TABLE = [change("c", row | {"approved": True}, "payments") for row in ROWS[:200]]


def configured(folder, records, kind, decision="approved", sex="sex", source=(), **fields):
    source = lines(folder / "log.jsonl", records) | {"format": kind} | dict(source)
    fields |= {"time": None, "label": None, "decision": {"path": decision, "favorable": True}}
    return config_file(folder, source, fields, groups={"sex": {"path": sex}})


def drafted(folder, records, **source):
    draft = draft_config("loans", lines(folder / "log.jsonl", records) | source)
    path = folder / "loans.toml"
    path.write_text(draft.replace("favorable = [], unfavorable = []", "favorable = true", 1))
    return path


def assert_misread(path):
    """The result of `run`, the live statuses after a restart and the report all say so."""
    results = [run(path).to_dict(), run(path).snapshots["production", ""].to_dict()]
    for result in (*results, read_history(load_config(path)).to_dict()):
        assert "misread_feed" in [own["reason"] for own in result["attributes"]["sex"]["obstacles"]]


def overturned(result):
    groups = result["attributes"]["sex"]["groups"].values()
    return sum(own["overturned_to_favorable"] + own["overturned_to_unfavorable"] for own in groups)


@pytest.mark.parametrize(
    ("records", "config", "other"),
    [
        (
            KSERVE + OTHER_MODEL,
            {"kind": "kserve", "decision": "response.approved", "sex": "request.sex"},
            "fraud",
        ),
        (CREATES + OTHER_TABLE, {"kind": "debezium", "id": "id"}, "payments"),
    ],
)
def test_several_models_or_tables_are_not_pooled_in_silence(tmp_path, caplog, records, config, other):
    path = configured(tmp_path, records, **config)
    with pytest.raises(InputError, match=f"come from .*'{other}'"):
        check(load_config(path), 5_000).raise_on_mistakes()
    with pytest.raises(InputError, match="counted as one"):
        streamfair.audit(tmp_path / "log.jsonl", config=path)
    assert_misread(path)
    assert "counted as one" in caplog.text

    (tmp_path / "draft").mkdir()
    path = drafted(tmp_path / "draft", records)
    check(load_config(path), 5_000).raise_on_mistakes()
    assert cells(run(path).to_dict()) == feeds.oracle(FRAME)


def test_a_change_feed_without_its_format_is_called_out(tmp_path, caplog):
    path = configured(tmp_path, CREATES + APPEALS, "json", "after.approved", "after.sex", id="after.id")
    assert_misread(path)
    assert 'Set format = "debezium"' in caplog.text
    with pytest.raises(InputError, match='Set format = "debezium"'):
        streamfair.audit(tmp_path / "log.jsonl", config=path)


def test_a_change_feed_with_no_updates_needs_no_format(tmp_path):
    result = run(configured(tmp_path, CREATES, "json", "after.approved", "after.sex")).to_dict()
    assert cells(result) == feeds.oracle(FRAME) and result["conclusive"]


def test_pooled_tables_that_look_fair_are_no_ok_until_one_is_named(tmp_path):
    def rows(table, favored, first):
        sexes = ["female", "male"] * 200
        return [
            change("c", {"id": i, "sex": sex, "approved": sex == favored or i % 4 < 2}, table)
            for i, sex in enumerate(sexes, first)
        ]

    pairs = zip(rows("loans", "male", 0), rows("cards", "female", 400), strict=True)
    records = [own for pair in pairs for own in pair]
    view = run(configured(tmp_path, records, "debezium", id="id"))
    assert view.assessment().status == live_opening(view).status == "too_few"
    records += rows("loans", None, 800) + rows("cards", None, 1_200)
    view = run(configured(tmp_path, records, "debezium", id="id", where={"__table": "loans"}))
    assert (view.assessment().status, live_opening(view).status) == ("too_few", "ok")


@pytest.mark.parametrize("how", ["update", "delete and create"])
def test_a_row_whose_key_changes_stays_one_decision_with_its_label(tmp_path, how):
    def rekeyed(place, row):
        new = row | {"id": f"new-{row['id']}"}
        source = {"source": {"table": "loans", "ts_ms": 2, "lsn": place + 1}}
        if how == "update":
            return [change("u", new) | source | {"before": row}]
        return [change("d", None) | source | {"before": {"id": row["id"]}}, change("c", new) | source]

    changes = [own for place, row in enumerate(ROWS[::3]) for own in rekeyed(place, row)]
    unrelated = [change("d", None) | {"before": ROWS[1]}]
    labels = lines(tmp_path / "labels.jsonl", [{"id": row["id"], "repaid": True} for row in ROWS])
    fields = {"id": "id", "time": None, "decision": {"path": "approved", "favorable": True}}
    fields["where"] = {"sex": ["female", "male"]}
    source = lines(tmp_path / "log.jsonl", CREATES[:-20]) | {"format": "debezium"}
    path = config_file(tmp_path, source, fields, groups={"sex": {"path": "sex"}}, labels=labels)
    lines(tmp_path / "log.jsonl", CREATES[-20:], "a")
    before = run(path).to_dict()
    assert before["labels"]["joined"] == len(ROWS)
    lines(tmp_path / "log.jsonl", changes + unrelated, "a")
    view = run(path)
    for result in (view.to_dict(), view.snapshots["production", ""].to_dict()):
        assert cells(result) == cells(before) and result["events"]["counted"] == len(ROWS)
    lines(tmp_path / "log.jsonl", CREATES + changes, "a")  # The connector crashes, and sends all again.
    after = run(path).to_dict()
    assert cells(after) == cells(before) and not overturned(after)


def test_a_replay_overturns_nothing_again(tmp_path):
    result = run(configured(tmp_path, (CREATES + APPEALS) * 3, "debezium", id="id")).to_dict()
    assert cells(result) == feeds.oracle(FINAL)
    assert overturned(result) == result["revised"] == len(APPEALS)


def test_a_row_whose_slice_changes_stays_one_decision(tmp_path):
    moved = [own | {"after": own["after"] | {"desk": "appeals"}} for own in APPEALS]
    result = run(configured(tmp_path, CREATES + moved, "debezium", id="id", slice="desk")).to_dict()
    assert cells(result) == feeds.oracle(FINAL) and overturned(result) == len(APPEALS)


def test_a_null_decision_is_none_yet_and_a_missing_column_is_a_fault(tmp_path):
    undecided = [change("u", row | {"approved": None}) for row in ROWS]
    records = [*undecided, *CREATES, *undecided[:50], change("u", {"id": ROWS[-1]["id"]})]
    result = run(configured(tmp_path, records, "debezium", id="id")).to_dict()
    assert cells(result) == feeds.oracle(FRAME[50:])
    assert result["reasons"] == {"ignored_value": 350, "missing_decision": 1}


def test_a_schema_with_an_unnamed_decimal_does_not_stop_the_stream(tmp_path):
    decimal = {"field": None, "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
    records = [{"schema": {"fields": [decimal]}, "payload": own} for own in CREATES]
    assert cells(run(configured(tmp_path, records, "debezium", id="id")).to_dict()) == feeds.oracle(FRAME)


def wide_tensors(batch, is_request):
    if not is_request:
        return feeds.kserve_v2(batch, is_request)
    tensors = [
        {"name": name, "shape": [len(batch), 2], "data": batch[columns].to_numpy().tolist()}
        for name, columns in (("who", ["id", "sex"]), ("what", ["income", "call"]))
    ]
    return {"inputs": tensors if batch.call.iloc[0] % 2 else tensors[::-1]}


def test_wide_tensors_are_read_by_name_and_never_by_their_order(tmp_path):
    records = [own.value for own in feeds.kserve(FRAME, wide_tensors, binary_share=0)]
    columns = {"columns": ["id", "sex", "income", "call"]}
    path = configured(tmp_path, records, "kserve", "response.approved", "request.sex", columns)
    with pytest.raises(InputError, match="one wide tensor"):
        check(load_config(path), 5_000).raise_on_mistakes()
    assert cells(run(drafted(tmp_path, records)).to_dict()) == feeds.oracle(FRAME)


def test_the_halves_in_a_file_expire_by_their_own_times(tmp_path):
    early = [own | {"id": f"lone-{n}", "time": "2024-04-30T10:00:00Z"} for n, own in enumerate(KSERVE[:10])]
    path = configured(tmp_path, early + KSERVE, "kserve", "response.approved", "request.sex")
    result = run(path).to_dict()
    assert result["halves_waiting"] == 0 and result["reasons"].keys() == {"no_request", "no_response"}


def test_an_http_source_is_drafted_from_a_file(tmp_path):
    config = load_config(drafted(tmp_path, KSERVE, type="http"))
    checked = check(config, 5_000)
    checked.raise_on_mistakes()
    assert config.source.type == "http" and checked.verdict == "The config works."


def test_check_doubts_a_log_that_lacks_many_requests(tmp_path):
    lost = {f"call-{call}" for call in range(20)}
    records = [own for own in KSERVE if own["id"] not in lost or own["type"].endswith("response")]
    path = configured(tmp_path, records, "kserve", "response.approved", "request.sex")
    assert f"no request for {(FRAME.call < 20).sum()} of" in check(load_config(path), 5_000).verdict


@pytest.mark.parametrize("decision", ["loans.0.approved", "@record.people.0.loans.0.approved"])
def test_one_of_several_decisions_within_a_row_is_called_out(tmp_path, decision):
    records = [{"people": [{"sex": row["sex"], "loans": [row, row]}]} for row in ROWS]
    path = configured(tmp_path, records, "json", decision, rows="people")
    with pytest.raises(InputError, match=r"one item of a list of several \(.*loans'"):
        check(load_config(path), 5_000).raise_on_mistakes()
    assert_misread(path)


@pytest.mark.parametrize(
    "items",
    [
        lambda place, row: [row] * (2 if place == 7 else 1),
        lambda place, row: [row, {"approved": 0.73}],  # a model's decision, and then its probability
    ],
    ids=["one stray list", "another kind of item"],
)
def test_a_list_that_holds_no_other_decisions_is_no_misreading(tmp_path, items):
    records = [{"sex": row["sex"], "all": items(place, row)} for place, row in enumerate(ROWS * 6)]
    path = configured(tmp_path, records, "json", "all.0.approved")
    check(load_config(path), 5_000).raise_on_mistakes()
    assert run(path).to_dict()["conclusive"]


def test_one_item_of_a_list_may_be_named_as_the_row(tmp_path):
    records = [{"history": [row, row | {"approved": False}]} for row in ROWS]
    result = run(configured(tmp_path, records, "json", rows="history.0")).to_dict()
    assert cells(result) == feeds.oracle(FRAME) and result["conclusive"]
