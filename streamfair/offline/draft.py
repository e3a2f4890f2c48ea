"""Draft a commented config from the names and values in a sample."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit
from tomlkit.items import Table

from streamfair.config.formats import outputs_topic
from streamfair.config.loading import expand
from streamfair.errors import InputError
from streamfair.events.formats.doubts import ORIGINS, SERVICE
from streamfair.events.formats.halves import PAIRED_FORMATS, REQUEST, RESPONSE
from streamfair.events.formats.inference import DESCRIPTIONS
from streamfair.events.records import HEADERS
from streamfair.offline.draft_columns import Column, find_count, quoted
from streamfair.offline.draft_context import propose_context
from streamfair.offline.shapes import Shape, sample_rows

_MAX_DESCRIBED = 200  # fields
_AGE_BINS = [25, 40, 62]
_SECRET = re.compile(r"password|secret|token|user_info")  # in the name of a source's key


class _Roles(NamedTuple):
    """The column that each key of the draft names, if any does."""

    time: Column | None
    id: Column | None
    groups: list[Column]
    label: Column | None
    decision: Column | None
    score: Column | None
    people: Column | None = None  # their count


def draft_config(name: str, source: Mapping[str, Any], written_path: str | None = None) -> str:
    """The TOML of a monitor of `source`, which is laid out as the table `[source]` is.

    Roles are guessed from the fields' names. What is favorable is never guessed, and no secret is copied.
    `written_path` is how the draft should name a file.
    """
    source = dict(source)
    if "topic" in source:
        source["topic"] = outputs_topic(source["topic"])
    shape, sampled = sample_rows(expand(_to_sample(source)))
    columns = [Column(path, column) for path, column in sampled.items()]
    origins = [own for own in columns if own.seen and own.path in ORIGINS.get(shape.format, ())]
    free = [column for column in columns if column.seen and column not in origins]
    roles = _roles_in_halves(free) if shape.format in PAIRED_FORMATS else _roles_in_rows(free, shape)

    draft = tomlkit.document()
    _say(draft, "Drafted from the names of the fields. Check each line: what is favorable is never guessed.")
    draft["name"] = re.sub(r"\W+", "_", name)[:100] or "monitor"
    draft["source"] = _source(source, shape, written_path)
    fields = _fields(roles, shape, origins)
    asked = _of_requests(free) if shape.format in PAIRED_FORMATS else free
    _add_context(fields, propose_context(asked, roles.decision))
    draft["fields"] = fields
    if roles.groups:
        draft["groups"] = _groups(roles.groups)
    else:
        draft.add(tomlkit.nl())
        _say(draft, "No field looks like a protected attribute. Name one:", "[groups.sex]", 'path = "path"')
    draft.add(tomlkit.nl())
    described = (f"  {quoted(column.path)}: {column.description()}" for column in free[:_MAX_DESCRIBED])
    _say(draft, "The other fields:", *described)
    return tomlkit.dumps(draft)


def _to_sample(source: Mapping[str, Any]) -> Mapping[str, Any]:
    """An HTTP source keeps no events, so the file at `path` stands in for it."""
    if source["type"] != "http":
        return source
    if "path" not in source:
        raise InputError("To draft an HTTP source, give a FILE of events such as its senders post.")
    return {"type": "file"} | {key: source[key] for key in ("path", "format", "columns") if key in source}


def _roles_in_rows(free: list[Column], shape: Shape) -> _Roles:
    if count := find_count(free):
        free.remove(count)
    time = _take(free, "time", Column.has_dates)
    if shape.format == "debezium":
        key = None if shape.has_keys else _take(free, "id", Column.has_keys)
    else:
        key = _take(free, "id", Column.has_ids)
    return _Roles(
        time,
        key,
        _take_groups(free),
        _take(free, "label", Column.has_labels),
        _take(free, "decision", Column.has_few_values),
        _take(free, "score", Column.has_numbers),
        count,
    )


def _roles_in_halves(free: list[Column]) -> _Roles:
    """The model's answer is in the response, whatever its name, and all else is in the request."""
    of_rows = [column for column in free if column.path.split(".")[1] not in DESCRIPTIONS]
    asked = [column for column in of_rows if column.path.startswith((REQUEST, HEADERS))]
    answered = [column for column in of_rows if column.path.startswith(RESPONSE)]
    time = _take(asked, "time", lambda own: own.path.startswith(HEADERS) and own.has_times())
    groups = _take_groups(asked)
    label = _take(asked, "label", Column.has_labels)
    decision = _take(answered, "decision", Column.has_few_values)
    decision = decision or next(filter(Column.has_few_values, answered), None)
    numbers = [own for own in answered if own is not decision and own.has_scores()]
    score = numbers[-1] if numbers else None  # Of two classes' probabilities, the second is that of 1.
    for column in filter(None, (time, *groups, label, decision, score)):
        free.remove(column)
    return _Roles(time, None, groups, label, decision, score)


