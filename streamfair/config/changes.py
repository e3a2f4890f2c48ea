"""How a config differs from the one that a state was counted with, and the few changes that are refused."""

from collections.abc import Iterator
from typing import Any

import msgspec

from streamfair.config.compatibility import meaning
from streamfair.config.formats import FormatConfig
from streamfair.config.tables import Config
from streamfair.errors import InputError
from streamfair.state import State

_READING_KEYS = ("id", "where")  # of a source's section: how its records are read, and not which stream it is
# The sections by which events are admitted and decided, and so on which all evidence rests.
_OF_ALL_EVIDENCE = (
    *("fields.where", "fields.decision", "fields.rows", "fields.count", "fields.weight", "fields.controls"),
    "fields.stages",
    "source.format",
)


class Changes:
    """Compares a config with a state's `meaning`, and raises if the counts could not go on under it.

    Attributes
    ----------
    texts
        A clause for each change.
    meaning
        All sections so far, since the history outlives those that were removed.
    """

    def __init__(self, saved: State, config: Config) -> None:
        now = meaning(config)
        for name in ("fields.id", "fields.person"):
            now.setdefault(name, None)
        self._config = config
        self._before = saved
        self._now = now
        self._changed = [name for name in now if saved and saved.get(name) != now[name]]
        self.texts = [text for name in self._changed for text in _describe(name, saved.get(name), now[name])]
        self.meaning = saved | {name: now[name] for name in now if name in saved or now[name] is not None}
        if saved and (refusals := list(self._refusals())):
            raise InputError(
                f"The counts in {config.state_path} cannot go on under this config. {' '.join(refusals)} "
                "Undo that, or set another [state] path to count afresh."
            )

    def __contains__(self, section: str) -> bool:
        return section in self._changed

    def alters(self, section: str) -> bool:
        """Whether a section has changed that was there before."""
        return section in self and self._before.get(section) is not None

    def streams(self, source: str) -> tuple[str, str] | None:
        """If a source's table now names another stream, texts that stand for the old one and the new."""
        if not self.alters(source):
            return None
        old, new = (_stream(source, sections[source]) for sections in (self._before, self._now))
        return None if old == new else (old, new)

    @property
    def has_ids(self) -> bool:
        """Whether the decisions had an id before, and still have."""
        return bool(self._before.get("fields.id") and self._now["fields.id"])

    @property
    def has_times(self) -> bool:
        """Whether the decisions had a time of their own before, and still have."""
        return bool(self._before.get("fields.time") and self._now["fields.time"])

    @property
    def earlier_timezone(self) -> str | None:
        return self._before["timezone"] if "timezone" in self else None

    @property
    def restarted_attributes(self) -> list[str]:
        """Those on which the evidence so far is about something else than it would be from now on."""
        fields = self._config.fields
        score_is_judged = fields.decision is None
        if (
            any(section in self for section in _OF_ALL_EVIDENCE)
            or self.alters("fields.amount")
            or any(self.alters(f"fields.outcomes.{stage}") for stage in fields.funnel)
            or (score_is_judged and self.alters("fields.score"))
        ):
            return list(self._config.attributes)
        return [
            name
            for name, parts in self._config.attributes.items()
            if any(self.alters(f"groups.{part}") for part in parts)
        ]

    @property
    def altered_outcomes(self) -> list[str]:
        return [name for name in self._config.fields.outcomes if self.alters(f"fields.outcomes.{name}")]

    @property
    def alters_labels(self) -> bool:
        return self.alters("fields.label") or (self.alters("labels") and not self.streams("labels"))

    @property
    def alters_people(self) -> bool:
        """Whether what is stored of each person would now be read differently."""
        groups = (name for name, group in self._config.groups.items() if group.source == "people")
        return "people" in self or any(f"groups.{name}" in self for name in groups)

    def _refusals(self) -> Iterator[str]:
        yield from self._refusals_of_ids()
        yield from self._refusals_of_sums()
        if self.streams("source") and not (self.has_ids or self.has_times):
            yield self._refusal(
                "source", "with no fields.id or fields.time, an overlap would be counted twice"
            )
        if _is_paired(self._before) and not _is_paired(self._now):
            yield self._refusal("source.format", "the halves that wait for each other would be lost")

    def _refusals_of_ids(self) -> Iterator[str]:
        """Another stream may well have the same ids at another path."""
        for name in ("fields.id", "fields.person"):
            if self.alters(name) and (self._now[name] is None or not self.streams("source")):
                yield self._refusal(
                    name, "what is stored under the old ids could not be matched or forgotten"
                )
        is_same_stream = self.alters("labels") and not self.streams("labels")
        if is_same_stream and self._before["labels"]["id"] != self._now["labels"]["id"]:
            yield self._refusal("labels", "the labels that wait are stored under the old ids")

    def _refusals_of_sums(self) -> Iterator[str]:
        """Sums of different kinds cannot be added."""
        before = self._before
        now = self._now
        if _decides(before) != _decides(now):
            name = next(filter(self.__contains__, ("fields.decision", "fields.stages")), "fields.score")
            yield self._refusal(name, "events with a decision and without one do not add up")
        if (before.get("fields.weight") is None) != (now["fields.weight"] is None):
            yield self._refusal("fields.weight", "weighted and unweighted counts do not add up")
        if _has_numeric_label(before) and "fields.label" in now:
            yield self._refusal("fields.label", "the labels so far are numbers")
        if _has_numeric_label(now) and "fields.label" in before:
            yield self._refusal("fields.amount", "the labels so far are yes or no")
        for name in filter(self.alters, (f"groups.{name}" for name in self._config.groups)):
            if set(before[name].get("probabilities", ())) != set(now[name].get("probabilities", ())):
                yield self._refusal(name, "its sums are over other groups. The attribute may take a new name")

    def _refusal(self, section: str, reason: str) -> str:
        return (
            f"{'; '.join(_describe(section, self._before.get(section), self._now.get(section)))}: {reason}."
        )


def _stream(source: str, section: State) -> str:
    identity = {
        key: value for key, value in section.items() if key not in _READING_KEYS and value is not None
    }
    return msgspec.json.encode([source, identity], order="sorted").decode()


def _is_paired(sections: State) -> bool:
    shape = sections.get("source.format")
    return shape is not None and FormatConfig(format=shape["name"]).is_paired


def _decides(sections: State) -> bool:
    score = sections.get("fields.score") or {}
    cut_offs = (score.get("favorable_above"), score.get("favorable_below"))
    return bool(sections.get("fields.decision") or sections.get("fields.stages")) or cut_offs != (None, None)


def _has_numeric_label(sections: State) -> bool:
    return sections.get("fields.amount", {}).get("label") is not None


def _describe(name: str, before: Any, now: Any) -> list[str]:
    if before == now:
        return []
    if isinstance(before, dict) and isinstance(now, dict):
        keys = dict.fromkeys([*before, *now])
        return [text for key in keys for text in _describe(f"{name}.{key}", before.get(key), now.get(key))]
    if before is None and isinstance(now, dict):
        return [f"{name} was added"]
    return [f"{name} was {_show(before)} and is now {_show(now)}"]


def _show(value: Any) -> str:
    if value in (None, []):
        return "unset"
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
