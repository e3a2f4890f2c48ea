"""The one place for Numba's options."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import is_jitted

Function = TypeVar("Function", bound=Callable[..., Any])
Record = Any  # one element of a record array, in a kernel


def jit(function: Function, **options: Any) -> Function:
    """Compile a function on its first call. Dividing by zero gives infinity or NaN, as in NumPy."""
    compiled = numba.njit(function, error_model="numpy", **options)
    # The cache rests on Numba's private parts, and needs a folder to write to. Without either, each
    # process compiles for itself.
    with contextlib.suppress(ImportError, AttributeError, TypeError, RuntimeError):
        from streamfair.base.jit_cache import enable_cache

        enable_cache(compiled, function)
    return cast(Function, compiled)


def kernel(function: Function) -> Function:
    """Like `jit`, for code that allocates no array, and so need not count references at every call.

    The option is private to Numba, which is one reason for the cap on its version.
    """
    return jit(function, _nrt=False)


def long_kernel(function: Function) -> Function:
    """Like `kernel`, for a loop over a batch, during which other threads may run."""
    return jit(function, _nrt=False, nogil=True)


def inlined(function: Function) -> Function:
    """Like `kernel`, for a helper that only kernels call. It compiles faster, and Python must not call it."""
    return jit(function, _nrt=False, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def bind(function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    """Fix all arguments of a compiled function, so that a call skips the costly check of their types."""
    if is_jitted(function):
        function = cast(Any, function).compile(tuple(map(numba.typeof, arguments)))
    # Not a partial: River measures a model by walking its objects, and would walk into Numba.
    return lambda: function(*arguments)
