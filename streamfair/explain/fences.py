"""Keep a stray amount, such as a placeholder of 999999999, from swamping the sums behind an explanation."""

from itertools import pairwise

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.state import State

BLOCK = 200  # amounts that share their fences
_RECENT = 16 * BLOCK  # amounts before a block, which set them
_ENDS = np.array([0.005, 0.995])  # the quantiles between which amounts are usual


class Fences:
    """Fences stand as far outside the usual amounts as those reach, so that they leave a long tail alone."""

    def __init__(self) -> None:
        self._recent = np.zeros(0)  # whole blocks, and then the unfinished one

    def hold(self, amounts: Array) -> Array:
        """The next amounts, moved in to their fences. Those of the first block have none, and become NaN."""
        n_old = len(self._recent)
        joined = np.append(self._recent, amounts)
        held = np.full(len(joined), np.nan)
        unfinished = n_old // BLOCK * BLOCK
        for start, end in pairwise([*range(max(unfinished, BLOCK), len(joined), BLOCK), len(joined)]):
            held[start:end] = joined[start:end].clip(*_fences(joined[max(start - _RECENT, 0) : start]))
        self._recent = joined[-_RECENT - len(joined) % BLOCK :].copy()
        return held[n_old:]

    def state(self) -> State:
        return {"recent": self._recent}

    def restore(self, state: State) -> None:
        self._recent = np.array(state["recent"])


def _fences(amounts: Array) -> tuple[float, float]:
    low, high = np.sort(amounts)[np.rint((len(amounts) - 1) * _ENDS).astype(np.intp)]
    reach = (high - low) or abs(high)
    return low - reach, high + reach
