import csv
import gzip
import io
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamfair.errors import InputError, RunError
from streamfair.events import DropReason, EventMapper, Fields, Group, Outcome
from streamfair.offline.sampling import batches
from streamfair_connectors.files import FileSource, delimited

CLEAN = (
    "id,decided_at,sex,status,score\n"
    "007,2024-01-15,Fémale,approved,1200.5\n"
    "008,2024-02-03,Male,denied,0.25\n"
    "009,2024-03-21,Male,approved,3\n"
)
ROWS = list(csv.DictReader(io.StringIO(CLEAN)))
SEMICOLONS = CLEAN.replace(",", ";")
DECISION = Outcome(path="status", favorable="approved", unfavorable="denied")
Mapping = EventMapper(
    Fields(id="id", time="decided_at", decision=DECISION, score="score"), {"sex": Group(path="sex")}
)


def source(path, **options):
    return FileSource(FileSource.Options(path=str(path), **options), Mapping.wanted, None)


@pytest.fixture
def read(tmp_path):
    def read(content, columns=("id", "time", "decision", "score", "group:sex", "drop_reason"), **options):
        path = tmp_path / "data"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return [
            row
            for batch in batches(source(path, **options))
            for row in Mapping(batch).select(columns).to_pylist()
        ]

    return read


def dated(*dates):
    text = CLEAN
    for row, spelled in zip(ROWS, dates, strict=True):
        text = text.replace(row["decided_at"], spelled)
    return text


def parquet(rows):
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), buffer)
    return buffer.getvalue()


SAME = {
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "title": "Loans, first quarter\n\nExported:,2024,,,\n" + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("\n008", "\n\n  \n,,,,\n008") + ",,\n\n",
    "header in words": CLEAN.replace("id,decided_at,sex", "ID, Decided At ,Sex"),
    "spaces": CLEAN.replace(",", ", "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in rows": CLEAN.replace("\n", ",\n").replace("score,", "score"),
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
    "decimal commas": SEMICOLONS.replace("1200.5", "1.200,5").replace("0.25", "0,25"),
    "thousands": CLEAN.replace("1200.5", '"1,200.5"'),
    "day first": dated("15/01/2024", "03/02/2024", "21/03/2024"),
    "month first": dated("1/15/24 0:00", "2/3/24 12:00 AM", "3/21/24"),
    "month names": dated("15 Jan 2024", "3 Feb 2024", "21 Mar 2024"),
    "compact dates": dated("20240115", "20240203", "20240321"),
    "day numbers": dated("45306", "45325", "45372"),
    "gzip": gzip.compress(CLEAN.encode()),
    "json lines": "\ufeff" + "\r\n\n".join(map(json.dumps, ROWS)),
    "gzipped json lines": gzip.compress("\n".join(map(json.dumps, ROWS)).encode()),
    "parquet": parquet([row | {"score": float(row["score"])} for row in ROWS]),
}


def test_a_clean_file(read):
    first = {
        "id": "007",
        "time": 1_705_276_800,
        "decision": 1,
        "score": 1200,
        "group:sex": "Fémale",
        "drop_reason": 0,
    }
    assert read(CLEAN)[0] == first


@pytest.mark.parametrize("name", SAME)
def test_a_file_as_people_save_it_reads_the_same(read, name):
    assert read(SAME[name]) == read(CLEAN)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(read, encoding):
    with pytest.raises(InputError, match="--encoding"):
        read(CLEAN.encode(encoding))
    assert read(CLEAN.encode(encoding), encoding=encoding) == read(CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (dated("01/02/2024", "03/02/2024", "04/03/2024"), "--time-format"),
        (SEMICOLONS.replace("1200.5", "1.200").replace("0.25", "2"), "--decimal"),
        (SEMICOLONS.replace("0.25", "0,25"), "--decimal"),
        (CLEAN.replace("sex", "sexx"), "no column 'sex'. Did you mean 'sexx'"),
        (CLEAN.replace("\n", ",Sex\n").replace("sex", "SEX"), "2 columns"),
        (CLEAN.replace("Male,denied", '"Male,denied'), "Row 3 does not end"),
        (CLEAN.replace("0.25", '"0.25'), "Row 3 does not end"),
        ("", "empty"),
        (json.dumps(ROWS), "one event a line"),
        (b"PK\x03\x04", "spreadsheet"),
        (gzip.compress(CLEAN.encode())[:-12], "whole"),
        (parquet(ROWS)[:-20], "whole"),
    ],
    ids=range(12),
)
def test_what_cannot_be_read_says_why(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("block", [300, 1_000, 1 << 20])
def test_ragged_rows_and_quoted_line_breaks_keep_their_row_numbers(read, monkeypatch, block):
    monkeypatch.setattr(delimited, "BLOCK", block)
    monkeypatch.setattr(delimited, "_SAMPLE", min(block, delimited._SAMPLE))
    rng, text, expected = random.Random(0), io.StringIO(), []
    writer = csv.writer(text)
    writer.writerow([*ROWS[0], "note"])
    for number in range(2, 600):
        row = [number, "2024-01-15", "F", "denied", 1, rng.choice(["", 'a "b"\nc,\n"d', "e,f", '\n"\n'])]
        ragged = number > 9 and rng.random() < 0.1
        writer.writerow(row[:3] if ragged else row)
        expected.append(
            {"offset": number, "id": None if ragged else str(number), "drop_reason": DropReason.malformed * ragged}
        )
    assert read(text.getvalue(), ["offset", "id", "drop_reason"]) == expected


def drain(file):
    polled = [file.poll(()) for _ in range(5)]
    return [key for batch in polled if batch for key in Mapping(batch)["id"].to_pylist()]


@pytest.mark.parametrize(
    "text", [CLEAN, "".join(json.dumps(row) + "\n" for row in ROWS)], ids=["csv", "jsonl"]
)
def test_a_growing_file_is_followed_resumed_and_known_again(tmp_path, text):
    path, cut = tmp_path / "log", text.index("008") + 5
    path.write_text(text[:cut])
    first = source(path)
    first.open({}, {}, follow=True)
    assert drain(first) == ["007"]
    saved = first.positions, first.memo
    with path.open("a") as file:
        file.write(text[cut:])
    second = source(path)
    second.open(*saved, follow=False)
    assert drain(first) == drain(second) == ["008", "009"]

    path.write_text(text.replace("007", "006"))
    with pytest.raises(RunError, match="no longer the file"):
        drain(first)
    third = source(path, on_gap="skip")
    third.open(*saved, follow=False)
    assert (drain(third), len(third.gaps)) == (["006", "008", "009"], 1)


def test_nested_parquet_in_a_folder(tmp_path):
    for part in (1, 2):
        (tmp_path / f"{part}.parquet").write_bytes(parquet([{"who": {"sex": f"s{part}"}}]))
    mapping = EventMapper(Fields(), {"sex": Group(path="who.sex")})
    folder = FileSource(FileSource.Options(path=str(tmp_path)), mapping.wanted, None)
    assert [mapping(batch)["group:sex"].to_pylist() for batch in batches(folder)] == [["s1"], ["s2"]]
