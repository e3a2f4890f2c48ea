"""Compile a kernel only for work that repays it, as Numba takes about a second to start."""

import sys
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

_SMALL_BATCH = 1_000  # rows, which Python handles in less time than the rest of a batch takes


class Patience:
    """The seconds that a process may still spend in plain Python on large batches."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def runs_out(self, n_rows: int, seconds_a_row: float) -> bool:
        """Charge for a batch, and say whether to use compiled code. Once it says so, it always does."""
        if n_rows > _SMALL_BATCH:
            self.seconds -= n_rows * seconds_a_row
            if "numba" in sys.modules:  # Most of the wait is over.
                self.seconds = 0
        return self.seconds <= 0


PATIENCE = Patience(0.5)


@cache
def compiled(module: ModuleType, name: str) -> Callable[..., Any]:
    """A function of a module as a kernel. It may call the module's private functions."""
    # Numba is imported whole first. Begun at a submodule, its import can break if another thread joins in.
    import numba

    from streamfair.base.jit import long_kernel

    for own_name, helper in vars(module).items():
        if own_name.startswith("_") and getattr(helper, "__module__", None) == module.__name__:
            numba.extending.register_jitable(_nrt=False, forceinline=True)(helper)
    kernel: Callable[..., Any] = long_kernel(getattr(module, name))
    return kernel
