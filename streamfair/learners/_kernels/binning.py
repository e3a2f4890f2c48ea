"""Bins that follow a feature wherever it drifts, whatever its scale or type.

A bin runs from its edge up to the next edge. When many values land inside a bin, one of them becomes a
new edge, and the edge that matters least makes room. So common categories and repeated numbers get a bin
each, and the other numbers get bins of about equal counts.

A bin has a *position*, which is its place in the order of the edges, and a *slot*, which is where models
keep what they know of it. Slots stay as they are when a new edge shifts the positions.
"""

import sys

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.categories import CATEGORY
from streamfair.base.jit import Record, inlined, kernel

BITS = 5
BINS = 2**BITS
LOWEST_NUMBER = np.nextafter(CATEGORY, 0)
# Three edges are never dropped: those of missing values, rare categories, and the lowest numbers.
FIXED_EDGES = (-np.inf, -sys.float_info.max, LOWEST_NUMBER)
FIXED = len(FIXED_EDGES)
MISSING = 0  # the position and the slot of missing values
RARE = 1  # the position and the slot of categories with no edge of their own
NO_SLOT = -1

HALF_LIFE = 4096  # values after which the counts halve
MIN_INSIDE = 10  # values inside a bin before it is worth splitting
SWAP_GAIN = 3  # a new edge must be this many times as useful as the one that it replaces
REPEAT_MEMORY = 256  # values over which `repeats` is averaged

FEATURE = np.dtype(
    [
        ("edges", "f8", BINS),  # ascending, then infinity
        ("total", "f4", BINS),  # by position: how many values fell in the bin
        ("inside", "f4", BINS),  # by position: how many of those were above its edge
        ("slots", "u1", BINS),  # by position
        ("size", "i4"),  # the number of edges
        ("seen", "i4"),  # zero until a value that is not missing has been learned
        ("repeats", "f8"),  # the recent share of values that were exactly an edge
        ("crowded", "f8"),  # the count inside a bin at which a new edge is worth a look
        ("direction", "i4"),  # 1 or -1 if the score may only rise or only fall with the number, else 0
        ("opposition", "f8"),  # the recent covariance of that direction with a low bonus in mitigation
        ("loss_before", "f8"),  # the model's loss when a direction was found
        ("found_at", "i8"),  # the label at which that was. See `directions` for both.
        ("barred_until", "i8"),  # the label before which no direction is looked for
        ("salt", "u4"),  # a hash of the feature's name
    ]
)
# Where one event's value of one feature falls. `former_slot` differs from `slot` just after a new edge.
PLACE = np.dtype([("position", "u1"), ("slot", "u1"), ("former_slot", "u1")])
# The last axis of a histogram.
WEIGHT = 0
TOTAL = 1


def new_features(n: int) -> Array:
    features = np.zeros(n, FEATURE)
    features["edges"] = np.inf
    features["edges"][:, :FIXED] = FIXED_EDGES
    features["slots"] = np.arange(BINS)
    features["size"] = FIXED
    return features


@kernel
def clean(value: float) -> float:
    """Put missing values (NaN and the infinities) before all others."""
    return value if value < np.inf else -np.inf


@kernel
def position_of(feature: Record, value: float) -> int:
    """The position of the last edge at or below a clean value, by a binary search with no branches."""
    at = np.uint64(0)
    for shift in range(BITS - 1, -1, -1):
        step = np.uint64(1 << shift)
        at += step * np.uint64(feature["edges"][at + step] <= value)
    return int(at)


@inlined
def set_place(feature: Record, value: float, at: int, place: Record) -> None:
    """Write the position `at` of a clean value, and its slot."""
    is_rare = (value <= CATEGORY) & (value != feature["edges"][at])
    place["position"] = at
    place["slot"] = RARE if is_rare else feature["slots"][at]


@kernel
def locate(features: Array, values: Array, i: int, places: Array) -> None:
    """Write where each feature of event `i` falls into `places`."""
    for f in range(len(features)):
        value = clean(values[f, i])
        set_place(features[f], value, position_of(features[f], value), places[f])


@kernel
def _halve(feature: Record) -> None:
    feature["seen"] = 1
    feature["crowded"] = 0
    for at in range(BINS):
        feature["total"][at] /= 2
        feature["inside"][at] /= 2


@kernel
def _move(feature: Record, source: int, target: int) -> None:
    feature["edges"][target] = feature["edges"][source]
    feature["total"][target] = feature["total"][source]
    feature["inside"][target] = feature["inside"][source]
    feature["slots"][target] = feature["slots"][source]


