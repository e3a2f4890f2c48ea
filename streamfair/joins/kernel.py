"""What each record does to its id's entry. These loops are plain Python, which may be compiled.

An entry's rows are a chain from its first row, the *head*, and those with a decision come first. An
*amendment* changes what has been counted of a decision: it labels it, corrects its label or revises it.
"""

from math import isnan, nan
from typing import Any, NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.events.schema import NO_DECISION, NO_ROW
from streamfair.joins.entries import DEFAULTS
from streamfair.metrics.batch import RETRACTED, REVISED

Record = Any  # one element of a record array

# A decision or a label.
ARRIVAL = np.dtype(
    [
        ("key", "i4"),  # a code, or NO_ROW for a decision with no id
        ("former_key", "i4"),  # the code of the key that the decision had before, or else NO_ROW
        ("slice", "i4"),  # a code
        ("details", "i4"),  # a version of the carried columns, or NO_ROW if none are kept
        ("is_label", "?"),
        ("decision", "i1"),
        *((name, "f8") for name in ("label", "score", "checksum", "time", "changed_at")),
        ("ages_at", "f8"),  # the time at which it judges an entry's age
        ("seen_at", "f8"),
        # What the kernel finds.
        ("head", "i4"),
        ("row", "i4"),  # where a new decision is stored, or else NO_ROW
    ],
    align=True,
)
STORED = (
    *("number", "seen_at", "first_label", "label", "newest_change", "last_change", "revised_at", "score"),
    *("checksum", "own_label", "labeled_at", "time", "slicing", "rank", "pending", "waiting", "is_decided"),
    *("decision", "withdrawn", "is_late"),
)
_LINKS = ("key", "slice", "details", "head", "next")
ROW = np.dtype(
    [*((name, DEFAULTS[name].dtype) for name in STORED), *((name, "i4") for name in _LINKS)], align=True
)
# It copies what it needs of its decision, which may change later in the batch.
AMENDMENT = np.dtype(
    [
        *((name, "f8") for name in ("score", "time", "labeled_at", "label", "previous_label")),
        *((name, "i4") for name in ("place", "row", "details")),
        *((name, "i1") for name in ("decision", "revision")),
        *((name, "?") for name in ("is_late", "overturned")),
    ],
    align=True,
)
TALLIES = ("expired", "orphaned", "joined", "duplicate", "corrected", "conflicts", "revised")
PROGRESS = np.dtype(
    [
        *((name, "i8") for name in ("place", "n_rows", "n_amendments", "n_versions", "next_number")),
        *((name, "i8") for name in TALLIES),
        ("slicing", "i8"),
        ("room", "i8"),  # the most amendments that one record can give
        *((name, "f8") for name in ("label_retention", "id_retention")),
        *((name, "?") for name in ("revises", "is_change_feed")),
    ],
    align=True,
)


class Work(NamedTuple):
    """One batch. The kernel changes all but the last two, and allocates nothing."""

    progress: Array  # one PROGRESS
    arrivals: Array  # in the merged order
    rows: Array  # the stored ones, and then a blank one for each arrival
    heads: Array  # by key, or NO_ROW
    amendments: Array
    # As in `CarriedColumns`.
    versions: Array
    compared: Array
    is_given: Array


def match(work: Work) -> None:
    """Take the arrivals in turn, and stop early if the amendments may run out of room."""
    progress = work.progress[0]
    while progress["place"] < len(work.arrivals):
        if progress["n_amendments"] + progress["room"] > len(work.amendments):
            return
        arrival = work.arrivals[progress["place"]]
        arrival["row"] = NO_ROW
        if arrival["key"] != NO_ROW:
            if arrival["former_key"] != NO_ROW and work.heads[arrival["key"]] == NO_ROW:
                _move(work, arrival["former_key"], arrival["key"])
            head = _entry_for(work, arrival)
            arrival["head"] = head
            if arrival["is_label"]:
                _take_label(work, head, arrival["label"], arrival["time"])
            else:
                _take_decision(work, head, arrival)
        progress["place"] += 1
    for key in range(len(work.heads)):
        if work.heads[key] != NO_ROW:
            _finish(work.rows, work.heads[key])


