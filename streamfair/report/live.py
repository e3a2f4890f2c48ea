"""The live page of a running service."""

import threading
import time
from collections.abc import Callable, Iterable
from datetime import date, timedelta
from functools import partial
from itertools import product

from streamfair.engine import View
from streamfair.engine.disclosure import shown_groups
from streamfair.engine.ledger import MAX_SLICES
from streamfair.engine.period import Period, read_period
from streamfair.metrics.attribute import ALL
from streamfair.metrics.counts import FIRST_GROUP
from streamfair.report import groups
from streamfair.report.events import account_tables, alert_sentence, alert_table, local, owner
from streamfair.report.groups import Figures, Trend
from streamfair.report.page import Block, Choices, Link, Section, Text, Tile, Tiles, plotly_script, render
from streamfair.report.record import active_days
from streamfair.report.trail import Point, Trail, current, disclosed, live_status

_DAYS = 60  # of history
_BANNERS = 3
_ALERTS = 20
_HTML = "text/html; charset=utf-8"
Choice = tuple[int, int, int]  # the places of a slice, an attribute and a window


def _path(choice: Iterable[int]) -> str:
    return "view-" + "-".join(map(str, choice))


class LivePage:
    """Give it each new view with `publish`. The work is done only when a page is asked for."""

    def __init__(self, view: View) -> None:
        self._config, self._view, self._trail = view.config, view, Trail()
        self._windows = view.config.monitor(view.config.models[0], 0).windows
        self._lock = threading.Lock()  # however many are watching, the counting competes with one of them
        self._period: Period | None = None
        self._period_due = 0.0
        self._trail.add(view)

    def publish(self, view: View) -> None:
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
            sections = [Section("", _banners(view))]
            if view.events["counted"] and _slices(view):
                period = self._history(view)
                sections += self._details(view, period, choice or _first_breach(view))
                if period.alerts:
                    sections.append(Section("Alerts", [alert_table(period.alerts, config.timezone, _ALERTS)]))
            sections.append(Section("Pipeline", _pipeline(view)))
        saved = local(view.saved_at, config.timezone, "%Y-%m-%d %H:%M:%S")
        subtitle = f"{view.events['counted']:,} decisions, as of {saved} {config.timezone}"
        return render("Live monitor", config.name, subtitle, sections, live=True)

    def _history(self, view: View) -> Period:
        """The stored days and alerts, which outlive a restart. The slower the read, the rarer."""
        if self._period is None or time.monotonic() >= self._period_due:
            start = time.monotonic()
            today = date.fromisoformat(local(view.last_event_time or 0, self._config.timezone, "%Y-%m-%d"))
            self._period = read_period(self._config, today - timedelta(_DAYS - 1))
            self._period_due = start + 50 * (time.monotonic() - start)
        return self._period

    def _details(self, view: View, period: Period, choice: Choice) -> list[Section]:
        config, slices = self._config, _slices(view)
        choice = (min(choice[0], len(slices) - 1), *choice[1:])
        part, name, window = slices[choice[0]], list(config.attributes)[choice[1]], self._windows[choice[2]]
        shots = {
            model: view.snapshots[model, part] for model in config.models if (model, part) in view.snapshots
        }
        model, snapshot = next(iter(shots.items()))
        now = {model: current(own, name, window) for model, own in shots.items()}
        figures, limit, when = now[model], groups.limit_of(snapshot.policy, name), _window_name(window)
        trends = {model: self._recent(view, model, part, name, window) for model in shots}

        tiles = [groups.status_tile(other, current(snapshot, other, window)) for other in config.attributes]
        if config.shadow and config.shadow.model in list(shots)[1:]:
            learner, target = config.shadow.model, config.shadow.group
            tiles.append(
                groups.status_tile(f"{target}, by {learner}", current(shots[learner], target, window))
            )
        blocks: list[Block] = [Tiles(tiles), self._choices(view, choice)]
        blocks += groups.ratio_chart(trends[model], figures, limit, when)
        if len(shots) > 1:
            blocks += groups.model_chart(trends, limit, when)
        else:
            blocks += groups.rate_chart(trends[model], figures, "selection_rate", when)
        blocks.append(groups.selection_table(figures, limit, f"Selection rates by {name}, {when}"))
        blocks += _left_out(figures, config.min_group_size)
        errors: list[Block] = [
            chart
            for rate in ("true_positive_rate", "false_positive_rate")
            for chart in groups.rate_chart(trends[model], figures, rate, when)
        ]
        everyone = {
            model: groups.overall(own.counts[window][name], own.selective) for model, own in shots.items()
        }
        models = {
            model: everyone[model] | now[model]
            for model in shots
            if everyone[model]["n"] >= config.min_group_size
        }
        sections = [Section("", blocks), Section("Errors", [*errors, groups.error_table(figures)])]
        if len(models) > 1:
            sections.append(Section("Models", [groups.model_table(f"By {name}, {when}", models)]))
        if len(active_days(period)) > 1:
            names, counts = shown_groups(snapshot, name), period.days.get((model, name), {})
            days = [(str(day), disclosed(snapshot, name, counts[day], names)) for day in sorted(counts)]
            when = "by day, all slices together" if part else "by day"
            charts = groups.ratio_chart(days, figures, limit, when)
            charts += groups.rate_chart(days, figures, "selection_rate", when)
            sections.append(Section("History", charts))
        return sections

    def _recent(self, view: View, model: str, part: str, name: str, window: str) -> Trend:
        snapshot, trend = view.snapshots[model, part], {}
        names = frozenset(shown_groups(snapshot, name))
        for point in sorted([*self._trail.points, Point.of(view)], key=lambda point: point.time):
            if (model, part) in point.counts:
                key = (part, name, window, names)
                if point.figures.get(model, (None,))[0] != key:
                    point.figures[model] = (
                        key,
                        disclosed(snapshot, name, point.counts[model, part][window][name], names),
                    )
                trend[local(point.time, self._config.timezone, "%Y-%m-%d %H:%M:%S.%f")[:-3]] = point.figures[
                    model
                ][1]
        return list(trend.items())

    def _choices(self, view: View, choice: Choice) -> Choices:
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


