import json
import pickle
import string
import struct
import sys
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from streamfair.errors import InputError
from streamfair.events import EventMapper, Fields, Group, Score, Wanted
from streamfair_connectors.files.parts import list_parts
from tests.connectors.files.reading import batches, cells, names, parquet, rows_of


def test_nested_fields_have_dotted_names(save):
    path = save(parquet({"who": [{"sex": "f", "home": {"zip": "007"}}, None], "tags": [[1], []]}))
    assert names(path) == ["who.sex", "who.home.zip", "tags"]
    assert cells(path, "Who Sex", "who.home.zip") == [("f", "007"), (None, None)]
    with pytest.raises(InputError, match="'tags' holds lists"):
        cells(path, "tags")


def test_columns_of_one_name_must_agree(save):
    path = save(parquet(pa.table([[1, None], [1, None], ["a", "b"], ["a", "c"]], names=["n", "n", "x", "x"])))
    assert cells(path, "n") == [(1,), (None,)]
    with pytest.raises(InputError, match="they differ"):
        cells(path, "x")


def test_int96_times_are_instants_in_utc(save):
    moments = [datetime(2024, 4, 1, 2, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)]
    table = {"at": moments, "loan": [{"at": moment} for moment in moments]}
    path = save(parquet(table, use_deprecated_int96_timestamps=True, store_schema=False))
    assert cells(path, "at", "loan.at") == [(moment, moment) for moment in moments]


def test_text_stored_as_bytes_and_a_decimal_at_the_cut_off(save):
    scores = pa.array([Decimal("0.70"), Decimal("0.71")], pa.decimal128(5, 2))
    path = save(parquet({"sex": ["é".encode(), b"m"], "p": scores}))
    mapper = EventMapper(Fields(score=Score(path="p", favorable_above=0.7)), {"sex": Group(path="sex")})
    (records,) = batches(path, mapper.wanted)
    assert mapper(records).table.select(["group:sex", "decision"]).to_pydict() == {
        "group:sex": ["é", "m"],
        "decision": [0, 1],
    }


def test_the_parts_of_a_folder_may_differ(save):
    save(parquet({"sex": ["f"], "score": [1], "repaid": [None]}), "loans/a.parquet")
    save(parquet({"repaid": ["yes"], "score": [0.5], "Sex": ["m"], "race": ["A"]}), "loans/b.parquet")
    save(parquet({"other": [1, 2]}), "loans/c.parquet")
    folder = save("", "loans/_SUCCESS").parent
    assert cells(folder, "sex", "score", "repaid", "race") == [
        ("f", 1, None, None),
        ("m", 0.5, "yes", "A"),
        *[(None, None, None, None)] * 2,
    ]
    assert "race" in names(folder)
    with pytest.raises(InputError, match="no column 'rase'"):
        cells(folder, "rase")


def test_folders_named_for_a_value_are_columns(save, tmp_path):
    for folder in ("day=01/sex=not%20given", "day=02/sex=__HIVE_DEFAULT_PARTITION__"):
        save(parquet({"ok": [True]}), f"loans/{folder}/0.parquet")
    assert cells(tmp_path / "loans", "day", "sex") == [(1, "not given"), (2, None)]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("notes.csv", "notes.csv is not"),
        ("metadata/v1.metadata.json", "Iceberg"),
        ("table/_delta_log/0.json", "holds the Delta table"),
        ("../_delta_log/0.json", "inside the Delta table"),
    ],
)
def test_a_folder_that_would_be_misread_is_refused(save, other, message):
    folder = save(parquet({"sex": ["f"]}), "loans/0.parquet").parent
    save("a,b\n1,2\n", f"loans/{other}")
    with pytest.raises(InputError, match=message):
        cells(folder, "sex")


