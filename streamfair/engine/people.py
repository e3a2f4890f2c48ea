"""Protected attributes that are kept apart from the decisions, and joined to them by person."""

from collections import Counter

import msgspec
import numpy as np
import pyarrow as pa

from streamfair.columns import factorize, to_list
from streamfair.engine.config import Config
from streamfair.engine.privacy import Keys
from streamfair.engine.store import Store
from streamfair.events import Fault
from streamfair.events.mapping import GROUP
from streamfair.events.values import coded


class People:
    """Stores each person's groups, after aliases and bins, and nothing else about them."""

    def __init__(self, config: Config, store: Store, keys: Keys, tally: Counter[str]) -> None:
        self._db, self._keys, self._tally = store.db, keys, tally
        self.names = [name for name, group in config.groups.items() if group.source == "people"]
        self._changed: dict[bytes, bytes | None] = {}

    def update(self, rows: pa.Table) -> None:
        """Take rows of the people source. The latest stands, and a tombstone deletes."""
        faults = rows["fault"].to_numpy()
        self._tally["people_rejected"] += int((faults >= Fault.too_large).sum())
        groups = zip(*(to_list(rows[GROUP + name]) for name in self.names), strict=True)
        for key, fault, values in zip(self._keys.of_people(rows["id"]), faults.tolist(), groups, strict=True):
            if key and fault in (Fault.none, Fault.tombstone):
                self._changed[key] = (
                    None if fault else msgspec.msgpack.encode(dict(zip(self.names, values, strict=True)))
                )

    def join(self, events: pa.Table) -> pa.Table:
        """Add the people's groups to decisions. Someone who is not known yet has unknown groups."""
        codes, keys = factorize(self._keys.of_people(events["person"]))
        bodies = [self._changed[key] if key in self._changed else self._stored(key) for key in keys]
        self._tally["people_missing"] += int(np.array([body is None for body in bodies], bool)[codes].sum())
        people: list[dict[str, str]] = [msgspec.msgpack.decode(body) if body else {} for body in bodies]
        for name in self.names:
            events = events.append_column(GROUP + name, coded(codes, [person.get(name) for person in people]))
        return events

    def _stored(self, key: bytes | None) -> bytes | None:
        row = self._db.execute("SELECT body FROM people WHERE key = ?", [key]).fetchone()
        return row[0] if row else None

    def save(self) -> None:
        changed = sorted(self._changed.items())
        self._db.executemany("REPLACE INTO people VALUES (?, ?)", (row for row in changed if row[1]))
        self._db.executemany("DELETE FROM people WHERE key = ?", (row[:1] for row in changed if not row[1]))
        self._changed.clear()
