"""One batch of a join: its records and their entries, as the arrays that the kernel works on."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array, factorize
from streamfair._columns.values import canonical_key, visible_text
from streamfair.base.compiling import PATIENCE, compiled
from streamfair.config import Config
from streamfair.events import Events
from streamfair.events.schema import NO_ROW
from streamfair.joins import kernel
from streamfair.joins.carried import CarriedColumns, outcome_checksums
from streamfair.joins.entries import (
    DEFAULTS,
    OTHER_PEOPLE,
    SLICE_KEY,
    UNMAPPED,
    Entries,
    JoinStore,
    Retention,
)
from streamfair.joins.hashing import has_key, keys_to_arrow
from streamfair.metrics.batch import NO_LABEL

_PYTHON_SECONDS = 6e-6  # that the kernel takes for one record, if it is not compiled
_STEP = 50_000  # records that are joined at once
_REVISION_ROWS = 4  # the amendments of one revision, at most


class Keyed(NamedTuple):
    """Valid events of one source, with the keys of their ids and, if those are mapped, of their people."""

    events: Events
    keys: Array
    people: Array | None = None
    former_keys: Array | None = None  # of the decisions, if any has had another id


def in_steps(
    decisions: Events | None, labels: Events | None
) -> Iterator[tuple[Events | None, Events | None]]:
    """A large batch in parts of the merged order, which bounds the memory that a join takes."""
    sides = [side for side in (decisions, labels) if side]
    n = sum(map(len, sides))
    if n <= _STEP:
        yield decisions, labels
        return
    n_decisions = len(decisions or ())
    for rows in np.array_split(merged_order(sides), math.ceil(n / _STEP)):
        is_label = rows >= n_decisions
        yield _part(decisions, rows[~is_label]), _part(labels, rows[is_label] - n_decisions)


def merged_order(sides: Sequence[Events]) -> Array:
    """Rows are numbered through the decisions, and then the labels."""
    return np.argsort(np.concatenate([side.watermark for side in sides]), kind="stable")


def _part(events: Events | None, rows: Array) -> Events | None:
    if events is None or not len(rows):
        return None
    return events[rows[0] : rows[-1] + 1] if (np.diff(rows) == 1).all() else events[rows]


class JoinBatch:
    """It takes its ids' entries from the store, and `entries` gives them as they are after `match`.

    `order` is the merged order of the decisions and then the labels. A *place* is a position in that order.

    Attributes
    ----------
    amendments
        What the batch changes in decisions that were counted before, as `kernel.AMENDMENT` records.
    new_places, new_rows, new_labels
        For each new decision: its place, its row or else `NO_ROW`, and the label that it is counted with.
    """

    def __init__(
        self, config: Config, store: JoinStore, decisions: Keyed | None, labels: Keyed | None, order: Array
    ) -> None:
        self._config = config
        self._revises = config.fields.repeats == "latest"
        self._keeps_details = config.labels is not None or self._revises
        sides = [side for side in (decisions, labels) if side is not None]
        former_keys = [side.former_keys for side in sides if side.former_keys is not None]
        keys = np.concatenate([*(side.keys for side in sides), *former_keys])
        stored = store.take(keys)
        if "rank" in stored.columns:
            stored = stored[np.argsort(stored.values("rank"), kind="stable")]
        self._stored = stored
        self._keys = np.concatenate([stored.values("key"), keys])
        encoded = keys_to_arrow(self._keys).dictionary_encode()
        codes = encoded.indices.fill_null(NO_ROW).to_numpy()
        self._key_rows = np.empty(len(encoded.dictionary) + 1, np.int64)  # The last serves NO_ROW.
        self._key_rows[codes] = np.arange(len(codes))

        decided = decisions.events if decisions else None
        features = config.learner.features if config.learner else ()
        self.carried = CarriedColumns(
            stored, decided if self._keeps_details else None, features, self._revises
        )
        slices, self._slice_keys = _slices(stored, decided)
        self._rows, self._heads = _rows(stored, codes, slices, len(order), len(encoded.dictionary))
        self._arrivals = self._arrive([side.events for side in sides], order, decided, codes, slices)
        self._named = None  # by place, the key of each decision's person
        if decisions and decisions.people is not None:
            self._named = _extended(decisions.people, "person", len(order))[order]

    def _arrive(
        self, sides: list[Events], order: Array, decisions: Events | None, codes: Array, slices: Array
    ) -> Array:
        n_stored = len(self._stored)
        arrivals = np.zeros(len(order), kernel.ARRIVAL)
        arrivals["key"] = codes[n_stored:][order]
        arrivals["is_label"] = order >= len(decisions or ())
        arrivals["former_key"] = NO_ROW
        if len(former := codes[n_stored + len(order) :]):
            arrivals["former_key"] = np.where(arrivals["is_label"], NO_ROW, former.take(order, mode="clip"))
        arrivals["time"] = np.concatenate([side.time for side in sides])[order]
        arrivals["label"] = np.concatenate([_labels(side) for side in sides])[order]
        if decisions:  # What a label gets here is never read.
            arrivals["slice"] = slices[n_stored:].take(order, mode="clip")
            arrivals["details"] = n_stored + order if self._keeps_details else NO_ROW
            is_mapped = decisions.has("decision")
            arrivals["decision"] = decisions.decision.take(order, mode="clip") if is_mapped else UNMAPPED
            arrivals["score"] = decisions.score.take(order, mode="clip")
            arrivals["checksum"] = outcome_checksums(decisions).take(order, mode="clip")
            arrivals["changed_at"] = decisions.changed_at.take(order, mode="clip")
        return arrivals

    def match(
        self, ages_at: Array, seen_at: Array, next_number: int, slicing: int, tally: Counter[str]
    ) -> int:
        """Run the kernel, with two times for each place. Returns the number of the next new entry."""
        arrivals = self._arrivals
        arrivals["ages_at"] = ages_at
        arrivals["seen_at"] = seen_at
        progress = self._start(next_number)
        progress["slicing"] = slicing
        self.amendments = self._run_kernel(progress)
        done = progress[0]
        self.n_rows = int(done["n_rows"])
        rows = self._rows = self._rows[: self.n_rows]
        self._is_kept = self._heads[rows["key"]] == rows["head"]  # The others have ended.
        self.new_places = np.flatnonzero((arrivals["row"] != NO_ROW) | (arrivals["key"] == NO_ROW))
        self.new_rows = arrivals["row"][self.new_places]
        self.new_labels = arrivals["label"][self.new_places]
        self.served_decisions = self._stored_values("served_decision")
        self.served_scores = self._stored_values("served_score")
        self._people = self._stored_values("person")
        self._other_people = self._link_people()
        tally.update({name: int(done[name]) for name in kernel.TALLIES if done[name]})
        for name in ("pending", "waiting"):
            before = np.count_nonzero(self._stored.values(name))
            tally[name] += int(np.count_nonzero(rows[name] & self._is_kept) - before)
        return int(done["next_number"])

    def _start(self, next_number: int) -> Array:
        progress = np.zeros(1, kernel.PROGRESS)
        progress["n_rows"] = len(self._stored)
        progress["n_versions"] = self.carried.n_rows
        progress["next_number"] = next_number
        # A label amends each row of its entry: those that are stored, and a new one for each slice.
        stored_rows = np.bincount(self._rows["head"][: len(self._stored)]).max(initial=0)
        progress["room"] = stored_rows + len(self._slice_keys) + _REVISION_ROWS
        progress["label_retention"], progress["id_retention"] = Retention.of(self._config)
        progress["revises"] = self._revises
        progress["is_change_feed"] = self._config.source_format.format == "debezium"
        return progress

    def _run_kernel(self, progress: Array) -> Array:
        """Returns the amendments. Their array is doubled whenever the kernel stops for want of room."""
        arrivals = self._arrivals
        is_large = PATIENCE.runs_out(len(arrivals), _PYTHON_SECONDS)
        match = compiled(kernel, "match") if is_large else kernel.match
        details = (self.carried.versions, self.carried.compared, self.carried.is_given)
        done = progress[0]
        amendments = np.zeros(np.count_nonzero(arrivals["is_label"]) + done["room"], kernel.AMENDMENT)
        while True:
            match(kernel.Work(progress, arrivals, self._rows, self._heads, amendments, *details))
            if done["place"] == len(arrivals):
                return amendments[: done["n_amendments"]]
            amendments = np.concatenate([amendments, np.zeros_like(amendments)], dtype=kernel.AMENDMENT)

    def _stored_values(self, name: str) -> Array:
        return _extended(self._stored.values(name), name, self.n_rows)

    def _link_people(self) -> pa.Array:
        """Anyone whom a row of an id names must be able to erase it, so an entry has the keys of them all."""
        n_new = self.n_rows - len(self._stored)
        others = pa.concat_arrays([self._stored.text(OTHER_PEOPLE), pa.nulls(n_new, pa.string())])
        if self._named is None:
            return others
        places = np.flatnonzero(has_key(self._named) & (self._arrivals["key"] != NO_ROW))
        heads = self._arrivals["head"][places]
        named = self._named[places]
        unnamed = np.flatnonzero(~has_key(self._people[heads]))
        first_heads, firsts = np.unique(heads[unnamed], return_index=True)
        self._people[first_heads] = named[unnamed[firsts]]
        is_other = self._people[heads] != named
        if not is_other.any():
            return others
        texts = others.to_pylist()
        linked: dict[int, dict[str, None]] = {}
        for head, person in zip(heads[is_other].tolist(), named[is_other].tolist(), strict=True):
            if head not in linked:
                linked[head] = dict.fromkeys((texts[head] or "").split())
            linked[head][person.hex()] = None
        for head, people in linked.items():
            texts[head] = " ".join(people)
        return pa.array(texts, pa.string())

    def numbers_of(self, rows: Array) -> Array:
        """The number of each row's entry. `NO_ROW` gives any."""
        if not self.n_rows:
            return np.zeros(len(rows), np.int64)
        numbers: Array = self._rows["number"][self._rows["head"][rows]]
        return numbers

    def people_of(self, rows: Array) -> Array:
        return self._people.take(self._rows["head"][rows])

    def remember_served(self, decisions: Array, scores: Array) -> None:
        if self._keeps_details:
            is_stored = self.new_rows != NO_ROW
            self.served_decisions[self.new_rows[is_stored]] = decisions[is_stored]
            self.served_scores[self.new_rows[is_stored]] = scores[is_stored]

    def entries(self) -> Entries:
        rows = self._rows
        columns = {name: rows[name] for name in kernel.STORED} | {
            "key": self._keys.take(self._key_rows[rows["key"]]),
            "person": self._people,
            OTHER_PEOPLE: self._other_people,
            SLICE_KEY: self._slice_keys.take(rows["slice"]),
            "served_decision": self.served_decisions,
            "served_score": self.served_scores,
            "has_details": rows["details"] != NO_ROW,
        }
        return Entries(columns | self.carried.to_stored(rows["details"])).trimmed()[self._is_kept]


