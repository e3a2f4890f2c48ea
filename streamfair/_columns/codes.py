"""Columns of codes, which are small whole numbers from 0. They index tables, and so need no hashing."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[Any]

_HEAD = 1_000  # rows, besides some for each code, in which all codes usually occur
_HEAD_PER_CODE = 16
_FEW = 8  # codes, up to which a pass for each is faster than sorting


def first_rows(codes: Codes, n_codes: int, n_used: int) -> Codes:
    """The row where each code first occurs, in rising order. At most `n_used` of the codes occur.

    >>> first_rows(np.array([2, 2, 0, 2]), 3, 3).tolist()
    [0, 2]
    """
    firsts = np.full(n_codes, len(codes))
    for end in (_HEAD + _HEAD_PER_CODE * n_used, len(codes)):
        head = codes[:end]
        np.minimum.at(firsts, head, np.arange(len(head)))
        found = firsts[firsts < len(codes)]
        if len(found) == n_used or len(head) == len(codes):
            break
    return np.sort(found)


def renumbered(codes: Codes, n_codes: int) -> tuple[Codes, Codes]:
    """New codes in order of first appearance, and the old code of each.

    >>> [own.tolist() for own in renumbered(np.array([2, 2, 0, 2]), 3)]
    [[0, 0, 1, 0], [2, 0]]
    """
    used = codes[first_rows(codes, n_codes, n_codes)]
    numbers = np.arange(len(used))
    if np.array_equal(used, numbers):
        return codes, used
    new = np.zeros(n_codes, np.intp)
    new[used] = numbers
    return new.take(codes), used


def rows_by_code(codes: Codes) -> list[tuple[int, Codes]]:
    """Each code that occurs, in rising order, with its rows.

    >>> [(code, rows.tolist()) for code, rows in rows_by_code(np.array([2, 2, 0, 2]))]
    [(0, [2]), (2, [0, 1, 3])]
    """
    sizes = np.bincount(codes)
    used = np.flatnonzero(sizes)
    # Narrow integers compare faster, and NumPy sorts them by their digits, which takes linear time.
    narrow = codes.astype(np.min_scalar_type(len(sizes)))
    if len(used) <= _FEW:
        return [(code, np.flatnonzero(narrow == code)) for code in used.tolist()]
    parts = np.split(np.argsort(narrow, kind="stable"), sizes[used].cumsum()[:-1])
    return list(zip(used.tolist(), parts, strict=True))


def run_starts(values: Codes) -> Codes:
    """The rows where a run of equal values starts.

    >>> run_starts(np.array([2, 2, 0, 2])).tolist()
    [0, 2, 3]
    """
    is_start = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=is_start[1:])
    return np.flatnonzero(is_start)
