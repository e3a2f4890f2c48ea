"""Alerts, and the account of what was counted and left out, for the live page and the reports."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from streamfair.events.reasons import REMEDIES
from streamfair.report.page import Badge, Block, Cell, Figure, Table, Text, figure, number, span


def local(time: float, timezone: str, form: str = "%Y-%m-%d %H:%M") -> str:
    return datetime.fromtimestamp(time, ZoneInfo(timezone)).strftime(form)


def _moment(moment: Mapping[str, Any], timezone: str) -> str:
    return f"event {moment['event']:,}" if moment["time"] is None else local(moment["time"], timezone)


def alert_sentence(alert: Mapping[str, Any], timezone: str) -> str:
    """What an alert found, from its JSON form."""
    value = f"{number(alert['value'], '.2f')} ({span(alert['interval'], '.2f') or 'no interval'})"
    gap = f"{alert['measure'].replace('_', ' ')} {alert['scale']}"
    subject = f"By {alert['attribute']}, the {gap} of {alert['group']} against {alert['against']}"
    if alert["kind"] == "breach":
        found = f"{subject} was {value} when raised, past the limit of {alert['limit']:g} ({alert['rule']})"
    else:
        found = f"{subject} moved from {number(alert['before'], '.2f')} to {value}"
    return f"{found}. It began around {_moment(alert['start'], timezone)}."


def in_slice(name: str, part: str) -> str:
    return f"{name}, slice {part}" if part else name


def alert_rows(transitions: Sequence[Mapping[str, Any]], timezone: str) -> Iterator[tuple[str, ...]]:
    """For each change: its time, kind, state and model, and what was found."""
    for change in transitions:
        alert, model = change["alert"], in_slice(change["model"], change["slice"])
        found = alert_sentence(alert, timezone)
        yield _moment(change["at"], timezone), alert["kind"], change["state"], model, found


def alert_table(transitions: Sequence[Mapping[str, Any]], timezone: str, most: int) -> Block:
    if not transitions:
        return Text("No alert began or ended.")
    rows: list[list[Cell]] = [
        [Figure(when), Badge(kind if state == "firing" else state, f"{kind} {state}"), model, found]
        for when, kind, state, model, found in alert_rows(transitions[: -most - 1 : -1], timezone)
    ]
    note = "A breach is a limit broken by more than chance explains. A drift is a gap that has moved."
    note += f" These are the latest {most:,} of {len(transitions):,} changes." * (len(transitions) > most)
    return Table("Alert history", note, [f"Time ({timezone})", "Change", "Model", "What was found"], rows)


def account_tables(
    events: Mapping[str, int], reasons: Mapping[str, int], labels: Mapping[str, int] | None
) -> list[Block]:
    def totals(title: str, note: str, counts: Mapping[str, int]) -> Table:
        return Table(
            title, note, list(map(str.capitalize, counts)), [[figure(n, ",") for n in counts.values()]]
        )

    faults: list[list[Cell]] = [
        [reason.replace("_", " "), REMEDIES.get(reason, "skipped on purpose"), figure(n, ",")]
        for reason, n in reasons.items()
    ]
    blocks: list[Block] = [
        totals("Events", "Every record that was read is in exactly one of the other columns.", events),
        Table("Left out", "Why records were rejected or skipped.", ["Reason", "Meaning", "Records"], faults),
    ]
    if labels is not None:
        blocks.append(totals("Labels", "What became of the label source's records, since the start.", labels))
    return blocks