def _move(work: Work, former_key: int, key: int) -> None:
    """Give an entry another key, so that its decision is revised there and keeps its label."""
    row = work.heads[former_key]
    work.heads[key] = row
    work.heads[former_key] = NO_ROW
    while row != NO_ROW:
        work.rows[row]["key"] = key
        row = work.rows[row]["next"]


def _entry_for(work: Work, arrival: Record) -> int:
    """The head of the entry to go on with. One whose wait is over is closed, and may be replaced."""
    progress = work.progress[0]
    head: int = work.heads[arrival["key"]]
    if head != NO_ROW:
        entry = work.rows[head]
        age = arrival["ages_at"] - entry["seen_at"]
        if not age > progress["label_retention"]:
            return head
        if _is_pending(work.rows, head):
            progress["expired"] += 1
        if _is_waiting(entry):
            progress["orphaned"] += 1
        if entry["is_decided"] and age <= progress["id_retention"]:
            row = head
            while row != NO_ROW:
                work.rows[row]["details"] = NO_ROW
                work.rows[row]["time"] = nan
                row = work.rows[row]["next"]
            return head
    head = _new_row(work, arrival["key"])
    entry = work.rows[head]
    entry["head"] = head
    entry["seen_at"] = arrival["seen_at"]
    entry["number"] = progress["next_number"]
    progress["next_number"] += 1
    work.heads[arrival["key"]] = head
    return head


def _new_row(work: Work, key: int) -> int:
    row: int = work.progress[0]["n_rows"]
    work.progress[0]["n_rows"] += 1
    work.rows[row]["key"] = key
    return row


def _is_pending(rows: Array, head: int) -> bool:
    if not isnan(rows[head]["label"]):
        return False
    last = rows[head]
    while last["next"] != NO_ROW and rows[last["next"]]["is_decided"]:
        last = rows[last["next"]]
    return bool(last["details"] != NO_ROW)


def _is_waiting(entry: Record) -> bool:
    return not isnan(entry["label"]) and not entry["is_decided"]


def _finish(rows: Array, head: int) -> None:
    entry = rows[head]
    entry["pending"] = _is_pending(rows, head)
    entry["waiting"] = _is_waiting(entry)
    last = entry
    while last["next"] != NO_ROW:
        own = rows[last["next"]]
        own["rank"] = last["rank"] + 1
        own["number"] = entry["number"]
        own["seen_at"] = entry["seen_at"]
        last = own


def _take_decision(work: Work, head: int, arrival: Record) -> None:
    """A change feed's order is trusted, and its row is one decision whatever becomes of its slice."""
    progress = work.progress[0]
    entry = work.rows[head]
    entry["seen_at"] = max(entry["seen_at"], arrival["seen_at"])
    row = head if progress["is_change_feed"] else _row_of_slice(work, head, arrival["slice"])
    is_replay = False
    if progress["revises"]:
        if progress["is_change_feed"]:
            is_replay = _is_replay(entry, arrival["changed_at"])
        elif _is_outdated(work.rows[row], arrival["time"]):
            return
    old = work.rows[row]
    if not old["is_decided"]:
        if arrival["decision"] != NO_DECISION:  # Else it withdraws nothing that was counted.
            _store(work, head, row, arrival)
    elif progress["revises"] and old["details"] != NO_ROW:
        _revise(work, head, row, arrival, is_replay)
        # A label that comes with a repeat is a late label, or a correction, like any other.
        if not isnan(arrival["label"]):
            if isnan(entry["label"]):
                entry["first_label"] = entry["label"] = old["own_label"]
            _take_label(work, head, arrival["label"], arrival["seen_at"])
    elif _conflicts(old, arrival):
        progress["conflicts"] += 1


