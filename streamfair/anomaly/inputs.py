"""The detector's inputs: each feature as one number near zero, whatever its scale, type or drift.

A number is standardized by the median of recent blocks' means and deviations, which one wild value cannot
move. A category becomes its surprise: how much rarer it is than the feature's usual value. A missing
value is zero.
"""

import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.anomaly.autoencoder import HIDDEN, WIDTH
from streamfair.base.categories import CATEGORY
from streamfair.base.jit import Record, jit

BLOCK = 256  # events between training steps
_HISTORY = 15  # blocks
_BUCKETS = 256  # categories share these by their hash
_LIMIT = 1e3
_STEP_CYCLE = 2**30  # steps are counted round, so that a step times a salt fits in 64 bits
_WEAK_BITS = 8  # the lowest bits of that product, which repeat soonest
_SPREAD = 0.85  # of the noise. With less, the network learns to copy; with more, only the mean.
NORMALS = np.random.RandomState(0).normal(size=2**15)  # this generator's output never changes

INPUT = np.dtype(
    [
        ("means", "f8", _HISTORY),  # of the recent blocks that held numbers
        ("deviations", "f8", _HISTORY),
        ("blocks", "i8"),
        ("centre", "f8"),
        ("scale", "f8"),
        ("counts", "f8", _BUCKETS),  # fading
        ("usual", "f8"),  # the mean log count of recent values
        ("live", "i8"),  # whether any value has been learned
        ("salt", "i8"),
        ("nets", "f8", (2, WIDTH)),  # this input's row in the base and in the fair network
        ("moments", "f8", (2, 2, WIDTH)),
    ]
)


def new_inputs(names: Sequence[Any], seed: int) -> Array:
    """The constant, then each feature. Its random start follows from its name, not from its place."""
    inputs = np.zeros(1 + len(names), INPUT)
    for own, name in zip(inputs, [None, *names], strict=True):
        own["salt"] = zlib.crc32(ascii((name, seed)).encode())
        own["nets"][:, :HIDDEN] = NORMALS.take(own["salt"] + np.arange(HIDDEN), mode="wrap") / 2
    inputs["nets"][0, :, -1] = 1  # the constant is reconstructed exactly, and so adds no error
    return inputs


@jit
def _bucket(value: float) -> int:
    return int((value / CATEGORY - 1) * 2**32) % _BUCKETS if value > 2 * CATEGORY else 0


@jit
def encode(inputs: Array, values: Array, start: int, stop: int) -> Array:
    """Some columns of `values`, which has a row for each feature, as the network reads them."""
    encoded = np.ones((len(inputs), stop - start))
    for f in range(1, len(inputs)):
        own = inputs[f]
        row = values[f - 1, start:stop]
        out = encoded[f]
        centre = own["centre"]
        unit = 1 / own["scale"] if own["blocks"] else 0.0
        n_categories = 0
        for i in range(len(row)):
            z = (row[i] - centre) * unit  # NaN for a constant feature's constant value
            out[i] = min(max(z, -_LIMIT), _LIMIT) if (abs(row[i]) < np.inf) & (z == z) else 0.0
            n_categories += row[i] <= CATEGORY
        if n_categories == 0:
            continue
        for i in range(len(row)):
            if -np.inf < row[i] <= CATEGORY:
                out[i] = own["usual"] - math.log(1 + own["counts"][_bucket(row[i])])
    return encoded


@jit
def _median(values: Array) -> float:
    """The middle of a few values, by counting."""
    middle = np.inf
    for value in values:
        below = 0
        for other in values:
            below += other <= value
        if 2 * below > len(values):
            middle = min(middle, value)
    return middle


@jit
def _follow_numbers(own: Record, values: Array) -> None:
    n = 0
    first = 0.0
    total = 0.0
    squares = 0.0
    for value in values:
        if CATEGORY < value < np.inf:
            first = first if n else value  # sums about a value of the block lose no digits
            n += 1
            total += value - first
            squares += (value - first) ** 2
    if n and squares < np.inf:
        means = own["means"]
        deviations = own["deviations"]
        means[own["blocks"] % _HISTORY] = first + total / n
        deviations[own["blocks"] % _HISTORY] = math.sqrt(max(squares / n - (total / n) ** 2, 0.0))
        own["blocks"] += 1
        own["live"] = 1
        held = min(own["blocks"], _HISTORY)
        own["centre"] = _median(means[:held])
        own["scale"] = _median(deviations[:held])
        if own["scale"] == 0:  # a feature that seldom varies, or is seldom there
            for j in range(held):
                own["scale"] = max(own["scale"], deviations[j], abs(means[j] - own["centre"]) / 2)


@jit
def _follow_categories(own: Record, values: Array) -> None:
    counts = own["counts"]
    n = 0
    total = 0.0
    logs = 0.0
    for value in values:
        if -np.inf < value <= CATEGORY:
            counts[_bucket(value)] += 1
            n += 1
    if n:
        for bucket in range(_BUCKETS):
            if counts[bucket] > 0:
                counts[bucket] *= 1 - 1 / _HISTORY
                total += counts[bucket]
                logs += counts[bucket] * math.log(1 + counts[bucket])
        own["live"] = 1
        own["usual"] = logs / total


@jit
def follow(inputs: Array, block: Array) -> int:
    """Let each feature's scale and counts learn from a block. Return how many are live, or else 1."""
    live = 0
    for f in range(1, len(inputs)):
        _follow_numbers(inputs[f], block[f - 1])
        _follow_categories(inputs[f], block[f - 1])
        live += inputs[f]["live"]
    return max(live, 1)


@jit
def corrupt(inputs: Array, encoded: Array, step: int, normals: Array) -> Array:
    """A block with Gaussian noise on each live feature."""
    noisy = encoded.copy()
    for f in range(len(inputs)):
        # Each feature and step reads the normals from a place of its own, so that no generator is stored.
        mixed = (inputs[f]["salt"] * (step % _STEP_CYCLE)) >> _WEAK_BITS
        start = mixed % (len(normals) - BLOCK)
        own = normals[start : start + BLOCK]
        spread = _SPREAD * inputs[f]["live"]
        for i in range(BLOCK):
            noisy[f, i] += spread * own[i]
    return noisy
