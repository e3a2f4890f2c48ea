"""The join's entries as the rows that Spark shuffles and stores."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array
from streamfair.events import Events
from streamfair.events.schema import TEXT
from streamfair.joins.entries import CARRIED, DEFAULTS, SLICE_KEY, Entries
from streamfair.joins.hashing import are_among, key_prefixes, keys_from_arrow, keys_to_arrow
from streamfair.state.blocks import Column
from streamfair_connectors.spark.rows import HASH, KEYED, fit, spark_name

# The others serve windows of the last events, people, revisions and learners, which Spark does not have.
_OWN = (
    *("pending", "waiting", "first_label", "label", "slicing", "rank", "is_decided", "decision", "score"),
    *("checksum", "own_label", "is_late", "labeled_at", "has_details", "time"),
)


class EntryRows:
    """The layout of entries that carry these columns of the events. A null stands for a column's default."""

    def __init__(self, carried: Iterable[str]) -> None:
        self.carried = list(dict.fromkeys(carried))
        types = {name: pa.from_numpy_dtype(DEFAULTS[name].dtype) for name in _OWN} | {SLICE_KEY: pa.string()}
        self._fields = {name: pa.field(name, kind) for name, kind in types.items()}
        for name in self.carried:
            kind = pa.string() if Events.type_of(name) == TEXT else pa.float64()
            self._fields[CARRIED + name] = pa.field(f"carried_{spark_name(name)}", kind)
        entry = pa.struct(self._fields.values())
        self.schema = pa.schema(KEYED | {"version": pa.int64(), "seen_at": pa.float64(), "entry": entry})

    def to_rows(self, entries: Entries, versions: Array) -> list[pa.RecordBatch]:
        if not len(entries):
            return []
        columns = entries.trimmed().columns
        parts = [
            pa.array(columns[name], field.type) if name in columns else pa.nulls(len(entries), field.type)
            for name, field in self._fields.items()
        ]
        keys = entries.values("key")
        rows = {
            "prefix": key_prefixes(keys),
            HASH: keys_to_arrow(keys),
            "version": versions,
            "seen_at": entries.values("seen_at"),
            "entry": pa.StructArray.from_arrays(parts, fields=list(self._fields.values())),
        }
        return fit(rows, self.schema)

    def to_entries(self, rows: pa.Table) -> Entries:
        columns: dict[str, Column] = {
            "key": keys_from_arrow(rows[HASH]),
            "seen_at": rows["seen_at"].to_numpy(),
        }
        entry = rows["entry"].combine_chunks()
        for name, field in self._fields.items():
            column = entry.field(field.name)
            if column.null_count == len(column):
                continue
            if field.type != pa.string():
                column = column.fill_null(DEFAULTS[name].item() if name in DEFAULTS else np.nan)
                column = column.to_numpy(zero_copy_only=False)
            columns[name] = column
        return Entries(columns)

    def newest_entries(self, rows: pa.Table) -> Entries:
        """Of each key, the rows with its highest version."""
        codes = rows[HASH].combine_chunks().dictionary_encode().indices.to_numpy()
        versions = rows["version"].to_numpy()
        newest = np.zeros(len(rows), np.int64)
        np.maximum.at(newest, codes, versions)
        return self.to_entries(rows.filter(versions == newest[codes]))


class TaskEntries:
    """A `JoinStore` of the entries that one task was sent, and of those that it makes."""

    def __init__(self, stored: Entries) -> None:
        self._parts = [stored]  # and then those that were put

    def take(self, keys: Array) -> Entries:
        taken = []
        for place, part in enumerate(self._parts):
            if len(part) and (is_wanted := are_among(part.values("key"), keys)).any():
                taken.append(part[is_wanted])
                self._parts[place] = part[~is_wanted]
        return Entries.concat(taken)

    def put(self, entries: Entries) -> None:
        self._parts.append(entries)

    def changed(self) -> Entries:
        return Entries.concat(self._parts[1:])
