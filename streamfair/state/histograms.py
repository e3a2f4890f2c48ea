"""Histograms of scores: each distinct score, in rising order, with how often it occurred."""

import zlib
from collections.abc import Iterable

import numpy as np

from streamfair._columns.arrays import Array

HISTOGRAM = np.dtype([("score", "<f4"), ("n", "<i8")])
THIN_SIZE = 16  # scores that a thinned histogram keeps


def make_histogram(scores: Array, counts: Array | None = None) -> Array:
    """`counts` says how often each of the scores occurred, by default once. A retraction is negative."""
    scores = scores.astype(HISTOGRAM["score"])
    if counts is None or (counts == 1).all():  # Sorting is several times faster than finding the order.
        distinct, sizes = np.unique(scores, return_counts=True)
    else:
        distinct, places = np.unique(scores, return_inverse=True)
        sizes = np.bincount(places, counts, len(distinct))
    histogram = np.empty(len(distinct), HISTOGRAM)
    histogram["score"] = distinct
    histogram["n"] = sizes
    return histogram.compress(histogram["n"] != 0)


def merge_histograms(pieces: Iterable[Array]) -> Array:
    joined = np.frombuffer(b"".join(piece.tobytes() for piece in pieces), HISTOGRAM)
    return make_histogram(joined["score"], joined["n"])


def thin_histogram(histogram: Array, phase: float) -> Array:
    """Cut the ranks into `THIN_SIZE` equal parts, and let one score stand for each part.

    That score stands `phase` of the way through its part. The share beyond any score is then off by at most
    one part, and those errors cancel over histograms whose phases are spread between 0 and 1.
    """
    histogram = histogram[histogram["n"] > 0]
    if len(histogram) <= THIN_SIZE:
        return histogram
    ends = histogram["n"].cumsum()
    edges = np.linspace(0, ends[-1], THIN_SIZE + 1).round()
    sizes = np.diff(edges)
    ranks = edges[:-1] + np.floor(phase * sizes)
    return make_histogram(histogram["score"][np.searchsorted(ends, ranks, "right")], sizes)


def encode_histogram(histogram: Array) -> bytes:
    return zlib.compress(histogram.tobytes(), 0)  # not compressed, but with a checksum


def decode_histogram(data: bytes) -> Array:
    return np.frombuffer(zlib.decompress(data), HISTOGRAM)
