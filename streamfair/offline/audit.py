"""Audit a file or a frame: the service, run once over it with a state that is then thrown away."""

import dataclasses
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Unpack

from msgspec.structs import replace

from streamfair._columns.arguments import listed
from streamfair._columns.times import DEFAULT_RETENTION, FOREVER
from streamfair._columns.values import column_key
from streamfair.config import Config, ConnectorConfig, load_config
from streamfair.config.tables import AlertsConfig, StateConfig
from streamfair.engine import Runner, Service
from streamfair.engine.mappers import make_mappers
from streamfair.engine.references import absent_references, groups_seen, pooled_counts
from streamfair.errors import InputError
from streamfair.events import EventMapper, Fields, Group
from streamfair.events.fields import Value
from streamfair.metrics import Rule
from streamfair.metrics.amounts.histograms import pool, read_histograms
from streamfair.metrics.amounts.obstacles import Extremes
from streamfair.metrics.counts import N_AMOUNTS, N_ERRORS
from streamfair.metrics.segments import Segments
from streamfair.offline import arguments, explaining, outputs, sanity_checks, size_checks
from streamfair.offline.arguments import Names, Probabilities, Values
from streamfair.offline.inputs import Data, FileOptions, FilePath, as_source, title_of
from streamfair.offline.outcome_arguments import OutcomeArguments
from streamfair.offline.sampling import sample
from streamfair.offline.scan import Progress, no_progress
from streamfair.results.assessment import Assessment
from streamfair.results.history import HistoryRange, read_history
from streamfair.results.record import make_report
from streamfair.results.service_snapshot import ServiceSnapshot

# Opens what counts a config's sources, and keeps the history by day if it is told to.
OpenRunner = Callable[[Config, bool], AbstractContextManager[Runner]]


def open_service(config: Config, keep_history: bool) -> AbstractContextManager[Runner]:
    return Service.open(config, audit=True, keep_history=keep_history)


def _warn(note: str) -> None:
    warnings.warn(note, stacklevel=2)


@dataclass(frozen=True)
class Hooks:
    """Where an audit reports its progress and its notes, and what it counts with."""

    progress: Progress = no_progress
    note: Callable[[str], object] = _warn
    open_runner: OpenRunner = open_service


