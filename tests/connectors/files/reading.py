"""What the tests of files share: a small table, and a way to read any file to mapped rows."""

import csv
import io

import pyarrow as pa
import pyarrow.parquet as pq

from streamfair.events import EventMapper, Fields, Group, Outcome, Wanted
from streamfair_connectors.files import FileSource

CLEAN = (
    "id,decided_at,sex,status,score\n"
    "007,2024-01-15,Fémale,approved,1200.5\n"
    "008,2024-02-03,Male,denied,0.25\n"
    "009,2024-03-21,Male,approved,3\n"
)
ROWS = list(csv.DictReader(io.StringIO(CLEAN)))
DECISION = Outcome(path="status", favorable="approved", unfavorable="denied")
MAPPER = EventMapper(
    Fields(id="id", time="decided_at", decision=DECISION, score="score"), {"sex": Group(path="sex")}
)


def batches(path, wanted, **options):
    source = FileSource(FileSource.Options(path=str(path), **options), wanted, None)
    source.open({}, {}, follow=False)
    try:
        while source.unread()[0]:
            if records := source.poll(()):
                yield records
    finally:
        source.close()


def events(path, **options):
    """The rows of a file like `CLEAN`, as the engine sees them."""
    columns = ["id", "time", "decision", "score", "group:sex"]
    mapped = (MAPPER(records).table.select(columns) for records in batches(path, MAPPER.wanted, **options))
    return [row for table in mapped for row in table.to_pylist()]


def cells(path, *paths, **options):
    """A table's rows as tuples, with None for a malformed row. No paths means all columns."""
    return [row for records in batches(path, Wanted(paths), **options) for row in rows_of(records)]


def rows_of(records):
    if not isinstance(records.values, pa.Table):
        return records.values.to_pylist()
    malformed = [False] * len(records) if records.malformed is None else records.malformed
    rows = zip(records.values.to_pylist(), malformed, strict=True)
    return [None if is_malformed else tuple(row.values()) for row, is_malformed in rows]


def names(path, **options):
    return next(batches(path, Wanted(), **options)).values.column_names


def parquet(table, **options):
    buffer = io.BytesIO()
    pq.write_table(pa.table(table), buffer, **options)
    return buffer.getvalue()
