"""Read a labeled file for learning: every column that has no other role is a feature."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from streamfair._columns.groups import AND
from streamfair._columns.values import column_key
from streamfair.config import Config, ConnectorConfig, LearnerConfig
from streamfair.errors import InputError
from streamfair.events import EventMapper, Fields, Group
from streamfair.offline import sanity_checks
from streamfair.offline.inputs import find_column
from streamfair.offline.sampling import sample


def labeled_config(
    source: ConnectorConfig,
    fields: Fields,
    groups: Mapping[str, Group],
    ignore: Iterable[str] = (),
    min_group_size: int | None = None,
) -> Config:
    """A config whose learner has all the other columns as its features, and the groups' intersection."""
    columns = list(sample(source))
    if not columns:
        raise InputError("The input holds no events. Check it.")
    roles = [spec.path for spec in (fields.label, fields.decision, fields.scored) if spec]
    roles += [path for group in groups.values() for path in group.paths]
    taken = {column_key(find_column(name, columns)) for name in [*roles, *ignore]}
    features = tuple(name for name in columns if column_key(name) not in taken)
    if not features and fields.score is None:
        raise InputError("No column is left to learn from. Add features to the file, or ignore fewer.")
    config = Config(
        name="evaluate",
        source=source,
        fields=fields,
        groups=dict(groups),
        intersections=(tuple(groups),) if len(groups) > 1 else (),
        windows=(),
        learner=LearnerConfig(AND.join(groups), features=features),
    )
    return config if min_group_size is None else replace(config, min_group_size=min_group_size)


def with_clear_label(config: Config, mapper: EventMapper) -> Config:
    """After a pass: the config itself if its label was read rightly, or else one to read it with again."""
    sanity_checks.check_outcomes(mapper)
    coder = mapper.outcomes.get("label")
    if coder is None or not sanity_checks.is_ambiguous(coder):
        return config
    label = sanity_checks.with_opposite(coder)
    if label is None:
        raise InputError(sanity_checks.ambiguous_label(coder))
    return replace(config, fields=replace(config.fields, label=label))
