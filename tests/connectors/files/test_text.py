import csv
import gzip
import io
import json
import random

import pandas as pd
import pyarrow as pa
import pytest

from streamfair._columns.values import column_key
from streamfair.errors import InputError
from streamfair.events import Wanted
from streamfair_connectors.files import text
from streamfair_connectors.files.columns import matching_columns
from tests.connectors.files.reading import CLEAN, ROWS, batches, cells, events, names, parquet, rows_of

SEMICOLONS = CLEAN.replace(",", ";")
HEADER, BODY = CLEAN.split("\n", 1)
TYPED = pa.Table.from_pylist([row | {"score": float(row["score"])} for row in ROWS])
ARFF = (
    "% Loans\n\n@RELATION loans\n@attribute id string\n@attribute 'decided at' date yyyy-MM-dd\n"
    "@attribute sex{Fémale,Male}\n@attribute status {approved,denied}\n@ATTRIBUTE score numeric\n@data\n"
)


def dated(*dates):
    content = CLEAN
    for row, spelled in zip(ROWS, dates, strict=True):
        content = content.replace(row["decided_at"], spelled)
    return content


SAME = {
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "one space": CLEAN.replace(",", " "),
    "aligned": "".join("".join(f"{cell:>12}" for cell in line.split(",")) + " \n" for line in CLEAN.split()),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "title": "Loans, first quarter\n\nExported:,2024,,,\n" + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("\n008", "\n\n  \n,,,,\n008") + ",,\n\n",
    "header again": CLEAN.replace("008", f"\ufeff{HEADER}\n008"),
    "header in words": CLEAN.replace("id,decided_at,sex", "ID, Decided At ,Sex"),
    "spaces": CLEAN.replace(",", ", "),
    "spaces before quotes": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.split()),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter in rows": CLEAN.replace("\n", ",\n").replace("score,", "score"),
    "identical columns": "".join(f"{line},{line.split(',')[2]}\n" for line in CLEAN.split()),
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
    "decimal commas": SEMICOLONS.replace("1200.5", "1.200,5").replace("0.25", "0,25"),
    "thousands": CLEAN.replace("1200.5", '"1,200.5"'),
    "day first": dated("15/01/2024", "03/02/2024", "21/03/2024"),
    "month first": dated("1/15/24 0:00", "2/3/24 12:00 AM", "3/21/24"),
    "month names": dated("15 Jan 2024", "3 February 2024", "21 Mar 2024"),
    "compact dates": dated("20240115", "20240203", "20240321"),
    "day numbers": dated("45306", "45325", "45372"),
    "gzip": gzip.compress(CLEAN.encode()),
    "arff": ARFF + BODY.replace("Male", "'Male'").replace("\n008", "\n% a comment, with a ' in it\n008"),
    "arff with old line ends": (ARFF + BODY).replace("\n", "\r"),
    "json lines": "\ufeff" + "\r\n\n".join(map(json.dumps, ROWS)),
    "gzipped json lines": gzip.compress("\n".join(map(json.dumps, ROWS)).encode()),
    "json list": json.dumps([row | {"other": float("nan")} for row in ROWS]),
    "indented json list": "\ufeff" + json.dumps(ROWS, indent=2, ensure_ascii=False),
    "indented documents": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "parquet": parquet(TYPED),
    "gzipped parquet": gzip.compress(parquet(TYPED)),
}


def test_a_clean_file(save):
    first = {"id": "007", "time": 1_705_276_800, "decision": 1, "score": 1200, "group:sex": "Fémale"}
    assert events(save(CLEAN))[0] == first


@pytest.mark.parametrize("name", SAME)
def test_a_file_as_people_save_it_reads_the_same(save, name):
    assert events(save(SAME[name])) == events(save(CLEAN))


@pytest.mark.parametrize("name", [name for name in SAME if "json" not in name and "documents" not in name])
def test_the_header_is_found_without_knowing_a_name(save, name):
    assert list(map(column_key, names(save(SAME[name])))) == HEADER.split(",")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("income,sex,,repaid\n1,f,x,yes\n2,m,y,no\n", ["income", "sex", "repaid"]),
        ("income,sex,repaid,\n1,f,yes,a\n2,m,no,b\n3,m,no,c\n", ["income", "sex", "repaid"]),
        (",sex,ok\n0,f,yes\n1,m,no\n", ["sex", "ok"]),
        ("Applicant,,Outcome,\nsex,age,ok,score\nf,20,yes,1\nm,30,no,2\n", ["sex", "age", "ok", "score"]),
        ("0,1,2\n" + "1,0,1\n0,1,2\n" * 5, ["0", "1", "2"]),
        ("sex,approved\n" + "f,approved\nm,denied\n" * 5, ["sex", "approved"]),
    ],
)
def test_odd_headers(save, content, expected):
    assert names(save(content)) == expected


