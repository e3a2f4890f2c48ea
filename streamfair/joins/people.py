"""Protected attributes that are kept apart from the decisions, and joined to them by person."""

import sqlite3
from collections import Counter
from collections.abc import Mapping

import msgspec
import numpy as np

from streamfair._columns.arrays import factorize, to_list
from streamfair.events import DropReason, Events
from streamfair.events.fields import Group
from streamfair.events.reasons import is_rejected
from streamfair.events.schema import GROUP
from streamfair.events.values import coded
from streamfair.joins.carried import all_share_columns
from streamfair.joins.hashing import IdHasher, keys_to_arrow
from streamfair.state import State


class PeopleJoin:
    """Stores each person's groups, after aliases and bins, and nothing else about them."""

    def __init__(
        self, groups: Mapping[str, Group], db: sqlite3.Connection, hasher: IdHasher, tally: Counter[str]
    ) -> None:
        kept = {name: group for name, group in groups.items() if group.source == "people"}
        self.attributes = list(kept)
        self._shares = all_share_columns(kept)
        self._db = db
        self._hasher = hasher
        self._tally = tally
        self._changed: dict[bytes, bytes | None] = {}  # by key, the encoded groups, or None once deleted

    def update(self, people: Events) -> None:
        """Take rows of the people source. The latest stands, and a tombstone deletes."""
        self._tally["people_rejected"] += int(is_rejected(people.drop_reason).sum())
        keys = to_list(keys_to_arrow(self._hasher.person_keys(people.id)))
        names = [*self.attributes, *self._shares]
        columns = [*map(people.group, self.attributes), *map(people.column, self._shares)]
        groups = zip(*map(to_list, columns), strict=True)
        for key, reason, own in zip(keys, people.drop_reason.tolist(), groups, strict=True):
            if key is None:
                continue
            if reason == DropReason.tombstone:
                self._changed[key] = None
            elif reason == DropReason.none:
                self._changed[key] = msgspec.msgpack.encode(dict(zip(names, own, strict=True)))

    def join(self, decisions: Events) -> Events:
        """Add the people's groups to decisions. Someone who is not known yet has unknown groups."""
        codes, keys = factorize(keys_to_arrow(self._hasher.person_keys(decisions.person)))
        bodies = [self._find(key) for key in keys]
        is_missing = np.array([body is None for body in bodies], bool)
        self._tally["people_missing"] += int(is_missing[codes].sum())
        people: list[State] = [msgspec.msgpack.decode(body) if body else {} for body in bodies]
        groups = {GROUP + name: coded(codes, [own.get(name) for own in people]) for name in self.attributes}
        shares = {name: np.array([own.get(name, 0.0) for own in people])[codes] for name in self._shares}
        return decisions.with_columns(groups | shares)

    def _find(self, key: bytes) -> bytes | None:
        if key in self._changed:
            return self._changed[key]
        row = self._db.execute("SELECT body FROM people WHERE key = ?", [key]).fetchone()
        return row[0] if row else None

    def save(self) -> None:
        changed = sorted(self._changed.items())
        self._db.executemany("REPLACE INTO people VALUES (?, ?)", [row for row in changed if row[1]])
        self._db.executemany("DELETE FROM people WHERE key = ?", [[key] for key, body in changed if not body])
        self._changed.clear()
