"""Spare a command the work that Python and Arrow would do for nothing."""

import atexit
import gc
import os
import sys
from importlib.machinery import ModuleSpec

_GC_THRESHOLD = 50_000  # new objects
_IMPORTED = 200_000  # objects that the imports make, none of which is garbage


def collect_seldom() -> None:
    gc.set_threshold(_IMPORTED + _GC_THRESHOLD)
    gc.callbacks.append(lambda *_: gc.set_threshold(_GC_THRESHOLD))
    atexit.register(gc.freeze)  # The last collections would walk through every module.


def keep_arrow_lean() -> None:
    """Call it before Arrow is imported. Its allocator would hold some 80 MB more during a backlog."""
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "20")  # milliseconds for which freed pages are kept
    os.environ.setdefault("MIMALLOC_ALLOW_THP", "0")  # huge pages, which are seldom free as a whole


class _NoPandas:
    @staticmethod
    def find_spec(name: str, *_: object) -> ModuleSpec | None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)
        return None


def keep_arrow_from_pandas() -> None:
    """Arrow imports pandas, if it can, to see whether a list is a series. That takes 0.3 s and 50 MB.

    It tries only once, and that attempt fails here. Any other module may still import pandas.
    """
    import pyarrow as pa

    sys.meta_path.insert(0, _NoPandas)
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(_NoPandas)
