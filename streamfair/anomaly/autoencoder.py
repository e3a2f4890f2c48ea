"""A denoising autoencoder with one hidden layer.

Events are columns. A network has a row for each input: its HIDDEN weights into the hidden layer, its
HIDDEN weights out of it, and its output bias. Sums over inputs run in a fixed order, so a score does not
depend on the events beside it, or on inputs that have only ever been zero.

Input 0 is the constant 1, which gives the hidden layer its biases. Its residual is zero unless the
fairness losses move it, and it scales the score: without that, no small network could shift the score of
an event far out in a heavy tail.
"""

import math
from functools import partial

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.base.jit import jit

HIDDEN = 8
WIDTH = 2 * HIDDEN + 1
LEVER = 2.0  # log score per unit of the constant's residual
TINY = 1e-9
_RATE = 0.03
# The share of Adam's running mean, and of its running mean square, that one gradient makes up.
_MEAN_STEP = 0.1
_SQUARE_STEP = 0.01

summing = partial(jit, fastmath={"reassoc"})  # lets sums over a block's events vectorize


@jit
def forward(net: Array, inputs: Array, targets: Array) -> tuple[Array, Array, Array]:
    """The hidden layer, the residuals, and each event's squared error."""
    d, n = inputs.shape
    hidden = np.zeros((HIDDEN, n))
    residuals = np.empty((d, n))
    errors = np.zeros(n)
    for k in range(HIDDEN):
        for f in range(d):
            weight = net[f, k]
            for i in range(n):
                hidden[k, i] += weight * inputs[f, i]
        for i in range(n):
            hidden[k, i] /= math.sqrt(1 + hidden[k, i] ** 2)  # like tanh, at a tenth of the cost
    for f in range(d):
        out = net[f, HIDDEN:].copy()
        for i in range(n):
            residual = out[HIDDEN] - targets[f, i]
            for k in range(HIDDEN):
                residual += out[k] * hidden[k, i]
            residuals[f, i] = residual
            errors[i] += residual**2
    return hidden, residuals, errors


@jit
def score(net: Array, inputs: Array) -> Array:
    """Each event's outlier score."""
    _, residuals, scores = forward(net, inputs, inputs)
    for i in range(len(scores)):
        scores[i] *= math.exp(LEVER * residuals[0, i])
    return scores


@summing
def backward(net: Array, inputs: Array, hidden: Array, slopes: Array) -> Array:
    """The gradient of a loss, from its slope in each residual."""
    d, n = inputs.shape
    gradient = np.zeros((d, WIDTH))
    inner = np.zeros((HIDDEN, n))
    for f in range(d):
        total = 0.0
        for i in range(n):
            total += slopes[f, i]
        gradient[f, -1] = total
    for k in range(HIDDEN):
        for f in range(d):
            weight = net[f, HIDDEN + k]
            total = 0.0
            for i in range(n):
                inner[k, i] += weight * slopes[f, i]
                total += hidden[k, i] * slopes[f, i]
            gradient[f, HIDDEN + k] = total
        for i in range(n):
            flatness = max(1 - hidden[k, i] ** 2, 0.0)
            inner[k, i] *= flatness * math.sqrt(flatness)
        for f in range(d):
            total = 0.0
            for i in range(n):
                total += inner[k, i] * inputs[f, i]
            gradient[f, k] = total
    return gradient


@jit
def descend(net: Array, moments: Array, gradient: Array, step: int) -> None:
    """One step of Adam. Changes `net` and `moments`, of shape (inputs, 2, WIDTH)."""
    rate = _RATE * math.sqrt(1 - (1 - _SQUARE_STEP) ** step) / (1 - (1 - _MEAN_STEP) ** step)
    for f in range(len(net)):
        for k in range(WIDTH):
            moments[f, 0, k] += _MEAN_STEP * (gradient[f, k] - moments[f, 0, k])
            moments[f, 1, k] += _SQUARE_STEP * (gradient[f, k] ** 2 - moments[f, 1, k])
            net[f, k] -= rate * moments[f, 0, k] / (math.sqrt(moments[f, 1, k]) + TINY)
