"""The top and the bottom of the live page: what needs attention, and how the pipeline is doing."""

from collections.abc import Iterator, Sequence

from streamfair.alerts import Breach, Drift
from streamfair.metrics import Finding, Obstacle
from streamfair.metrics.windows import ALL
from streamfair.report.events import firing_banner, local, tally_blocks
from streamfair.report.page import Block, Text, Tile, Tiles
from streamfair.report.verdict import abridged, limits_text
from streamfair.results.alerts import Firing
from streamfair.results.assessment import POOLED, in_slice
from streamfair.results.live import LiveAttribute
from streamfair.results.service_snapshot import ServiceSnapshot

_STALLED = 40  # seconds without a checkpoint. A quiet monitor among many rests for up to 30.
_UNITS = {"d": 86_400, "h": 3_600, "min": 60}
_STATUS_KEY = (
    "ok: inside the limits. watch: outside a limit, with no alert yet. breach: an alert is firing. too few: "
    "too little was seen to say. A dash is undefined, or rests on too few people to be shown."
)


def banners(service: ServiceSnapshot, now: float) -> list[Text]:
    """What keeps the monitor from seeing, and then the verdict."""
    config = service.config
    attributes = [
        LiveAttribute(service, model, slice_name, name)
        for (model, slice_name), snapshot in service.snapshots.items()
        for name in config.attributes
        if not snapshot.retired
    ]
    shown = list(_notices(service, now))
    if service.tally.get("counted"):
        verdicts = sorted(_verdicts(attributes), key=lambda banner: banner.status != "breach")
        shown += abridged(_obstacles(attributes), "Other obstacles")
        shown += abridged(verdicts, "Other slices, models or attributes outside a limit")
    limits = limits_text(config.applied_rules)
    return shown or [
        Text(f"No alert is firing. The groups compared are inside their limits ({limits}).", "ok")
    ]


def _notices(service: ServiceSnapshot, now: float) -> Iterator[Text]:
    config = service.config
    lag = sum(service.lag.values())
    if now - service.saved_at > _STALLED:
        last = _age(service.saved_at, now)
        yield Text(
            f"Counting may have stalled. The last checkpoint, which this page shows, was {last}.", "watch"
        )
    if service.rejecting:
        yield Text("Most recent events were rejected. `streamfair check` shows why.", "watch")
    if service.stale:
        yield Text(f"No event has come for over {config.alerts.stale_after}.", "watch")
    if service.catching_up and lag:
        yield Text(f"Catching up. Records to go: about {lag:,}.", "info")
    if not service.tally.get("counted"):
        yield Text("No decision has been counted yet.", "too_few")
    if not config.alerts.false_alarm_chance:
        yield Text("Alerts are turned off in the config.", "too_few")
    if not config.applied_rules:
        yield Text("The config has no rules, so nothing is judged.", "too_few")
    blind = [firing_banner(firing) for firing in service.firing if firing.alert.kind == "blindness"]
    yield from abridged(blind, "Other blind spots")


def _obstacles(attributes: Sequence[LiveAttribute]) -> list[Text]:
    """Those of the first model over all events. A slice's own stand beside its table."""
    return [
        Text(f"Too little was seen to say ok. By {own.result().title}: {_cause(own, obstacle)}", "too_few")
        for own in attributes
        for obstacle in own.snapshot.results()[own.name].ruling.obstacles
        if own.model in own.service.config.judged_models and own.slice == POOLED
    ]


def _cause(own: LiveAttribute, obstacle: Obstacle) -> str:
    first = own.snapshot.window
    if obstacle.reason != "nothing_compared" or own.telling_window == first:
        return obstacle.text
    return (
        f"Statuses go by the window of the {window_name(first)}, which has too few decisions to compare. "
        "A window starts empty when it is added to the config or when what it counts changes, and a span of "
        "time empties when traffic is light. The figures since the start are whole."
    )


def _verdicts(attributes: Sequence[LiveAttribute]) -> Iterator[Text]:
    """For each attribute, its first alert, or its worst finding. A drift adds nothing to a breach."""
    for own in attributes:
        drifts = [alert for alert in own.snapshot.drifts if alert.attribute == own.name]
        if own.breaches or drifts:
            yield _alert_banner(own, own.breaches or drifts)
        if all(breach.accepted for breach in own.breaches):
            yield from _first_unraised(own)


def _first_unraised(own: LiveAttribute) -> list[Text]:
    """The worst finding that has no alert."""
    raised = {(breach.group, breach.rule) for breach in own.breaches}
    for place, finding in enumerate(own.snapshot.results()[own.name].ruling.findings):
        if (finding.group, finding.rule.name) not in raised:
            evidence = own.snapshot.evidence.get((own.name, finding.group, finding.rule.name), 0)
            disclosed = own.result().findings[place]
            return [Text(_not_yet_firing(own, disclosed, evidence), "watch")]
    return []


def _alert_banner(own: LiveAttribute, alerts: Sequence[Breach | Drift]) -> Text:
    first = alerts[0]
    banner = firing_banner(Firing(own.model, own.slice, first))
    sentences = [banner.text]
    for finding in own.result().findings:
        if (finding.group, finding.rule.name) == (first.group, first.rule):
            sentences.append(f"In the {window_name(own.snapshot.window, 'whole stream')}: {finding}")
    if others := len({alert.group for alert in alerts}) - 1:
        sentences.append(f"Other groups with a {first.kind}: {others}.")
    return Text(" ".join(sentences), banner.status)


def _not_yet_firing(own: LiveAttribute, finding: Finding, evidence: float) -> str:
    found = f"Outside a limit with no alert yet, in {in_slice(own.model, own.slice)} by {own.name}. {finding}"
    if finding.status == "watch":
        return f"{found} Allowing for chance, the gap may still be inside the limit."
    found += " A single look at these decisions, as in a report, finds a breach."
    if not own.service.config.alerts.false_alarm_chance:
        return found
    alert = (
        f"The alert allows for being checked all the time, and has {evidence:.0%} of the evidence it needs."
    )
    return f"{found} {alert}"


def window_name(window: str, of_all: str = "since the start") -> str:
    if window == ALL:
        return of_all
    return f"last {int(window):,} decisions" if window.isdecimal() else f"last {window}"


def _age(moment: float, now: float) -> str:
    seconds = max(now - moment, 0)
    unit = next((unit for unit, size in _UNITS.items() if seconds >= 2 * size), "s")
    return f"{seconds / _UNITS.get(unit, 1):,.0f} {unit} ago"


def pipeline(service: ServiceSnapshot, now: float) -> list[Block]:
    config = service.config
    last = service.last_event_time
    tiles = [
        Tile("Lag", f"{sum(service.lag.values()):,}", "Records that wait to be counted"),
        Tile(
            "Last decision read",
            _age(service.last_read_at, now) if service.tally.get("counted") else "never",
            "" if last is None else f"It was made at {local(last, config.timezone)}",
            "watch" if service.stale else None,
        ),
        Tile("Last checkpoint", _age(service.saved_at, now), "This page shows saved state only"),
    ]
    if config.labels is not None:
        expired = f"Decisions. For {service.joins.get('expired', 0):,} more, none came in time"
        tiles.append(Tile("Waiting for a label", f"{service.joins.get('pending', 0):,}", expired))
    return [Tiles(tiles), *tally_blocks(service.account), Text(_STATUS_KEY)]