def _labels(events: Events) -> Array:
    """As entries hold them."""
    values = events.amount_label if events.has("amount_label") else events.label
    return np.where(events.label == NO_LABEL, np.nan, values)


def _extended(values: Array, name: str, length: int) -> Array:
    """The values, followed by the default of a column of the entries."""
    return np.concatenate([values, np.full(length - len(values), DEFAULTS[name])])


def _slices(stored: Entries, decisions: Events | None) -> tuple[Array, pa.Array]:
    """A code for the slice of each stored row and then of each decision, and the keys that they stand for."""
    known: dict[str | None, int] = {None: 0}
    codes = np.zeros(len(stored) + len(decisions or ()), np.int32)
    if SLICE_KEY in stored.columns:
        own, keys = factorize(stored.text(SLICE_KEY))
        keys = [key and visible_text(key).strip() for key in keys]  # Release 0.1 kept what cannot be seen.
        codes[: len(stored)] = np.array([known.setdefault(key, len(known)) for key in keys])[own]
    if decisions and decisions.has("slice"):
        own, names = factorize(decisions.slice)
        keys = [canonical_key(name) for name in names]
        codes[len(stored) :] = np.array([known.setdefault(key, len(known)) for key in keys])[own]
    return codes, pa.array(known, pa.string())


