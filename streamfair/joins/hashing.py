"""Ids are stored only as salted hashes, which are called keys."""

import hashlib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array
from streamfair.base.compiling import PATIENCE, compiled
from streamfair.joins import blake2b

KEY_BYTES = 16
KEY = np.dtype(f"V{KEY_BYTES}")  # A missing id has the key of all zeros.
_HASHLIB_SECONDS = 4e-7  # for one id


class IdHasher:
    """Gives each id its key. A decision and a person with the same id get different ones."""

    def __init__(self, salt: bytes) -> None:
        self._salt = salt

    def decision_keys(self, ids: pa.Array | pa.ChunkedArray) -> Array:
        return self._keys(ids, b"id")

    def person_keys(self, ids: pa.Array | pa.ChunkedArray) -> Array:
        return self._keys(ids, b"person")

    def _keys(self, ids: pa.Array | pa.ChunkedArray, kind: bytes) -> Array:
        keys = np.zeros(len(ids), KEY)
        if ids.null_count == len(ids):
            return keys
        texts = (ids.combine_chunks() if isinstance(ids, pa.ChunkedArray) else ids).cast(pa.binary())
        is_given = np.asarray(texts.is_valid())
        is_left = is_given
        if PATIENCE.runs_out(len(ids), _HASHLIB_SECONDS):
            is_left = is_given & ~self._hash_short(texts, kind, keys)
            keys[~is_given] = bytes(KEY_BYTES)
        if is_left.any():
            keys[is_left] = self._hash_each(texts.filter(is_left), kind)
        return keys

    def _hash_each(self, texts: pa.Array, kind: bytes) -> Array:
        new_hash = hashlib.blake2b(digest_size=KEY_BYTES, salt=self._salt, person=kind).copy
        keys = []
        for text in texts.to_numpy(zero_copy_only=False).tolist():
            hashed = new_hash()
            hashed.update(text)
            keys.append(hashed.digest())
        return key_array(keys)

    def _hash_short(self, texts: pa.Array, kind: bytes, keys: Array) -> Array:
        """Fill `keys` by the kernel. Returns which of the texts were short enough for it."""
        _, offsets, data = texts.buffers()
        starts = np.frombuffer(offsets, np.int32)[texts.offset :][: len(texts) + 1].astype(np.int64)
        text_bytes = np.frombuffer(data, np.uint8)
        text_bytes.flags.writeable = False  # as some buffers are, and Numba would compile for each kind
        # The digest's size, no secret key, and a fanout and a depth of one, as for any sequential hash.
        sizes = bytes([KEY_BYTES, 0, 1, 1])
        parameters = sizes.ljust(32, b"\0") + self._salt.ljust(16, b"\0") + kind.ljust(16, b"\0")
        initial = blake2b.IV ^ np.frombuffer(parameters, "<u8")
        block, state = np.empty((2, blake2b.WORDS, blake2b.LANES), np.uint64)
        digests = keys.view(np.uint64).reshape(len(keys), -1)
        compiled(blake2b, "digest")(text_bytes, starts, initial, block, state, digests)
        return np.diff(starts) <= blake2b.MAX_BYTES


def key_array(keys: Iterable[bytes]) -> Array:
    return np.frombuffer(b"".join(keys), KEY)


def key_prefixes(keys: Array) -> Array:
    """The first eight bytes of each key as a number, which is quicker to sort and look up.

    Trackers know persons by these. A missing id gives `NO_PERSON`, which is 0.
    """
    return np.ascontiguousarray(keys).view("<i8")[:: KEY_BYTES // 8].copy()


def has_key(keys: Array) -> Array:
    is_given: Array = key_prefixes(keys) != 0
    return is_given


def keys_to_arrow(keys: Array) -> pa.Array:
    """A missing id's key is null."""
    validity = pa.py_buffer(np.packbits(has_key(keys), bitorder="little"))
    data = pa.py_buffer(np.ascontiguousarray(keys).view(np.uint8))
    return pa.Array.from_buffers(pa.binary(KEY_BYTES), len(keys), [validity, data])


def keys_from_arrow(keys: pa.Array | pa.ChunkedArray) -> Array:
    """From binary of any kind."""
    if not len(keys):
        return np.zeros(0, KEY)
    whole = keys.fill_null(bytes(KEY_BYTES)).cast(pa.binary(KEY_BYTES))
    if isinstance(whole, pa.ChunkedArray):
        whole = whole.combine_chunks()
    return np.frombuffer(whole.buffers()[1], KEY, len(whole), whole.offset * KEY_BYTES)


def are_among(keys: Array, others: Array) -> Array:
    """Which of the keys are in `others`. A missing id's is not."""
    import pyarrow.compute as pc

    return np.asarray(pc.is_in(keys_to_arrow(keys), keys_to_arrow(others), skip_nulls=True))
