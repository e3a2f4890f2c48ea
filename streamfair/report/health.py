"""The top and the bottom of the live page: what needs attention, and how the pipeline is doing."""

import time
from itertools import product

from streamfair.report import groups
from streamfair.report.events import account_tables, alert_sentence, in_slice, local
from streamfair.report.live_history import live_status
from streamfair.report.page import Block, Text, Tile, Tiles
from streamfair.results.service_snapshot import ServiceSnapshot

_BANNERS = 3
_UNITS = {"d": 86_400, "h": 3_600, "min": 60}
_STATUSES = (
    "ok: inside the limits. watch: outside a limit, with no alert yet. breach: an alert is firing. too few: "
    "not enough decisions to compare. A dash is undefined, or rests on too few people to be shown."
)
_QUIET = {
    "ok": "No alert is firing. The groups compared are inside their limits.",
    "watch": "No alert is firing. A group is outside a limit, but the evidence is not yet enough.",
    "too_few": "There are too few decisions to compare any groups.",
}


def banners(view: ServiceSnapshot) -> list[Text]:
    config, lag = view.config, sum(view.lag.values())
    silent = f"No event has come for over {config.alerts.stale_after}."
    notices = {
        Text("Most recent events were rejected. `streamfair check` shows why.", "watch"): view.rejecting,
        Text(silent, "watch"): view.stale,
        Text(f"Catching up. Records to go: about {lag:,}.", "info"): view.catching_up and lag,
        Text("No decision has been counted yet.", "too_few"): not view.events["counted"],
        Text("Alerts are turned off in the config.", "too_few"): not config.alerts.false_alarm_chance,
    }
    if shown := [notice for notice, holds in notices.items() if holds] + _firing(view):
        return shown
    status = groups.worst(
        [live_status(*pair) for pair in product(view.snapshots.values(), config.attributes)]
    )
    return [Text(_QUIET[status], status)]


def _firing(view: ServiceSnapshot) -> list[Text]:
    """One banner for an attribute, where a drift adds nothing to a breach."""
    firing = []
    for (key, snapshot), name in product(view.snapshots.items(), view.config.attributes):
        breaches, drifts = (
            [a for a in own if a.attribute == name] for own in (snapshot.breaches, snapshot.drifts)
        )
        if alerts := breaches or drifts:
            kind, others = alerts[0].kind, len({alert.group for alert in alerts}) - 1
            found = alert_sentence(alerts[0].to_dict(), view.config.timezone)
            more = f" Other groups with a {kind}: {others}." * bool(others)
            firing.append(Text(f"{kind.title()} in {in_slice(*key)}. {found}{more}", kind))
    firing.sort(key=lambda banner: banner.status != "breach")
    if rest := firing[_BANNERS:]:
        firing[_BANNERS:] = [
            Text(f"Other slices, models or attributes with an alert: {len(rest)}.", rest[0].status)
        ]
    return firing


def _age(moment: float) -> str:
    seconds = max(time.time() - moment, 0)
    unit = next((unit for unit, size in _UNITS.items() if seconds >= 2 * size), "s")
    return f"{seconds / _UNITS.get(unit, 1):,.0f} {unit} ago"


def pipeline(view: ServiceSnapshot) -> list[Block]:
    config, last = view.config, view.last_event_time
    tiles = [
        Tile("Lag", f"{sum(view.lag.values()):,}", "Records that wait to be counted"),
        Tile(
            "Last decision read",
            "never" if last is None else _age(view.last_read_at),
            "" if last is None else f"It was made at {local(last, config.timezone)}",
            "watch" if view.stale else None,
        ),
        Tile("Last checkpoint", _age(view.saved_at), "This page shows saved state only"),
    ]
    if config.labels is not None:
        expired = f"Decisions. For {view.joins.get('expired', 0):,} more, none came in time"
        tiles.append(Tile("Waiting for a label", f"{view.joins.get('pending', 0):,}", expired))
    labels = None if config.labels is None else view.labels
    return [Tiles(tiles), *account_tables(view.events, view.reasons, labels), Text(_STATUSES)]
