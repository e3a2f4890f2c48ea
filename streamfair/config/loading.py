"""Read a config from TOML."""

import os
import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from streamfair.config.formats import FIELD_DEFAULTS, FormatConfig, format_keys
from streamfair.config.tables import (
    Config,
    ConnectorConfig,
    LabelsConfig,
    LearnerConfig,
    PeopleConfig,
    StateConfig,
)
from streamfair.errors import InputError
from streamfair.events import Outcome
from streamfair.events.fields import canonical_keys
from streamfair.settings import Settings, convert

# The tables that also hold someone else's keys: a connector's, or a learner's parameters.
_OPEN_TABLES: dict[str, type[Settings]] = {
    "source": ConnectorConfig,
    "labels": LabelsConfig,
    "people": PeopleConfig,
    "dead_letters": ConnectorConfig,
    "output": ConnectorConfig,
    "learner": LearnerConfig,
}


def load_config(path: Path) -> Config:
    """Read a TOML config. Its relative paths start from its own folder."""
    try:
        table = expand(tomllib.loads(path.read_text("utf-8-sig")))
    except OSError as error:
        raise InputError(f"Cannot read the config {path}: {error.strerror}.") from None
    except (tomllib.TOMLDecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from None
    default_name = re.sub(r"\W+", "_", unicodedata.normalize("NFC", path.stem))
    config = parse_config({"name": default_name} | table)
    fields = config.fields
    connectors = {name: own for name, own in (config.sources | config.sinks).items() if name in _OPEN_TABLES}
    shape = config.source_format
    learner = config.learner
    if learner and learner.start_from is not None:
        learner = replace(learner, start_from=str(path.parent / learner.start_from))
    return replace(
        config,
        learner=learner,
        fields=replace(fields, decision=_closed(fields.decision), label=_closed(fields.label)),
        source_format=replace(shape, requests=_anchored(shape.requests, path.parent)),
        state=StateConfig(str(path.parent / config.state_path)),
        **{
            name: replace(own, options=_anchored(own.options, path.parent))
            for name, own in connectors.items()
        },
    )


def parse_config(table: dict[str, Any]) -> Config:
    """A config from a table that is laid out as the TOML file is."""
    table = _with_format(table)
    opened = {
        name: _with_options(table[name], kind)
        for name, kind in _OPEN_TABLES.items()
        if isinstance(table.get(name), dict)
    }
    if isinstance(name := table.get("name"), str):
        table = table | {"name": unicodedata.normalize("NFC", name)}  # with its accents composed
    return convert(table | opened, Config)


def _with_format(table: dict[str, Any]) -> dict[str, Any]:
    """Take the format's keys out of [source], and fill in the format's defaults under [fields]."""
    source = table.get("source")
    if not isinstance(source, dict) or not isinstance(table.get("fields"), dict):
        return table
    own = {key: source[key] for key in format_keys(source)}
    shape = convert(own, FormatConfig, "source")
    return table | {
        "source": {key: value for key, value in source.items() if key not in own},
        "source_format": own,
        "fields": FIELD_DEFAULTS.get(shape.format, {}) | table["fields"],
    }


def own_keys(kind: type[Settings]) -> list[str]:
    """The keys that streamfair itself reads in a table that has `options`."""
    return [key for key in kind.__struct_fields__ if key != "options"]


def _with_options(table: dict[str, Any], kind: type[Settings]) -> dict[str, Any]:
    own = {key: table[key] for key in own_keys(kind) if key in table}
    return own | {"options": {key: value for key, value in table.items() if key not in own}}


def _anchored(options: dict[str, Any], folder: Path) -> dict[str, Any]:
    """By convention, a connector's option is a path if it is named `path` or its name ends in `file`."""
    paths = {
        key: str(folder / value)
        for key, value in options.items()
        if (key == "path" or key.endswith("file")) and isinstance(value, str) and value != "-"
    }
    return options | paths


def expand(value: Any) -> Any:
    """Put the environment's values in for each `${NAME}`."""
    if isinstance(value, dict):
        return {key: expand(item) for key, item in value.items()}
    if isinstance(value, list):
        return [expand(item) for item in value]
    return re.sub(r"\$\{(\w+)\}", _variable, value) if isinstance(value, str) else value


def _variable(match: re.Match[str]) -> str:
    if match[1] not in os.environ:
        raise InputError(f"The config reads ${{{match[1]}}}, which is not set in the environment.")
    return os.environ[match[1]]


def _closed(outcome: Outcome | None) -> Outcome | None:
    """The outcome with its unfavorable values listed.

    An audit may take the only other value in a file as unfavorable. A stream can always bring a third value,
    so only booleans and 0/1 may leave the list out.
    """
    if outcome is None or outcome.unfavorable is not None:
        return outcome
    favorable = canonical_keys(outcome.favorable)
    if favorable not in ({"0"}, {"1"}):
        raise InputError(
            f"List the unfavorable values of {outcome.path!r} too, so that no other is a denial."
        )
    return replace(outcome, unfavorable=favorable == {"0"})
