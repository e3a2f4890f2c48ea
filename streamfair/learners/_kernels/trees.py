"""Trees that grow, forget and prune themselves, over flat arrays.

A tree is a row of nodes: the root, then pairs of siblings. Each node holds a fading, weighted mean of the
target. Each leaf also has a histogram (features, BINS, 2) of weight and weighted target. A left child takes
over its parent's histogram, and pair k brings histogram k + 1 for the right child.
"""

import math
from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.categories import CATEGORY
from streamfair.base.jit import Record, inlined, kernel
from streamfair.base.validation import within
from streamfair.learners._kernels.binning import BINS, RARE, TOTAL, WEIGHT, clean
from streamfair.learners._kernels.linear import logit

NO_NODE = -1
MAX_LOSS_SHARE = 3  # one event, however heavy, costs a subtree at most a third of its full credit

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
        ("parent", "i4"),  # NO_NODE in the root and in free nodes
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
    max_depth: int


GROWTH = np.dtype([(name, "f8") for name in Growth._fields])


class Forest(NamedTuple):
    """The arrays of some trees over the same bins."""

    features: Array  # FEATURE (features,)
    nodes: Array  # NODE (trees, nodes)
    histograms: Array  # float32 (leaves of all trees, features, BINS, 2)
    growth: Array  # GROWTH (1,)


class Split(NamedTuple):
    """The left side is one category, the missing values, or all values up to the bin at `position`."""

    gain: float
    feature: int
    position: int
    left_weight: float
    left_total: float


def new_trees(n: int, max_leaves: int, value: float) -> Array:
    nodes = np.zeros((n, 2 * max_leaves - 1), NODE)
    nodes["parent"] = NO_NODE
    nodes["value"] = value
    nodes["weight"] = 1
    return nodes


def renumber_features(nodes: Array, places: Array) -> None:
    """Change the feature of each split to its new place."""
    splits = nodes["child"] > 0
    nodes["feature"][splits] = places[nodes["feature"][splits]]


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
        and nodes["parent"][0] == NO_NODE
    )


@kernel
def child_for(node: Record, values: Array, i: int) -> int:
    """The child of a split node that event `i` goes to."""
    # Unsigned indexes spare the checks for negative ones, which would lengthen every step of a walk.
    value = clean(values[np.uint32(node["feature"]), i])
    goes_right = (value < node["low"]) | (value > node["high"])
    return int(np.int64(np.uint32(node["child"])) + goes_right)


@kernel
def route(nodes: Array, tree: int, values: Array, i: int) -> int:
    """The leaf that event `i` falls in."""
    at = 0
    while nodes[tree, at]["child"]:
        at = child_for(nodes[tree, at], values, i)
    return at


@kernel
def narrow(node: Record, child: int, features: Array, low: float, high: float) -> tuple[float, float]:
    """The bounds on the values under `child`, given those under its parent `node`.

    Where a number with a direction is split, the parent's value is a ceiling for one side and a floor for
    the other. So the tree is monotone in that number, whatever its leaves hold.
    """
    # A product of floats compiles to no branch, and a branch here would be guessed wrong half of the time.
    direction = float(features[np.uint32(node["feature"])]["direction"])
    side = direction * (1.0 if node["high"] > CATEGORY else 0.0) * (child - node["child"] - 0.5)
    middle = min(max(node["value"], low), high)
    return (middle if side > 0 else low), (middle if side < 0 else high)


@kernel
def route_monotone(nodes: Array, tree: int, features: Array, values: Array, i: int) -> tuple[int, float]:
    """The leaf that event `i` falls in, and its value within the bounds that directions set."""
    at = 0
    low = -np.inf
    high = np.inf
    while nodes[tree, at]["child"]:
        node = nodes[tree, at]
        at = child_for(node, values, i)
        low, high = narrow(node, at, features, low, high)
    return at, min(max(nodes[tree, at]["value"], low), high)


@kernel
def attribute(
    nodes: Array, tree: int, features: Array, values: Array, i: int, scale: float, contributions: Array
) -> None:
    """Add each change of value on the way to event `i`'s leaf, times `scale`, to the feature split on."""
    at = 0
    low = -np.inf
    high = np.inf
    before = nodes[tree, 0]["value"]
    while nodes[tree, at]["child"]:
        node = nodes[tree, at]
        at = child_for(node, values, i)
        low, high = narrow(node, at, features, low, high)
        after = min(max(nodes[tree, at]["value"], low), high)
        contributions[node["feature"]] += scale * (after - before)
        before = after


