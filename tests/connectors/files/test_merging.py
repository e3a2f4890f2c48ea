"""Reading ahead and merging alike rows change no result of an audit."""

import csv
import io
import json
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamfair
from streamfair.engine import service
from streamfair.events import Wanted
from streamfair.events.documents import DocumentReader
from streamfair.events.scanning import Scanner
from streamfair.offline.audit import Hooks
from streamfair_connectors.files import alike_documents, delimited, merging, parquet, reading, text
from streamfair_connectors.files.alike import alike_lines
from streamfair_connectors.files.columns import select_columns
from streamfair_connectors.files.dialect import Dialect

AUDIT = {"groups": ["sex"], "decision": "status", "favorable": ["approved"], "unfavorable": ["denied"]}
AUDIT |= {"label": "repaid", "label_favorable": ["yes"]}
FLAWS = [
    "",
    ",,,,",
    "7,,note,,",
    "id,sex,note,status,repaid",
    "id,sex,note,repaid,status",
    '7,m,"two\nlines",denied,no',
    '7,m,"stray,denied,no',
    '7,m,"shut"early,denied,no',
    "7,f,short",
    "7,f,long,denied,no,row",
    "7,f,x,denied,no\r7,m,x,approved,no",
]


@pytest.fixture
def small(monkeypatch):
    """Small files are read as large ones are."""
    monkeypatch.setattr(text, "BLOCK", 700)
    monkeypatch.setattr(reading, "_LARGE", 0)
    monkeypatch.setattr(merging, "_MIN_ROWS", 10)
    monkeypatch.setattr(parquet, "_MANY_ROWS", 10)


def outcome(path):
    notes = []
    return streamfair.audit(path, **AUDIT, hooks=Hooks(note=notes.append)).to_dict(), notes


def row_by_row(path, monkeypatch):
    def in_turn(parser, blocks):
        for block in blocks:
            yield from parser.read(parser.held + block, is_last=False)

    monkeypatch.setattr(service, "counts_only_kinds", lambda config: False)
    monkeypatch.setattr(delimited.Parser, "read_all", in_turn)
    return outcome(path)


@pytest.mark.parametrize("seed", range(4))
def test_an_untidy_file_gives_the_result_of_reading_it_row_by_row(tmp_path, small, monkeypatch, seed):
    rng = random.Random(seed)
    cells = [
        ["f", '"f"', "m", " M", "", "NA"],
        ["x", '"a, b"', '"say ""no"""', "é", ""],
        ["approved", "denied", "denied", "refer"],
        ["yes", "no", ""],
    ]
    lines = [",".join([str(i), *map(rng.choice, cells)]) for i in range(6_000)]
    for flaw in FLAWS:
        lines.insert(rng.randrange(5_500 if "repaid,status" in flaw else 100, len(lines)), flaw)
    lines.append("id,sex,note,status,repaid")
    end = rng.choice(["\n", "\r\n"])
    path = tmp_path / "loans.csv"
    path.write_bytes(end.join(["id,sex,note,status,repaid", *lines]).encode())
    kinds = []
    parse_merged = delimited.Splitter.parse_merged
    monkeypatch.setattr(
        delimited.Splitter, "parse_merged", lambda *given: kinds.append(parse_merged(*given)) or kinds[-1]
    )
    found = outcome(path)
    assert None in kinds and any(kinds)
    assert found == row_by_row(path, monkeypatch)
    assert found[0]["events"]["rejected"] > 1_000


def test_parquet_gives_the_result_of_reading_it_row_by_row(tmp_path, small, monkeypatch):
    rng = random.Random(0)
    choices = {"sex": ["f", "m", "", None], "status": ["approved", "denied", None], "repaid": ["yes", "no"]}
    table = pa.table({name: rng.choices(values, k=3_000) for name, values in choices.items()})
    pq.write_table(table, path := tmp_path / "loans.parquet", row_group_size=1_000)
    found = outcome(path)
    monkeypatch.setattr(parquet, "_MANY_ROWS", 10**9)
    assert found == row_by_row(path, monkeypatch)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_json_lines_give_the_result_of_reading_them_one_by_one(tmp_path, small, monkeypatch, end):
    rng = random.Random(0)
    choices = {
        "sex": ["f", "m", "m", "", None, 1, "1", True, "true", ["f", "m"], {"a": 1}, "é", "long" * 70],
        "status": ["approved", "denied", "refer", None],
        "repaid": ["yes", "no", None],
    }
    lines = [
        json.dumps({"id": i} | {key: rng.choice(own) for key, own in choices.items() if rng.random() < 0.95})
        for i in range(3_000)
    ]
    for flaw in ["", " ", "{oops", "[]", '{"sex": "f", "sex": "m", "status": "denied"}'] * 2:
        lines.insert(rng.randrange(100, len(lines)), flaw)
    path = tmp_path / "loans.jsonl"
    path.write_bytes(end.join(lines).encode())
    monkeypatch.setattr(text, "BLOCK", 30_000)
    kinds = []
    alike = alike_documents.alike_documents
    monkeypatch.setattr(
        alike_documents, "alike_documents", lambda *given: kinds.append(alike(*given)) or kinds[-1]
    )
    found = outcome(path)
    assert sum(len(own.firsts) for own in kinds) < 0.8 * len(lines)
    assert found == row_by_row(path, monkeypatch)


