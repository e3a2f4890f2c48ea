"""What turns each source's records into events: a mapper, or for a model server's log a reader of halves."""

from collections.abc import Mapping

from msgspec.structs import replace

from streamfair.config import Config
from streamfair.events import EventMapper, Fields
from streamfair.events.formats.debezium import changed_row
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
    mappers["source"] = EventMapper(
        fields if config.labels is None else replace(fields, label=None),
        {name: group for name, group in config.groups.items() if group.source == "event"},
        features=config.learner.features if config.learner else (),
        timezone=config.timezone,
        forwarded=forwarded,
        unpack=changed_row(fields.time) if config.source_format.format == "debezium" else None,
    )
    if labels := config.labels:
        label_fields = Fields(
            id=labels.id or fields.id,
            time=labels.time,
            time_format=labels.time_format,
            label=fields.label,
            where=labels.where,
        )
        mappers["labels"] = EventMapper(
            label_fields, {}, timezone=config.timezone, content="labels", forwarded=forwarded
        )
    return mappers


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