@kernel
def explain_mean(nodes: Array, features: Array, values: Array, least: float, contributions: Array) -> None:
    """Write each feature's part in the log-odds of the trees' mean value, next to that of their roots.

    `values` holds one event. Both means are kept at least `least` away from 0 and 1.
    """
    for f in range(len(contributions)):
        contributions[f] = 0
    typical = 0.0
    for tree in range(len(nodes)):
        typical += nodes[tree, 0]["value"] / len(nodes)
        attribute(nodes, tree, features, values, 0, 1 / len(nodes), contributions)
    distance = 0.0
    for f in range(len(contributions)):
        distance += contributions[f]
    start = min(max(typical, least), 1 - least)
    end = min(max(typical + distance, least), 1 - least)
    slope = 1 / (start * (1 - start))
    if abs(distance) > least:
        slope = (logit(end) - logit(start)) / distance
    for f in range(len(contributions)):
        contributions[f] *= slope


@kernel
def _fit(weight: float, total: float, growth: Record) -> float:
    """Twice the log-likelihood of a set of events under its own mean, less a constant."""
    if not growth["entropy"]:
        return float(total * total / (weight + growth["prior"]))
    p = min(max(total / weight, 1e-6), 1 - 1e-6)
    return 2 * (total * math.log(p) + (weight - total) * math.log(1 - p))


@kernel
def _sums(feature: Record, histogram: Array, f: int) -> tuple[float, float]:
    weight = 0.0
    total = 0.0
    for slot in range(feature["size"]):  # The slots in use are the first ones.
        weight += histogram[f, slot, WEIGHT]
        total += histogram[f, slot, TOTAL]
    return weight, total


@inlined
def _best_cut(feature: Record, histogram: Array, f: int, growth: Record) -> Split:
    """One feature's best split. Logarithms are dear, so squared error picks it, whatever the gain is in."""
    weight, total = _sums(feature, histogram, f)
    best = Split(0.0, f, -1, 0.0, 0.0)
    below_weight = 0.0
    below_total = 0.0
    for at in range(feature["size"]):
        slot = feature["slots"][at]
        own_weight = histogram[f, slot, WEIGHT]
        own_total = histogram[f, slot, TOTAL]
        below_weight += own_weight
        below_total += own_total
        is_number = feature["edges"][at] > CATEGORY
        left_weight = below_weight if is_number else own_weight
        left_total = below_total if is_number else own_total
        left_excess = left_total * weight - total * left_weight
        merit = left_excess**2 / (left_weight * (weight - left_weight))
        # Few cuts are the best so far, so this comes first, as the test whose answer can be foreseen.
        if not merit > best.gain or at == RARE or own_weight <= 0:
            continue
        is_against = is_number and feature["direction"] * left_excess > 0
        if min(left_weight, weight - left_weight) > growth["prior"] and not is_against:
            best = Split(merit, f, int(np.int64(at)), left_weight, left_total)
    if best.position < 0:
        return best
    left = _fit(best.left_weight, best.left_total, growth)
    right = _fit(weight - best.left_weight, total - best.left_total, growth)
    gain = left + right - _fit(weight, total, growth)
    return Split(gain, f, best.position, best.left_weight, best.left_total)


@kernel
def best_split(features: Array, histogram: Array, growth: Record) -> Split:
    """A leaf's best split among those that go against no direction. Its gain is zero if there is none."""
    best = Split(0.0, -1, 0, 0.0, 0.0)
    for f in range(len(features)):
        split = _best_cut(features[f], histogram, f, growth)
        if split.gain > best.gain:
            best = split
    return best


@kernel
def _fade(leaf: Record, histograms: Array, factor: float) -> None:
    leaf["mass"] *= factor
    histogram = histograms[leaf["histogram"]]
    for f in range(len(histogram)):
        for slot in range(BINS):
            histogram[f, slot, WEIGHT] *= factor
            histogram[f, slot, TOTAL] *= factor


