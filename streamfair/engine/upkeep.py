"""Work on a monitor's state from outside its service, which may be running: erase a person, or back it up."""

import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from streamfair.config import Config
from streamfair.errors import InputError, RunError
from streamfair.events import values
from streamfair.joins.erasure import ErasureList, ErasureRequest
from streamfair.joins.hashing import IdHasher, has_key, key_array, key_prefixes
from streamfair.joins.pairs import erase_from_halves
from streamfair.joins.store import SqliteJoinStore
from streamfair.monitor.tracker import forget_in_state
from streamfair.state.blocks import BlockTable
from streamfair.state.store import InUseError, Store, copy_state, open_store

_POLL = 0.1  # seconds


def backup(config: Config, out: Path) -> None:
    """Copy the state as it stood at one checkpoint, to a new file that only its owner can read."""
    if out.exists():
        raise InputError(f"{out} exists. Move it away, or choose another name.")
    with open_store(config.state_path, owner=False) as store:
        if runner := store.load().get("runner"):
            raise InputError(
                f"A state that runs with --{runner} keeps its offsets and ids in a folder of its own. Stop "
                "the service, and copy the state together with that folder."
            )
        with store.transaction(write=False):  # A copy of a damaged state could replace a sound one.
            BlockTable(store.db).check()
    copy_state(config.state_path, out)


def forget(config: Config, person: str, patience: float = 60) -> int:
    """Erase a person, or a decision that has no person. Returns how many rows went.

    It returns only once no file of the state holds those rows. If that takes over `patience` seconds, or if
    rows are left that could be the person's, it raises `RunError`.
    """
    ids = values.ids(pa.array([person]))
    with open_store(config.state_path, owner=False) as store:
        saved = store.load()
        hasher = IdHasher(store.salt)
    mapped = saved.get("meaning", {}).keys() & {"fields.id", "fields.person"}
    if not mapped or ids.null_count:
        raise InputError("Give an id. Without fields.person or fields.id, nothing is stored about anyone.")
    if runner := saved["runner"]:
        raise InputError(
            f"`forget` cannot erase from a state that runs with --{runner}. There a decision is erased when "
            "its retention ends, or with the state and the checkpoint folder."
        )
    request = ErasureRequest(hasher.person_keys(ids).tobytes(), hasher.decision_keys(ids).tobytes())
    _carry_out(request, store.path, "fields.person" in mapped, time.monotonic() + patience)
    with open_store(config.state_path, owner=False) as store, store.transaction(write=False):
        return _count_erased(store, request)


def _carry_out(request: ErasureRequest, state: Path, maps_people: bool, deadline: float) -> None:
    try:
        request.path(state).touch(0o600)
    except OSError as error:
        raise RunError(f"Cannot write beside {state}: {error.strerror}. Nothing was erased.") from None
    while request.path(state).exists():
        if time.monotonic() > deadline:
            raise RunError(
                "The person is not erased yet: another program is reading the state, or its service saves no "
                "checkpoint. The request is stored, and the service carries it out when it can. Run `forget` "
                "again to be sure."
            )
        # A running service does it at its next checkpoint. With none running, it is done here.
        with suppress(InUseError), open_store(state, owner=True) as store:
            _erase_as_owner(store, maps_people)
        time.sleep(_POLL)


def _erase_as_owner(store: Store, maps_people: bool) -> None:
    with store.transaction():
        saved = store.load()
        tally = Counter[str](saved["accounts"]["joins"])
        erasures = ErasureList(store, SqliteJoinStore(store.db, tally, {}), maps_people)
        keys = erasures.erase()
        if saved.get("pairing"):
            erase_from_halves(store.db, IdHasher(store.salt), saved["pairing"], keys)
        erased = key_prefixes(keys)
        for tracker in saved["monitors"]["trackers"].values():
            forget_in_state(tracker, erased)
        saved["accounts"]["joins"] = dict(tally)
        store.save(saved)
    erasures.finish()


def _count_erased(store: Store, request: ErasureRequest) -> int:
    erased = dict(store.db.execute("SELECT key, erased FROM forgotten WHERE key IN (?, ?)", request))
    if request.person not in erased:
        return int(erased[request.decision])
    stored = SqliteJoinStore(store.db, Counter(), store.load()["join"].get("store", {}))
    if not erased[request.person] and len(stored.find(key_array([request.decision]))):
        raise RunError(
            "Nothing was erased: no stored person has this id, but a decision does. With fields.person set, "
            "give the id of the person whom that decision is about."
        )
    unlinked = 0
    for entries in stored.scan() if stored.people_from else ():
        is_older = (
            entries.is_first & entries.values("is_decided") & (entries.values("number") < stored.people_from)
        )
        unlinked += int((is_older & ~has_key(entries.values("person"))).sum())
    if unlinked:
        raise RunError(
            f"Erased {erased[request.person]:,} of the person's stored rows, but {unlinked:,} decisions were "
            "stored before fields.person was set, and any of them could be this person's. Run `forget` with "
            "the id of each decision about them from that time."
        )
    return int(erased[request.person])
