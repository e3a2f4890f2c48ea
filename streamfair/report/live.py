"""The live page of a running service."""

import threading
import time
from collections.abc import Callable, Iterable
from datetime import date, timedelta
from functools import partial
from itertools import product

from streamfair.engine.monitor_set import MAX_SLICES
from streamfair.metrics.counts import FIRST_GROUP
from streamfair.metrics.measures import overall
from streamfair.metrics.windows import ALL
from streamfair.monitor.snapshot import Snapshot
from streamfair.report import groups
from streamfair.report.events import alert_table, in_slice, local
from streamfair.report.groups import Figures, Trend
from streamfair.report.health import banners, pipeline
from streamfair.report.live_history import Trail, current, disclosed, live_status
from streamfair.report.page import Block, Chart, Choices, Link, Section, Text, Tiles, plotly_script, render
from streamfair.results.disclosure import shown_groups
from streamfair.results.history import HistoryRange, read_history
from streamfair.results.record import active_days
from streamfair.results.service_snapshot import ServiceSnapshot

_DAYS = 60  # of history
_SHORT = 10  # points, under which the days are the better trend
_ALERTS = 20
_HTML = "text/html; charset=utf-8"
Choice = tuple[int, int, int]  # the places of a slice, an attribute and a window


def _path(choice: Iterable[int]) -> str:
    return "view-" + "-".join(map(str, choice))


class LivePage:
    """Give it each new view with `publish`. The work is done only when a page is asked for."""

    def __init__(self, view: ServiceSnapshot) -> None:
        self._config, self._view, self._trail = view.config, view, Trail()
        self._windows = view.config.monitor_spec(view.config.models[0]).window_names
        self._lock = threading.Lock()  # however many are watching, the counting competes with one of them
        self._period: HistoryRange | None = None
        self._period_due = 0.0
        self._days: dict[object, Trend] = {}  # the trend last made from that period
        self._trail.add(view)

    def publish(self, view: ServiceSnapshot) -> None:
        self._trail.add(view)
        self._view = view

    def routes(self) -> dict[str, Callable[[], tuple[int, str, bytes]]]:
        """By path, a function that gives the status, the media type and the body."""

        def page(choice: Choice | None = None) -> tuple[int, str, bytes]:
            return 200, _HTML, self.html(choice).encode()

        slices = MAX_SLICES + FIRST_GROUP if self._config.fields.slices else 1
        choices = product(range(slices), range(len(self._config.attributes)), range(len(self._windows)))
        return {f"/{_path(choice)}": partial(page, choice) for choice in choices} | {
            "/": page,
            "/plotly.min.js": lambda: (200, "text/javascript; charset=utf-8", plotly_script().encode()),
        }

    def html(self, choice: Choice | None = None) -> str:
        """The page of a slice, attribute and window. By default, of the first that is in breach."""
        with self._lock:
            view, config = self._view, self._config
            sections = [Section("", banners(view))]
            if view.events["counted"] and _slices(view):
                period = self._history(view)
                sections += self._details(view, period, choice or _first_breach(view))
                if period.alerts:
                    sections.append(Section("Alerts", [alert_table(period.alerts, config.timezone, _ALERTS)]))
            sections.append(Section("Pipeline", pipeline(view)))
        saved = local(view.saved_at, config.timezone, "%Y-%m-%d %H:%M:%S")
        subtitle = f"{view.events['counted']:,} decisions, as of {saved} {config.timezone}"
        return render("Live monitor", config.name, subtitle, sections, live=True)

    def _history(self, view: ServiceSnapshot) -> HistoryRange:
        """The stored days and alerts, which outlive a restart. The slower the read, the rarer."""
        if self._period is None or time.monotonic() >= self._period_due:
            start = time.monotonic()
            today = date.fromisoformat(local(view.last_event_time or 0, self._config.timezone, "%Y-%m-%d"))
            self._period, self._days = read_history(self._config, today - timedelta(_DAYS - 1)), {}
            self._period_due = start + 50 * (time.monotonic() - start)
        return self._period

    def _details(self, view: ServiceSnapshot, period: HistoryRange, choice: Choice) -> list[Section]:
        config, slices = self._config, _slices(view)
        choice = (min(choice[0], len(slices) - 1), *choice[1:])
        part, name, window = slices[choice[0]], list(config.attributes)[choice[1]], self._windows[choice[2]]
        shots = {
            model: view.snapshots[model, part] for model in config.models if (model, part) in view.snapshots
        }
        now = {model: current(own, name, window) for model, own in shots.items()}
        trends = {model: self._trail.trend(view, (model, part), name, window) for model in shots}
        first, when = config.models[0], _window_name(window)
        figures, limit = now[first], groups.limit_of(shots[first].policy, name)

        def chart(measure: str) -> list[Chart]:
            return groups.group_chart(trends[first], figures, measure, when)

        recent = groups.group_chart(trends[first], figures, "impact_ratio", when, limit)
        recent += groups.model_chart(trends, limit, when) if len(shots) > 1 else chart("selection_rate")
        daily = self._daily(period, shots[first], name, figures)
        if len(trends[first]) < _SHORT and daily:  # as after a restart
            recent, daily = daily, []
        table = groups.selection_table(figures, limit, f"Selection rates by {in_slice(name, part)}, {when}")
        head: list[Block] = [_tiles(view, part, window), self._choices(view, choice)]
        errors: list[Block] = [
            *chart("true_positive_rate"),
            *chart("false_positive_rate"),
            groups.error_table(figures),
        ]
        models = {
            model: everyone | now[model]
            for model, own in shots.items()
            if (everyone := overall(own.counts[window][name], own.selective))["n"] >= config.min_group_size
        }
        return [
            Section("", [*head, *recent, table, *_left_out(figures, config.min_group_size)]),
            Section("Errors", errors),
            Section("Models", [groups.model_table(f"By {name}, {when}", models)] * (len(models) > 1)),
            Section("History", daily),
        ]

    def _daily(self, period: HistoryRange, snapshot: Snapshot, name: str, now: Figures) -> list[Chart]:
        if len(active_days(period)) < 2:
            return []
        names = tuple(shown_groups(snapshot, name))
        counts = period.days.get((self._config.models[0], name), {})
        if (days := self._days.get((name, names))) is None:
            days = [(str(day), disclosed(snapshot, name, counts[day], names)) for day in sorted(counts)]
            self._days = {(name, names): days}
        when = "by day, all slices together" if self._config.fields.slices else "by day"
        ratios = groups.group_chart(days, now, "impact_ratio", when, groups.limit_of(snapshot.policy, name))
        return ratios + groups.group_chart(days, now, "selection_rate", when)

    def _choices(self, view: ServiceSnapshot, choice: Choice) -> Choices:
        model, attributes, slices = self._config.models[0], list(self._config.attributes), _slices(view)

        def status(part: str, names: Iterable[str]) -> str:
            return groups.worst([live_status(view.snapshots[model, part], name) for name in names])

        options: dict[str, list[tuple[str, str | None]]] = {
            "Slice": [(part, status(part, attributes)) for part in slices],
            "Attribute": [(name, status(slices[choice[0]], [name])) for name in attributes],
            "Window": [(_window_name(window), None) for window in self._windows],
        }
        return Choices(
            {
                title: [
                    Link(text, _path((*choice[:place], i, *choice[place + 1 :])), i == choice[place], own)
                    for i, (text, own) in enumerate(row)
                ]
                for place, (title, row) in enumerate(options.items())
            }
        )