def audit(
    data: Data,
    *,
    groups: Names | None = None,
    decision: str | None = None,
    favorable: Values | None = None,
    unfavorable: Values | None = None,
    leave_out: Values | None = None,
    score: str | None = None,
    favorable_above: float | None = None,
    favorable_below: float | None = None,
    stages: Mapping[str, Values] | None = None,
    furthest_stage: Mapping[str, Sequence[Value]] | None = None,
    outcomes: Mapping[str, Mapping[str, Values]] | None = None,
    amount: str | None = None,
    lower_is_favorable: bool = False,
    amount_limit: float | None = None,
    no_amount: Values | None = None,
    label: str | None = None,
    label_favorable: Values | None = None,
    label_unfavorable: Values | None = None,
    bins: Mapping[str, Sequence[float]] | None = None,
    declare: Mapping[str, Values] | None = None,
    non_answers: Mapping[str, Values] | None = None,
    reference: Mapping[str, Value] | None = None,
    intersect: bool = False,
    controls: Names | None = None,
    categories: Names | None = None,
    probabilities: Mapping[str, Probabilities] | None = None,
    count: str | None = None,
    weight: str | None = None,
    explain: bool = False,
    person: str | None = None,
    time: str | None = None,
    time_format: str | None = None,
    config: FilePath | None = None,
    min_group_size: int | None = None,
    start: date | str | None = None,
    end: date | str | None = None,
    out: FilePath | None = None,
    title: str | None = None,
    local_law_144: bool = False,
    exclude_under_2_percent: bool = False,
    hooks: Hooks | None = None,
    **reading: Unpack[FileOptions],
) -> Assessment:
    """Assess the fairness of the decisions in a file or a frame.

    The parameters are the options of `streamfair audit`. Wherever several values may be given, one will do.
    What the command notes on standard error comes as warnings.

    Parameters
    ----------
    data
        A path, a pandas, polars or Arrow frame, or a dict of columns.
    groups
        The columns of the protected attributes. `intersect` also assesses their intersection.
    decision, favorable, unfavorable, leave_out
        The decision's column, the values that are good and bad for the person, and those that are no
        decision. `unfavorable` is needed only if several other values occur.
    score, favorable_above, favorable_below
        A score. With a strict cut-off, it gives the decision.
    stages, furthest_stage
        A funnel. Give each stage's column with the values that pass it, in order. Or give the one column that
        holds the furthest stage reached, with the stages from the first to the last.
    outcomes
        More yes-or-no outcomes: by name, a column with its favorable values.
    amount, lower_is_favorable, amount_limit, no_amount
        A price, a limit or pay, which needs no decision; whether less of it is better for the person; by how
        many of its units two groups' means may differ; and placeholders that are no amount.
    label, label_favorable, label_unfavorable
        The true outcome, for error rates. With no favorable value it is the amount's true value.
    bins, declare, non_answers, reference
        By attribute: the edges that cut its numbers, real groups that look like non-answers, values that
        mean that there is no group, and the group that the others are compared with.
    controls
        Columns within which groups are also compared, like with like. The adjusted figures stand beside the
        raw ones, and give the status.
    categories
        More controls, whose numbers are codes and no quantities.
    probabilities
        By attribute, the columns with each person's chance of being in each group. The columns name the
        groups, unless they are given as a dict by group.
    count, weight
        The column that says how many people a row stands for, and that of sampling weights.
    explain
        Also search the other columns for the segments where a group fares worst.
    person
        Who was decided on. Several decisions about one person then weigh as one in intervals and verdicts.
    time, time_format, start, end
        The time's column, and the first and last day to count.
    config
        A monitor's config, in place of all the parameters that name columns and values.
    out, title, local_law_144, exclude_under_2_percent
        A report to write (.html, .json or .csv), what it calls the data, whether its page has the tables of
        Local Law 144, and whether those leave out small categories.

    Examples
    --------
    >>> columns = {
    ...     "sex": ["female"] * 500 + ["male"] * 500,
    ...     "status": ["approved"] * 150 + ["denied"] * 350 + ["approved", "denied"] * 250,
    ... }
    >>> result = audit(columns, groups=["sex"], decision="status", favorable=["approved"])
    >>> result.status, result.to_dict()["attributes"]["sex"]["demographic_parity_ratio"]
    ('breach', 0.6)
    >>> result.by_group["selection_rate"].to_dict()
    {'female': 0.3, 'male': 0.5}
    """
    hooks = hooks or Hooks()
    several = OutcomeArguments(stages, furthest_stage, outcomes)
    if config is None:
        yes_or_no, numeric = arguments.make_either_label(label, label_favorable, label_unfavorable)
        fields = Fields(
            decision=several.make_decision(decision, favorable, unfavorable, leave_out),
            score=arguments.make_score(score, favorable_above, favorable_below),
            label=yes_or_no,
            controls=tuple(dict.fromkeys([*listed(controls), *listed(categories)])),
            categories=listed(categories),
            count=count,
            weight=weight,
            person=person,
            time=time,
            time_format=time_format,
        )
        fields = several.add_to(fields, unfavorable, leave_out)
        fields = arguments.with_amount(fields, amount, lower_is_favorable, no_amount, numeric)
        attributes = arguments.make_groups(groups, bins, declare, non_answers, reference, probabilities)
        settings = _from_arguments(fields, attributes, intersect, arguments.make_rules(fields, amount_limit))
    else:
        columns = [
            groups,
            controls or categories,
            decision,
            score,
            label,
            person,
            time,
            time_format,
            intersect or None,
        ]
        values = [favorable, unfavorable, leave_out, favorable_above, favorable_below, label_favorable]
        values += [amount, lower_is_favorable or None, amount_limit, no_amount]
        by_attribute = [given or None for given in (bins, declare, non_answers, reference, probabilities)]
        _refuse_beside_config(
            [*columns, several or None, count, weight, *values, label_unfavorable, *by_attribute]
        )
        settings = load_config(Path(config))
    wanted = make_mappers(settings)["source"].wanted
    paths = () if config is not None or explain or count else wanted.paths
    numbers = set(map(column_key, wanted.numbers))
    request = _Request(
        start=arguments.as_date(start),
        end=arguments.as_date(end),
        out=Path(out) if out else None,
        title=title or title_of(data),
        local_law=local_law_144,
        exclude_small=exclude_under_2_percent,
        explain=explain,
    )
    with (
        as_source(data, reading, paths, numbers.__contains__) as source,
        tempfile.TemporaryDirectory() as scratch,
    ):
        settings = _without_expiry(_turned_to(source, settings, hooks))
        request.check(settings)
        settings = size_checks.without_totals(settings, make_mappers(settings)["source"], hooks.note)
        # A file may be sorted by group or outcome, which would mislead the sequential alerts.
        settings = replace(
            settings,
            windows=(),
            alerts=AlertsConfig(false_alarm_chance=0),
            min_group_size=settings.min_group_size if min_group_size is None else min_group_size,
        )
        return request.answer(settings, _count(settings, Path(scratch), request.needs_history, hooks))


