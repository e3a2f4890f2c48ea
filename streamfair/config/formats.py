"""The keys of `[source]` that say what shape its records have, and the defaults that follow from them."""

import re
from typing import Any, Literal

from streamfair._columns.times import duration
from streamfair.errors import InputError
from streamfair.events import Fields
from streamfair.events.formats.halves import PAIR_ID, PAIRED_FORMATS, REQUEST, RESPONSE
from streamfair.events.records import HEADERS, KEY
from streamfair.settings import Settings

# By format, the defaults of `[fields]` that differ from the usual ones.
FIELD_DEFAULTS: dict[str, dict[str, str]] = {
    "kserve": {"id": PAIR_ID},
    "seldon": {"id": PAIR_ID},
    # A new snapshot repeats every row of the table, however old.
    "debezium": {"id": KEY, "repeats": "latest", "id_retention": "36500d"},
}
_OUTPUTS = ".outputs"
_INPUTS = ".inputs"
SELDON_TOPIC = re.compile(r".+\.(model|pipeline)\..+\.(inputs|outputs)")


def outputs_topic(topic: str) -> str:
    """Seldon's topic of responses, if this is its topic of requests. Any other topic stays as it is."""
    holds_requests = SELDON_TOPIC.fullmatch(topic) and topic.endswith(_INPUTS)
    return topic.removesuffix(_INPUTS) + _OUTPUTS if holds_requests else topic


class FormatConfig(Settings, frozen=True):
    format: Literal["json", "kserve", "seldon", "debezium"] = "json"
    columns: tuple[str, ...] = ()  # names for a request's values that have none
    pair_retention: str = "1h"
    requests: dict[str, Any] = {}  # the options of the source of requests, where they differ

    def __post_init__(self) -> None:
        duration(self.pair_retention)
        if len(set(self.columns)) < len(self.columns):
            raise InputError("Two of the source's `columns` have the same name. Give each its own.")

    @property
    def is_paired(self) -> bool:
        """Whether a decision comes as a request and a response."""
        return self.format in PAIRED_FORMATS

    def request_options(self, options: dict[str, Any]) -> dict[str, Any] | None:
        """The options of the source that holds the requests, if that is not the source of the responses."""
        if self.format != "seldon":
            return None
        own = self.requests or {
            key: value.removesuffix(_OUTPUTS) + _INPUTS
            for key, value in options.items()
            if isinstance(value, str) and value.endswith(_OUTPUTS)
        }
        if not own:
            raise InputError(
                f"With Seldon, [source] is the topic that ends in {_OUTPUTS}, and requests are read from "
                f'the one that ends in {_INPUTS}. For other names, add requests = {{ topic = "..." }}.'
            )
        return options | own

    def check_paths(self, fields: Fields, paths: list[str], features: tuple[str, ...]) -> None:
        if fields.rows is not None and self.format != "json":
            raise InputError(f'format = "{self.format}" finds its rows itself. Take fields.rows out.')
        if not self.is_paired:
            return
        for path in paths:
            if not path.startswith((REQUEST, RESPONSE, HEADERS)) and path not in (PAIR_ID, KEY):
                raise InputError(
                    f"Begin the path {path!r} with {REQUEST} or {RESPONSE}, to say which holds it."
                )
        for path in features:
            if not path.startswith(REQUEST):
                raise InputError(f"A feature is known before deciding, so begin {path!r} with {REQUEST}")


def format_keys(source: dict[str, Any]) -> list[str]:
    """Which keys of a `[source]` table are these. In other formats, `columns` is the connector's."""
    keys = FormatConfig.__struct_fields__ if source.get("format") in PAIRED_FORMATS else ("format",)
    return [key for key in keys if key in source]