def _take_groups(free: list[Column]) -> list[Column]:
    return list(iter(lambda: _take(free, "group", Column.has_groups), None))


def _take(free: list[Column], role: str, fits: Callable[[Column], bool]) -> Column | None:
    """Remove from `free` the first column with a word of the role in its name, and fitting values."""
    for column in free:
        if column.suggests(role) and fits(column):
            free.remove(column)
            return column
    return None


def _source(source: Mapping[str, Any], shape: Shape, written_path: str | None) -> dict[str, Any]:
    """Each secret gives way to an environment variable of its name."""
    table = dict(source)
    for key, value in source.items():
        if "${" in str(value):
            continue
        if key.endswith("file"):  # A config's paths start from its own folder.
            table[key] = str(Path(value).resolve())
        elif _SECRET.search(key) and not key.endswith("url"):
            table[key] = f"${{{key.upper()}}}"
    if written_path:
        table["path"] = written_path
    if table["type"] == "http":
        table["sample_file"] = table.pop("path")
    return table if shape.format == "json" else table | {"format": shape.format}


def _fields(roles: _Roles, shape: Shape, origins: Sequence[Column]) -> Table:
    table = tomlkit.table()
    if shape.rows is not None:
        table["rows"] = tomlkit.item(shape.rows).comment("each item of this list is one decision")
    if shape.format == "debezium" and not shape.has_keys:
        _add_path(table, "id", roles.id, "the table's key, by which a change replaces its row")
    elif shape.format == "json":
        _add_path(table, "id", roles.id, "drops repeats, and joins late labels")
    _add_path(table, "time", roles.time, "else the record's timestamp")
    if roles.time and not roles.time.has_times():
        _say(table, 'time_format = "%d/%m/%Y %H:%M"  # or the like, if `streamfair check` asks for it')
    if roles.people:
        _add_path(table, "count", roles.people, "how many people a row stands for")
    _add_where(table, origins)
    _say(table, "Favorable means good for the person. A decision in neither list is rejected, unless it is")
    _say(table, "listed under `ignore`. A label in neither list is set aside.")
    _add_outcome(table, "decision", roles.decision)
    _add_path(table, "score", roles.score, "or, for a decision: { path = ..., favorable_above = 0.5 }")
    _add_outcome(table, "label", roles.label)
    return table


def _of_requests(columns: Sequence[Column]) -> list[Column]:
    return [
        own for own in columns if own.path.startswith(REQUEST) and own.path.split(".")[1] not in DESCRIPTIONS
    ]


def _add_context(table: Table, columns: Sequence[Column]) -> None:
    if columns:
        _say(table, "Alerts are explained by these. Keep only what is known before the decision.")
        table["context"] = [column.path for column in columns]


def _add_where(table: Table, origins: Sequence[Column]) -> None:
    """Keep the commonest model or table. Even a lone model is named, since others may join its log."""
    where = tomlkit.inline_table()
    for column in origins:
        if len(column.seen) > 1:
            _say(table, f"Choose which to count. Seen in {quoted(column.path)}: {column.listing()}")
        if len(column.seen) > 1 or column.path == SERVICE:
            where[column.path] = column.seen.most_common(1)[0][0]
    if where:
        table["where"] = where


def _add_path(table: Table, key: str, column: Column | None, why: str) -> None:
    if column is None:
        _say(table, f'{key} = "path"  # {why}')
    else:
        table[key] = tomlkit.item(column.path).comment(why)


def _add_outcome(table: Table, key: str, column: Column | None) -> None:
    outcome = tomlkit.inline_table()
    outcome.update(path=column.path if column else "path", favorable=[], unfavorable=[])
    if column is None:
        _say(table, f"{key} = {outcome.as_string()}")
    else:
        _say(table, f"Seen in {quoted(column.path)}: {column.listing()}")
        table[key] = outcome


def _groups(columns: Sequence[Column]) -> Table:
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
