"""Bins that follow a feature wherever it drifts, whatever its scale or type.

A bin runs from its edge up to the next edge. When many values land inside a bin, one of them becomes a
new edge, and the edge that matters least makes room. So common categories and repeated numbers get a bin
each, and the other numbers get bins of about equal counts.
"""

import sys
from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.categories import CATEGORY
from streamfair.base.jit import kernel

BITS = 5
BINS = 2**BITS
# Three edges are never dropped: missing values, rare categories, and the lowest numbers.
FIXED_EDGES = (-np.inf, -sys.float_info.max, np.nextafter(CATEGORY, 0))
FIXED = len(FIXED_EDGES)
RARE = 1
MEMORY = 4096  # the counts halve after this many events
PATIENCE = 10  # values inside a bin before it is worth splitting

FEATURE = np.dtype(
    [
        ("edges", "f8", BINS),  # ascending, then infinity
        ("total", "f4", BINS),  # by position: how many values fell in the bin
        ("inside", "f4", BINS),  # and how many of those were above its edge
        ("slots", "u1", BINS),  # by position: where models keep the bin, so that new edges move nothing
        ("size", "i4"),
        ("seen", "i4"),  # zero until a value that is not missing has been learned
        ("repeats", "f8"),  # the recent share of values that were exactly an edge
        ("crowded", "f8"),  # the count inside a bin at which a new edge is worth a look
    ]
)


def new_features(n: int) -> Array:
    features = np.zeros(n, FEATURE)
    features["edges"] = np.inf
    features["edges"][:, :FIXED] = FIXED_EDGES
    features["slots"] = np.arange(BINS)
    features["size"] = FIXED
    return features


@kernel
def clean(value: float) -> float:
    """Missing values (NaN and the infinities) come before all others."""
    return value if value < np.inf else -np.inf


@kernel
def position(feature: Any, value: float) -> int:
    """The place of the last edge at or below a clean value, by a binary search with no branches."""
    at = np.uint64(0)
    for shift in range(BITS - 1, -1, -1):
        step = np.uint64(1 << shift)
        at += step * np.uint64(feature["edges"][at + step] <= value)
    return int(at)


@kernel
def slot(feature: Any, value: float, at: int) -> int:
    """The slot of the bin at position `at`. A category with no edge of its own is a rare one."""
    rare = (value <= CATEGORY) & (value != feature["edges"][at])
    return RARE if rare else int(feature["slots"][at])


@kernel
def _halve(feature: Any) -> None:
    feature["seen"] = 1
    feature["crowded"] = 0
    for j in range(BINS):
        feature["total"][j] /= 2
        feature["inside"][j] /= 2


@kernel
def _add_edge(feature: Any, value: float, at: int) -> tuple[int, int]:
    """Make `value` an edge if that pays. Return its slot, or -1, and the slot that takes that one's past."""
    edges, total, inside, slots = feature["edges"], feature["total"], feature["inside"], feature["slots"]
    size, heir = feature["size"], -1
    if size == BINS:
        drop, cost = -1, np.inf
        for j in range(RARE + 1, BINS):
            if j != at and j != at + 1 and edges[j] != FIXED_EDGES[2] and total[j] + inside[j - 1] < cost:
                drop, cost = j, total[j] + inside[j - 1]
        feature["crowded"] = 3 * cost + PATIENCE
        if inside[at] < feature["crowded"]:
            return -1, -1
        free, heir = slots[drop], RARE if edges[drop] <= CATEGORY else slots[drop - 1]
        inside[drop - 1] += total[drop]
        total[drop - 1] += total[drop]
        size -= 1
        for j in range(drop, size):
            edges[j], total[j], inside[j], slots[j] = edges[j + 1], total[j + 1], inside[j + 1], slots[j + 1]
        if drop < at:
            at -= 1
    elif value > CATEGORY and inside[at] < PATIENCE:
        return -1, -1
    else:
        free = slots[size]
    for j in range(size, at + 1, -1):
        edges[j], total[j], inside[j], slots[j] = edges[j - 1], total[j - 1], inside[j - 1], slots[j - 1]
    moved = inside[at] / 2
    inside[at] -= moved
    total[at] -= moved
    edges[at + 1], total[at + 1], inside[at + 1], slots[at + 1] = value, moved, moved / 2, free
    feature["size"] = size + 1
    return int(free), int(heir)


@kernel
def locate(features: Array, values: Array, i: int, bins: Array) -> None:
    """Write the position and the slot of each feature of event `i` into `bins`, of shape (2, features)."""
    for f in range(len(features)):
        value = clean(values[f, i])
        at = position(features[f], value)
        bins[0, f] = at
        bins[1, f] = slot(features[f], value, at)


@kernel
def follow(features: Array, values: Array, i: int, bins: Array, histograms: Array, weights: Array) -> None:
    """Let the bins learn from event `i`, after `locate`, and carry the models' tables along.

    `histograms` (leaves, features, BINS, 2) hold sums, which a dropped bin leaves to its neighbor.
    `weights` (features, BINS or more, any) hold estimates, which a new bin copies from the one it split.
    """
    for f in range(len(features)):
        feature, value, at = features[f], clean(values[f, i]), bins[0, f]
        if feature["seen"] == 0:
            # A feature starts with its first value, whether it was absent or missing until then.
            if at == 0:
                continue
            for leaf in range(len(histograms)):
                histograms[leaf, f, 0, 0] = histograms[leaf, f, 0, 1] = 0
        feature["seen"] += 1
        if feature["seen"] > MEMORY:
            _halve(feature)
        inside = value != feature["edges"][at]
        feature["total"][at] += np.float32(1)
        feature["inside"][at] += np.float32(inside)
        feature["repeats"] += (1 - inside - feature["repeats"]) / 256
        if not inside & (feature["inside"][at] >= feature["crowded"]):
            continue
        new, heir = _add_edge(feature, value, at)
        if new < 0:
            continue
        for k in range(weights.shape[2]):
            weights[f, new, k] = weights[f, bins[1, f], k]
        for leaf in range(len(histograms) if heir >= 0 else 0):
            for k in range(2):
                histograms[leaf, f, heir, k] += histograms[leaf, f, new, k]
                histograms[leaf, f, new, k] = 0
        bins[1, f] = new
