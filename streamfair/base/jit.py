"""The one place for Numba options, with an on-disk cache that never serves stale code."""

import contextlib
import functools
import hashlib
import inspect
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.extending import is_jitted

Function = TypeVar("Function", bound=Callable[..., Any])


@functools.cache
def _digest(folder: Path) -> str:
    """A hash of all that a kernel may call: its own folder, this one and the learners' kernels."""
    here = Path(__file__)
    sources = {*folder.glob("*.py"), *here.parent.glob("*.py"), *here.parents[1].glob("learners/**/*.py")}
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources))).hexdigest()


class _Cache(FunctionCache):
    """Numba 0.68 watches only a function's own file (see test_an_edited_callee_is_recompiled)."""

    _misses, _quiet_until = 0, 0.0  # to show progress while compiling

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)  # type: ignore[no-untyped-call]
        self._cache_file._source_stamp = _digest(Path(inspect.getfile(function)).parent)

    def load_overload(self, *arguments: Any) -> Any:
        loaded = super().load_overload(*arguments)  # type: ignore[no-untyped-call]
        if loaded is None:
            _Cache._misses += 1
            if time.monotonic() > _Cache._quiet_until:
                _Cache._quiet_until = time.monotonic() + 3
                logging.getLogger("streamfair").info(
                    "Compiling kernel %d, on first use only.", _Cache._misses
                )
        return loaded


def jit(function: Function, **options: Any) -> Function:
    """Compile a function on its first call. Dividing by zero gives infinity or NaN, as in NumPy."""
    compiled: Any = numba.njit(function, error_model="numpy", **options)
    if compiled is not function:  # it is under NUMBA_DISABLE_JIT
        with contextlib.suppress(RuntimeError):  # no folder is writable: compile in each process
            compiled._cache = _Cache(function)
    return cast(Function, compiled)


def kernel(function: Function) -> Function:
    """Like `jit`, for code that allocates no array, and so need not count references at every call."""
    return jit(function, _nrt=False)


def bind(function: Callable[..., Any], *arrays: Any) -> Callable[[], Any]:
    """Fix all arguments of a compiled function, so that a call skips the costly check of their types."""
    if is_jitted(function):
        function = cast(Any, function).compile(tuple(map(numba.typeof, arrays)))
    # Not a partial: River measures a model by walking its objects, and would walk into Numba.
    return lambda: function(*arrays)
