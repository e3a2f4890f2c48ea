"""The parts of a config that give stored counts their meaning, and so may not change under them."""

import hashlib
from typing import Any

import msgspec

from streamfair.engine.config import Config
from streamfair.errors import InputError
from streamfair.events import Outcome
from streamfair.events.fields import Filter, identities
from streamfair.state import State


def meaning(config: Config) -> State:
    """A section that is absent here may be added or removed. One that is present must stay the same."""
    fields = config.fields
    sections: State = {
        "timezone": config.timezone,
        "fields.time": fields.time,
        "fields.slice": fields.slices,
        "fields.where": _filter(fields.where),
        "fields.decision": _outcome(fields.decision),
    }
    optional = {
        "fields.id": fields.id,
        "fields.person": fields.person,
        "fields.score": fields.scored,
        "fields.label": _outcome(fields.label),
    }
    sections |= {name: value for name, value in optional.items() if value is not None}
    for name in ("source", "labels", "people"):
        if (table := getattr(config, name)) is not None:
            sections[name] = {key: table.get(key) for key in ("type", "topic", "id", "where")}
    for name, group in config.groups.items():
        aliases = {alias: _values(values) for alias, values in group.aliases.items()}
        sections[f"groups.{name}"] = {
            "path": group.path,
            "bins": group.bins,
            "aliases": aliases,
            "source": group.source,
        }
    if config.shadow:
        sections[f"learner {config.shadow.model!r}"] = config.learner
    plain: State = msgspec.json.decode(msgspec.json.encode(sections))
    return plain


def fingerprint(config: Config) -> str:
    """A hash of all that bears on the figures, and of no secret."""
    judged = [meaning(config), config.rules, config.min_group_size, config.groups, config.intersections]
    return hashlib.sha256(msgspec.json.encode(judged, order="sorted")).hexdigest()[:16]


def reconcile(saved: State, config: Config) -> State:
    """All sections so far, since the history outlives those that were removed. Refuses a change."""
    current = meaning(config)
    # Rows that are stored under an id need it in order to expire, and to be forgotten.
    current |= {name: current.get(name) for name in ("fields.id", "fields.person") if name in saved}
    changes = [
        change for name in current if name in saved for change in _changes(name, saved[name], current[name])
    ]
    if changes:
        raise InputError(
            f"The config changes what the counts in {config.state_path} mean: {'; '.join(changes)}. Undo "
            "that, or set another [state] path to count afresh. A changed attribute or learner may instead "
            "take a new name."
        )
    return saved | current


def _changes(name: str, before: Any, now: Any) -> list[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        keys = dict.fromkeys([*before, *now])
        return [change for key in keys for change in _changes(f"{name}.{key}", before.get(key), now.get(key))]
    was, becomes = (
        "unset" if value is None else msgspec.json.encode(value).decode() for value in (before, now)
    )
    return [] if before == now else [f"{name} was {was} and is now {becomes}"]


def _values(values: Any) -> list[str]:
    return sorted(map(str, identities(values)))


def _filter(where: Filter) -> State:
    return {path: _values(values) for path, values in where.items()}


def _outcome(spec: Outcome | None) -> State | None:
    if spec is None:
        return None
    return {"path": spec.path, "favorable": _values(spec.favorable), "unfavorable": _values(spec.unfavorable)}
