import json
import math
import random
import time
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfair.events import (
    DropReason,
    EventMapper,
    FieldFault,
    Fields,
    Group,
    Outcome,
    Records,
    Score,
    timestamps,
    values,
)
from streamfair.events.features import features_of

DECISION = Outcome(
    path="out.status", favorable=("approved", 1), unfavorable=("denied", 0), ignore="withdrawn"
)
GOOD = {
    "id": "a",
    "at": "2024-03-01T10:00:00Z",
    "out": {"status": "approved"},
    "sex": "F",
    "score": 0.5,
    "x": 1,
}
MARCH = datetime(2024, 3, 1, 10, tzinfo=UTC).timestamp()


def records(events, **extras):
    payloads = [e if e is None or isinstance(e, bytes) else json.dumps(e).encode() for e in events]
    return Records(
        np.zeros(len(events), int), np.arange(len(events)), payloads, np.full(len(events), 1e9), **extras
    )


def mapping(groups=None, **fields):
    fields = {"id": "id", "time": "at", "decision": DECISION, "score": "score"} | fields
    return EventMapper(Fields(**fields), groups or {"sex": Group(path="sex")}, ["x"])


def mapped(column, events, **settings):
    return mapping(**settings)(records([GOOD | event for event in events])).column(column).to_pylist()


def test_spellings_of_one_value_are_one_value():
    spellings = [1, 1.0, "1", "1.0", True, "Approved", " approved", 0, "DENIED ", False]
    assert mapped("decision", [{"out": {"status": s}} for s in spellings]) == [1] * 7 + [0] * 3