def _conflicts(old: Record, repeat: Record) -> bool:
    if abs(old["checksum"] - repeat["checksum"]) > 0:  # which is false if either has none
        return True
    return not (_decides_alike(old, repeat) and _is_same(old["own_label"], repeat["label"]))


def _is_same(one: float, other: float) -> bool:
    return one == other or (isnan(one) and isnan(other))


def _decides_alike(old: Record, arrival: Record) -> bool:
    return old["decision"] == arrival["decision"] and _is_same(old["score"], arrival["score"])


def _is_replay(entry: Record, changed_at: float) -> bool:
    """Whether a change feed has gone back, and this change is one that it repeats. Its time is noted."""
    if isnan(changed_at):
        return False
    newest = entry["newest_change"]
    is_replay: bool = changed_at < newest or entry["last_change"] < changed_at == newest
    if not newest > changed_at:
        entry["newest_change"] = changed_at
    entry["last_change"] = changed_at
    return is_replay


def _is_outdated(own: Record, time: float) -> bool:
    """Whether a revision with a later time has come before. If not, this one's time is noted."""
    if time < own["revised_at"]:
        return True
    if not isnan(time):
        own["revised_at"] = time
    return False


def _row_of_slice(work: Work, head: int, code: int) -> int:
    """The entry's row for a slice. If it has none, one that holds nothing is given to it, or a new one."""
    free = NO_ROW
    row = head
    while row != NO_ROW:
        own = work.rows[row]
        if not own["is_decided"] and isnan(own["revised_at"]):
            free = row
        elif own["slice"] == code:
            return row
        last = row
        row = own["next"]
    # Slices of another config say nothing, so any decision repeats the first that was made under that one.
    if work.rows[head]["is_decided"] and work.rows[head]["slicing"] != work.progress[0]["slicing"]:
        return head
    if free == NO_ROW:
        free = _new_row(work, work.rows[head]["key"])
        work.rows[free]["head"] = head
        work.rows[last]["next"] = free
    work.rows[free]["slice"] = code
    return free


def _store(work: Work, head: int, of_slice: int, arrival: Record) -> None:
    """A new decision is counted with the id's first label, and then with any correction of it."""
    entry = work.rows[head]
    if _is_waiting(entry):
        work.progress[0]["joined"] += 1
    entry["slicing"] = work.progress[0]["slicing"]
    row = head
    while work.rows[row]["is_decided"]:
        row = work.rows[row]["next"]
    # It takes the first row with no decision, and what that row held moves to the slice's own.
    own = work.rows[row]
    revised_at = work.rows[of_slice]["revised_at"]
    work.rows[of_slice]["revised_at"] = own["revised_at"]
    work.rows[of_slice]["slice"] = own["slice"]
    own["revised_at"] = revised_at
    own["slice"] = arrival["slice"]
    own["is_decided"] = True
    own["decision"] = arrival["decision"]
    own["score"] = arrival["score"]
    own["checksum"] = arrival["checksum"]
    own["own_label"] = arrival["label"]
    own["details"] = arrival["details"]
    if arrival["details"] != NO_ROW:
        own["time"] = arrival["time"]
    arrival["row"] = row
    if not isnan(entry["label"]):
        arrival["label"] = entry["first_label"]
        if entry["label"] != entry["first_label"] and own["details"] != NO_ROW:
            _amend(work, row, entry["label"], entry["first_label"])


