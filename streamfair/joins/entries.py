"""What is kept about each id until its retention ends, as columns.

An id's *entry* has a row for each slice in which it was decided, or one row while only its label has come.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array
from streamfair._columns.times import duration
from streamfair.config import Config
from streamfair.events.schema import NO_DECISION
from streamfair.joins.hashing import KEY, KEY_BYTES, has_key
from streamfair.state.blocks import Column

UNMAPPED = -2  # the decision of a stream that has none, where only a learner decides
_NONE = np.float64(np.nan)
_FEW_ROWS = 5_000
_NO_KEY = np.void(bytes(KEY_BYTES))

# Each column of numbers or keys, with the value that it has where it is not stored.
DEFAULTS: dict[str, np.generic] = {
    # Of the entry, on all of its rows.
    "key": _NO_KEY,
    "number": np.int64(0),  # in order of creation
    "seen_at": _NONE,  # the stream's time at the id's last decision, or at its label if it has no decision
    # Of the entry, on its first row. A label is 1 if favorable and 0 if not, or else an amount.
    "person": _NO_KEY,  # the first whom its decisions named
    "pending": np.False_,  # whether a decision waits for its label
    "waiting": np.False_,  # whether a label waits for its decision
    "first_label": _NONE,
    "label": _NONE,
    "newest_change": _NONE,  # of a table's row, by the database's clock
    "last_change": _NONE,  # the last to come
    "slicing": np.int32(0),  # how often the config's slices had changed by its first decision
    # Of the row.
    "rank": np.int32(0),  # its place in the entry: decisions first, in the order in which they came
    "revised_at": _NONE,  # the latest time of any revision in its slice, even of one that changed nothing
    "is_decided": np.True_,
    "decision": np.int8(UNMAPPED),
    "score": _NONE,
    "checksum": _NONE,  # of its amount and its other outcomes, by which a repeat is known to conflict
    "own_label": _NONE,  # the one that it came with
    "withdrawn": np.int8(NO_DECISION),  # the outcome that it had when it was last withdrawn
    "served_decision": np.int8(NO_DECISION),  # by the learner
    "served_score": _NONE,
    "is_late": np.False_,  # whether its label came after it
    "labeled_at": _NONE,  # the arrival of that label
    "has_details": np.False_,  # whether it still has what a late label needs: its time and carried columns
    "time": _NONE,
}
# The columns of text, beside those that are carried.
SLICE_KEY = "slice_key"
OTHER_PEOPLE = "other_people"  # on the first row: the keys of all after the first, in hexadecimal, spaced
CARRIED = "carried "  # and the name of a column of the events, which is float64 or text here


class Entries:
    """Rows of entries. A column that is left out has its default, or is NaN or null."""

    def __init__(self, columns: Mapping[str, Column]) -> None:
        self.columns = dict(columns)

    @classmethod
    def none(cls) -> "Entries":
        return cls({"key": np.zeros(0, KEY)})

    @classmethod
    def concat(cls, parts: Sequence["Entries"]) -> "Entries":
        parts = [part for part in parts if len(part)]
        if len(parts) < 2:
            return parts[0] if parts else cls.none()
        is_text = {name: isinstance(own, pa.Array) for part in parts for name, own in part.columns.items()}
        return cls(
            {
                name: pa.concat_arrays([part.text(name) for part in parts])
                if is_text[name]
                else np.concatenate([part.values(name) for part in parts])
                for name in is_text
            }
        )

    def __len__(self) -> int:
        return len(self.columns["key"])

    def __getitem__(self, rows: Array) -> "Entries":
        """Some rows, chosen by a mask or their numbers."""
        if rows.dtype == bool:
            return self if rows.all() else self[np.flatnonzero(rows)]
        return Entries({name: column.take(rows) for name, column in self.columns.items()})

    def values(self, name: str) -> Array:
        if name in self.columns:
            return np.asarray(self.columns[name])
        return np.full(len(self), DEFAULTS.get(name, _NONE))

    def text(self, name: str) -> pa.Array:
        return self.columns[name] if name in self.columns else pa.nulls(len(self), pa.string())

    def trimmed(self) -> "Entries":
        """Without the columns that say nothing, and with the others in one order.

        A few rows keep all that they carry, or each small batch of sparse features would need a new layout.
        """
        kept: tuple[str, ...] = ("key",)
        if len(self) < _FEW_ROWS and self.values("has_details").any():
            kept += (CARRIED,)
        names = [name for name in sorted(self.columns) if name.startswith(kept) or not self._is_blank(name)]
        return Entries({name: self.columns[name] for name in names})

    def _is_blank(self, name: str) -> bool:
        column = self.columns[name]
        if isinstance(column, pa.Array):
            return bool(column.null_count == len(column))
        if column.dtype == KEY:
            return not has_key(column).any()
        is_default = np.isnan(column) if column.dtype == float else column == DEFAULTS[name]
        return bool(is_default.all())

    @property
    def is_first(self) -> Array:
        """Which rows are the first of their entries."""
        is_first: Array = self.values("rank") == 0
        return is_first

    @property
    def is_open(self) -> Array:
        """Which rows hold something that the end of the wait for a label takes away."""
        is_open: Array = self.values("has_details") | self.values("waiting")
        return is_open

    def without(self, rows: Array, tally: Counter[str]) -> "Entries":
        """Drop the rows of a mask. Those that never met their other half count as expired or orphaned."""
        self._tally_ended(rows, tally)
        return self[~rows]

    def expired(self, delete_before: float, close_before: float, tally: Counter[str]) -> "Entries":
        """What is left after two limits of `seen_at`. A closed entry serves only to know a repeat."""
        kept = self.without(self.values("seen_at") < delete_before, tally)
        is_closing = kept.values("seen_at") < close_before
        kept._tally_ended(is_closing, tally)
        carried = [name for name in kept.columns if name.startswith(CARRIED)]
        details = kept._cleared(["pending", "waiting", "has_details", "time", *carried], is_closing)
        labels = kept._cleared(["first_label", "label"], is_closing & kept.values("waiting"))
        return Entries(kept.columns | details | labels)

    def _cleared(self, names: Sequence[str], rows: Array) -> dict[str, Column]:
        cleared = {}
        for name in self.columns.keys() & names:
            column = self.columns[name]
            if isinstance(column, pa.Array):
                cleared[name] = column.take(pa.array(np.arange(len(rows)), mask=rows))
            else:
                cleared[name] = np.where(rows, DEFAULTS.get(name, _NONE), column)
        return cleared

    def _tally_ended(self, rows: Array, tally: Counter[str]) -> None:
        pending = int(np.count_nonzero(self.values("pending") & rows))
        waiting = int(np.count_nonzero(self.values("waiting") & rows))
        tally.update(pending=-pending, expired=pending, waiting=-waiting, orphaned=waiting)


class Retention(NamedTuple):
    """For how many seconds after its `seen_at` an entry waits for its other half, and is kept at all."""

    labels: float
    ids: float

    @classmethod
    def of(cls, config: Config) -> "Retention":
        ids = duration(config.fields.id_retention)
        labels = ids if config.labels is None else duration(config.labels.retention)
        ids = max(ids, labels)
        # A revision needs the details that the end of the wait would drop.
        return cls(ids if config.fields.repeats == "latest" else labels, ids)


class JoinStore(Protocol):
    """Where a join's entries are between its batches."""

    def take(self, keys: Array) -> Entries:
        """Hand over the entries of these keys, until they are put back. Those of other keys may come too."""

    def put(self, entries: Entries) -> None:
        """Keep entries that were taken, and new ones."""
