"""The tables of a config, as types that check themselves however they are built."""

import re
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from streamfair._columns.groups import AND
from streamfair._columns.times import DEFAULT_RETENTION, duration
from streamfair._columns.values import column_key, literal_text
from streamfair.alerts import Accepted
from streamfair.config.controls import check_controls
from streamfair.config.formats import FormatConfig
from streamfair.errors import InputError
from streamfair.events import Amount, Fields, Group
from streamfair.events.fields import Filter
from streamfair.events.records import RECORD
from streamfair.metrics import DEFAULT_RULES, Policy, Rule
from streamfair.metrics.rates import RATES
from streamfair.metrics.rules import AmountPolicy
from streamfair.metrics.windows import ALL
from streamfair.monitor.spec import MonitorSpec
from streamfair.settings import Settings, suggest

PRODUCTION = "production"  # the name of the model whose decisions are in the stream
DEFAULT_WINDOWS = (10_000, "24h", "30d")
_OUTLIER_DETECTORS = ("fair-od",)
# Labels that the series, Prometheus or the shipped rules set.
_OWN_LABELS = frozenset(
    {
        *("monitor", "model", "slice", "attribute", "group", "rule", "window", "measure", "scale", "bound"),
        *("decision", "label", "outcome", "reason", "subject", "source", "partition", "kind", "against"),
        *(
            "control",
            "detail",
            "step",
            "spelling",
            "fault",
            "alertname",
            "severity",
            "job",
            "instance",
            "namespace",
        ),
    }
)


class ConnectorConfig(Settings, frozen=True):
    """A source or a sink. `options` holds the keys of its table that belong to the connector."""

    type: str = ""
    options: dict[str, Any] = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}(type={self.type!r})"  # the options may hold secrets


class PeopleConfig(ConnectorConfig, frozen=True):
    id: str | None = None
    where: Filter = {}


class LabelsConfig(ConnectorConfig, frozen=True):
    id: str | None = None
    where: Filter = {}
    time: str | None = None
    time_format: str | None = None
    retention: str = DEFAULT_RETENTION

    def __post_init__(self) -> None:
        duration(self.retention)


class LearnerConfig(Settings, frozen=True):
    """A learner in shadow. `options` holds its parameters, and those of its pre-processing."""

    group: str
    type: str = "fair-boosting"
    name: str | None = None
    features: tuple[str, ...] = ()
    preprocess: str | None = None
    start_from: str | None = None
    options: dict[str, Any] = {}

    def __post_init__(self) -> None:
        if self.model.partition("/")[0] == PRODUCTION:
            raise InputError(
                f"The stream's own decisions are named {PRODUCTION!r}. Give the learner another name."
            )

    @property
    def model(self) -> str:
        """The name that its decisions are counted under."""
        return self.name or "+".join(filter(None, (self.preprocess, self.type)))

    @property
    def flags_outliers(self) -> bool:
        """Whether it needs no labels, and its unfavorable decision is a rare flag."""
        return self.type in _OUTLIER_DETECTORS


class AlertsConfig(Settings, frozen=True):
    false_alarm_chance: float = 0.05
    per_events: int = 1_000_000
    stale_after: str = "15m"
    retire_after: str = "7d"

    def __post_init__(self) -> None:
        duration(self.stale_after)
        duration(self.retire_after)


class PrometheusConfig(Settings, frozen=True):
    """`labels` go on every series, and so on every alert, where Alertmanager can route by them."""

    labels: dict[str, str] = {}

    def __post_init__(self) -> None:
        for name in self.labels:
            if not re.fullmatch(r"[a-zA-Z][a-zA-Z0-9_]*", name):
                raise InputError(
                    f"{name!r} is no label name. Begin with a letter, and use letters, digits or _."
                )
            if name in _OWN_LABELS:
                raise InputError(
                    f"The label {name!r} is in use already. Choose another name, such as 'team'."
                )


class StateConfig(Settings, frozen=True):
    path: str | None = None


class HttpConfig(Settings, frozen=True):
    listen: str = "127.0.0.1:9464"


