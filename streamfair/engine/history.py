"""Counts by calendar day, kept for good: the writing side."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from streamfair.columns import Array
from streamfair.engine.store import Store
from streamfair.metrics import Rows
from streamfair.metrics.windows import Buckets
from streamfair.monitor import Monitor
from streamfair.times import day_numbers

COLUMNS = "unfavorable favorable tn fp fn tp scored score square probable probability".split()  # noqa: SIM905
HISTOGRAM = np.dtype([("score", "<f4"), ("n", "<i8")])
_ADD_COUNTS = f"""INSERT INTO counts VALUES (?, ?, ?, ?, ?{", ?" * len(COLUMNS)})
    ON CONFLICT DO UPDATE SET {", ".join(f"{column} = {column} + excluded.{column}" for column in COLUMNS)}"""


def merge_histograms(pieces: Iterable[Array]) -> Array:
    both = np.frombuffer(b"".join(piece.tobytes() for piece in pieces), HISTOGRAM)
    scores, which = np.unique(both["score"], return_inverse=True)
    merged = np.empty(len(scores), HISTOGRAM)
    merged["score"], merged["n"] = scores, np.bincount(which, both["n"], len(scores))
    return merged


def read_histogram(data: bytes) -> Array:
    return np.frombuffer(zlib.decompress(data), HISTOGRAM)


class History:
    """Gathers what happened since the last checkpoint, and adds it to the store's tables."""

    def __init__(self, store: Store, timezone: str) -> None:
        self._db, self._timezone = store.db, timezone
        self._clear()

    def _clear(self) -> None:
        self._counts: dict[tuple[str, str, str], Buckets] = defaultdict(Buckets)
        self._scores: dict[tuple[str, str], list[tuple[Array, Array]]] = defaultdict(list)
        self._names: dict[tuple[str, str, str], Sequence[str]] = {}
        self._tallies: Counter[tuple[int, str]] = Counter()
        self._journal: list[tuple[int, str, str]] = []
        self._scored_model = ""

    def add(
        self, model: str, part: str, monitor: Monitor, rows: Rows, codes: Mapping[str, Array], histogram: bool
    ) -> None:
        """File rows, labels too, under the day of their decision. One model also keeps its scores."""
        times = rows.time if rows.decided_at is None else rows.decided_at
        assert times is not None
        days = day_numbers(times, self._timezone)
        for name, attribute in monitor.attributes.items():
            self._names[model, part, name] = names = attribute.groups.names
            self._counts[model, part, name].add(rows, codes[name], len(names), days)
            if histogram and rows.score is not None:
                scored = rows.decided & ~np.isnan(rows.score)
                keys = (days << 44 | codes[name] << 32 | rows.score.astype("f4").view("u4"))[scored]
                self._scores[part, name].append(
                    np.unique(keys, return_counts=True)
                    if rows.weight is None
                    else (keys, rows.weight[scored])
                )
                self._scored_model = model

    def tally(self, name: str, times: Array, weights: Array | None = None) -> None:
        days = day_numbers(times, self._timezone)
        counts = np.bincount(days - days.min(), weights)
        self._tallies.update(
            {(int(days.min() + day), name): int(counts[day]) for day in np.flatnonzero(counts)}
        )

    def note(self, kind: str, time: float, body: Any) -> None:
        day = int(day_numbers(np.array([time]), self._timezone)[0])
        self._journal.append((day, kind, msgspec.json.encode(body).decode()))

    def save(self) -> None:
        for key, buckets in self._counts.items():
            slots, groups = np.nonzero(buckets.cells.any(-1))
            days, cells = buckets.numbers[slots].tolist(), buckets.cells[slots, groups].tolist()
            names = [self._names[key][group] for group in groups.tolist()]
            rows = ((day, *key, name, *row) for day, name, row in zip(days, names, cells, strict=True))
            self._db.executemany(_ADD_COUNTS, rows)
        for (part, attribute), pieces in self._scores.items():
            keys, which = np.unique(np.concatenate([keys for keys, _ in pieces]), return_inverse=True)
            histogram = np.empty(len(keys), HISTOGRAM)
            histogram["score"] = keys.astype("u4").view("f4")
            histogram["n"] = np.bincount(which, np.concatenate([n for _, n in pieces]), len(keys))
            owners, starts = np.unique(keys >> 32, return_index=True)
            names = list(self._names[self._scored_model, part, attribute])
            for owner, piece in zip(owners.tolist(), np.split(histogram, starts[1:]), strict=False):
                self._add_scores([owner >> 12, part, attribute, names[owner & 4095]], piece)
        self._db.executemany(
            "INSERT INTO tallies VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET n = n + excluded.n",
            ((*key, n) for key, n in self._tallies.items()),
        )
        self._db.executemany("INSERT INTO journal VALUES (?, ?, ?)", self._journal)
        self._clear()

    def _add_scores(self, key: list[Any], histogram: Array) -> None:
        """Absorb the stored pieces that are not much larger, so that a large one is seldom rewritten."""
        where = "WHERE (day, slice, attribute, name) = (?, ?, ?, ?) AND size <= ?"
        small = self._db.execute(f"DELETE FROM scores {where} RETURNING data", [*key, 8 * len(histogram)])
        if pieces := [read_histogram(data) for (data,) in small]:
            self._add_scores(key, merge_histograms([histogram, *pieces]))
        else:
            data = zlib.compress(histogram.tobytes(), 0)
            self._db.execute("INSERT INTO scores VALUES (?, ?, ?, ?, ?, ?)", [*key, len(histogram), data])