@pytest.mark.parametrize(
    ("event", "fault"),
    [
        (None, "tombstone"),
        (b"{oops", "malformed"),
        (b"", "malformed"),
        (b'{"sex": "\xff"}', "malformed"),
        (b'{"sex": "\\ud800", "x": NaN}', "malformed"),
        (b"[1]", "wrong_type"),
        (b'{"skip":' + b"[" * 50_000 + b"]" * 50_000 + b"}", "too_deep"),
        (GOOD | {"pad": "x" * 2**20}, "too_large"),
        (GOOD | {"out": {"status": ["approved"]}}, "wrong_type"),
        (b'{"id": 1}{"id": 2}', "malformed"),
        (GOOD | {"out": None}, "missing_decision"),
        (GOOD | {"out": {"status": "refer"}}, "unknown_decision"),
        (GOOD | {"out": {"status": "NA"}}, "missing_decision"),
        (GOOD | {"out": {"status": "Withdrawn"}}, "ignored_value"),
        (GOOD | {"score": None}, "none"),
        (GOOD | {"x": math.nan}, "none"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_event_gets_its_reason_and_spares_its_batch(event, fault):
    table = mapping()(records([GOOD, event, GOOD]))
    assert [DropReason(f).name for f in table.drop_reason.tolist()] == ["none", fault, "none"]
    assert table.time.tolist()[::2] == [MARCH, MARCH]


@pytest.mark.parametrize(
    ("change", "fault", "column", "left"),
    [
        ({"sex": {"code": "F"}}, "wrong_type", "group:sex", None),
        ({"sex": [["F"]]}, "wrong_type", "group:sex", None),
        ({"id": " "}, "missing_id", "id", None),
        ({"id": "-"}, "missing_id", "id", None),
        ({"id": "Unknown"}, "missing_id", "id", None),
        ({"id": "NULL"}, "missing_id", "id", None),
        ({"at": "yesterday"}, "bad_time", "time", 1e9),  # the record's timestamp
        ({"at": None}, "bad_time", "time", 1e9),
        ({"at": 0}, "bad_time", "time", 1e9),
        ({"at": time.time() + 86_400}, "future_time", "time", 1e9),
        ({"score": math.nan}, "bad_score", "score", math.nan),
        ({"score": -math.inf}, "bad_score", "score", math.nan),
        ({"score": "high"}, "bad_score", "score", math.nan),
        ({"repaid": "not funded"}, "unknown_label", "label", -1),
    ],
)
def test_a_fault_in_one_field_costs_only_that_field(change, fault, column, left):
    good = GOOD | {"repaid": "yes"}
    label = Outcome(path="repaid", favorable="yes", unfavorable="no")
    events = mapping(label=label)(records([good, good | change]))
    assert events.drop_reason.tolist() == [DropReason.none] * 2
    assert events.field_faults.tolist() == [0, FieldFault[fault]]
    whole, faulty = events.table.drop_columns(["offset", "field_faults"]).to_pylist()
    assert str(faulty) == str(whole | {column: left})


def test_a_value_that_spans_two_records_is_not_read():
    halves = [b'{"id": 1}{"id": 2}', b'{"out": {"status": "approved"}', b', "x": {}}']
    assert mapping()(records(halves)).drop_reason.tolist() == [DropReason.malformed] * 3


def test_numbers_that_spell_a_date_are_that_date_in_any_type():
    spelled = {20240301: MARCH - 36_000, 202403: MARCH - 36_000, 20240301100000: MARCH, 2023: 1_672_531_200}
    for value, seconds in spelled.items():
        for column in ([value], [str(value)], pa.array([value]), pa.array([float(value)])):
            assert timestamps.times(column, "UTC").tolist() == [seconds]
    assert np.isnan(timestamps.times([20241340, 5, -1], "UTC")).all()


def test_codes_for_a_non_answer_fit_no_bin():
    def groups(numbers, **settings):
        events = [{"x": number} for number in numbers]
        return mapped("group:g", events, groups={"g": Group(path="x", **settings)})

    assert groups([-1, 999, 8888, 99, "25-34", "NA", None], bins=(62,)) == [
        *("unknown (code -1)", "unknown (code 999)", "unknown (code 8888)", "62 and over"),
        *("under 62", "NA", None),
    ]
    bands = ["75+", ">74", "62 or older", "<25", "under 62", "35 to 61", "55-64", "<=62"]
    assert groups(bands, bins=(62,)) == [
        *["62 and over"] * 3,
        *["under 62"] * 3,
        *("unknown (55-64 spans several bins)", "unknown (<=62 spans several bins)"),
    ]
    assert groups([999, 9999], bins=(20_000,)) == ["under 20000"] * 2
    assert groups([-1], bins=(0,)) == ["under 0"]
    assert groups([999], bins=(62,), values=(999,)) == ["62 and over"]


@pytest.mark.parametrize("key", [b"7", b'"7"', b'{"who": 7, "tenant": 1}', b'{"other": "7"}'])
def test_a_tombstone_names_its_person_by_its_key(key):
    people = EventMapper(Fields(id="who"), {}, content="people")(records([None], keys=[key]))
    assert (people.id.to_pylist(), people.drop_reason.tolist()) == (["7"], [DropReason.tombstone])


def test_times_in_any_unit_alone_or_mixed():
    times = [MARCH, MARCH * 1e3, int(MARCH) * 10**6, int(MARCH) * 10**9, str(int(MARCH) * 1000)]
    times += ["2024-03-01T10:00:00Z", "2024-03-01 11:00:00+01:00", "2024-03-01T10:00:00", "2024-03-01t10:00z"]
    times += ["2024-03-01 10:00:00 UTC"]
    assert mapped("time", [{"at": t} for t in times]) == [MARCH] * len(times)
    assert [mapped("time", [{"at": t}])[0] for t in times] == [MARCH] * len(times)


def test_times_with_no_zone_are_in_the_configs():
    midnight = MARCH - 5 * 3_600
    for column in (["2024-03-01"], pa.array([date(2024, 3, 1)]), pa.array([datetime(2024, 3, 1)])):
        assert timestamps.times(column, "America/New_York").tolist() == [midnight]
    assert timestamps.times(["01/03/2024"], "America/New_York", "%d/%m/%Y").tolist() == [midnight]


def test_ids_stay_exact():
    ids = ["007", 7, 1234567890123456789, 1234567890123456788, 12345678901234567890123, "Ab"]
    assert mapped("id", [{"id": i} for i in ids]) == list(map(str, ids))


def test_a_cut_off_is_strict_and_sees_the_unrounded_score():
    below = {"decision": None, "score": Score(path="score", favorable_below=5)}
    events = [{"score": s} for s in (4.99999, 5, 5.00001, 0.123456)]
    assert mapped("decision", events, **below) == [1, 0, 0, 1]
    assert mapped("score", events, **below) == [5, 5, 5, 0.1235]
    assert values.numbers(pa.array([0.3], pa.float32())).tolist() == [0.3]
    assert values.numbers(pa.array([Decimal("0.70")])).tolist() == [0.7]


def test_aliases_and_bins():
    groups = {"sex": Group(path="sex", aliases={"female": ("f", 2)}), "age": Group(path="x", bins=(25, 40))}
    events = [
        {"sex": "F", "x": 24.9},
        {"sex": 2.0, "x": "25"},
        {"sex": "X", "x": 40},
        {"sex": None, "x": "old"},
    ]
    assert mapped("group:sex", events, groups=groups) == ["female", "female", "X", None]
    assert mapped("group:age", events, groups=groups) == [
        "under 25",
        "25 to under 40",
        "40 and over",
        "unknown (old is no number)",
    ]


def test_paths_reach_lists_flat_keys_the_key_and_headers():
    paths = ["out.0.v", "a.b", "@key.k", "@headers.h", "@key"]
    events = [
        {"out": [{"v": "p"}], "a": {"b": "q"}},
        {"out": [], "a.b": "r"},
        {"out": [{"v": [[1]]}], "a": None},
    ]
    batch = records(events, keys=[b'{"k":"s"}', b"t", None], headers=[[("h", b"u")], None, [("h", None)]])
    table = EventMapper(Fields(), {path: Group(path=path) for path in paths})(batch)
    found = [table.group(path).to_pylist() for path in paths]
    assert found[:4] == [["p", None, None], ["q", "r", None], ["s", None, None], ["u", None, None]]
    assert found[4] == ['{"k":"s"}', "t", None]


def test_a_key_is_found_however_its_accent_is_composed():
    events = [{"g\u00e9nero": "a"}, {"ge\u0301nero": "b"}]
    for path in ("g\u00e9nero", "ge\u0301nero"):
        assert mapped("group:g", events, groups={"g": Group(path=path)}) == ["a", "b"]


def test_a_filter_skips_before_anything_is_rejected():
    events = [{"type": "Response"}, {"type": "request", "out": None}]
    assert mapped("drop_reason", events, where={"type": "response"}) == [DropReason.none, DropReason.filtered]


def test_features_are_numbers_categories_or_missing():
    table = mapping()(records([GOOD | {"x": x} for x in (1, "2.5", True, " Red", None, math.inf, "n/a")]))
    assert str(features_of(table, ["x"])["x"]) == "[1.0, 2.5, 1.0, 'red', nan, nan, nan]"


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6)
scalars |= st.sampled_from(
    ["approved", "1", "1e3", " 2 ", "0x10", "inf", "2024-03-01", "2024-03-01T10", "20240301"]
)
anything = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.just("status"), inner), max_leaves=3
)