@pytest.mark.parametrize("delimiter", [",", ", ", " ", "\t"])
@pytest.mark.parametrize("wanted", [(), ("sex",), ("Female", "approved")])
def test_a_first_row_of_data_never_becomes_the_header(save, delimiter, wanted):
    rows = [(str(20 + n), ["Female", "Male"][n % 2], ["approved", "denied"][n % 3 > 0]) for n in range(12)]
    path = save("".join(delimiter.join(row) + "\n" for row in rows))
    with pytest.raises(InputError, match=r"no header.* 3 columns with --columns"):
        cells(path, *wanted)
    found = cells(path, "age", "sex", "status", columns=("age", "sex", "status"))
    assert [tuple(map(str.strip, row)) for row in found] == rows


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN.replace(",", "~"), {"delimiter": "~"}),
        (CLEAN.replace(",", "\t"), {"delimiter": "tab"}),
        (CLEAN.replace(",", "\t"), {"delimiter": "\\t"}),
        ("a note\n" * 70 + CLEAN, {"skip_rows": 70}),
        (f"{HEADER}\nthis,is,not,the,table\n{CLEAN}", {"skip_rows": 2}),
        (BODY, {"columns": tuple(HEADER.split(","))}),
        (CLEAN, {"columns": tuple(HEADER.split(","))}),
        ("a,b,c,d,e\n" + BODY, {"columns": tuple(HEADER.split(",")), "skip_rows": 1}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (json.dumps(ROWS).encode("utf-16"), {"encoding": "utf-16"}),
    ],
    ids=range(11),
)
def test_options_overrule_the_guess(save, content, options):
    assert events(save(content), **options) == events(save(CLEAN))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (dated("01/02/2024", "03/02/2024", "04/03/2024"), "--time-format"),
        (SEMICOLONS.replace("1200.5", "1.200").replace("0.25", "2"), "--decimal"),
        (SEMICOLONS.replace("0.25", "0,25"), "--decimal"),
        (CLEAN.replace("sex", "sexx"), "no column 'sex'. Did you mean 'sexx'"),
        (CLEAN.replace("\n", ",Sex\n").replace("sex", "SEX"), "2 columns are named 'sex', and they differ"),
        (CLEAN.replace(",", "~"), "--delimiter"),
        (HEADER + "\n" + BODY.replace("\n0", "\nx,0").replace("007", "x,007"), "5 column names.* 6 cells"),
        (CLEAN.encode("cp1252"), "--encoding"),
        (CLEAN.encode("utf-16"), "--encoding"),
        ("", "empty"),
        (json.dumps(ROWS)[:-1], "breaks off"),
        (json.dumps(ROWS).replace('"008"', "008"), "record 2"),
        ("// exported\n" + json.dumps(ROWS), "first line"),
        (json.dumps({"count": 3, "loans": ROWS}), 'in the list "loans"'),
        (json.dumps({"loans": ROWS}, indent=2), 'in the list "loans"'),
        (ARFF + "{0 1, 2 Male}\n", "sparse"),
        (b"PK\x03\x04", "spreadsheet"),
        (b"\x28\xb5\x2f\xfd...", "Zstandard"),
        (gzip.compress(CLEAN.encode())[:-12], "whole"),
        (parquet(TYPED)[:-20], "whole"),
    ],
    ids=range(20),
)
def test_what_cannot_be_read_says_why(save, content, message):
    with pytest.raises(InputError, match=message):
        events(save(content))


def test_a_delimiter_is_one_character(save):
    with pytest.raises(InputError, match="one ASCII character"):
        cells(save(CLEAN), delimiter="::")


def test_an_empty_cell_between_single_spaces_costs_only_itself(save):
    assert cells(save("sex ok n\nf yes 1\n no 2\nm  3\n"), "ok", "n") == [
        ("yes", "1"),
        ("no", "2"),
        ("", "3"),
    ]


def test_arff_has_escapes_and_missing_values(save):
    content = "@relation r\n@attribute a string\n@attribute b real\n@data\n'O\\'Neil, Jo',?\n?, 2\n'?',3\n"
    assert cells(save(content)) == [("O'Neil, Jo", ""), ("", " 2"), ("?", "3")]


def test_columns_of_one_name_may_differ_until_they_are_read(save):
    path = save("sex,n,n\nf,1,2\nm,3,4\n")
    assert names(path) == ["sex", "n"]
    assert cells(path, "sex") == [("f",), ("m",)]


