"""The live page of a running service."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date, timedelta
from functools import partial
from typing import NamedTuple
from urllib.parse import urlencode

from streamfair.metrics import registry
from streamfair.metrics.counts import FIRST_GROUP
from streamfair.metrics.funnel import Funnel
from streamfair.metrics.measures import overall
from streamfair.metrics.registry import IMPACT_RATIO, SELECTION_RATE, Measure
from streamfair.metrics.rules import worst
from streamfair.metrics.windows import ALL
from streamfair.report import groups, trends
from streamfair.report.adjusted import adjusted_banners, adjusted_blocks
from streamfair.report.amounts import amount_blocks, amount_chart
from streamfair.report.estimates import estimate_blocks
from streamfair.report.events import alert_table, local
from streamfair.report.explanations import explanation_blocks, segment_blocks
from streamfair.report.health import banners, pipeline, window_name
from streamfair.report.live_history import POINTS, Request, Trail
from streamfair.report.marks import marks_of
from streamfair.report.opening import live_opening
from streamfair.report.outcomes import drop_out_banners, funnel_blocks
from streamfair.report.page import Block, Chart, Choices, Link, Section, Text, Tile, Tiles, render
from streamfair.report.periods import period_table
from streamfair.report.shadow import restatement_banners, shadow_blocks
from streamfair.report.verdict import status_tile
from streamfair.results.assessment import POOLED, in_slice
from streamfair.results.disclosure import hidden_sizes
from streamfair.results.history import HistoryRange, read_history
from streamfair.results.live import LiveAttribute, live_comparison
from streamfair.results.service_snapshot import ServiceSnapshot
from streamfair.results.trend import Points, thicken

_DAYS = 60  # of history
_SHORT = 10  # points, under which the days are the better trend
_ALERTS = 20
_REST = 50  # The history is read again after this many times as long as reading it took.


class Choice(NamedTuple):
    """What a page shows. The fields are the keys of its query string."""

    slice: str
    attribute: str
    window: str

    def link(self, text: str, status: str | None = None, **change: str) -> Link:
        target = self._replace(**change)
        return Link(text, f"?{urlencode(target._asdict())}", target == self, status)


class LivePage:
    """Give it each new snapshot with `publish`. The work is done only when a page is asked for."""

    def __init__(
        self, service: ServiceSnapshot, wall_clock: Callable[[], float] = time.time, n_points: int = POINTS
    ) -> None:
        self._config = service.config
        self._service = service
        self._wall_clock = wall_clock
        self._windows = service.config.monitor_spec(service.config.models[0]).window_names
        self._lock = threading.Lock()  # However many are watching, the counting competes with one of them.
        self._period: HistoryRange | None = None
        self._period_due = 0.0
        self._days: dict[Request, tuple[str, Points]] = {}  # the last trend of that period, and its unit
        self._trail = Trail(n_points)
        self._trail.add(service)

    def publish(self, service: ServiceSnapshot) -> None:
        self._trail.add(service)
        self._service = service

    def html(
        self, slice_name: str | None = None, attribute: str | None = None, window: str | None = None
    ) -> str:
        """The page of a slice, attribute and window.

        In place of one that is not given or no longer exists, it shows the worst, and the first window that
        has enough decisions.
        """
        config = self._config
        with self._lock:
            service = self._service
            notices = banners(service, self._wall_clock())
            sections = [Section("", [live_opening(service), *restatement_banners(service.learner), *notices])]
            if service.tally.get("counted") and _slices(service):
                period = self._history(service)
                sections += self._details(
                    service, period, self._choose(service, slice_name, attribute, window)
                )
                if period.changes:
                    sections.append(
                        Section("Alerts", [alert_table(period.changes, config.timezone, _ALERTS)])
                    )
            sections.append(Section("", period_table(service.periods)))
            sections.append(Section("Pipeline", pipeline(service, self._wall_clock())))
        saved = local(service.saved_at, config.timezone, "%Y-%m-%d %H:%M:%S")
        subtitle = f"{service.account.counted:,} decisions, as of {saved} {config.timezone}"
        return render("Live monitor", config.name, subtitle, sections, live=True)

    def _choose(
        self, service: ServiceSnapshot, slice_name: str | None, attribute: str | None, window: str | None
    ) -> Choice:
        def asked(name: str | None, options: Iterable[str]) -> list[str]:
            return [option for option in options if option == name] or list(options)

        def concern(live: LiveAttribute) -> tuple[bool, bool]:
            """Only a breach moves the page, or it would jump about. A slice says more than the pool."""
            in_breach = live.tone == "breach"
            return in_breach, in_breach and live.slice != POOLED

        candidates = [
            live
            for own_slice in asked(slice_name, _slices(service))
            for name in asked(attribute, self._config.attributes)
            for live in _judged(service, own_slice, name)
        ]
        chosen = max(candidates, key=concern)
        if window is None or window not in self._windows:
            window = chosen.telling_window
        return Choice(chosen.slice, chosen.name, window)

    def _history(self, service: ServiceSnapshot) -> HistoryRange:
        """The stored days and alerts, which outlive a restart. The slower the read, the rarer."""
        if self._period is None or time.monotonic() >= self._period_due:
            start = time.monotonic()
            today = date.fromisoformat(local(service.last_event_time or 0, self._config.timezone, "%Y-%m-%d"))
            self._period = read_history(self._config, today - timedelta(_DAYS - 1))
            self._days = {}
            self._period_due = start + _REST * (time.monotonic() - start)
        return self._period

    def _details(self, service: ServiceSnapshot, period: HistoryRange, choice: Choice) -> list[Section]:
        models = {
            model: LiveAttribute(service, model, choice.slice, choice.attribute)
            for model in self._config.models
            if (model, choice.slice) in service.snapshots and model not in self._config.outcome_models
        }
        live = models[self._config.models[0]]
        now = live.result(choice.window)
        points = {model: self._trail.trend(own, choice.window) for model, own in models.items()}
        when = window_name(choice.window)
        limit = groups.limit_of(live.snapshot.policy, live.name)
        marks = marks_of(period, live.model, live.name, live.slice)

        def chart(measure: Measure, limit: float | None = None) -> list[Chart]:
            return trends.group_chart(
                points[live.model], now, measure, when, 1, limit, order=_order(live), marks=marks
            )

        recent = chart(IMPACT_RATIO, limit)
        recent += trends.model_chart(points, limit, when, marks) if len(models) > 1 else chart(SELECTION_RATE)
        recent += amount_chart(points[live.model], now, when, 1, _order(live), marks)
        daily = self._daily(period, live, choice.window, limit)
        if len(points[live.model]) < _SHORT and daily:  # as after a restart
            recent = daily
            daily = []
        title = f"Selection rates by {in_slice(live.name, live.slice)}, {when}"
        raw = live.raw(choice.window) if now.adjusted else now
        selection: list[Block] = [
            _tiles(service, choice),
            self._choices(service, choice),
            *recent,
            groups.selection_table(raw, limit, title, live.accepted_groups),
            *amount_blocks(raw, live.accepted_groups),
            *adjusted_blocks(now, limit, live.accepted_groups),
            # While an alert fires, this window must not say that the controls explain the gap.
            *adjusted_banners([replace(raw, findings=()) if live.breaches else raw]),
            *(Text(str(own), "watch") for own in live.reversals(choice.window)[:1]),
            *(Text(obstacle.text, "too_few") for obstacle in now.obstacles if live.slice != POOLED),
            *_hidden(live, choice.window),
            *groups.not_compared(now),
            *estimate_blocks(now, limit),
        ]
        drifts = [own for own in live.snapshot.drifts if own.attribute == live.name]
        errors = [*chart(registry.TRUE_POSITIVE_RATE), *chart(registry.FALSE_POSITIVE_RATE)]
        return [
            Section("", selection),
            Section("Stages and outcomes", _outcomes(live, choice.window)),
            Section(
                "Why",
                [*explanation_blocks([*live.breaches, *drifts]), *segment_blocks(now, "since the start")],
            ),
            Section("Errors", [*errors, *groups.error_tables(now), groups.score_table(now)]),
            Section("Models", _model_table(models, choice)),
            Section("The learner", shadow_blocks(live_comparison(service, choice.window), when)),
            Section("History", daily),
        ]

    def _daily(
        self, period: HistoryRange, live: LiveAttribute, window: str, limit: float | None
    ) -> list[Chart]:
        if len(period.active_days) < 2:
            return []
        request = Request.of(live, window)
        now = live.result(window)
        if request not in self._days:
            needed = [*trends.leading_groups(now), *filter(None, [request.reference])]
            days = period.days.get((live.model, live.name), {})
            unit, merged = thicken(days, needed, self._config.min_group_size)
            self._days = {
                request: (unit, [(str(day), request.answer(live, own)) for day, own in merged.items()])
            }
        unit, points = self._days[request]
        when = f"by {unit}, all slices together" if self._config.fields.slices else f"by {unit}"
        marks = marks_of(period, live.model, live.name)
        chart = partial(trends.group_chart, points, now, order=_order(live), marks=marks)
        return [
            *chart(IMPACT_RATIO, when, 1, limit),
            *chart(SELECTION_RATE, when, 1),
            *amount_chart(points, now, when, 1, _order(live), marks),
        ]

    def _choices(self, service: ServiceSnapshot, choice: Choice) -> Choices:
        model = self._config.models[0]
        attributes = list(self._config.attributes)

        def status(slice_name: str, names: Iterable[str]) -> str:
            return worst(own.status for name in names for own in _judged(service, slice_name, name))

        def slice_text(name: str) -> str:
            return f"{name} (retired)" if service.snapshots[model, name].retired else name or "all together"

        return Choices(
            {
                "Slice": [
                    choice.link(slice_text(name), status(name, attributes), slice=name)
                    for name in _slices(service)
                ],
                "Attribute": [
                    choice.link(name, status(choice.slice, [name]), attribute=name) for name in attributes
                ],
                "Window": [choice.link(window_name(window), window=window) for window in self._windows],
            }
        )


def _slices(service: ServiceSnapshot) -> list[str]:
    return [slice_name for model, slice_name in service.snapshots if model == service.config.models[0]]


def _judged(service: ServiceSnapshot, slice_name: str, name: str) -> list[LiveAttribute]:
    """An attribute under the first model, and under each named outcome that the slice has had."""
    models = [model for model in service.config.judged_models if (model, slice_name) in service.snapshots]
    return [LiveAttribute(service, model, slice_name, name) for model in models]


def _outcomes(live: LiveAttribute, window: str) -> list[Block]:
    """The funnel, and then the table of each stage and named outcome."""
    _, *outcomes = _judged(live.service, live.slice, live.name)
    results = {own.snapshot.policy.outcome: own.result(window) for own in outcomes}
    blocks: list[Block] = []
    if stages := {name: results[name] for name in live.service.config.fields.funnel if name in results}:
        funnel = Funnel.of(stages, live.result(window).reference)
        blocks += drop_out_banners(live.name, funnel)
        blocks += funnel_blocks(live.name, funnel, with_counts=False, order=_order(live))
    for own, result in zip(outcomes, results.values(), strict=True):
        limit = groups.limit_of(own.snapshot.policy, own.name)
        raw = own.raw(window) if result.adjusted else result
        blocks.append(groups.selection_table(raw, limit, f"By {result.title}", own.accepted_groups))
        blocks += adjusted_blocks(result, limit, own.accepted_groups)
    return blocks


def _order(live: LiveAttribute) -> Sequence[str]:
    """The groups as they first came, over all slices. No later event changes a group's place in that."""
    return live.service.snapshots[live.model, POOLED].counts[ALL][live.name].groups[FIRST_GROUP:]