@given(st.lists(st.dictionaries(st.sampled_from(list(GOOD)), anything, max_size=3), min_size=1, max_size=12))
def test_an_event_maps_the_same_in_any_batch(changes):
    def rows(events):
        table = mapping()(records(events)).table.drop_columns("offset")
        return [
            str(row if not row["drop_reason"] else row["drop_reason"]).lower() for row in table.to_pylist()
        ]

    events = [GOOD | change for change in changes]
    assert rows(events) == [row for event in events for row in rows([event])]


def test_mutated_bytes_are_all_accounted_for():
    rng, events = random.Random(0), []
    for _ in range(20_000):
        data = bytearray(json.dumps(GOOD).encode())
        for _ in range(rng.randint(0, 3)):
            at = rng.randrange(len(data))
            data[at : at + rng.randint(0, 3)] = rng.choice(
                [rng.randbytes(1), b'"', b"1e999", b"[", b"\\u0000", b"9" * 30]
            )
        events.append(bytes(data))
    table = mapping()(records(events))
    valid = [event for event, fault in zip(events, table.drop_reason.tolist(), strict=True) if not fault]
    assert len(table) == len(events) and 5_000 < len(valid) < 15_000
    assert all(json.loads(event.decode("latin-1"))["out"]["status"] for event in valid)
