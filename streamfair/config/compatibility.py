"""The parts of a config that give stored counts their meaning. `changes` compares them.

Each part is written out key by key, since it is stored. A key that is added later must be None by default:
an absent key and None are the same.
"""

import hashlib
from typing import Any

import msgspec

from streamfair.config.tables import Config, ConnectorConfig, LabelsConfig, LearnerConfig, PeopleConfig
from streamfair.events import Group, Outcome, Score
from streamfair.events.fields import Amount, Filter, canonical_keys
from streamfair.settings.plugins import find_connector
from streamfair.state import State


def meaning(config: Config) -> State:
    """By section. One that is absent here has nothing counted for it, and what was counted stays as it is."""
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
        "fields.controls": fields.controls or None,
        "fields.stages": list(fields.funnel) or None,
        "fields.repeats": None if fields.repeats == "first" else fields.repeats,
        "source.format": None if shape.format == "json" else {"name": shape.format, "columns": shape.columns},
    }
    optional = {
        "fields.id": fields.id,
        "fields.person": fields.person,
        "fields.score": _score(fields.scored),
        "fields.label": _outcome(fields.label),
        "fields.amount": _amount(fields.amounts),
    }
    sections |= {name: value for name, value in optional.items() if value is not None}
    sections |= {f"fields.outcomes.{name}": _outcome(own) for name, own in fields.named_outcomes.items()}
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


def _amount(spec: Amount | None) -> State | None:
    if spec is None:
        return None
    return {
        "path": spec.path,
        "high_is_favorable": spec.high_is_favorable,
        "ignore": _values(spec.ignore),
        "label": spec.label,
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
