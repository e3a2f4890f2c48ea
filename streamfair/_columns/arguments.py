"""The forms in which Python callers may give one value, several, or some for each attribute."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from streamfair.errors import InputError


def listed(given: Any) -> tuple[Any, ...]:
    """One value, several or None as a tuple of plain Python values."""
    if given is None:
        return ()
    several = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return tuple(value.item() if isinstance(value, np.generic) else value for value in several)


def by_attribute(given: Any, parameter: str) -> Mapping[str, Any]:
    """A parameter that is keyed by attribute, or None for an empty one."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise InputError(f'Give {parameter} as a dict by attribute, as in {{"sex": ...}}, not {given!r:.80}.')
    return given


def check_name(given: object, parameter: str) -> None:
    """Refuse a column's values, or its number, where its name belongs."""
    if given is not None and not isinstance(given, str):
        raise InputError(f"Give {parameter} as a column's name, not as {type(given).__name__}.")
