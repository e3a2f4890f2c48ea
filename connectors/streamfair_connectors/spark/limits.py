"""Refuse by name what Spark cannot honour."""

from collections.abc import Collection, Iterator

import msgspec

from streamfair.config import Config
from streamfair.config.tables import DEFAULT_WINDOWS
from streamfair.errors import InputError
from streamfair.settings import Settings

# A key that is not listed is refused when it is set, so a new feature cannot be ignored by oversight.
_TABLES = (
    *("name", "source", "labels", "fields", "groups", "intersections", "windows", "timezone"),
    *("min_group_size", "rules", "alerts", "accepted", "prometheus", "state", "http"),
)
_FIELDS = (
    *("id", "id_retention", "time", "time_format"),
    *("amount", "stages", "furthest_stage", "outcomes"),
    *("count", "weight"),
    *("controls", "categories"),
    *("rows", "decision", "score", "label", "slice", "where"),
)
_REMEDIES = {
    "[learner]": "a learner has one writer, so run it in a process of its own",
    "[people]": "put the groups in the events",
    "[dead_letters]": "take it out; rejected events are still counted",
    "fields.person": "merged counts do not tell people apart, so run without --spark",
    "fields.repeats": "merged counts cannot take a decision back, so run without --spark",
}
_ANY_REMEDY = "take it out, or run without --spark"


def for_spark(config: Config, audit: bool = False) -> Config:
    """The config without its default window of the last events. Anything else that Spark lacks is refused."""
    if (kind := config.source_format.format) != "json":
        raise InputError(f'--spark cannot honour format = "{kind}". Run without --spark.')
    refused = [*_unknown_keys(config), *_unordered_windows(config), *_other_sources(config, audit)]
    refused += _client_keys(config)
    if refused:
        raise InputError(f"--spark cannot honour {'. Nor '.join(refused)}.")
    spans = tuple(size for size in config.windows if isinstance(size, str))
    return msgspec.structs.replace(config, windows=spans)


def _unknown_keys(config: Config) -> Iterator[str]:
    names = [f"[{name}]" for name in _set_keys(config, _TABLES)]
    names += [f"fields.{name}" for name in _set_keys(config.fields, _FIELDS)]
    for name in names:
        yield f"{name}: {_REMEDIES.get(name, _ANY_REMEDY)}"


def _set_keys(table: Settings, honoured: Collection[str]) -> Iterator[str]:
    for field in msgspec.structs.fields(table):
        default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
        if field.name not in honoured and getattr(table, field.name) != default:
            yield field.encode_name


def _unordered_windows(config: Config) -> Iterator[str]:
    if config.windows is DEFAULT_WINDOWS:  # The same list is refused when the user has written it.
        return
    for size in config.windows:
        if isinstance(size, int):
            yield (
                f"the window of the last {size:,} events, since merged counts have no order: "
                'list spans such as "24h"'
            )


def _client_keys(config: Config) -> Iterator[str]:
    """Spark reads with Kafka's Java client, which gets neither the tokens nor another client's settings."""
    for name, table in config.sources.items():
        if table.options.get("sasl_mechanism") == "OAUTHBEARER":
            yield f"OAUTHBEARER in [{name}]: log in with a password or a certificate, or run without --spark"
        if table.options.get("client_settings"):
            yield f"{name}.client_settings: {_ANY_REMEDY}"


def _other_sources(config: Config, audit: bool) -> Iterator[str]:
    if audit:
        if config.fields.rows is not None:
            yield "fields.rows for a Parquet folder: write one row for each decision"
        if config.source.type != "file":
            yield "the audit of a [source] that is no file: for a topic, use `run --spark`"
        for key in sorted(config.source.options.keys() - {"path", "on_gap"}):
            yield f"source.{key} for a Parquet folder: {_ANY_REMEDY}"
    elif config.source.type != "kafka":
        yield "a [source] that is no topic: for a folder, use `audit --spark`"
    if config.labels is not None and (audit or config.labels.type != "kafka"):
        yield "[labels] from anything but a topic beside a topic: put the labels in the events"
