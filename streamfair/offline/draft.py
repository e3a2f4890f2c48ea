"""Draft a commented config from the names and values in a sample."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tomlkit
from tomlkit.items import Table

from streamfair._columns.values import display_text
from streamfair.config import ConnectorConfig
from streamfair.config.loading import expand
from streamfair.errors import InputError
from streamfair.events import timestamps, values
from streamfair.offline.sampling import sample

_FEW = 12  # distinct values, up to which a field may be an outcome and its values are quoted
_MAX_GROUPS = 50  # distinct values of a protected attribute that is no number
_MAX_LABELS = 3
_MAX_DESCRIBED = 200  # fields
_MOSTLY = 0.9
_EARLIEST = 3e7  # seconds since 1970, below which a number is not taken for a time
_AGE_BINS = [25, 40, 62]
_WORDS = {
    "id": "id|uuid|key",
    "time": "time|timestamp|date|at|ts",
    "label": "label|truth|actual|target|repaid|default(ed)?|recid|y",
    "decision": "decision|status|outcome|approved|prediction|predicted|result|hired|selected",
    "score": "score|probability|proba|risk",
    "group": "sex|gender|race|ethnicity|age|religion|disability|nationality|marital|veteran",
}
_SECRET = re.compile(r"password|secret|token|user_info")  # in the name of a source's key


class _Column:
    """The values that a sample has at one path."""

    def __init__(self, path: str, sampled: Sequence[Any]) -> None:
        self.path = path
        self.name = path.rpartition(".")[2]
        self.seen = Counter(filter(None, map(display_text, sampled)))
        self._n_rows = len(sampled)

    def is_named_like(self, role: str) -> bool:
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", self.name)
        return any(re.fullmatch(_WORDS[role], word.lower()) for word in words)

    def has_numbers(self) -> bool:
        return bool(np.isfinite(values.numbers(list(self.seen))).mean() > _MOSTLY)

    def has_times(self) -> bool:
        return bool((timestamps.times(list(self.seen), "UTC") > _EARLIEST).all())

    def has_ids(self) -> bool:
        return len(self.seen) > _MOSTLY * self._n_rows

    def has_groups(self) -> bool:
        return self.has_numbers() or len(self.seen) <= _MAX_GROUPS

    def has_labels(self) -> bool:
        return len(self.seen) <= _MAX_LABELS

    def has_few_values(self) -> bool:
        return len(self.seen) <= _FEW

    def listing(self) -> str:
        return ", ".join(f"{_quoted(value)} ({n})" for value, n in self.seen.most_common(_FEW))

    def description(self) -> str:
        """Its values where they repeat, and so are no one's own. Otherwise only their kind."""
        if len(self.seen) <= min(_FEW, self.seen.total() / 2):
            return self.listing()
        return "numbers" if self.has_numbers() else "text"


def draft_config(name: str, source: Mapping[str, Any], written_path: str | None = None) -> str:
    """The TOML of a monitor of `source`, which is laid out as the table `[source]` is.

    Roles are guessed from the fields' names. What is favorable is never guessed, and no secret is copied.
    `written_path` is how the draft should name a file.
    """
    options = expand(dict(source))
    sampled = sample(ConnectorConfig(options.pop("type"), options))
    if not any(sampled.values()):
        raise InputError("The sample holds no events. For Avro, add --set schema_registry=URL.")
    columns = [_Column(path, column) for path, column in sampled.items()]
    free = [column for column in columns if column.seen]

    draft = tomlkit.document()
    _say(draft, "Drafted from the names of the fields. Check each line: what is favorable is never guessed.")
    draft["name"] = re.sub(r"\W+", "_", name)[:100] or "monitor"
    draft["source"] = _without_secrets(source) | ({"path": written_path} if written_path else {})
    time = _take(free, "time", _Column.has_times)
    key = _take(free, "id", _Column.has_ids)
    groups = list(iter(lambda: _take(free, "group", _Column.has_groups), None))
    draft["fields"] = _fields(key, time, free)
    if groups:
        draft["groups"] = _groups(groups)
    else:
        draft.add(tomlkit.nl())
        _say(draft, "No field looks like a protected attribute. Name one:", "[groups.sex]", 'path = "path"')
    draft.add(tomlkit.nl())
    described = (f"  {_quoted(column.path)}: {column.description()}" for column in free[:_MAX_DESCRIBED])
    _say(draft, "The other fields:", *described)
    return tomlkit.dumps(draft)


def _take(free: list[_Column], role: str, fits: Callable[[_Column], bool]) -> _Column | None:
    """Remove from `free` the first column with a word of the role in its name, and fitting values."""
    for column in free:
        if column.is_named_like(role) and fits(column):
            free.remove(column)
            return column
    return None


def _without_secrets(source: Mapping[str, Any]) -> dict[str, Any]:
    """Each secret gives way to an environment variable of its name."""
    table = dict(source)
    for key, value in source.items():
        is_secret = _SECRET.search(key) and not key.endswith(("file", "url"))
        if is_secret and "${" not in str(value):
            table[key] = f"${{{key.upper()}}}"
    return table


def _fields(key: _Column | None, time: _Column | None, free: list[_Column]) -> Table:
    label = _take(free, "label", _Column.has_labels)
    decision = _take(free, "decision", _Column.has_few_values)
    score = _take(free, "score", _Column.has_numbers)
    table = tomlkit.table()
    _add_path(table, "id", key, "drops repeats, and joins late labels")
    _add_path(table, "time", time, "else the record's timestamp")
    _say(table, "Favorable means good for the person. A decision in neither list is rejected, unless it is")
    _say(table, "listed under `ignore`. A label in neither list is set aside.")
    _add_outcome(table, "decision", decision)
    _add_path(table, "score", score, "or, for a decision: { path = ..., favorable_above = 0.5 }")
    _add_outcome(table, "label", label)
    return table


def _add_path(table: Table, key: str, column: _Column | None, why: str) -> None:
    if column is None:
        _say(table, f'{key} = "path"  # {why}')
    else:
        table[key] = tomlkit.item(column.path).comment(why)


def _add_outcome(table: Table, key: str, column: _Column | None) -> None:
    outcome = tomlkit.inline_table()
    outcome.update(path=column.path if column else "path", favorable=[], unfavorable=[])
    if column is None:
        _say(table, f"{key} = {outcome.as_string()}")
    else:
        _say(table, f"Seen in {_quoted(column.path)}: {column.listing()}")
        table[key] = outcome


def _groups(columns: Sequence[_Column]) -> Table:
    names = Counter(column.name for column in columns)
    groups = tomlkit.table(is_super_table=True)
    for column in columns:
        table = tomlkit.table()
        table["path"] = column.path
        if column.has_numbers() and not column.has_few_values():
            table["bins"] = tomlkit.item(_AGE_BINS).comment("each edge starts a group")
        else:
            _say(table, f"Seen: {column.listing()}")
        groups[column.name if names[column.name] == 1 else column.path] = table
    return groups


def _say(container: tomlkit.TOMLDocument | Table, *lines: str) -> None:
    for line in lines:
        container.add(tomlkit.comment(line))


def _quoted(text: str) -> str:
    """Users' text for a comment, on one line and with nothing in it that a terminal would act on."""
    shown = tomlkit.string(text).as_string()
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in shown)
