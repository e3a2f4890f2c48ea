"""What turns each source's records into events: a mapper, or for a model server's log a reader of halves."""

from collections.abc import Mapping

from msgspec.structs import replace

from streamfair.config import Config
from streamfair.events import EventMapper, Fields
from streamfair.events.fields import Outcome, canonical_keys
from streamfair.events.formats.debezium import NULL, changed_row
from streamfair.events.formats.doubts import ORIGINS
from streamfair.events.formats.halves import HalfReader

Reader = EventMapper | HalfReader


def make_mappers(config: Config) -> dict[str, EventMapper]:
    """By the name of the source's table, in the order of `config.sources`."""
    fields = config.fields
    forwarded = config.dead_letters is not None
    mappers = {}
    if people := config.people:
        mappers["people"] = EventMapper(
            Fields(id=people.id or fields.person, where=people.where),
            {name: group for name, group in config.groups.items() if group.source == "people"},
            content="people",
        )
    mappers["source"] = _decision_mapper(config)
    if labels := config.labels:
        label_fields = Fields(
            id=labels.id or fields.id,
            time=labels.time,
            time_format=labels.time_format,
            label=fields.label,
            amount=fields.amount if fields.amount_label else None,
            where=labels.where,
        )
        mappers["labels"] = EventMapper(
            label_fields, {}, timezone=config.timezone, content="labels", forwarded=forwarded
        )
    return mappers


def _decision_mapper(config: Config) -> EventMapper:
    fields = config.fields if config.labels is None else replace(config.fields, label=None)
    if config.labels is not None and fields.amounts:
        fields = replace(fields, amount=replace(fields.amounts, label=None))
    kind = config.source_format.format
    unpack = None
    if kind == "debezium":
        decision = fields.decision
        unpack = changed_row(fields.time, decision.path if decision else None, fields.id)
        if decision:
            fields = replace(fields, decision=_ignoring_null(decision))
    return EventMapper(
        fields,
        {name: group for name, group in config.groups.items() if group.source == "event"},
        features=config.learner.features if config.learner else (),
        timezone=config.timezone,
        forwarded=config.dead_letters is not None,
        unpack=unpack,
        origins=[path for path in ORIGINS.get(kind, ()) if path not in (*fields.where, *fields.slices)],
    )


def _ignoring_null(decision: Outcome) -> Outcome:
    """A table's row is often written before it is decided. The config may give NULL another meaning."""
    if NULL in canonical_keys(decision.favorable) | canonical_keys(decision.unfavorable):
        return decision
    ignored = decision.ignore if isinstance(decision.ignore, tuple) else (decision.ignore,)
    return replace(decision, ignore=(*ignored, NULL))


def make_readers(config: Config, mappers: Mapping[str, EventMapper]) -> dict[str, Reader]:
    """By the name of the source's table, in the order of `config.sources`."""
    shape = config.source_format
    readers: dict[str, Reader] = {}
    for name in config.sources:
        if shape.is_paired and name in ("requests", "source"):
            wanted = mappers["source"].wanted
            readers[name] = HalfReader(
                shape.format,
                wanted,
                shape.columns,
                are_requests=name == "requests",
                where=config.fields.where,
            )
        else:
            readers[name] = mappers[name]
    return readers
