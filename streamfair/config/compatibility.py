"""The parts of a config that give stored counts their meaning, and so may not change under them.

Each part is written out key by key, since it is stored. A key that is added later must be None by default:
an absent key and None are the same.
"""

import hashlib
from typing import Any

import msgspec

from streamfair.config.tables import Config, ConnectorConfig, LabelsConfig, LearnerConfig, PeopleConfig
from streamfair.errors import InputError
from streamfair.events import Group, Outcome, Score
from streamfair.events.fields import Filter, canonical_keys
from streamfair.settings.plugins import find_connector
from streamfair.state import State


def meaning(config: Config) -> State:
    """A section that is absent here may be added or removed. One that is present must stay the same."""
    fields = config.fields
    shape = config.source_format
    sections: State = {
        "timezone": config.timezone,
        "fields.time": fields.time,
        "fields.slice": fields.slices,
        "fields.where": _filter(fields.where),
        "fields.decision": _outcome(fields.decision),
        "fields.rows": fields.rows,
        "fields.count": fields.count,
        "fields.weight": fields.weight,
        "fields.repeats": None if fields.repeats == "first" else fields.repeats,
        "source.format": None if shape.format == "json" else {"name": shape.format, "columns": shape.columns},
    }
    optional = {
        "fields.id": fields.id,
        "fields.person": fields.person,
        "fields.score": _score(fields.scored),
        "fields.label": _outcome(fields.label),
    }
    sections |= {name: value for name, value in optional.items() if value is not None}
    sections |= {name: _source(name, source) for name, source in config.sources.items()}
    sections |= {f"groups.{name}": _group(group) for name, group in config.groups.items()}
    if config.learner is not None:
        sections[f"learner {config.learner.model!r}"] = _learner(config.learner)
    plain: State = msgspec.json.decode(msgspec.json.encode(sections))
    return plain


def fingerprint(config: Config) -> str:
    """A hash of all that bears on the figures, and of no secret."""
    judged = [meaning(config), config.rules, config.min_group_size, config.groups, config.intersections]
    if config.learner is not None:
        judged.append(config.learner.options)
    return hashlib.sha256(msgspec.json.encode(judged, order="sorted")).hexdigest()[:16]


def check_compatible(saved: State, config: Config) -> State:
    """Refuse a change of meaning. Returns all sections so far, as the history outlives those removed."""
    current = meaning(config)
    if saved:  # A state from before these keys existed was counted with their defaults.
        saved = (
            dict.fromkeys(("fields.count", "fields.weight", "fields.rows", "fields.repeats", "source.format"))
            | saved
        )
    for name in ("fields.id", "fields.person"):
        if name in saved:  # Rows that are stored under an id need it in order to expire, and to be forgotten.
            current.setdefault(name, None)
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
    return [] if before == now else [f"{name} was {_show(before)} and is now {_show(now)}"]


def _show(value: Any) -> str:
    return "unset" if value is None else msgspec.json.encode(value).decode()


def _values(values: Any) -> list[str]:
    return sorted(map(str, canonical_keys(values)))


def _filter(where: Filter) -> State:
    return {path: _values(values) for path, values in where.items()}


def _outcome(spec: Outcome | None) -> State | None:
    if spec is None:
        return None
    return {"path": spec.path, "favorable": _values(spec.favorable), "unfavorable": _values(spec.unfavorable)}


def _score(spec: Score | None) -> State | None:
    if spec is None:
        return None
    return {
        "path": spec.path,
        "favorable_above": spec.favorable_above,
        "favorable_below": spec.favorable_below,
        "high_is_favorable": spec.high_is_favorable,
    }


def _source(name: str, source: ConnectorConfig) -> State:
    identity_keys = find_connector("sources", source.type, name).Options.identity_keys
    section = {"type": source.type} | {key: source.options.get(key) for key in identity_keys}
    if isinstance(source, LabelsConfig | PeopleConfig):
        section |= {"id": source.id, "where": source.where or None}
    return section


def _group(group: Group) -> State:
    aliases = {alias: _values(values) for alias, values in group.aliases.items()}
    section: State = {"path": group.path, "bins": group.bins, "aliases": aliases, "source": group.source}
    if group.probabilities:
        section["probabilities"] = group.probabilities
    return section


def _learner(learner: LearnerConfig) -> State:
    """The learner's parameters are not here: it compares them itself, as only it knows their defaults."""
    return {
        "type": learner.type,
        "preprocess": learner.preprocess,
        "group": learner.group,
        "features": learner.features,
    }
