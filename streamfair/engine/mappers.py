"""The mapper of each source that a config has."""

from msgspec.structs import replace

from streamfair.config import Config
from streamfair.events import EventMapper, Fields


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