def _slices(view: View) -> list[str]:
    return [part for model, part in view.snapshots if model == view.config.models[0]]


def _first_breach(view: View) -> Choice:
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
    return [Text(f"Decisions not shown: {listed}. `streamfair report` shows every group.")] if listed else []


def _banners(view: View) -> list[Block]:
    config = view.config
    troubles = {
        "Most recent events were rejected. `streamfair check` shows why.": view.rejecting,
        f"No event has come for over {config.alerts.stale_after}. The figures below are old.": view.stale,
    }
    banners: list[Block] = [Text(text, "watch") for text, holds in troubles.items() if holds]
    if view.catching_up and any(view.lag.values()):
        banners.append(Text(f"Catching up, with about {sum(view.lag.values()):,} records to go.", "info"))
    if not view.events["counted"]:
        return [*banners, Text("No decision has been counted yet.", "too_few")]
    # A drift adds nothing to the breach of the same group.
    alerts = {
        (key, alert.attribute, alert.group): alert
        for key, snapshot in view.snapshots.items()
        for alert in (*snapshot.drifts, *snapshot.breaches)
    }
    ranked = sorted(alerts.items(), key=lambda pair: pair[1].kind)
    for (key, *_), alert in ranked[:_BANNERS]:
        sentence = alert_sentence(alert.to_dict(), config.timezone)
        banners.append(Text(f"{alert.kind.title()} in {owner(*key)}. {sentence}", alert.kind))
    if len(alerts) > _BANNERS:
        banners.append(
            Text(f"More groups with an alert: {len(alerts) - _BANNERS:,}.", ranked[_BANNERS][1].kind)
        )
    if not config.alerts.false_alarm_chance:
        banners.append(Text("Alerts are turned off in the config.", "too_few"))
    elif not banners:
        statuses = [live_status(own, name) for own in view.snapshots.values() for name in config.attributes]
        status = groups.worst(statuses)
        more = {
            "watch": "A group is outside a limit, but chance could still explain it.",
            "too_few": "There are too few decisions to compare any groups.",
        }
        banners.append(
            Text(
                f"No alert is firing. {more.get(status, 'The groups compared are inside their limits.')}",
                status,
            )
        )
    return banners


def _pipeline(view: View) -> list[Block]:
    def age(moment: float) -> str:
        seconds = max(time.time() - moment, 0)
        size, unit = next(
            (pair for pair in ((86_400, "d"), (3_600, "h"), (60, "min")) if seconds >= 2 * pair[0]), (1, "s")
        )
        return f"{seconds / size:,.0f} {unit} ago"

    config, last = view.config, view.last_event_time
    tiles = [
        Tile("Lag", f"{sum(view.lag.values()):,}", "Records that wait to be counted"),
        Tile(
            "Last decision read",
            "never" if last is None else age(view.last_read_at),
            "" if last is None else f"It was made at {local(last, config.timezone)}",
            "watch" if view.stale else None,
        ),
        Tile("Last checkpoint", age(view.saved_at), "This page shows saved state only"),
    ]
    if config.labels is not None:
        expired = f"Decisions. For {view.joins.get('expired', 0):,} more, none came in time"
        tiles.append(Tile("Waiting for a label", f"{view.joins.get('pending', 0):,}", expired))
    labels = None if config.labels is None else view.labels
    return [Tiles(tiles), *account_tables(view.events, view.reasons, labels), Text(groups.STATUS_NOTE)]
