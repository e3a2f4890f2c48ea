"""Tell when a kernel is worth the second that it takes to load Numba."""

import sys

_MANY = 2_000  # items in one call


class Workload:
    """The items that a process has handled by one piece of logic, which has a plain and a compiled form.

    >>> workload = Workload(break_even=150)
    >>> workload.needs_kernel(100), workload.needs_kernel(100)
    (False, True)
    """

    def __init__(self, break_even: int) -> None:
        self._break_even = break_even
        self._n_items = 0

    def needs_kernel(self, n_items: int) -> bool:
        """Whether to handle these items in compiled code. Once the answer is yes, it stays so."""
        self._n_items += n_items
        if n_items >= _MANY and "numba" in sys.modules:  # Most of the wait is over.
            self._break_even = 0
        return self._n_items > self._break_even
