"""The alerts of one model and slice, from format 1 to format 2.

Format 1 kept looks for each rule, with the looks on the first axis of its arrays. Format 2 keeps them for
each rate, counts the outcome that is good for the group, and has the looks on the last axis.
"""

import msgspec
import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.values import literal_text
from streamfair.state.codec import State

_LOG_ZERO = -1e300
_NO_ROW = -1
_KEY_PARTS = ("attribute", "rule", "measure", "ratio", "difference", "reference")
_COMPLEMENTS = {
    "unfavorable_rate": "selection_rate",
    "true_negative_rate": "false_positive_rate",
    "false_negative_rate": "true_positive_rate",
}
_N_KINDS = 12
# Format 1 counted labeled denials, labeled approvals, denials and approvals. These kinds of event add to one
# of those each.
_KINDS_OF_LABELING = [8, 9, 0, 1]
_GROUP_PREFIX = "group "


def from_format_1(old: State) -> State:
    _, event, time = old["clock"]
    production_kinds = np.zeros(_N_KINDS)
    production_kinds[_KINDS_OF_LABELING] = old["labeling"][:, 0]
    series = {}
    rules = {}
    # Where several rules share a rate, the looks of the oldest are kept.
    for key, watch in sorted(old["watches"].items(), key=lambda item: _n_looks(item[1])):
        parts = dict(zip(_KEY_PARTS, msgspec.json.decode(key), strict=True))
        measure = parts["measure"]
        series[parts["attribute"], _COMPLEMENTS.get(measure, measure)] = _series(
            watch, measure in _COMPLEMENTS
        )
        limit = parts["ratio"] or parts["difference"] or 0
        rules[_key(parts)] = {
            "breach": _breach(watch["breach"], limit),
            "backstop": _new_backstop(),
            "drift": _drift(watch["drift"]),
        }
    return {
        "event": event,
        "time": time,
        "held": _held(old["held"][0]) if old["held"] else None,
        "production_kinds": production_kinds,
        "series": series,
        "rules": rules,
        "blind_spots": {"checks": []},
        "transitions": old["transitions"],
    }


def _n_looks(watch: State) -> int:
    return int(watch["breach"]["marks"]["numbers"][-1])


def _key(parts: State) -> str:
    parts = parts | {"reference": literal_text(parts["reference"])}
    parts |= {name: float(parts[name]) for name in ("ratio", "difference") if parts[name] is not None}
    if parts["measure"] == "selection_rate":
        del parts["measure"]
    given = {name: part for name, part in parts.items() if part is not None}
    return msgspec.json.encode(given, order="sorted").decode()


def _held(old: State) -> State:
    first_visits = np.zeros(len(old["kind"]), np.int8)
    groups = {name: rows for name, rows in old.items() if name.startswith(_GROUP_PREFIX)}
    return {
        "kind": old["kind"].astype(np.int8),
        "production_kind": old["acted"].astype(np.int8),
        "time": old["time"],
        "decision_visit": first_visits,
        "label_visit": first_visits,
        "groups": {name.removeprefix(_GROUP_PREFIX): rows for name, rows in groups.items()},
    }


def _grid(marks: State, totals: Array) -> State:
    return {
        "totals": totals.T,
        "numbers": marks["numbers"],
        "event": marks["places"][:, 0],
        "time": marks["places"][:, 1],
    }


def _series(watch: State, is_complement: bool) -> State:
    def good(counts: Array) -> Array:
        hits, n = np.moveaxis(counts, -1, 0)
        return np.stack([n - hits if is_complement else hits, n], axis=-1)

    cutter = watch["cutter"]
    marks = watch["breach"]["marks"]
    recent = watch["breach"]["groups"]["recent"].T
    return {
        "batcher": {
            "size": cutter["size"],
            "seen": cutter["seen"],
            "open_group": np.zeros(0, np.int16),
            "open_is_hit": np.zeros(0, bool),
            "sorted_runs": {
                "batches": {
                    "may_lack_start": True,
                    "start": None,
                    "as_came": np.zeros(0, bool),
                    "streak": 0,
                    "n_calm": 0,
                    "by_chance": 0,
                    "set_aside": None,
                },
                "as_came": np.zeros(0, bool),
                "n_seen": 0,
                "streak": 0,
                "trends": {"is_suspect": True, "open_group": -1, "open_sums": np.zeros(5)},
            },
            "open_counts": good(cutter["open"]),
        },
        "runs": {"pieces": np.zeros((0, 3)), "reserved": {}, "by_chance": {}, "running": None},
        "recent": {"rate_sums": recent[:3], "size_sums": recent[3]},
        "look_dispersion": {"n_looks": 0, "last": np.zeros((0, 3)), "sums": np.full(2, _LOG_ZERO)},
        "neighbor_dispersion": {"sums": np.full(2, _LOG_ZERO)},
        "grid": _grid(marks, good(marks["totals"])),
    }


def _breach(old: State, limit: float) -> State:
    """A group had one wealth, which bet on resolving while it was in breach, and else on firing."""
    groups = old["groups"]
    in_breach = groups["against"] != _NO_ROW

    def wealth(is_kept: Array) -> State:
        return {
            "growth": np.where(is_kept, groups["growth"].T, 0),
            "paid": np.where(is_kept, groups["paid"].T, _LOG_ZERO),
        }

    return {
        "n_events": float(old["marks"]["totals"][-1, :, 1].sum()),
        "to_fire": wealth(~in_breach),
        "to_resolve": wealth(in_breach),
        "next_limit": np.full(len(groups), float(limit)),
        "moved_at": groups["changed"].copy(),
        "compared_at": groups["compared"].copy(),
        "firing": {
            group: {"steps": [breach], "revised_limit": None} for group, breach in old["firing"].items()
        },
    }


def _new_backstop() -> State:
    return {
        "sums": {},
        "counts_since": {},
        "open_number": 0,
        "open_counts": np.zeros((0, 2)),
        "comparator": _NO_ROW,
        "firing": {},
    }


def _drift(old: State) -> State:
    counts = old["waiting"].T
    return {
        "counts": counts if counts.size else np.zeros((2, 0, 0)),
        "arrived": counts[1].sum(0),
        "dispersion": np.ones(counts.shape[-1]),
        "anchor": None if old["anchor"] == _NO_ROW else old["anchor"],
        "grid": _grid(old["marks"], old["marks"]["totals"]),
        "firing": old["firing"],
    }