def _take_label(work: Work, head: int, label: float, time: float) -> None:
    progress = work.progress[0]
    entry = work.rows[head]
    previous = entry["label"]
    if label == previous:
        progress["duplicate"] += 1
        return
    is_joined = False
    row = head
    while row != NO_ROW:
        own = work.rows[row]
        if own["details"] != NO_ROW:
            is_joined = True
            # A withdrawn decision is counted with its label if it ever comes back.
            if own["decision"] != NO_DECISION:
                if isnan(previous):
                    own["is_late"] = True
                    own["labeled_at"] = time
                _amend(work, row, label, previous)
        row = own["next"]
    if entry["is_decided"] and not is_joined:  # They no longer have groups to count a label under.
        progress["orphaned"] += 1
        return
    entry["label"] = label
    if not isnan(previous):
        progress["corrected"] += 1
        return
    entry["first_label"] = label
    if is_joined:
        progress["joined"] += 1


def _amend(work: Work, row: int, label: float, previous_label: float) -> Record:
    progress = work.progress[0]
    own = work.rows[row]
    amendment = work.amendments[progress["n_amendments"]]
    progress["n_amendments"] += 1
    amendment["place"] = progress["place"]
    amendment["row"] = row
    amendment["label"] = label
    amendment["previous_label"] = previous_label
    amendment["decision"] = own["decision"]
    amendment["score"] = own["score"]
    amendment["time"] = own["time"]
    amendment["details"] = own["details"]
    amendment["is_late"] = own["is_late"]
    amendment["labeled_at"] = own["labeled_at"]
    return amendment


def _revise(work: Work, head: int, row: int, repeat: Record, is_replay: bool) -> None:
    """Change a stored decision to its repeat, with the amendments that take the old back and count the new.

    A repeat with `NO_DECISION` withdraws the decision. One that changes nothing counted gives none. A replay
    of a change feed takes the decision through its past again, which overturns nothing.
    """
    own = work.rows[row]
    if own["decision"] == repeat["decision"] == NO_DECISION:
        return
    version = _revised_details(work, own["details"], repeat["details"])
    if _decides_alike(own, repeat) and _count_alike(work, own["details"], version):
        return
    _recount(work, head, row, RETRACTED, False)
    # An appeal often passes through a state that is no decision, such as "in review".
    last_outcome = own["withdrawn"] if own["decision"] == NO_DECISION else own["decision"]
    is_reversed = min(last_outcome, repeat["decision"]) == 0 and last_outcome != repeat["decision"]
    own["withdrawn"] = last_outcome if repeat["decision"] == NO_DECISION else NO_DECISION
    own["decision"] = repeat["decision"]
    own["score"] = repeat["score"]
    own["checksum"] = repeat["checksum"]
    own["details"] = version
    if not isnan(repeat["time"]):
        own["time"] = repeat["time"]
    _recount(work, head, row, REVISED, is_reversed and not is_replay)
    if not is_replay:
        work.progress[0]["revised"] += 1


def _revised_details(work: Work, old: int, new: int) -> int:
    """A new version, which has from `new` each value that is given there and may be revised."""
    version: int = work.progress[0]["n_versions"]
    work.progress[0]["n_versions"] += 1
    for column in range(work.versions.shape[1]):
        work.versions[version, column] = new if work.is_given[new, column] else work.versions[old, column]
    return version


def _count_alike(work: Work, one: int, other: int) -> bool:
    for column in range(work.versions.shape[1]):
        value = work.compared[work.versions[one, column], column]
        if not _is_same(value, work.compared[work.versions[other, column], column]):
            return False
    return True


def _recount(work: Work, head: int, row: int, revision: int, is_overturned: bool) -> None:
    """An amendment for the decision, and one for its label if that came late and so is in other windows."""
    own = work.rows[row]
    if own["decision"] == NO_DECISION:
        return
    label = own["own_label"] if isnan(work.rows[head]["label"]) else work.rows[head]["label"]
    amendment = _amend(work, row, nan if own["is_late"] else label, nan)
    amendment["revision"] = revision
    amendment["overturned"] = is_overturned
    amendment["is_late"] = False
    if own["is_late"]:
        _amend(work, row, label, nan)["revision"] = revision