@kernel
def _sprout(child: Record, parent: Record, weight: float, total: float, growth: Record) -> None:
    """Start a leaf from its side's share of the parent's histogram."""
    child["child"] = 0
    child["depth"] = parent["depth"] + 1
    child["wait"] = 0
    child["weight"] = min(weight + growth["prior"], growth["memory"])
    child["value"] = (total + growth["prior"] * parent["value"]) / (weight + growth["prior"])


@kernel
def _try_split(nodes: Array, at: int, features: Array, histograms: Array, growth: Record) -> None:
    """Split leaf `at` of one tree, if the evidence is there and the caps allow."""
    leaf = nodes[at]
    histogram = histograms[leaf["histogram"]]
    pair = 1
    while pair < len(nodes) and nodes[pair]["parent"] != NO_NODE:
        pair += 2
    split = Split(0.0, -1, 0, 0.0, 0.0)
    if pair < len(nodes) and leaf["depth"] < growth["max_depth"]:
        split = best_split(features, histogram, growth)
    if split.gain < growth["evidence"] and not (split.gain > 0 and leaf["mass"] > growth["tie"]):
        if leaf["mass"] > 2 * growth["memory"]:
            _fade(leaf, histograms, 0.5)
        return

    leaf["child"] = pair
    leaf["feature"] = split.feature
    leaf["credit"] = growth["credit"]
    edges = features[split.feature]["edges"]
    if edges[split.position] <= CATEGORY:
        leaf["low"] = edges[split.position]
        leaf["high"] = edges[split.position]
    else:
        leaf["low"] = -np.inf
        leaf["high"] = np.nextafter(edges[split.position + 1], -np.inf)

    weight, total = _sums(features[split.feature], histogram, split.feature)
    left = nodes[pair]
    right = nodes[pair + 1]
    _sprout(left, leaf, split.left_weight, split.left_total, growth)
    _sprout(right, leaf, weight - split.left_weight, total - split.left_total, growth)
    left["histogram"] = leaf["histogram"]
    right["histogram"] = (pair + 1) // 2
    for child in (left, right):
        child["parent"] = at
        _fade(child, histograms, 0.0)


@kernel
def _prune(nodes: Array, top: int, histograms: Array) -> None:
    """Free everything below node `top`, from the bottom up, and make it a leaf again."""
    at = top
    while nodes[top]["child"]:
        left = nodes[at]["child"]
        if nodes[left]["child"]:
            at = left
        elif nodes[left + 1]["child"]:
            at = left + 1
        else:
            nodes[left]["parent"] = NO_NODE
            nodes[left + 1]["parent"] = NO_NODE
            nodes[at]["child"] = 0
            nodes[at]["wait"] = 0
            at = nodes[at]["parent"]
    _fade(nodes[top], histograms, 0.0)


@inlined
def train(forest: Forest, tree: int, at: int, places: Array, target: float, weight: float) -> None:
    """Teach one tree an event that fell in leaf `at` and in `places`. Changes nodes and histograms."""
    nodes = forest.nodes
    growth = forest.growth[0]
    leaf = nodes[tree, at]
    first_histogram = tree * ((nodes.shape[1] + 1) // 2)
    histogram = forest.histograms[first_histogram + leaf["histogram"]]
    for f in range(len(places)):
        cell = histogram[f, places[f]["slot"]]
        cell[WEIGHT] += np.float32(weight)
        cell[TOTAL] += np.float32(weight * target)

    # Page's test: a subtree is stale once it has lost its credit to the plain mean of its root.
    error = (target - leaf["value"]) ** 2
    max_loss = growth["credit"] / MAX_LOSS_SHARE
    stale = NO_NODE
    up = at
    while up != NO_NODE:
        node = nodes[tree, np.uint32(up)]
        miss = target - node["value"]
        saved = max(weight * (miss * miss - error), -max_loss)
        node["credit"] = min(node["credit"] + saved, growth["credit"])
        if node["credit"] < 0 and node["child"]:
            stale = up
        node["value"] += miss * weight / (node["weight"] + weight)
        node["weight"] = min(node["weight"] + weight, growth["memory"])
        up = node["parent"]

    leaf["wait"] += 1
    leaf["mass"] += weight
    if stale != NO_NODE:
        _prune(nodes[tree], stale, forest.histograms[first_histogram:])
    elif leaf["wait"] >= growth["grace"]:
        leaf["wait"] = 0
        _try_split(nodes[tree], at, forest.features, forest.histograms[first_histogram:], growth)
