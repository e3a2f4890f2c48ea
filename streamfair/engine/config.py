"""The config file."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from streamfair.columns import identity, spelling
from streamfair.errors import InputError
from streamfair.events import Fields, Group, Mapping, Outcome
from streamfair.events.fields import Filter, identities
from streamfair.metrics import FOUR_FIFTHS, Rule
from streamfair.metrics.groups import AND
from streamfair.monitor import Monitor
from streamfair.settings import Settings, convert, known_part, suggest
from streamfair.times import DAY, duration

PRODUCTION = "production"
Table = dict[str, Any]


class Side(Settings, frozen=True):
    """The engine's keys in [people]. The others belong to the connector."""

    id: str | None = None
    where: Filter = {}


class Labels(Side, frozen=True):
    """The engine's keys in [labels]."""

    time: str | None = None
    time_format: str | None = None
    retention: str = "90d"


class Learner(Settings, frozen=True):
    """The engine's keys in [learner]. The others are the learner's parameters."""

    group: str
    type: str = "fair-boosting"
    name: str | None = None
    features: tuple[str, ...] = ()
    preprocess: str | None = None

    @property
    def model(self) -> str:
        return self.name or "+".join(filter(None, (self.preprocess, self.type)))


class Alerts(Settings, frozen=True):
    false_alarm_chance: float = 0.05
    per_events: int = 1_000_000
    stale_after: str = "15m"


class Location(Settings, frozen=True):
    path: str | None = None


class Http(Settings, frozen=True):
    listen: str = "127.0.0.1:9464"


class Config(Settings, frozen=True):
    name: str
    source: Table
    fields: Fields
    groups: dict[str, Group]
    intersections: tuple[tuple[str, ...], ...] = ()
    windows: tuple[int | str, ...] = (10_000, "24h", "30d")
    timezone: str = "UTC"
    min_group_size: int = 30
    rules: tuple[Rule, ...] = (FOUR_FIFTHS,)
    alerts: Alerts = Alerts()
    labels: Table | None = None
    people: Table | None = None
    learner: Table | None = None
    dead_letters: Table | None = None
    output: Table | None = None
    state: Location = Location()
    http: Http = Http()

    def __post_init__(self) -> None:
        fields = self.fields
        from_people = any(group.source == "people" for group in self.groups.values())
        demands = {
            "Make the name letters, digits, spaces, - _ or .": re.fullmatch(r"\w[\w. -]{0,99}", self.name),
            'Add an attribute, such as [groups.sex] with path = "applicant.sex".': self.groups,
            "Set fields.decision, or fields.score with a cut-off, or add a [learner].": fields.decides
            or self.learner is not None,
            "[labels] needs fields.id and fields.label.": self.labels is None or (fields.id and fields.label),
            "[output] needs fields.id and a [learner].": self.output is None or (fields.id and self.learner),
            "[people] needs fields.person.": self.people is None or fields.person,
            '[people] and groups with source = "people" go together.': from_people
            == (self.people is not None),
            "An intersection lists two or more of the [groups].": all(
                len(set(parts)) == len(parts) > 1 and set(parts) <= set(self.groups)
                for parts in self.intersections
            ),
        }
        for remedy, met in demands.items():
            if not met:
                raise InputError(remedy)
        try:
            ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise InputError(
                f"{self.timezone!r} is not a time zone. Use a name like 'Europe/Paris'."
            ) from None

    @property
    def shadow(self) -> Learner | None:
        return None if self.learner is None else known_part(self.learner, Learner, "learner")

    @property
    def models(self) -> list[str]:
        """The stream's own decisions first, if it has any."""
        return [PRODUCTION] * self.fields.decides + ([self.shadow.model] if self.shadow else [])

    @property
    def attributes(self) -> dict[str, tuple[str, ...]]:
        """Each attribute, with the groups that it crosses."""
        return {name: (name,) for name in self.groups} | {
            AND.join(parts): parts for parts in self.intersections
        }

    @property
    def retention(self) -> int:
        """How many seconds an id is kept."""
        return DAY if self.labels is None else duration(known_part(self.labels, Labels, "labels").retention)

    @property
    def state_path(self) -> Path:
        return Path(self.state.path or f"{self.name}.state")

    def monitor(self, model: str, share: float = 1) -> Monitor:
        """An empty monitor for one model, with that share of the false-alarm budget."""
        score = self.fields.scored if model == PRODUCTION else None
        flags = bool(self.shadow and self.shadow.type == "fair-od" and model != PRODUCTION)
        # Nearly everyone goes unflagged, so only the flag rates can show a gap.
        rules = [
            msgspec.structs.replace(rule, measure="unfavorable_rate")
            if flags and rule.measure == "selection_rate"
            else rule
            for rule in self.rules
        ]
        references = {name: spelling(group.reference) for name, group in self.groups.items()}
        return Monitor(
            list(self.attributes.values()),
            self.windows,
            rules=rules,
            false_alarm_chance=self.alerts.false_alarm_chance * share,
            per_events=self.alerts.per_events,
            reference={name: group for name, group in references.items() if group},
            min_group_size=self.min_group_size,
            declared={name: group.declared for name, group in self.groups.items()},
            high_scores_favor=score.favors_high if score else not flags,
        )

    def mappings(self) -> dict[str, Mapping]:
        """The mapping of each source, by the name of its table, in the order that breaks ties in time."""
        fields, mappings = self.fields, {}
        own = {name: group for name, group in self.groups.items() if group.source == "event"}
        if self.people is not None:
            side = known_part(self.people, Side, "people")
            theirs = {name: group for name, group in self.groups.items() if name not in own}
            mappings["people"] = Mapping(
                Fields(id=side.id or fields.person, where=side.where), theirs, keyed=True
            )
        inline = fields if self.labels is None else msgspec.structs.replace(fields, label=None)
        mappings["source"] = Mapping(inline, own, self.shadow.features if self.shadow else (), self.timezone)
        if self.labels is not None:
            late = known_part(self.labels, Labels, "labels")
            label_fields = Fields(
                id=late.id or fields.id,
                time=late.time,
                time_format=late.time_format,
                label=fields.label,
                where=late.where,
            )
            mappings["labels"] = Mapping(label_fields, {}, timezone=self.timezone)
        return mappings


