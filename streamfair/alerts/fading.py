"""Sums that forget, computed for many looks at once."""

import numpy as np

from streamfair._columns.arrays import Array

LOG_ZERO = -1e300  # the logarithm of nothing, finite so that sums with it stay defined


def log_or_zero(amounts: Array) -> Array:
    logs: Array = np.log(amounts, out=np.full(amounts.shape, LOG_ZERO), where=amounts > 0)
    return logs


def fading_sums(carried: Array, amounts: Array, clock: Array) -> Array:
    """The sum before the first amount and after each, where a sum fades by a factor e in a unit of `clock`.

    The last axis of `amounts` runs over looks, and that of `clock` is one longer. `carried` holds
    log(sum) + clock and is updated in place. In that form a sum is a plain accumulation, so not even its
    rounding depends on how many looks come at once.
    """
    logs = np.concatenate([carried[..., None], log_or_zero(amounts) + clock[..., 1:]], axis=-1)
    logs = np.logaddexp.accumulate(logs, axis=-1)
    carried[:] = logs[..., -1]
    sums: Array = np.exp(np.maximum(logs - clock, -100))
    return sums
