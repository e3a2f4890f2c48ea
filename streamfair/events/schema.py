"""The event schema: every column that an event can have, on its way from the mapper to the counts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array
from streamfair._columns.covariates import NO_CATEGORY, Covariate
from streamfair.metrics.batch import NO_KEY, NO_LABEL, NO_PERSON, EventBatch

TEXT = pa.dictionary(pa.int32(), pa.string())
NO_DECISION = -1
NO_ROW = -1

# Columns that come in families are named by these prefixes, which are stored with pending decisions.
GROUP = "group:"  # and an attribute's name
NUMBER = "number:"  # and the path of a feature or a covariate
CATEGORY = "category:"  # and the path of a feature or a covariate
SHARE = "share:"  # and an attribute's name, a colon, and the place of one of its probable groups
OUTCOME = "outcome:"  # and its name: 1 is favorable, and NO_DECISION is none
TRAIT = "trait:"  # and a topic, as traits.py lists them. Traits are tallied, and go no further.
_FAMILY_TYPES = {
    OUTCOME: pa.int8(),
    **dict.fromkeys((GROUP, CATEGORY, TRAIT), TEXT),
    **dict.fromkeys((NUMBER, SHARE), pa.float64()),
}


def share_columns(attribute: str, n_groups: int) -> list[str]:
    return [f"{SHARE}{attribute}:{place}" for place in range(n_groups)]


class _Numbers:
    """Declares a column that reads as a NumPy array. Where events lack it, it reads as `missing`."""

    def __init__(self, dtype: type[np.generic], missing: float) -> None:
        self.type = pa.from_numpy_dtype(dtype)
        self._missing = dtype(missing)

    def __set_name__(self, owner: type["Events"], name: str) -> None:
        self._name = name
        owner.TYPES[name] = self.type

    def __get__(self, events: "Events | None", owner: type) -> Array:
        if events is None:
            raise AttributeError(f"{self._name} is a column of a batch of events.")
        if not events.has(self._name):
            return np.full(len(events), self._missing)
        values: Array = events.table[self._name].to_numpy()
        return values


class _Texts:
    """Declares a column that reads as Arrow text. Where events lack it, it reads as nulls."""

    def __init__(self, kind: pa.DataType) -> None:
        self.type = kind

    def __set_name__(self, owner: type["Events"], name: str) -> None:
        self._name = name
        owner.TYPES[name] = self.type

    def __get__(self, events: "Events | None", owner: type) -> pa.ChunkedArray:
        if events is None:
            raise AttributeError(f"{self._name} is a column of a batch of events.")
        return events.column(self._name)


class Events:
    """A batch of events: an Arrow table with some of the columns that are declared here.

    A column that the config does not map is left out, and costs nothing.
    """

    TYPES: ClassVar[dict[str, pa.DataType]] = {}

    # Where the event came from.
    partition = _Numbers(np.int64, 0)
    offset = _Numbers(np.int64, 0)
    record_time = _Numbers(np.float64, np.nan)  # the record's timestamp, or else the event's own time
    confirmed_time = _Numbers(np.float64, np.nan)  # how far later records confirm that, if not in full
    watermark = _Numbers(np.float64, -np.inf)  # its place in the merged order of all partitions
    takes_over = _Numbers(np.bool_, False)  # as in `Records`

    half = _Texts(pa.binary())  # a request or a response, until it is paired; then the mapper reads it

    # What the mapper found.
    drop_reason = _Numbers(np.int8, 0)  # a DropReason
    field_faults = _Numbers(np.uint16, 0)  # FieldFault flags
    id = _Texts(pa.string())
    former_id = _Texts(pa.string())  # in a change feed, the id that the row had before this change
    person = _Texts(pa.string())
    person_hash = _Numbers(np.int64, NO_PERSON)  # added after the mapper, from the person's key
    slice = _Texts(TEXT)
    time = _Numbers(np.float64, np.nan)
    decision = _Numbers(np.int8, NO_DECISION)
    label = _Numbers(np.int8, NO_LABEL)
    score = _Numbers(np.float64, np.nan)
    weight = _Numbers(np.float64, 1)
    amount = _Numbers(np.float64, np.nan)
    amount_label = _Numbers(np.float64, np.nan)  # the amount's true value; `label` is 1 where there is one
    changed_at = _Numbers(np.float64, np.nan)  # in a change feed, by the database's clock and in its unit

    # What the join adds. `EventBatch` explains the first six.
    key = _Numbers(np.int64, NO_KEY)
    late = _Numbers(np.bool_, False)
    previous_label = _Numbers(np.int8, NO_LABEL)
    decided_at = _Numbers(np.float64, np.nan)
    revision = _Numbers(np.int8, 0)
    overturned = _Numbers(np.bool_, False)
    previous_amount_label = _Numbers(np.float64, np.nan)
    served_decision = _Numbers(np.int8, NO_DECISION)  # what the learner made of a late label's decision
    served_score = _Numbers(np.float64, np.nan)
    origin = _Numbers(np.int64, NO_ROW)  # the row of a late label's decision, if it is in the same batch

    # How many identical events the row stands for: by its count, or since they were merged.
    multiplicity = _Numbers(np.int64, 1)

    def __init__(self, table: pa.Table) -> None:
        self.table = table
        self._names = set(table.column_names)

    @classmethod
    def of(cls, columns: Mapping[str, Any]) -> "Events":
        """Events from columns, which get their declared types."""
        return cls(pa.table({name: _typed(name, column) for name, column in columns.items()}))

    @classmethod
    def type_of(cls, name: str) -> pa.DataType:
        family, colon, _ = name.partition(":")
        return _FAMILY_TYPES[family + colon] if colon else cls.TYPES[name]

    @classmethod
    def concat(cls, parts: Sequence["Events"]) -> "Events":
        """The parts, one after another. A column that only some have is missing in the others."""
        if len(parts) == 1:
            return parts[0]
        names = list(dict.fromkeys(name for part in parts for name in part.table.column_names))
        tables = [part.table if part.table.column_names == names else part._with_all(names) for part in parts]
        return cls(pa.concat_tables(tables))

    def _with_all(self, names: Sequence[str]) -> pa.Table:
        absent = {name: getattr(self, name) for name in names if name in self.TYPES and not self.has(name)}
        filled = self.with_columns(absent)
        return pa.table({name: filled.column(name) for name in names})

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: Any) -> "Events":
        """Some of the events, chosen by a slice, a mask or their row numbers."""
        if not isinstance(rows, np.ndarray):
            return Events(self.table[rows])
        if rows.dtype != bool:
            return Events(self.table.take(rows))
        return self if rows.all() else Events(self.table.filter(rows))

    def has(self, name: str) -> bool:
        return name in self._names

    def column(self, name: str) -> pa.ChunkedArray:
        """Any column as Arrow holds it, which is all nulls where the events lack it."""
        if self.has(name):
            return self.table[name]
        return pa.chunked_array([pa.nulls(len(self), self.type_of(name))])

    def outcome(self, name: str) -> Array:
        codes: Array = self.column(OUTCOME + name).fill_null(NO_DECISION).to_numpy()
        return codes

    def group(self, attribute: str) -> pa.ChunkedArray:
        return self.column(GROUP + attribute)

    def shares(self, attribute: str) -> Array:
        """A row for each event, with its share in each of the attribute's probable groups."""
        names = share_columns(attribute, self._probable()[attribute])
        columns = [self.table[name] for name in names]
        return np.array([(own.fill_null(0) if own.null_count else own).to_numpy() for own in columns]).T

    def _probable(self) -> Counter[str]:
        """By attribute, the number of its probable groups."""
        names = (name.removeprefix(SHARE) for name in self._names if name.startswith(SHARE))
        return Counter(name.rpartition(":")[0] for name in names)

    def covariate(self, path: str) -> Covariate:
        numbers = self.column(NUMBER + path).to_numpy()
        if self.column(CATEGORY + path).null_count == len(numbers):
            return Covariate(numbers, np.full(len(numbers), NO_CATEGORY, np.int32))
        categories = self.column(CATEGORY + path).combine_chunks()
        codes = categories.indices.fill_null(NO_CATEGORY).to_numpy()
        return Covariate(numbers, codes, categories.dictionary.to_pylist())

    def with_columns(self, columns: Mapping[str, Any]) -> "Events":
        """These events with more columns, or with other values in some."""
        table = self.table.drop_columns([name for name in columns if self.has(name)])
        for name, column in columns.items():
            table = table.append_column(name, _typed(name, column))
        return Events(table)

    def names(self, family: str) -> list[str]:
        """The names of the columns of a family."""
        return [name for name in self.table.column_names if name.startswith(family)]

    def without_traits(self) -> "Events":
        names = self.names(TRAIT)
        return Events(self.table.drop_columns(names)) if names else self

    def to_batch(self) -> EventBatch:
        """What is counted of the events."""
        batch = EventBatch(
            decision=self.decision,
            label=self.label,
            score=self.score if self.has("score") else None,
            amount=self.amount if self.has("amount") else None,
            amount_label=self.amount_label if self.has("amount_label") else None,
            previous_amount_label=self.previous_amount_label if self.has("previous_amount_label") else None,
            time=self.time,
            key=self.key if self.has("key") else None,
            person=self.person_hash if self.has("person_hash") else None,
            multiplicity=self.multiplicity if self.has("multiplicity") else None,
            weight=self.weight if self.has("weight") else None,
            shares={name: self.shares(name) for name in self._probable()} or None,
        )
        if self.has("late"):
            batch = replace(
                batch, late=self.late, previous_label=self.previous_label, decided_at=self.decided_at
            )
        if self.has("revision"):
            batch = replace(batch, revision=self.revision, overturned=self.overturned)
        return batch


def _typed(name: str, column: Any) -> pa.Array | pa.ChunkedArray:
    kind = Events.type_of(name)
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        return pa.array(column, kind)
    return column if column.type == kind else column.cast(kind)