def _slices(view: ServiceSnapshot) -> list[str]:
    return [part for model, part in view.snapshots if model == view.config.models[0]]


def _tiles(view: ServiceSnapshot, part: str, window: str) -> Tiles:
    """Every attribute of the first model, and the one that a learner beside it mitigates."""
    config = view.config
    shown = {in_slice(name, part): (config.models[0], name) for name in config.attributes}
    if config.learner and config.fields.decides and (config.learner.model, part) in view.snapshots:
        shown[f"{config.learner.group}, by {config.learner.model}"] = (
            config.learner.model,
            config.learner.group,
        )
    return Tiles(
        [
            groups.status_tile(label, current(view.snapshots[model, part], name, window))
            for label, (model, name) in shown.items()
        ]
    )


def _first_breach(view: ServiceSnapshot) -> Choice:
    for place, part in enumerate(_slices(view)):
        for breach in view.snapshots[view.config.models[0], part].breaches:
            return place, list(view.config.attributes).index(breach.attribute), 0
    return 0, 0, 0


def _window_name(window: str) -> str:
    if window == ALL:
        return "since the start"
    return f"last {int(window):,} decisions" if window.isdecimal() else f"last {window}"


def _left_out(figures: Figures, least: int) -> list[Block]:
    hidden = figures["hidden"]
    counts = {
        f"in {len(hidden):,} {'group' if len(hidden) == 1 else 'groups'} with under {least} decisions, "
        "or too far down the list": sum(hidden),
        "of unknown group": figures["unknown"],
        "past the limit on groups": figures["overflow"],
    }
    listed = "; ".join(f"{n:,} {words}" for words, n in counts.items() if n)
    return [Text(f"Decisions not shown: {listed}.")] if listed else []