def _tiles(service: ServiceSnapshot, choice: Choice) -> Tiles:
    """Every attribute of the first model, and the one that a learner beside it mitigates."""
    config = service.config
    shown = {
        in_slice(own.result().title, choice.slice): own
        for name in config.attributes
        for own in _judged(service, choice.slice, name)
        if own.snapshot.policy.has_decisions or own.snapshot.policy.amount
    }
    learner = config.learner
    if learner and config.fields.decides and (learner.model, choice.slice) in service.snapshots:
        label = f"{learner.group}, by {learner.model}"
        shown[label] = LiveAttribute(service, learner.model, choice.slice, learner.group)
    return Tiles([_tile(label, live, choice.window) for label, live in shown.items()])


def _tile(label: str, live: LiveAttribute, window: str) -> Tile:
    result = live.result(window)
    tile = status_tile(label, result, live.tone)
    if live.tone != "breach" or result.findings:
        return tile
    why = "This window shows no breach. The alert goes by the decisions since the gap began."
    return replace(tile, note=f"{tile.note.removesuffix('.')}. {why}")


def _model_table(models: Mapping[str, LiveAttribute], choice: Choice) -> list[Block]:
    values = {}
    for model, live in models.items():
        snapshot = live.snapshot
        everyone = overall(snapshot.counts[choice.window][live.name], snapshot.selective, snapshot.policy)
        if everyone.n >= snapshot.policy.min_group_size:
            values[model] = {**everyone.values, **snapshot.results(choice.window)[live.name].values}
    if len(values) < 2:
        return []
    statuses = {model: models[model].status for model in values}
    return [groups.model_table(f"By {choice.attribute}, {window_name(choice.window)}", values, statuses)]


def _hidden(live: LiveAttribute, window: str) -> list[Block]:
    policy = live.snapshot.policy
    sizes = hidden_sizes(live.snapshot.counts[window][live.name], policy, live.named_groups)
    if not sizes:
        return []
    where = f"{len(sizes):,} groups" if len(sizes) > 1 else "1 group"
    why = f"with under {policy.min_group_size} decisions, or too far down the list"
    return [Text(f"Decisions not shown: {sum(sizes):,} in {where} {why}.")]
