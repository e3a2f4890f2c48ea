"""Bounds on a group's noise: the error of the best possible classifier on these features."""

from collections.abc import Sequence

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.diagnosis.features import Feature, points
from streamfair.diagnosis.figures import Bounds

NEIGHBORS = 15
_NEIGHBOR_ROWS = 4_000  # the search is quadratic
_MOMENT_ROWS = 20_000
_GRID = 7
_RIDGE = 1e-6  # one-hot columns make a covariance singular
_ROWS_PER_DIMENSION = 10  # fewer cannot estimate a class's own covariance
_JITTER = 1e-4  # breaks ties between equal distances


def bounds(features: Sequence[Feature], y: Array, rows: Array) -> dict[str, Bounds]:
    """Each method's low and high bound for some rows, which must be in random order."""
    rows = rows[:_MOMENT_ROWS]
    space = points(features, rows)
    y = y[rows]
    gaussian = all(feature.values is not None for feature in features)
    return {
        "nearest_neighbor": nearest_neighbor(outvoted(space, y, 1).mean()),
        "mahalanobis": mahalanobis(space, y),
        "bhattacharyya": bhattacharyya(space, y) if gaussian else (None, None),
    }


def vote_error(features: Sequence[Feature], y: Array, rows: Array) -> float:
    """The error of a vote among neighbors: a second opinion that assumes no shape.

    Features that say nothing blur distances, so the vote is also taken on the most telling pair of features
    alone. Half of the rows choose the pair, and the other half judge it.
    """
    rows = rows[:_NEIGHBOR_ROWS]
    y = y[rows]
    half = len(rows) // 2
    errors = [outvoted(points(features, rows), y, NEIGHBORS).mean()]
    if len(features) > 2:
        pair = _telling_pair(features, rows[:half], y[:half])
        errors.append(outvoted(points(pair, rows), y, NEIGHBORS)[half:].mean())
    return float(min(errors))


def _telling_pair(features: Sequence[Feature], rows: Array, y: Array) -> list[Feature]:
    """The two features whose coarse grid explains most of the label (by chi-squared)."""
    cells = np.array([feature.bins[rows] * _GRID // feature.n_bins for feature in features])
    member = (cells[:, None] == np.arange(_GRID)[:, None]).reshape(-1, len(rows)).astype(np.float32)
    excess = (member * (y - y.mean()).astype(np.float32)) @ member.T  # of favorable labels, by pair of cells
    explained = excess**2 / (member @ member.T + 1)
    merit = np.triu(explained.reshape(len(cells), _GRID, len(cells), _GRID).sum((1, 3)), 1)
    return [features[place] for place in np.unravel_index(merit.argmax(), merit.shape)]


def outvoted(space: Array, y: Array, k: int) -> Array:
    """Whether the `k` nearest other points outvote each point's own label."""
    space = space[:_NEIGHBOR_ROWS].astype(np.float32)
    y = y[:_NEIGHBOR_ROWS]
    distances = (space**2).sum(1) - 2 * space @ space.T  # less a constant for each row
    # Among equal points, each must get its own neighbors, or one label would decide for them all.
    distances += _JITTER * np.random.default_rng(0).random(distances.shape, np.float32)
    np.fill_diagonal(distances, np.inf)
    wrong: Array = (y[np.argpartition(distances, k - 1, axis=1)[:, :k]].mean(1) > 0.5) != y
    return wrong


def nearest_neighbor(error: float) -> Bounds:
    """Cover and Hart's bounds, from the leave-one-out error of the nearest neighbor's label."""
    error = min(error, 0.5)
    return (1 - (1 - 2 * error) ** 0.5) / 2, error


def mahalanobis(space: Array, y: Array) -> Bounds:
    """Devijver's upper bound, which holds for any distribution."""
    n, d = space.shape
    prior = y.mean()
    if prior in (0, 1) or n <= d + 3:
        return None, None
    spread = prior * (1 - prior)
    pooled = prior * _covariance(space[y]) + (1 - prior) * _covariance(space[~y])
    # A sample overstates the distance, the more so the more dimensions it has (Lachenbruch's correction).
    distance = max(_distance(space, y, pooled) * (n - d - 3) / n - d / (n * spread), 0)
    return None, 2 * spread / (1 + spread * distance)


def bhattacharyya(space: Array, y: Array) -> Bounds:
    """Bounds that hold when each class is Gaussian."""
    if min(y.sum(), (~y).sum()) < _ROWS_PER_DIMENSION * max(space.shape[1], 1):
        return None, None
    spread = y.mean() * (1 - y.mean())
    own = np.array([_covariance(space[y]), _covariance(space[~y])])
    shape = np.linalg.slogdet(own.mean(0))[1] - np.linalg.slogdet(own)[1].mean()
    overlap = np.exp(-_distance(space, y, own.mean(0)) / 8 - shape / 2)
    return (1 - np.sqrt(max(1 - 4 * spread * overlap**2, 0))) / 2, np.sqrt(spread) * overlap


def _covariance(space: Array) -> Array:
    centred = space - space.mean(0)
    covariance: Array = centred.T @ centred / len(space) + _RIDGE * np.eye(space.shape[1])
    return covariance


def _distance(space: Array, y: Array, covariance: Array) -> float:
    apart = space[y].mean(0) - space[~y].mean(0)
    return float(apart @ np.linalg.solve(covariance, apart))