def test_a_name_reaches_only_columns_with_its_key():
    columns = ["Prêt", "applicant_sex", "Applicant.Sex", "", "0", "sex (2)", "-"]
    for path in [*columns, "pre\u0302t", "applicant sex", "sex", "1", "3", "Unnamed: 3", "column4", " "]:
        assert all(column_key(columns[at]) == column_key(path) for at in matching_columns(path, columns))
    assert matching_columns("pre\u0302t", columns) == [0]
    assert matching_columns("", columns) == []


def test_a_spelling_that_shows_late_in_the_file_is_learned(save, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 200)
    path = save("sex;score;at\n" + "f;1;\n" * 200 + "m;0,5;31/01/2024\n" * 50)
    *_, last = batches(path, Wanted(["score", "at"], numbers=["score"], time="at"))
    assert set(rows_of(last)[-10:]) == {("0.5", "2024-01-31T00:00:00")}


def test_one_bad_byte_costs_its_row_but_a_rare_group_in_another_encoding_is_refused(save):
    start = b"sex,name\n" + b"f,a\n" * 500
    assert cells(save(start + b"m,Jos\xe9\nm,b\n"), "sex")[-3:] == [("f",), None, ("m",)]
    with pytest.raises(InputError, match="--encoding"):
        cells(save(start + b"M\xe9tis,a\n" * 2), "sex")


@pytest.mark.parametrize("block", [300, 1_000, 1 << 20])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_damaged_rows_cost_only_themselves_wherever_blocks_are_cut(save, monkeypatch, block, line_end):
    monkeypatch.setattr(text, "BLOCK", block)
    rng = random.Random(0)
    content = io.StringIO()
    writer = csv.writer(content, lineterminator=line_end)
    writer.writerow(["id", "sex", "ok", "note"])
    expected = {}
    for number in range(2, 900):
        row = [number, "F", "no", rng.choice(["", "", "", "plain", 'a "b"\nc,\n"d', "e,f", 'x\n"\n'])]
        damage = rng.choice(["short", "long", "quote", "early quote"]) if number % 9 == 0 else None
        if damage in ("quote", "early quote"):
            stray = f'{number},F,no,"Bud' if damage == "quote" else f'{number},"F,no,x'
            content.write(stray + line_end)
        else:
            writer.writerow({"short": row[:1], "long": [*row, 1], None: row}[damage])
        expected[number] = None if damage else (str(number), row[3])
    found = {}
    for records in batches(save(content.getvalue()), Wanted(["id", "note"])):
        found |= dict(zip(records.offsets.tolist(), rows_of(records), strict=True))
    assert found == expected


def test_cells_may_span_lines(save):
    notes = ["one\ntwo", "a, b\nc, d\ne", "long\n" * 9, 'a "quote"\r\nand more']
    for count in range(1, len(notes) + 1):
        content = io.StringIO()
        csv.writer(content).writerows([("sex", "note"), *(("f", note) for note in notes[:count])])
        assert cells(save(content.getvalue()), "note") == [(note,) for note in notes[:count]]


def test_two_stray_quotes_do_not_swallow_the_rows_between_them(save):
    found = cells(save('sex,note\nf,"Bud\n' + "m,a\n" * 5 + 'f,tall 6"\nm,"open'), "sex")
    assert found == [None, *[("m",)] * 5, ("f",), None]


def test_a_line_of_any_length_costs_one_row(save):
    assert cells(save("sex,ok\nf,1\n" + "x" * 5_000_000 + "\nm,0\n"), "sex") == [("f",), None, ("m",)]


def test_json_lines_are_told_below_damaged_ones_and_with_lists_of_their_own(save):
    event = b'{"items": [{"n": 1}], "sex": "f"}'
    assert cells(save(event), "sex") == [event]
    assert cells(save(b"1}\nnot, JSON\n" + event), "sex") == [b"1}", b"not, JSON", event]


def test_a_json_list_is_read_across_blocks(save, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 97)
    documents = [{"n": n, "text": 'é]},"' * (n % 7), "list": [{"a": n}]} for n in range(200)]
    found = cells(save(json.dumps(documents, indent=1, ensure_ascii=False)))
    assert list(map(json.loads, found)) == documents


def test_decimal_commas_that_show_only_in_a_later_block_are_refused(save, monkeypatch):
    monkeypatch.setattr("streamfair_connectors.files.text.BLOCK", 100)
    path = save("id\tscore\n" + "1\t1.234\n" * 50 + "2\t12,5\n")
    wanted = Wanted(["id", "score"], numbers=["score"])
    with pytest.raises(InputError, match="--decimal"):
        list(batches(path, wanted))
    assert next(batches(path, wanted, decimal=",")).values["score"][0].as_py() == "1234"