class Config(Settings, frozen=True):
    """One monitor, as docs/configuration.md describes it."""

    name: str
    source: ConnectorConfig
    fields: Fields
    groups: dict[str, Group]
    source_format: FormatConfig = FormatConfig()  # from the keys of [source]
    intersections: tuple[tuple[str, ...], ...] = ()
    windows: tuple[int | str, ...] = DEFAULT_WINDOWS
    timezone: str = "UTC"
    min_group_size: int = 30
    rules: tuple[Rule, ...] = DEFAULT_RULES
    alerts: AlertsConfig = AlertsConfig()
    accepted: tuple[Accepted, ...] = ()
    prometheus: PrometheusConfig = PrometheusConfig()
    labels: LabelsConfig | None = None
    people: PeopleConfig | None = None
    learner: LearnerConfig | None = None
    dead_letters: ConnectorConfig | None = None
    output: ConnectorConfig | None = None
    state: StateConfig = StateConfig()
    http: HttpConfig = HttpConfig()

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w. -]{0,99}", self.name):
            raise InputError("Make the name letters, digits, spaces, - _ or .")
        try:
            ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise InputError(
                f"{self.timezone!r} is not a time zone. Use a name like 'Europe/Paris'."
            ) from None
        self._take_score_as_amount()
        self._check_groups()
        self._check_measured()
        self._check_judged()
        self._check_needed_fields()
        self._check_format()
        check_controls(self.fields, self.groups, _path_key)
        if self.learner is not None:
            self._check_learner(self.learner)
        for model in (PRODUCTION, *self.outcome_models):
            self.monitor_spec(model)  # it checks the windows, rules and budget

    def _take_score_as_amount(self) -> None:
        """A score from which nothing makes a decision is compared as it is."""
        score = self.fields.scored
        if score and not self.fields.is_judged and self.learner is None:
            amount = Amount(path=score.path, high_is_favorable=score.favors_high)
            msgspec.structs.force_setattr(self, "fields", msgspec.structs.replace(self.fields, amount=amount))

    def _check_measured(self) -> None:
        """There must be something to assess."""
        fields = self.fields
        if not fields.is_judged and self.learner is None:
            raise InputError(
                "Set fields.decision, fields.score, fields.amount or fields.stages, or add a [learner]."
            )
        if fields.is_judged and not fields.decides and self.learner:
            raise InputError(
                "A [learner] runs beside decisions. Set fields.decision, or take one of them out."
            )

    def _check_judged(self) -> None:
        """What a rule or an accepted gap is about must be there."""
        fields = self.fields
        for rule in self.rules:
            if rule.is_on_amount and not fields.amount:
                raise InputError(f"The rule {rule.name!r} is about an amount. Set fields.amount.")
            is_on_decisions = not rule.is_on_amount and rule not in DEFAULT_RULES
            if is_on_decisions and fields.is_judged and not (fields.decides or fields.outcomes):
                raise InputError(
                    f"The rule {rule.name!r} is about decisions, and there are none. Set fields.decision, or "
                    'give it measure = "mean_amount".'
                )

        for gap in self.accepted:
            if gap.outcome is not None and gap.outcome not in fields.named_outcomes:
                names = suggest(gap.outcome, fields.named_outcomes)
                raise InputError(
                    f"An accepted gap names {gap.outcome!r}, which is no stage or outcome. {names}"
                )

    def _check_groups(self) -> None:
        if not self.groups:
            raise InputError('Add an attribute, such as [groups.sex] with path = "applicant.sex".')
        from_people = any(group.source == "people" for group in self.groups.values())
        if from_people != (self.people is not None):
            raise InputError('[people] and groups with source = "people" go together.')
        for parts in self.intersections:
            if len(parts) < 2 or len(set(parts)) < len(parts) or not set(parts) <= set(self.groups):
                raise InputError("An intersection lists two or more of the [groups].")

    def _check_needed_fields(self) -> None:
        fields = self.fields
        if self.labels is not None and not (fields.id and (fields.label or fields.amount_label)):
            raise InputError("[labels] needs fields.id and fields.label, or the label of fields.amount.")
        if self.output is not None and not (fields.id and self.learner):
            raise InputError("[output] needs fields.id and a [learner].")
        if self.people is not None and not fields.person:
            raise InputError("[people] needs fields.person.")

    def _check_format(self) -> None:
        fields = self.fields
        specs = [fields.decision, fields.scored, *fields.named_outcomes.values()]
        if self.labels is None:
            specs.append(fields.label)
        paths = [fields.id, fields.person, fields.time, *fields.slices, *fields.where, *fields.covariates]
        paths += [spec.path for spec in specs if spec]
        paths += [path for own in self.groups.values() if own.source == "event" for path in own.paths]
        paths += [*fields.sizes, fields.amounts.path if fields.amounts else None]
        features = self.learner.features if self.learner else ()
        self.source_format.check_paths(fields, list(filter(None, paths)), features)

    def _check_learner(self, learner: LearnerConfig) -> None:
        if learner.group not in self.attributes:
            raise InputError(f"learner.group is {learner.group!r}. {suggest(learner.group, self.attributes)}")
        fields = self.fields
        if fields.count is not None:
            raise InputError(
                "A learner decides on one person at a time. Leave out fields.count or [learner]."
            )
        specs = [fields.decision, fields.scored, fields.label, *fields.named_outcomes.values()]
        paths = [fields.id, fields.person, fields.time, *(spec.path for spec in specs if spec)]
        paths += fields.amount_paths
        paths += [path for group in self.groups.values() for path in group.paths]
        # A file's reader finds a column under any of its spellings, so all of them are barred.
        barred = {_path_key(path) for path in paths if path}
        for feature in learner.features:
            if _path_key(feature) in barred:
                raise InputError(
                    f"Take {feature!r} out of learner.features: the id, person, time, decision, score, label "
                    "and groups are never features."
                )

    @property
    def models(self) -> list[str]:
        """The names of the decision-makers: the stream's own first, if it has decisions."""
        models = [PRODUCTION, *self.outcome_models] if self.fields.is_judged else []
        if self.learner is not None:
            models.append(self.learner.model)
        return models

    @property
    def outcome_models(self) -> dict[str, str]:
        """Each stage and named outcome is counted as a model. This has its name, by that of the model."""
        return {model_of(name): name for name in self.fields.named_outcomes}

    @property
    def judged_models(self) -> list[str]:
        """Those that the verdict is about, which a learner in shadow is not."""
        return [self.models[0], *self.outcome_models]

    @property
    def applied_rules(self) -> list[Rule]:
        """Those that judge anything, with the default rule on an amount."""
        return list(dict.fromkeys(rule for model in self.judged_models for rule in self.policy(model).rules))

    @property
    def attributes(self) -> dict[str, tuple[str, ...]]:
        """Each attribute, with the groups that it crosses."""
        crossed = {AND.join(parts): parts for parts in self.intersections}
        return {name: (name,) for name in self.groups} | crossed

    @property
    def sources(self) -> dict[str, ConnectorConfig]:
        """The sources by the name of their table, in the order that breaks ties in time."""
        options = self.source_format.request_options(self.source.options)
        requests = None if options is None else ConnectorConfig(self.source.type, options)
        tables = {"people": self.people, "requests": requests, "source": self.source, "labels": self.labels}
        return {name: table for name, table in tables.items() if table is not None}

    @property
    def sinks(self) -> dict[str, ConnectorConfig]:
        tables = {"dead_letters": self.dead_letters, "output": self.output}
        return {name: table for name, table in tables.items() if table is not None}

    @property
    def state_path(self) -> Path:
        return Path(self.state.path or f"{self.name}.state")

    def policy(self, model: str) -> Policy:
        """How one model's counts are judged."""
        rules = tuple(rule for rule in self.rules if self._judges(rule, model))
        is_learner = self.learner is not None and model == self.learner.model
        high_scores_favor = True
        if model == PRODUCTION and self.fields.scored:
            high_scores_favor = self.fields.scored.favors_high
        if is_learner and self.learner and self.learner.flags_outliers:
            rules = tuple(map(_on_flag_rates, rules))
            high_scores_favor = False
        references = {
            name: text for name, group in self.groups.items() if (text := literal_text(group.reference))
        }
        in_shadow = is_learner and self.fields.decides
        amount = self.fields.amounts if model == PRODUCTION else None
        return Policy(
            rules,
            self.min_group_size,
            references,
            high_scores_favor,
            in_shadow,
            amount=AmountPolicy(amount.high_is_favorable) if amount else None,
            controls=self.fields.controls,
            outcome=self.outcome_models.get(model),
            has_decisions=self._has_decisions(model),
        )

    def _judges(self, rule: Rule, model: str) -> bool:
        """Only the stream's own decisions have an amount, and a named outcome has no label."""
        if rule.is_on_amount:
            return model == PRODUCTION
        if model in self.outcome_models:
            return not RATES[rule.measure].needs_labels
        return self._has_decisions(model)

    def _has_decisions(self, model: str) -> bool:
        return model != PRODUCTION or self.fields.decides or not self.fields.is_judged

    def monitor_spec(self, model: str, budget_share: float = 1) -> MonitorSpec:
        """The settings of one model's monitor, which gets that share of the false-alarm budget."""
        return MonitorSpec(
            attributes=self.attributes,
            windows=tuple(size for size in self.windows if size != ALL),
            policy=self.policy(model),
            declared={name: tuple(group.declared) for name, group in self.groups.items()},
            false_alarm_chance=self.alerts.false_alarm_chance * budget_share,
            per_events=self.alerts.per_events,
            accepted=tuple(gap for gap in self.accepted if model_of(gap.outcome) == model),
            controls=self.fields.controls,
            context=self.fields.context,
            categories=self.fields.categories,
            probable={name: own.probable_groups for name, own in self.groups.items() if own.probabilities},
            weighted=self.fields.weight is not None,
        )


def model_of(outcome: str | None) -> str:
    """The model that a named outcome is counted as. None stands for the stream's own decision."""
    return PRODUCTION if outcome is None else f"{PRODUCTION}/{outcome}"


def _on_flag_rates(rule: Rule) -> Rule:
    """Nearly everyone goes unflagged, so only the flag rates can show a gap."""
    if rule.measure != "selection_rate":
        return rule
    return msgspec.structs.replace(rule, measure="unfavorable_rate")


def _path_key(path: str) -> str:
    """What all spellings of a path share. A list's item is the same as `a.0` and as `a.00`."""
    steps = path.removeprefix(RECORD).split(".")
    return column_key(".".join(str(int(step)) if step.isdecimal() else step for step in steps))
