"""How a program may name a monitor's attributes and windows."""

from collections.abc import Iterable, Sequence
from datetime import timedelta
from numbers import Integral

from streamfair._columns.arguments import listed
from streamfair._columns.groups import AND
from streamfair._columns.times import duration, duration_text
from streamfair.errors import InputError
from streamfair.monitor.spec import MonitorSpec

WindowSize = int | str | timedelta


def attribute_parts(groups: Iterable[str | Sequence[str]]) -> dict[str, tuple[str, ...]]:
    """Each attribute with its parts. The parts of an intersection are attributes too."""
    named = [listed(group) for group in groups]
    if not named or not all(isinstance(part, str) for parts in named for part in parts):
        raise InputError('Name the protected attributes as text, as in groups=["sex"].')
    single: dict[str, tuple[str, ...]] = {part: (part,) for parts in named for part in parts}
    return single | {AND.join(parts): parts for parts in named}


def window_extents(spec: MonitorSpec) -> list[int | timedelta]:
    """The windows in order, however their spans are spelled."""
    return [timedelta(seconds=duration(size)) if isinstance(size, str) else size for size in spec.windows]


def window_size(window: WindowSize) -> int | str:
    if isinstance(window, timedelta):
        return duration_text(window)
    if isinstance(window, Integral):
        return int(window)
    if not isinstance(window, str):
        raise InputError(f"A window is a whole number of events or a span such as '24h', not {window!r}.")
    return window


def window_name(spec: MonitorSpec, window: WindowSize) -> str:
    """A span may be spelled in another unit, as `"24h"` is by `timedelta(days=1)`."""
    size = window_size(window)
    if isinstance(size, int) or size in spec.window_names:
        return str(size)
    spans = {duration(own): own for own in spec.windows if isinstance(own, str)}
    return spans.get(duration(size), size)