def load_config(path: Path) -> Config:
    """Read a TOML config. Its relative paths start from its own folder."""
    try:
        table = expand(tomllib.loads(path.read_text("utf-8-sig")))
    except OSError as error:
        raise InputError(f"Cannot read the config {path}: {error.strerror}.") from None
    except (tomllib.TOMLDecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from None
    config = convert({"name": re.sub(r"\W+", "_", path.stem)} | table, Config)
    sources = {
        name: {
            key: str(path.parent / value) if _is_path(key, value) else value for key, value in given.items()
        }
        for name in ("source", "labels", "people", "dead_letters", "output")
        if (given := getattr(config, name)) is not None
    }
    fields = config.fields
    fields = msgspec.structs.replace(fields, decision=_closed(fields.decision), label=_closed(fields.label))
    state = Location(path=str(path.parent / config.state_path))
    config = msgspec.structs.replace(config, fields=fields, state=state, **sources)
    _check(config)
    return config


def _is_path(key: str, value: Any) -> bool:
    return isinstance(value, str) and value != "-" and (key == "path" or key.endswith("file"))


def expand(value: Any) -> Any:
    """Put the environment's values in for each `${NAME}`."""

    def variable(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise InputError(f"The config reads ${{{match[1]}}}, which is not set in the environment.")
        return os.environ[match[1]]

    if isinstance(value, dict):
        return {key: expand(item) for key, item in value.items()}
    if isinstance(value, list):
        return [expand(item) for item in value]
    return re.sub(r"\$\{(\w+)\}", variable, value) if isinstance(value, str) else value


def _closed(outcome: Outcome | None) -> Outcome | None:
    """A stream has no last row, so the other value of an outcome cannot be left for the data to show."""
    if outcome is None or outcome.unfavorable is not None:
        return outcome
    favorable = identities(outcome.favorable)
    if favorable not in ({"0"}, {"1"}):
        raise InputError(
            f"List the unfavorable values of {outcome.path!r} too, so that no other is a denial."
        )
    return msgspec.structs.replace(outcome, unfavorable=favorable == {"0"})


def _check(config: Config) -> None:
    """Raise now what would otherwise be raised once a run has begun."""
    config.monitor(PRODUCTION)
    duration(config.alerts.stale_after)
    config.mappings()
    _ = config.retention
    if not (learner := config.shadow):
        return
    if learner.group not in config.attributes:
        raise InputError(f"learner.group is {learner.group!r}. {suggest(learner.group, config.attributes)}")
    if learner.model == PRODUCTION:
        raise InputError(
            f"The stream's own decisions are named {PRODUCTION!r}. Give the learner another name."
        )
    fields = config.fields
    specs = [fields.decision, fields.scored, fields.label, *config.groups.values()]
    barred = {
        identity(path) for path in (fields.id, fields.person, fields.time, *(s.path for s in specs if s))
    }
    for feature in learner.features:
        if identity(feature) in barred:
            raise InputError(
                f"Take {feature!r} out of learner.features: the id, person, time, decision, score, label "
                "and groups are never features."
            )