def test_a_part_can_be_sent_away_and_read_by_row_group(save):
    (part,) = list_parts(
        save(parquet({"n": range(10)}, row_group_size=4), "loans/day=1/0.parquet").parents[1]
    )
    assert part.footer().row_groups == [4, 4, 2]
    (records,) = pickle.loads(pickle.dumps(part)).read(Wanted(["n", "day"]), row_groups=range(2, 3))
    assert (records.offsets.tolist(), rows_of(records)) == ([9, 10], [(8, 1), (9, 1)])


@pytest.fixture
def deltalake():
    return pytest.importorskip("deltalake")


def test_a_delta_table_has_only_its_present_rows(deltalake, tmp_path):
    def write(numbers, mode):
        rows = [{"n": n, "sex": ["f", "not given/50%", None][n % 3], "loan": {"ok": n > 8}} for n in numbers]
        deltalake.write_deltalake(tmp_path, pa.Table.from_pylist(rows), mode=mode, partition_by=["sex"])

    write(range(6), "error")
    write(range(6, 12), "overwrite")
    write(range(12, 15), "append")
    table = deltalake.DeltaTable(tmp_path)
    table.delete("n = 7")
    expected = sorted((row["n"], row["sex"], row["loan"]["ok"]) for row in pa.table(table.scan()).to_pylist())
    assert len(expected) == 8
    assert sorted(cells(tmp_path, "n", "sex", "loan.ok")) == expected


def test_a_delta_table_with_renamed_columns_and_a_deletion_vector(deltalake, save):
    def column(name, number):
        mapping = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": f"col-{number}"}
        return {"name": name, "type": "long", "nullable": True, "metadata": mapping}

    data = save(parquet({"col-1": range(40), "n": [-1] * 40}), "a table/0.parquet")
    features = ["deletionVectors", "columnMapping"]
    protocol = {
        "minReaderVersion": 3,
        "minWriterVersion": 7,
        "readerFeatures": features,
        "writerFeatures": features,
    }
    description = {
        "id": "t",
        "format": {"provider": "parquet", "options": {}},
        "partitionColumns": ["day"],
        "configuration": {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "2"},
        "schemaString": json.dumps({"type": "struct", "fields": [column("n", 1), column("day", 2)]}),
    }
    added = {
        "path": data.name,
        "partitionValues": {"col-2": "5"},
        "size": data.stat().st_size,
        "modificationTime": 0,
        "dataChange": True,
        "stats": json.dumps({"numRecords": 40}),
        "deletionVector": deletion_vector([3, 4, 7, 29]),
    }
    actions = [{"protocol": protocol}, {"metaData": description}, {"add": added}]
    save("\n".join(map(json.dumps, actions)), f"a table/_delta_log/{0:020}.json")
    assert cells(data.parent, "n", "day") == [(n, 5) for n in range(40) if n not in (3, 4, 7, 29)]


def deletion_vector(rows):
    """An inline vector: Delta's magic number, and a 64-bit Roaring bitmap with one array, in Z85."""
    bitmap = struct.pack(f"<IQIIIHHI{len(rows)}H", 1681511377, 1, 0, 12346, 1, 0, len(rows) - 1, 16, *rows)
    digits = string.digits + string.ascii_letters + ".-:+=^!/*?&<>()[]{}@%$#"
    words = [word for (word,) in struct.iter_unpack(">I", bitmap)]
    text = "".join(digits[word // 85**power % 85] for word in words for power in (4, 3, 2, 1, 0))
    return {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": len(bitmap), "cardinality": len(rows)}


def test_a_damaged_delta_log_is_refused(deltalake, save):
    save('{"add": {"path": "0.parquet"}}\n', f"table/_delta_log/{1:020}.json")
    with pytest.raises(InputError, match="_delta_log"):
        cells(save(parquet({"n": [1]}), "table/0.parquet").parent, "n")


def test_without_the_extra_a_delta_table_names_it(save, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    monkeypatch.delitem(sys.modules, "streamfair_connectors.files.delta", raising=False)
    with pytest.raises(InputError, match=r"streamfair\[delta\]"):
        cells(save("", "table/_delta_log/0.json").parents[1], "n")