@pytest.mark.parametrize(
    ("content", "is_doubtful"),
    [
        ("ann,f,denied\n" + "".join(f"p{n}x,m,approved\n" for n in range(7)), True),
        ("name,sex,age\nann,f,30\nbob,m,40\n", False),
        ("sex,status\n" + "f,approved\nm,denied\n" * 20, False),
    ],
)
def test_a_header_that_could_be_a_row_of_words_is_told_of(save, caplog, content, is_doubtful):
    assert names(save(content)) == content.split("\n")[0].split(",")
    assert ("Row 1 is taken as the header" in caplog.text) == is_doubtful


@pytest.mark.parametrize("block", [200, 1 << 20])
def test_rows_that_lack_trailing_cells_are_read_as_pandas_reads_them(save, monkeypatch, block):
    monkeypatch.setattr(text, "BLOCK", block)
    rng = random.Random(0)
    rows = [[f"A{n}", rng.choice("fm"), '"a,b"', "yes"][: rng.randint(2, 4)] for n in range(300)]
    path = save("id,sex,status,repaid\n" + "\n".join(map(",".join, rows)))
    expected = pd.read_csv(path, keep_default_na=False)[["sex", "status"]]
    assert cells(path, "sex", "status") == list(expected.itertuples(index=False, name=None))


@pytest.mark.parametrize(
    ("header", "usual", "long", "expected"),
    [
        ("id,sex,status,reason", "A1,f,approved,", "A22,f,denied,debt, low income", ("f", "denied")),
        ("id,status,sex,reason", "A1,approved,f,ok", "A22,denied,f,a,b,c", ("f", "denied")),
        ("id,sex,status", "A1,f,approved", "A22,f,denied,,", ("f", "denied")),
        ("id,sex,status", "A1,f,approved", "A22,f,approved,in part", None),
        ("name,sex,status,reason", "Li,f,approved,", "Li,Jo,f,approved,", None),
        ("name,sex,status,reason", "Li,f,approved,", "Li,f,f,denied,", None),
        ("sex,reason,status,at", "f,no debt,approved,1", "f,no debt,young,denied,1", None),
        ("id,status,sex,reason", "A1,approved,f,", "A2,approved,f, trans,", None),
        ("id,sex,status,reason", "A1,f,7,", "A2,f,0,8,", None),
    ],
)
def test_a_long_row_counts_only_if_its_wanted_cells_are_plainly_in_place(save, header, usual, long, expected):
    found = cells(save("\n".join([header, usual, long, usual, usual])), "sex", "status")
    assert (found[1], len(found)) == (expected, 4)


@pytest.mark.parametrize("block", [100, 1 << 20])
@pytest.mark.parametrize(
    "second",
    [
        "id,sex,remote,hired",
        "\ufeffHired,Remote,Sex,Id",
        "id,sex,hired",
        "new,id,hired,sex,remote",
        "id,hired,sex,new",
    ],
)
def test_joined_exports_are_each_read_by_their_own_header(save, monkeypatch, block, second):
    monkeypatch.setattr(text, "BLOCK", block)
    rng = random.Random(0)
    lines, expected = [], []
    for header in ("id,sex,hired,remote", second, second, "id,sex,hired,remote"):
        lines.append(header)
        for _ in range(20):
            row = {name: rng.choice("abc") for name in header.lstrip("\ufeff").lower().split(",")}
            lines.append(",".join(row.values()))
            expected.append((len(lines), (row["sex"], row["hired"])))
    found = batches(save("\n".join(lines)), Wanted(["sex", "hired"]))
    assert [pair for own in found for pair in zip(own.offsets, rows_of(own), strict=True)] == expected


def test_a_later_header_that_lacks_a_wanted_column_is_refused(save):
    with pytest.raises(InputError, match=r"Row 4 is another header\. There is no column 'hired'"):
        cells(save("id,sex,hired,remote\n1,f,no,no\n2,m,no,no\nid,sex,remote\n3,f,yes\n"), "sex", "hired")


@pytest.mark.parametrize("block", [150, 1 << 20])
def test_dates_in_both_orders_are_refused_but_one_slip_is_not(save, monkeypatch, block):
    monkeypatch.setattr(text, "BLOCK", block)
    start = "id,at\n" + "".join(f"{day},{day:02}/03/2024\n" for day in range(28, 0, -1))
    wanted = Wanted(["id", "at"], time="at")
    assert sum(map(len, batches(save(start + "1,03/14/2024\n"), wanted))) == 29
    with pytest.raises(InputError, match="16 dates have the day first and 2 the month"):
        list(batches(save(start + "1,03/14/2024\n2,3/15/2024\n"), wanted))
