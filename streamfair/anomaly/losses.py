"""FairOD's three losses over a block of events, each with its gradient."""

import math

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.anomaly.autoencoder import LEVER, TINY, backward, forward, summing
from streamfair.base.jit import jit

# The weights of two losses. That of the third, parity, follows the flags served to each group.
_RECONSTRUCTION = 4.0
_FIDELITY = 0.4
_LEASH = 0.1  # holds scores near the base's, or the fidelity loss would stretch them without end
_FLOOR = 0.1  # added to a score under the log, whose slope would explode near zero
_TRIMMED = 0.1  # the share of a block that is too unusual to learn from
# The sharpness of the smooth flag and of the smooth rank, per unit of log score.
_FLAG = 4.0
_RANK = 2.0
_LIST = 32  # events of one group that are ranked against each other


def trust(base: Array, width: int) -> Array:
    """Each event's weight in the reconstruction loss, from its base score over `width` features.

    Unusual events weigh little, and the most unusual nothing, or a network would in time learn to
    reconstruct the outliers too.
    """
    rank = int(len(base) * (1 - _TRIMMED))
    usual = base <= np.partition(base, rank)[rank]
    weights: Array = np.where(usual, _RECONSTRUCTION * width / len(base) / (width + base) ** 2, 0.0)
    return weights


@jit
def reconstruction(net: Array, noisy: Array, clean: Array, weights: Array) -> tuple[float, Array]:
    """The weighted error of restoring clean events from noisy ones."""
    hidden, residuals, errors = forward(net, noisy, clean)
    loss = 0.0
    for i in range(len(weights)):
        loss += weights[i] * errors[i]
        errors[i] = 2 * weights[i]
    _scale_columns(residuals, errors)
    return loss, backward(net, noisy, hidden, residuals)


@jit
def fairness(
    net: Array, inputs: Array, base: Array, groups: Array, order: Array, pressure: Array, threshold: float
) -> tuple[float, Array, Array]:
    """The parity and fidelity losses with the leash, and the scores. `order` sorts the events by group."""
    hidden, residuals, errors = forward(net, inputs, inputs)
    n = len(errors)
    loss = 0.0
    factors = np.empty(n)
    scores = np.empty(n)
    logs = np.empty(n)
    slopes = np.empty(n)
    for i in range(n):
        factors[i] = math.exp(LEVER * residuals[0, i])
        scores[i] = errors[i] * factors[i]
        logs[i] = math.log(scores[i] + _FLOOR)
        stretch = logs[i] - math.log(base[i] + _FLOOR)
        loss += _LEASH * stretch**2 / n
        slopes[i] = 2 * _LEASH * stretch / n
    loss += _parity(logs, groups, pressure, math.log(threshold + _FLOOR), slopes)
    loss += _fidelity(logs, base, groups, order, slopes)
    for i in range(n):
        slopes[i] /= scores[i] + _FLOOR  # from here on, the slope in the score and not in its log
        factors[i] *= 2 * slopes[i]
    _scale_columns(residuals, factors)
    for i in range(n):
        residuals[0, i] += LEVER * scores[i] * slopes[i]
    return loss, backward(net, inputs, hidden, residuals), scores


@jit
def _scale_columns(matrix: Array, factors: Array) -> None:
    for f in range(len(matrix)):
        for i in range(len(factors)):
            matrix[f, i] *= factors[i]


@jit
def _parity(logs: Array, groups: Array, pressure: Array, cut: float, slopes: Array) -> float:
    """The covariance of a smooth flag with the pressure on each event's group. Adds to `slopes`."""
    loss = 0.0
    total = 0.0
    known = 0
    for group in groups:
        if group >= 0:
            total += pressure[group]
            known += 1
    for i in range(len(logs)):
        if groups[i] >= 0:
            weight = (pressure[groups[i]] - total / known) / known
            flag = 1 / (1 + math.exp(_FLAG * (cut - logs[i])))
            loss += weight * flag
            slopes[i] += weight * flag * (1 - flag) * _FLAG
    return loss


@summing
def _fidelity(logs: Array, base: Array, groups: Array, order: Array, slopes: Array) -> float:
    """One less the smooth NDCG against the base scores, over short lists from one group. Adds to `slopes`."""
    loss = 0.0
    end = 0
    own = np.empty(_LIST)
    gains = np.empty(_LIST)
    pulls = np.empty(_LIST)
    while end < len(order):
        start = end
        top = TINY
        while end < min(len(order), start + _LIST) and groups[order[end]] == groups[order[start]]:
            top = max(top, base[order[end]])
            end += 1
        n = end - start
        ideal = 0.0
        for i in range(n):
            own[i] = logs[order[start + i]]
            gains[i] = 2 ** (base[order[start + i]] / top) - 1
            pulls[i] = 0
        for i in range(n):
            rank = 1
            for j in range(n):
                rank += (gains[j] > gains[i]) | ((gains[j] == gains[i]) & (j < i))
            ideal += gains[i] / math.log(1 + rank)
        if groups[order[start]] < 0 or ideal == 0:
            continue
        share = _FIDELITY * n / len(logs)
        loss += share
        for i in range(n):
            soft = 0.5  # the event's own term below adds the other half
            for j in range(n):
                apart = _RANK * (own[j] - own[i])
                soft += 0.5 + 0.5 * apart / (1 + abs(apart))
            discount = 1 / math.log(1 + soft)
            loss -= share * gains[i] * discount / ideal
            slope = share * gains[i] * discount**2 / (ideal * (1 + soft))
            total = 0.0
            for j in range(n):
                pull = slope * 0.5 * _RANK / (1 + abs(_RANK * (own[j] - own[i]))) ** 2
                pulls[j] += pull
                total += pull
            pulls[i] -= total
        for i in range(n):
            slopes[order[start + i]] += pulls[i]
    return loss
