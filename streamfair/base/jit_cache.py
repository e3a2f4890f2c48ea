"""An on-disk cache of compiled code that is never stale. It is all that uses Numba's private classes.

Numba 0.68 watches only a function's own file, and not those of the functions that it calls
(see test_an_edited_callee_is_recompiled). Nor does it tell code with bounds checks from code without.
"""

import functools
import hashlib
import inspect
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numba.cpython.hashing
from numba.core.caching import FunctionCache
from numba.core.runtime.nrt import rtsys

log = logging.getLogger(__name__)

_QUIET_SECONDS = 3  # between two reports of progress


def enable_cache(compiled: Any, function: Callable[..., Any]) -> None:
    """Raise AttributeError if Numba's parts are not where they were, as setting them would do nothing."""
    cache: Any = _ReportingCache(function)  # type: ignore[no-untyped-call]
    _replace(cache._cache_file, "_source_stamp", _digest(Path(inspect.getfile(function)).parent))
    _replace(compiled, "_cache", cache)


def _replace(owner: Any, name: str, value: Any) -> None:
    if not hasattr(owner, name):
        raise AttributeError(name)
    setattr(owner, name, value)


@functools.cache
def _digest(folder: Path) -> str:
    """A hash of all that a kernel may call or read: its own folder, this one and the learners' kernels."""
    here = Path(__file__).parent
    limits = [here.parent / "_columns" / name for name in ("features.py", "groups.py", "values.py")]
    sources = {*folder.glob("*.py"), *here.glob("*.py"), *here.parent.glob("learners/_kernels/*.py"), *limits}
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources)))
    return f"{digest.hexdigest()} {getattr(numba.config, 'BOUNDSCHECK', None)}"


class _ReportingCache(FunctionCache):
    """Shows progress while kernels are being compiled."""

    misses = 0
    quiet_until = 0.0

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import all that it can compile, and SciPy with it, which takes 0.4 seconds.
        # Code that is compiled already needs only the symbols of the runtime and of the hash functions.
        rtsys.initialize(context)
        loaded = None
        with self._guard_against_spurious_io_errors():
            loaded = self._load_overload(signature, context)  # type: ignore[no-untyped-call]
        if loaded is None:
            _ReportingCache.misses += 1
            if time.monotonic() > _ReportingCache.quiet_until:
                _ReportingCache.quiet_until = time.monotonic() + _QUIET_SECONDS
                log.info("Compiling kernel %d, on first use only.", _ReportingCache.misses)
        return loaded
