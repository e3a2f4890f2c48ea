"""Turn a table of settings into a typed object, with errors that say how to mend it."""

import difflib
from collections.abc import Collection
from typing import Any, ClassVar, TypeVar

import msgspec
from msgspec import inspect

from streamfair.errors import InputError

T = TypeVar("T")


class Settings(msgspec.Struct, frozen=True):
    """The base of each table in a config.

    A source's options list in `identity_keys` the keys that say which stream it reads, such as a topic.
    Those may not change once a state has counted from the source. A connector's options give in
    `removed_keys` the upgrade step for each key that an earlier release took.
    """

    identity_keys: ClassVar[tuple[str, ...]] = ()
    removed_keys: ClassVar[dict[str, str]] = {}


S = TypeVar("S", bound=Settings)


def convert(table: Any, kind: type[T], where: str = "") -> T:
    """Build `kind` from a table. `where` is the table's dotted place in the config, for errors."""
    _check_keys(table, inspect.type_info(kind), where)
    try:
        return msgspec.convert(table, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
        place = (where + place.rstrip("`")).lstrip(".")
        prefix = f"In the config at {place}" if place else "In the config"
        raise InputError(f"{prefix}: {problem}") from None


def known_part(table: dict[str, Any], kind: type[S], where: str) -> S:
    """Convert the keys that `kind` has, for a table that holds someone else's keys too."""
    return convert({key: table[key] for key in kind.__struct_fields__ if key in table}, kind, where)


def check_known(keys: Collection[str], known: Collection[str], where: str) -> None:
    for key in keys:
        if key not in known:
            path = f"{where}.{key}".lstrip(".")
            raise InputError(f"The config has an unknown key, {path!r}. {suggest(key, known)}")


def suggest(name: str, known: Collection[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    near = difflib.get_close_matches(name, known, 1)
    listed = ", ".join(map(repr, list(known)[:40]))
    return f"Did you mean {near[0]!r}?" if near else f"The choices are: {listed}."


def _check_keys(value: Any, kind: inspect.Type, where: str) -> None:
    if isinstance(kind, inspect.UnionType):
        for option in kind.types:
            _check_keys(value, option, where)
    elif isinstance(kind, inspect.StructType) and isinstance(value, dict):
        fields = {field.encode_name: field.type for field in kind.fields}
        check_known(value, fields, where)
        for key, item in value.items():
            _check_keys(item, fields[key], f"{where}.{key}")
    elif isinstance(kind, inspect.DictType) and isinstance(value, dict):
        for key, item in value.items():
            _check_keys(item, kind.value_type, f"{where}.{key}")
    elif isinstance(kind, inspect.CollectionType) and isinstance(value, list):
        for item in value:
            _check_keys(item, kind.item_type, where)