@kernel
def _cheapest_edge(feature: Record, split: int) -> tuple[int, float]:
    """The edge that tells the fewest values apart, and their count. The bin at `split` keeps both of its."""
    cheapest = -1
    lowest = np.inf
    for at in range(RARE + 1, BINS):
        cost = feature["total"][at] + feature["inside"][at - 1]
        if at != split and at != split + 1 and feature["edges"][at] != LOWEST_NUMBER and cost < lowest:
            cheapest = at
            lowest = cost
    return cheapest, lowest


@kernel
def _drop_edge(feature: Record, at: int, histograms: Array, f: int) -> None:
    """Merge a bin into the one that takes its values from now on. Its slot becomes the next free one."""
    freed = feature["slots"][at]
    heir = RARE if feature["edges"][at] <= CATEGORY else feature["slots"][at - 1]
    for leaf in range(len(histograms)):
        for k in (WEIGHT, TOTAL):
            histograms[leaf, f, heir, k] += histograms[leaf, f, freed, k]
            histograms[leaf, f, freed, k] = 0
    feature["inside"][at - 1] += feature["total"][at]
    feature["total"][at - 1] += feature["total"][at]
    feature["size"] -= 1
    for later in range(at, feature["size"]):
        _move(feature, later + 1, later)
    feature["slots"][feature["size"]] = freed


@kernel
def _add_edge(feature: Record, value: float, at: int, histograms: Array, f: int) -> int:
    """Split the bin at position `at` at `value`, if that pays. Return the new bin's slot, or `NO_SLOT`."""
    if feature["size"] == BINS:
        dropped, cost = _cheapest_edge(feature, at)
        feature["crowded"] = SWAP_GAIN * cost + MIN_INSIDE
        if feature["inside"][at] < feature["crowded"]:
            return NO_SLOT
        _drop_edge(feature, dropped, histograms, f)
        if dropped < at:
            at -= 1
    elif value > CATEGORY and feature["inside"][at] < MIN_INSIDE:
        return NO_SLOT
    slot = feature["slots"][feature["size"]]
    for later in range(feature["size"], at + 1, -1):
        _move(feature, later - 1, later)
    moved = feature["inside"][at] / 2
    feature["inside"][at] -= moved
    feature["total"][at] -= moved
    feature["edges"][at + 1] = value
    feature["total"][at + 1] = moved
    feature["inside"][at + 1] = moved / 2
    feature["slots"][at + 1] = slot
    feature["size"] += 1
    return int(slot)


@inlined
def _count(feature: Record, value: float, at: int) -> bool:
    """Count a value in the bin at position `at`. Say whether the bin is now worth a look for a new edge."""
    feature["seen"] += 1
    if feature["seen"] > HALF_LIFE:
        _halve(feature)
    is_inside = value != feature["edges"][at]
    inside = feature["inside"][at] + np.float32(is_inside)
    feature["total"][at] += np.float32(1)
    feature["inside"][at] = inside
    # Whether a value is inside a bin cannot be foreseen, so this is one test and not two.
    return bool((inside if is_inside else np.float32(-1)) >= feature["crowded"])


@inlined
def count_or_defer(feature: Record, value: float, at: int) -> bool:
    """`_count`, but a feature's first value is left to `reshape`. Say whether that has to be called."""
    # A feature starts with its first value, whether it was absent or missing until then.
    return _count(feature, value, at) if feature["seen"] else at != MISSING


@kernel
def reshape(feature: Record, value: float, place: Record, histograms: Array, f: int) -> bool:
    """Start a feature with its first value, or try a new edge at a value. Say whether it got a new edge."""
    if feature["seen"] == 0:
        for leaf in range(len(histograms)):
            histograms[leaf, f, MISSING, WEIGHT] = 0
            histograms[leaf, f, MISSING, TOTAL] = 0
        if not _count(feature, value, place["position"]):
            return False
    slot = _add_edge(feature, value, place["position"], histograms, f)
    if slot != NO_SLOT:
        place["slot"] = slot
    return slot != NO_SLOT


@kernel  # Inlined, it slows boosting by a tenth or more.
def follow(features: Array, values: Array, i: int, places: Array, histograms: Array) -> bool:
    """Let the bins learn from event `i`, after `locate`. Tell whether any feature got a new edge.

    It changes `features`, the slots in `places`, and `histograms` of shape (leaves, features, BINS, 2).
    """
    changed = False
    for f in range(len(features)):
        feature = features[f]
        place = places[f]
        value = clean(values[f, i])
        at = place["position"]
        place["former_slot"] = place["slot"]
        if feature["seen"] or at != MISSING:
            is_edge = value == feature["edges"][at]
            feature["repeats"] += (np.float64(is_edge) - feature["repeats"]) / REPEAT_MEMORY
        if count_or_defer(feature, value, at):
            changed |= reshape(feature, value, place, histograms, f)
    return changed