@dataclass(frozen=True)
class _Request:
    """The period that is asked about, and the report that is to be written."""

    start: date | None
    end: date | None
    out: Path | None
    title: str
    local_law: bool
    exclude_small: bool
    explain: bool

    @property
    def has_period(self) -> bool:
        return bool(self.start or self.end)

    @property
    def needs_history(self) -> bool:
        return self.has_period or self.out is not None

    def check(self, config: Config) -> None:
        if self.has_period and not config.fields.time:
            raise InputError("--from and --to need the events' time. Give --time COL, or set fields.time.")
        outputs.check_period(self.start, self.end)
        if self.explain:
            explaining.check_explainable(config)
        if self.out:
            outputs.check_out(self.out, config, outputs.REPORT_SUFFIXES)

    def answer(self, config: Config, snapshot: ServiceSnapshot) -> Assessment:
        """`config` is as it was given, before counting settled any label."""
        if not self.needs_history:
            return explaining.explained(snapshot.assessment(), self._segments(config))
        period = read_history(snapshot.config, self.start, self.end)
        if self.has_period:
            _check_period(period)
        segments = self._segments(config)
        if self.out:
            report = make_report(
                period, self.title, exclude_small=self.exclude_small, local_law=self.local_law
            )
            assessment = explaining.explained(report.assessment, segments)
            outputs.write_report(dataclasses.replace(report, assessment=assessment), self.out)
        return explaining.explained(
            period.assessment() if self.has_period else snapshot.assessment(), segments
        )

    def _segments(self, config: Config) -> dict[str, Segments]:
        return explaining.explain_file(config, self.start, self.end) if self.explain else {}


def _check_period(period: HistoryRange) -> None:
    n_undated = period.undated.get("counted", 0)
    if n_undated and not period.tally.get("counted"):
        raise InputError(
            f"There are no events in the period, and {n_undated:,} have no usable time in "
            f"{period.config.fields.time!r}. Check the column, or give --time-format."
        )
    sanity_checks.check_counted(period.tally)


def _from_arguments(
    fields: Fields, groups: dict[str, Group], intersect: bool, rules: tuple[Rule, ...]
) -> Config:
    if not fields.is_judged:
        raise InputError(
            "Give either --decision COL --favorable V, or --score COL with --favorable-below X or "
            "--favorable-above X, or --amount COL."
        )
    if fields.time_format and not fields.time:
        raise InputError("--time-format needs the time's column. Give --time COL.")
    if intersect and len(groups) < 2:
        raise InputError("--intersect needs two attributes. Repeat --group.")
    crossed = (tuple(groups),) if intersect else ()
    return Config(
        name="audit",
        source=ConnectorConfig(),
        fields=fields,
        groups=groups,
        intersections=crossed,
        rules=rules,
    )


def _refuse_beside_config(mapping: Sequence[object]) -> None:
    if any(argument is not None for argument in mapping):
        raise InputError(
            "With --config, the config names the columns, their values and the groups. Leave those "
            "options out."
        )