def _rows(stored: Entries, keys: Array, slices: Array, n_blank: int, n_keys: int) -> tuple[Array, Array]:
    """The kernel's rows and heads. `stored` is in order of rank, and its codes begin `keys` and `slices`."""
    blank = np.zeros(1, kernel.ROW)
    for name in kernel.STORED:
        blank[name] = DEFAULTS[name]
    blank["is_decided"] = False
    blank["details"] = blank["next"] = NO_ROW
    rows = blank.repeat(len(stored) + n_blank)
    own = rows[: len(stored)]
    for name in stored.columns.keys() & kernel.STORED:
        own[name] = stored.columns[name]
    own["is_decided"] = stored.values("is_decided")
    own["key"] = keys[: len(stored)]
    own["slice"] = slices[: len(stored)]
    own["details"] = np.where(stored.values("has_details"), np.arange(len(stored)), NO_ROW)
    return rows, _chain(own, n_keys)


def _chain(rows: Array, n_keys: int) -> Array:
    """Link the rows of each key in their order, and return the heads.

    The kernel follows the links unchecked. So they come from the keys alone, whatever ranks were stored.
    """
    by_key = np.argsort(rows["key"], kind="stable")
    follows = np.diff(rows["key"][by_key]) == 0
    rows["next"][by_key[:-1][follows]] = by_key[1:][follows]
    firsts = np.delete(by_key, np.flatnonzero(follows) + 1)
    heads = np.full(n_keys, NO_ROW, np.int32)
    heads[rows["key"][firsts]] = firsts
    rows["head"] = heads[rows["key"]]
    return heads