def test_documents_past_the_most_kinds_stand_for_themselves():
    values = [0, 0, *range(20_000), 0]
    documents = pa.array([b'{"a": %d}' % value for value in values], pa.large_binary())
    firsts, counts = alike_documents.alike_documents(documents, Scanner(DocumentReader(["a"])))
    assert Counter(values[first] for first in np.repeat(firsts, counts)) == Counter(values)


def test_lines_are_alike_only_where_the_csv_module_reads_them_alike():
    rng = random.Random(0)
    pieces = ["a", "b", "\0", "long" * 9, ",", ",", '"', '""', '"a,b"', "\r"]
    n_plain = 0
    for _ in range(1_500):
        kinds = ["".join(rng.choices(pieces, k=rng.randrange(3))) + "," + rng.choice(pieces) for _ in "12"]
        block = "".join(f"{i},{rng.choice(kinds)}\n" for i in range(6))
        if alike := alike_lines([block.encode()], Dialect(","), 3, [1, 2]):
            rows = list(csv.reader(io.StringIO(block, newline=""), strict=True))
            firsts = list(csv.reader(io.StringIO(alike.lines.decode(), newline="")))
            assert [len(row) for row in rows] == [3] * 6
            assert firsts == [rows[first] for first in alike.kinds.firsts]
            expanded = [
                tuple(row[1:]) for row, n in zip(firsts, alike.kinds.counts, strict=True) for _ in range(n)
            ]
            assert Counter(expanded) == Counter(tuple(row[1:]) for row in rows)
            n_plain += 1
    assert 200 < n_plain < 1_300


@pytest.mark.parametrize(
    "block", [b"a" * 300 + b"\n", b"".join(b"%d\n" % i for i in range(20_000)), b'"a\n', b"a"], ids=len
)
def test_long_cells_many_kinds_and_unended_lines_are_left_to_the_parser(block):
    assert alike_lines([block], Dialect(","), 1, [0]) is None


def test_a_list_of_groups_is_read_as_one_text():
    table = pa.table({"race": [["x"], ["Black", None, "White"], [], None, [None], ["Asian"]]})[1:]
    read = select_columns(table, Wanted(["race"], lists=["race"]))
    assert read["race"].to_pylist() == ["Black;White", None, None, None, "Asian"]


def test_values_that_are_spelled_like_names_are_not_each_tried_as_a_header(tmp_path, monkeypatch):
    rows = ["Branch,b1,f,approved,yes", "web,b2,m,denied,no"] * 500
    other = ["BRANCH;Channel;Sex;repaid;status".replace(";", ","), "b1,web,f,yes,denied"]
    path = tmp_path / "loans.csv"
    path.write_text("\n".join(["channel,branch,sex,status,repaid", *rows, *other]))
    tried = []
    names_columns = delimited.names_columns
    monkeypatch.setattr(text, "BLOCK", 700)
    monkeypatch.setattr(delimited, "names_columns", lambda *given: tried.append(1) or names_columns(*given))
    assert outcome(path)[0]["events"]["counted"] == 1_001
    assert len(tried) < 100


def test_merging_hides_no_update_of_a_change_feed(tmp_path, small):
    rows = [{"sex": sex, "status": status} for sex in "fm" for status in ("approved", "denied")]
    changes = [{"op": "cccu"[i % 4], "after": rows[i // 4 % 4], "source": {}} for i in range(400)]
    path = tmp_path / "changes.jsonl"
    path.write_text("".join(f"{json.dumps(own):<174}\n" for own in changes))  # four to a block
    with pytest.raises(streamfair.InputError, match="Debezium"):
        streamfair.audit(path, groups="after.sex", decision="after.status", favorable="approved")
