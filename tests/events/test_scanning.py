"""The compiled scanner gives the events that the plain reader does, whatever the documents hold."""

import json
import random

import numpy as np
import pyarrow as pa
import pytest

from streamfair._columns.arrays import to_list
from streamfair.base.compiling import Patience
from streamfair.events import EventMapper, Fields, Records, decoding
from streamfair.events.documents import DocumentReader
from streamfair.events.fields import Group
from streamfair.events.scanning import Scanner
from streamfair.settings import convert

TEXTS = [
    '"f"',
    '"M"',
    '""',
    '" yes"',
    '"7"',
    '"007"',
    '"1.50"',
    '"nan"',
    '"é"',
    '"😀"',
    '"2024-01-31T10:00:00Z"',
]
ESCAPED = [r'"\u00e9"', r'"a\/\"\\\n"', r'"\ud83d\ude00"', r'"\ud83d"', r'"\u0000"', r'"\x"', r'"\u12"']
WHOLE = ["0", "1", "-3", "20240131", "1706659200", "999999999999999"]
LONG = ["9007199254740993", "1706659200000000000", "9223372036854775808", "1" + "0" * 45]
FLOATS = ["0.3", "1.50", "7.0", "1e2", "2E-3", "1706659200.25", "0.1234567890123456789", "1e22"]
TRUTHS = ["true", "false"]
ODD = [
    "-0",
    "1e999",
    "NaN",
    "-Infinity",
    "01",
    "1.",
    ".5",
    "+1",
    "tru",
    "{}",
    "[]",
    '{"b":1}',
    '["f",1,null]',
    '[1,{"a":[]}]',
]
DEEP = ["[" * 63 + "]" * 63, "[" * 70 + "]" * 70]
FAMILIES = [TEXTS, ESCAPED, WHOLE, LONG, FLOATS, TRUTHS, ["null"]]
PATHS = ["a", "ab", "n.a", "n.b.c", "é"]
KEYS = ["a", "ab", "n", "b", "c", "n.a", "é", "e\u0301", r"\u0061", "", "x"]


def document(rng, usual):
    def value(path):
        return rng.choice(usual[path] if rng.random() < 0.98 else ODD + DEEP)

    def members(own):
        if rng.random() < 0.08:
            own.append((rng.choice(KEYS), rng.choice(rng.choice([*FAMILIES, ODD, DEEP]))))
        rng.shuffle(own)
        space = rng.choice(["", "", " ", "\r\n\t"])
        return (
            "{"
            + ",".join(f'{space}"{k}"{space}:{space}{v}{space}' for k, v in own if rng.random() < 0.95)
            + "}"
        )

    inner = members([("a", value("n.a")), ("b", members([("c", value("n.b.c"))]))])
    data = bytearray(members([("n", inner), *((key, value(key)) for key in ("a", "ab", "é"))]).encode())
    if rng.random() < 0.15:
        at = rng.randrange(len(data) + 1)
        damage = [b"", b"\xed\xa0\x80", b"\xc0\x80", rng.randbytes(1), bytes([rng.choice(b'{}[]",:\\ ')])]
        data[at : at + rng.choice([0, 1, 1_000])] = rng.choice(damage)
    return None if rng.random() < 0.01 else bytes(data)


def documents(rng, n):
    usual = {
        path: [text for family in rng.sample(FAMILIES, rng.choice([1, 1, 2, 3])) for text in family]
        for path in PATHS
    }
    return pa.array([b"sliced off", *(document(rng, usual) for _ in range(n))], pa.large_binary())[1:]


def mapper(rng):
    """One that reads some of the paths in every way."""

    def path():
        return rng.choice(PATHS)

    fields = {
        "id": path(),
        "time": path(),
        "time_format": rng.choice([None, "%Y%m%d"]),
        "score": path(),
        "slice": [path(), path()],
        "decision": {"path": path(), "favorable": ["yes", 1, "é"]},
        "label": {"path": path(), "favorable": [True], "unfavorable": [0, 1.5, "f"]},
    }
    groups = {"plain": {"path": path()}, "binned": {"path": path(), "bins": [1, 5]}}
    groups = {name: convert(table, Group) for name, table in groups.items()}
    return EventMapper(convert(fields, Fields), groups, PATHS, wall_clock=lambda: 2e9)


def mapped(seed, records):
    table = mapper(random.Random(seed))(records).table
    # Spellings of one group, such as 1 and true, may stand for each other in a batch.
    text = {name: json.dumps(table[name].to_pylist()) for name in table.column_names}
    return {name: own.replace('"true"', '"1"').replace('"false"', '"0"') for name, own in text.items()}


@pytest.mark.parametrize("seed", range(40))
def test_fuzz_events_are_the_same_with_and_without_the_scanner(seed, monkeypatch):
    values = documents(random.Random(seed), 300)
    records = Records(np.zeros(len(values), int), np.arange(len(values)), values)
    monkeypatch.setattr(decoding, "_MIN_SCANNED", 1_000)
    expected = mapped(seed, records)
    monkeypatch.setattr(decoding, "_MIN_SCANNED", 0)
    monkeypatch.setattr(decoding, "PATIENCE", Patience(0))
    assert mapped(seed, records) == expected


def test_usual_documents_are_left_to_no_other_reader(monkeypatch):
    reader = DocumentReader(["a", "n.a", "absent"])
    handed_on = []
    monkeypatch.setattr(
        reader, "read", lambda odd, read=reader.read: handed_on.extend(odd.to_pylist()) or read(odd)
    )
    usual = [
        rb' {"x": [{"a": 1}, [], "\u00e9\n"], "n": {"a": -1.5e3, "b": {}}, "a": "\u00e9"} ',
        '{"n.a": 2, "a": "é", "n": null}'.encode(),
    ]
    columns = Scanner(reader).read(pa.array([*usual, b"{oops"], pa.large_binary())).columns
    assert handed_on == [b"{oops"]
    assert [column.to_pylist() for column in columns.values()] == [
        ["é", "é", None],
        [-1500, 2, None],
        [None] * 3,
    ]


@pytest.mark.parametrize("beside", ["", ', "score": NaN'], ids=["strict", "lenient"])
def test_a_list_of_groups_is_read_as_its_items(beside):
    texts = ['["Black", "White"]', "[25, null, true]", "[]", '"Asian"', '[{"a": 1}]', *['"White"'] * 6]
    values = pa.array([f'{{"race": {text}{beside}}}'.encode() for text in texts], pa.large_binary())
    reader = DocumentReader(["race"], lists=["race"])
    for decoded in (reader.read(values), Scanner(reader).read(values)):
        assert to_list(decoded.columns["race"])[:5] == ["Black;White", "25;true", None, "Asian", None]
        assert decoded.wrong_types == {"race": [4]}


@pytest.mark.parametrize("value", [None, b"", b"{}"])
def test_a_batch_with_nothing_in_it(value):
    reader = DocumentReader(["a"])
    for values in (pa.array([value] * 5, pa.large_binary()), pa.nulls(5, pa.large_binary())):
        decoded = Scanner(reader).read(values)
        assert decoded.reasons.tolist() == reader.read(values).reasons.tolist()
        assert to_list(decoded.columns["a"]) == [None] * 5
