"""Ids are stored only as salted hashes, which are called keys."""

from collections.abc import Sequence
from hashlib import blake2b

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array

KEY_BYTES = 16


class IdHasher:
    """Gives each id its key. A decision and a person with the same id get different ones."""

    def __init__(self, salt: bytes) -> None:
        self._salt = salt

    def decision_keys(self, ids: pa.Array) -> list[bytes | None]:
        return self._keys(ids, b"id")

    def person_keys(self, ids: pa.Array) -> list[bytes | None]:
        return self._keys(ids, b"person")

    def _keys(self, ids: pa.Array, kind: bytes) -> list[bytes | None]:
        new_hash = blake2b(digest_size=KEY_BYTES, salt=self._salt, person=kind).copy
        keys: list[bytes | None] = []
        for text in ids.cast(pa.binary()).to_numpy(zero_copy_only=False).tolist():
            if text is None:
                keys.append(None)
            else:
                hashed = new_hash()
                hashed.update(text)
                keys.append(hashed.digest())
        return keys


def key_prefixes(keys: Sequence[bytes]) -> Array:
    """The first eight bytes of each key as a number, which is quicker to sort and look up."""
    return np.frombuffer(b"".join(keys), "<i8")[:: KEY_BYTES // 8]


def person_hashes(keys: Sequence[bytes | None]) -> Array:
    """The numbers by which trackers know persons. No key gives `NO_PERSON`, which is 0."""
    return key_prefixes([key or bytes(KEY_BYTES) for key in keys])