def _turned_to(source: ConnectorConfig, config: Config, hooks: Hooks) -> Config:
    """The config with this source. It sends nothing, and leaves out a learner that runs in shadow."""
    if config.source.type == source.type:
        source = replace(source, options=config.source.options | source.options)
    if (amount := config.fields.amounts) and (mark := source.options.get("decimal")):
        config = replace(config, fields=replace(config.fields, amount=replace(amount, decimal=mark)))
    learner = None if config.fields.decides else config.learner
    config = replace(config, source=source, learner=learner, dead_letters=None, output=None)
    label = config.fields.label.path if config.fields.label else config.fields.amount_label
    if config.labels is None or config.labels.type == source.type or label is None:
        return config
    if column_key(label) in map(column_key, sample(source)):
        return replace(config, labels=None)
    amount = config.fields.amounts
    hooks.note("The file has no labels and the label topic is not read, so there are no error rates.")
    return replace(
        config,
        labels=None,
        fields=replace(config.fields, label=None, amount=amount and replace(amount, label=None)),
    )


def _without_expiry(config: Config) -> Config:
    """The default retention bounds a service's state. A finished file needs no bound, unless one was set."""
    if config.fields.id_retention == DEFAULT_RETENTION:
        config = replace(config, fields=replace(config.fields, id_retention=FOREVER))
    if config.labels is not None and config.labels.retention == DEFAULT_RETENTION:
        config = replace(config, labels=replace(config.labels, retention=FOREVER))
    return config


def _count(config: Config, scratch: Path, keep_history: bool, hooks: Hooks) -> ServiceSnapshot:
    """Count into a new state under `scratch`. A label with several other values is settled on the way."""
    config = replace(config, state=StateConfig(str(Path(tempfile.mkdtemp(dir=scratch), "audit.state"))))

    def watch(snapshot: ServiceSnapshot) -> None:
        hooks.progress(snapshot.events["read"], sum(snapshot.lag.values()))
        sanity_checks.check_early(runner.mappers["source"])
        for name, counts in pooled_counts(snapshot).items():
            sanity_checks.check_overflow(name, counts)

    with hooks.open_runner(config, keep_history) as runner:
        snapshot = runner.run(show=watch)
    size_checks.check_sizes(snapshot.tally, runner.mappers["source"])
    for mapper in runner.mappers.values():
        sanity_checks.check_outcomes(mapper)
    coder = runner.mappers["source"].outcomes.get("label")
    if coder and sanity_checks.is_ambiguous(coder):
        label = sanity_checks.with_opposite(coder)
        if label is None:
            hooks.note(f"{sanity_checks.ambiguous_label(coder)} Until then, no label is used.")
        return _count(
            replace(config, fields=replace(config.fields, label=label)), scratch, keep_history, hooks
        )
    _check_figures(snapshot)
    size_checks.check_for_count(snapshot, runner.mappers["source"], hooks.note)
    _check_amounts(runner.mappers["source"], snapshot, hooks)
    sanity_checks.check_even_rejections(snapshot)
    for mapper in runner.mappers.values():
        for note in (*sanity_checks.outcome_notes(mapper), *mapper.partial_lists.values()):
            hooks.note(note)
    return snapshot


def _check_amounts(mapper: EventMapper, snapshot: ServiceSnapshot, hooks: Hooks) -> None:
    if not mapper.amounts:
        return
    totals = next(iter(pooled_counts(snapshot).values()))  # Each attribute counts everyone.
    sums = totals.cells.sum(0)
    sanity_checks.check_amounts(mapper, has_amounts=sums[N_AMOUNTS] > 0, has_labels=sums[N_ERRORS] > 0)
    if extremes := Extremes.find(pool(read_histograms(totals.sums).values())):
        hooks.note(str(extremes))


def _check_figures(snapshot: ServiceSnapshot) -> None:
    sanity_checks.check_counted(snapshot.tally)
    sanity_checks.check_doubts(snapshot.account.doubts)
    totals = pooled_counts(snapshot)
    for name in snapshot.config.groups:
        sanity_checks.check_groups(name, totals[name])
    for message in absent_references(snapshot.config, groups_seen(snapshot)).values():
        raise InputError(message)
