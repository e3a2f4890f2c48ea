"""Keep the memory of a process with many monitors near what they hold."""

import ctypes
import platform

import pyarrow as pa

from streamfair.state.store import share_caches

_M_ARENA_MAX = -8  # of mallopt in malloc.h


def share_memory() -> None:
    """Call it before the monitors' threads start. They take turns, so they need no reserves of their own."""
    share_caches()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def release_memory() -> None:
    """Give back what the calling thread needed for a backlog."""
    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()
