"""Trees that grow, forget and prune themselves, over flat arrays.

A tree is a row of nodes: the root, then pairs of siblings. Each node holds a fading, weighted mean of the
target. Each leaf also has a histogram (features, BINS, 2) of weight and weighted target. A left child takes
over its parent's histogram, and pair k brings histogram k + 1 for the right child.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.categories import CATEGORY
from streamfair.base.jit import kernel
from streamfair.base.validation import check_range, within
from streamfair.learners.binning import BINS, clean

NODE = np.dtype(
    [
        ("child", "i4"),  # the left child, which takes low <= value <= high; zero in a leaf
        ("feature", "i4"),
        ("low", "f8"),
        ("high", "f8"),
        ("value", "f8"),
        ("weight", "f8"),
        ("credit", "f8"),  # how much error the subtree has lately saved over this node alone
        ("mass", "f8"),  # the weight in a leaf's histogram
        ("parent", "i4"),  # -1 in the root and in free nodes
        ("depth", "i4"),
        ("histogram", "i4"),
        ("wait", "i4"),  # events since the last look for a split
    ]
)


class Growth(NamedTuple):
    """When a tree splits, forgets and prunes."""

    entropy: bool  # split on the information gain about a label, or else on squared error
    grace: float  # events between a leaf's looks for a split
    # A split needs 2 n gain to pass this. By Hoeffding's bound in its relative-entropy form, chance alone
    # gets one cut there with a probability of about exp(-evidence / 2).
    evidence: float
    tie: float  # the weight at which a leaf splits whatever the evidence
    prior: float  # the weight with which a new leaf leans on its parent
    memory: float  # the weight over which a node's mean fades
    credit: float  # the error that a subtree may lose before it is replaced

    def array(self, max_depth: int) -> Array:
        check_range("max_depth", max_depth, 0, 10_000)
        return np.array([(*self, max_depth)], [(name, "f8") for name in (*self._fields, "max_depth")])


def new_trees(n: int, max_leaves: int, value: float) -> Array:
    check_range("max_leaves", max_leaves, 1, 10_000 // max(n, 1))
    nodes = np.zeros((n, 2 * max_leaves - 1), NODE)
    nodes["parent"] = -1
    nodes["value"] = value
    nodes["weight"] = 1
    return nodes


def well_formed(nodes: Array, n_features: int) -> bool:
    """Whether one tree's indexes are in range and its links agree, so that every walk ends."""
    splits = np.flatnonzero(nodes["child"])
    children = np.add.outer(nodes["child"][splits], [0, 1])
    return bool(
        within(children, 1, len(nodes) - 1)
        and within(nodes["feature"][splits], 0, n_features - 1)
        and within(nodes["histogram"], 0, len(nodes) // 2)
        and (splits == nodes["parent"][children].T).all()
        and (children[:, 0] % 2 == 1).all()
        and nodes["parent"][0] == -1
    )


@kernel
def route(nodes: Array, tree: int, values: Array, i: int) -> int:
    """The leaf that event `i` falls in."""
    at = 0
    while nodes[tree, at]["child"]:
        node = nodes[tree, at]
        value = clean(values[node["feature"], i])
        at = node["child"] + ((value < node["low"]) | (value > node["high"]))
    return at


@kernel
def _fit(weight: float, total: float, growth: Any) -> float:
    """Twice the log-likelihood of a set of events under its own mean, less a constant."""
    if not growth["entropy"]:
        return float(total * total / (weight + growth["prior"]))
    p = min(max(total / weight, 1e-6), 1 - 1e-6)
    return 2 * (total * math.log(p) + (weight - total) * math.log(1 - p))


@kernel
def _sums(histogram: Array, f: int) -> tuple[float, float]:
    weight = total = 0.0
    for b in range(BINS):
        weight += histogram[f, b, 0]
        total += histogram[f, b, 1]
    return weight, total


@kernel
def _best_split(features: Array, histogram: Array, growth: Any) -> tuple[float, int, int, float, float]:
    """The gain, feature, position, and left weight and mean of a leaf's best split.

    The left side is one category, the missing values, or all values below an edge.
    """
    best = (0.0, -1, 0, 0.0, 0.0)
    for f in range(len(features)):
        weight, total = _sums(histogram, f)
        # Logarithms are dear, so squared error picks each feature's cut.
        top, cut, cut_weight, cut_total = 0.0, -1, 0.0, 0.0
        below = below_total = 0.0
        for at in range(features[f]["size"]):
            b = features[f]["slots"][at]
            own, own_total = histogram[f, b, 0], histogram[f, b, 1]
            below += own
            below_total += own_total
            left, left_total = (
                (own, own_total) if features[f]["edges"][at] <= CATEGORY else (below, below_total)
            )
            if own > 0 and at != 1 and min(left, weight - left) > growth["prior"]:
                merit = (left_total * weight - total * left) ** 2 / (left * (weight - left))
                if merit > top:
                    top, cut, cut_weight, cut_total = merit, at, left, left_total
        if cut >= 0:
            gain = _fit(cut_weight, cut_total, growth) + _fit(weight - cut_weight, total - cut_total, growth)
            gain -= _fit(weight, total, growth)
            if gain > best[0]:
                best = (gain, f, cut, cut_weight, cut_total)
    return best


@kernel
def _fade(leaf: Any, histograms: Array, factor: float) -> None:
    leaf["mass"] *= factor
    histogram = histograms[leaf["histogram"]]
    for f in range(len(histogram)):
        for b in range(BINS):
            histogram[f, b, 0] *= factor
            histogram[f, b, 1] *= factor


@kernel
def _split(nodes: Array, at: int, features: Array, histograms: Array, growth: Any) -> None:
    """Split leaf `at` of one tree, if the evidence is there and the caps allow."""
    leaf = nodes[at]
    histogram = histograms[leaf["histogram"]]
    pair = 1
    while pair < len(nodes) and nodes[pair]["parent"] >= 0:
        pair += 2
    gain, f, cut, left, left_total = 0.0, 0, 0, 0.0, 0.0
    if pair < len(nodes) and leaf["depth"] < growth["max_depth"]:
        gain, f, cut, left, left_total = _best_split(features, histogram, growth)
    if gain < growth["evidence"] and not (gain > 0 and leaf["mass"] > growth["tie"]):
        if leaf["mass"] > 2 * growth["memory"]:
            _fade(leaf, histograms, 0.5)
        return
    weight, total = _sums(histogram, f)
    edges = features[f]["edges"]
    leaf["child"], leaf["feature"], leaf["credit"] = pair, f, growth["credit"]
    if edges[cut] <= CATEGORY:
        leaf["low"] = leaf["high"] = edges[cut]
    else:
        leaf["low"], leaf["high"] = -np.inf, np.nextafter(edges[cut + 1], -np.inf)
    for side in range(2):
        child = nodes[pair + side]
        own, own_total = (weight - left, total - left_total) if side else (left, left_total)
        child["child"], child["parent"], child["depth"], child["wait"] = 0, at, leaf["depth"] + 1, 0
        child["histogram"] = (pair + 1) // 2 if side else leaf["histogram"]
        child["weight"] = min(own + growth["prior"], growth["memory"])
        child["value"] = (own_total + growth["prior"] * leaf["value"]) / (own + growth["prior"])
        _fade(child, histograms, 0.0)


@kernel
def _prune(nodes: Array, top: int, histograms: Array) -> None:
    """Free everything below node `top`, from the bottom up, and make it a leaf again."""
    at = top
    while nodes[top]["child"]:
        left = nodes[at]["child"]
        if nodes[left]["child"] or nodes[left + 1]["child"]:
            at = left if nodes[left]["child"] else left + 1
        else:
            nodes[left]["parent"] = nodes[left + 1]["parent"] = -1
            nodes[at]["child"] = nodes[at]["wait"] = 0
            at = nodes[at]["parent"]
    _fade(nodes[top], histograms, 0.0)


@kernel
def train(
    nodes: Array,
    tree: int,
    at: int,
    target: float,
    weight: float,
    features: Array,
    bins: Array,
    histograms: Array,
    growth: Any,
) -> None:
    """Teach one tree an event that fell in leaf `at` and in `bins`. Changes `nodes` and `histograms`."""
    leaf = nodes[tree, at]
    first = tree * (len(histograms) // len(nodes))
    histogram = histograms[first + leaf["histogram"]]
    for f in range(len(features)):
        cell = histogram[f, bins[1, f]]
        cell[0] += np.float32(weight)
        cell[1] += np.float32(weight * target)
    error = (target - leaf["value"]) ** 2
    stale, up = -1, at
    while up >= 0:
        node = nodes[tree, up]
        miss = target - node["value"]
        # Page's test: a subtree is stale once it has lost its credit to the plain mean of its root.
        # No single event, however heavy, can spend it all.
        saved = max(weight * (miss * miss - error), -growth["credit"] / 3)
        node["credit"] = min(node["credit"] + saved, growth["credit"])
        if node["credit"] < 0 and node["child"]:
            stale = up
        node["value"] += miss * weight / (node["weight"] + weight)
        node["weight"] = min(node["weight"] + weight, growth["memory"])
        up = node["parent"]
    leaf["wait"] += 1
    leaf["mass"] += weight
    if stale >= 0:
        _prune(nodes[tree], stale, histograms[first:])
    elif leaf["wait"] >= growth["grace"]:
        leaf["wait"] = 0
        _split(nodes[tree], at, features, histograms[first:], growth)
