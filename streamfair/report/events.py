"""Alerts, and the account of what was counted and left out."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from streamfair.alerts.records import Blindness, Breach, Drift, Moment
from streamfair.events.reasons import CONSEQUENCES, REMEDIES
from streamfair.report.page import Badge, Block, Cell, Figure, Table, Text, figure
from streamfair.results.alerts import AlertChange, Firing
from streamfair.results.assessment import in_slice
from streamfair.results.tally import Tally

_JOINS = {
    "conflicts": "Repeated decisions that differed from the first",
    "revised": "Repeated decisions that replaced the one before",
    "halves_waiting": "Requests and responses that wait for their other half",
    "halves_repeated": "Requests and responses that came more than once",
    "people_missing": "Decisions whose person was not found",
    "people_rejected": "Records of people that were rejected",
}
_SKIPS = {
    "total_row": "the row is a total of other rows; declare the value if it is a real group",
    "zero_weight": "a weight of 0 puts the row outside the sample",
    "deleted": "a row was deleted from the table; its decision stays counted",
    "no_rows": "the record holds no rows",
    "no_response": "a request's response did not come within `pair_retention`, as when the model fails",
}


def local(time: float, timezone: str, form: str = "%Y-%m-%d %H:%M") -> str:
    return datetime.fromtimestamp(time, ZoneInfo(timezone)).strftime(form)


def _when(moment: Moment, timezone: str) -> str:
    return str(moment) if moment.time is None else local(moment.time, timezone)


def _tone(alert: Breach | Drift | Blindness) -> str:
    return "accepted" if isinstance(alert, Breach) and alert.accepted else alert.kind


def firing_banner(firing: Firing, when: str = "") -> Text:
    alert = firing.alert
    text = f"{alert.kind.title()} alert firing{when} in {in_slice(firing.model, firing.slice)}. {alert}."
    return Text(text, _tone(alert))


def alert_table(changes: Sequence[AlertChange], timezone: str, most: int) -> Block:
    """The latest changes first."""
    if not changes:
        return Text("No alert began or ended.")
    rows: list[list[Cell]] = []
    for change in reversed(changes[-most:]):
        state = change.transition.state
        alert = change.transition.alert
        badge = Badge(_tone(alert) if state == "firing" else state, f"{alert.kind} {state}")
        when = Figure(_when(change.transition.at, timezone))
        rows.append([when, badge, in_slice(change.model, change.slice), str(alert)])
    note = (
        "A breach is a limit broken by more than chance explains. A drift is a gap that has moved. "
        "Blindness is something that the monitor has lost sight of."
    )
    title = "Alert history"
    if len(changes) > most:
        title += f": the latest {most:,} of {len(changes):,} changes"
    return Table(title, note, [f"Time ({timezone})", "Change", "Model", "What was found"], rows)


def _totals(title: str, counts: Mapping[str, int]) -> Text:
    listed = [f"{n:,} {name}" for name, n in counts.items() if n or name in ("read", "counted")]
    return Text(f"{title}: {', '.join(listed)}.")


def tally_blocks(tally: Tally) -> list[Block]:
    """What became of every record."""
    blocks: list[Block] = [_totals("Events", tally.events)]
    if tally.labels is not None:
        blocks.append(_totals("Labels", tally.labels))
    blocks += [
        Text(f"{text}: {tally.joins[name]:,}.") for name, text in _JOINS.items() if tally.joins.get(name)
    ]
    if tally.undated:
        fate = "They are left out of this period" if tally.undated_share else "They are in no day of a trend"
        blocks.append(Text(f"Records with no usable time: {tally.undated:,}. {fate}."))
    left_out: list[list[Cell]] = [
        [figure(n, ","), reason, (_SKIPS | REMEDIES).get(reason, "skipped on purpose")]
        for reason, n in tally.reasons.items()
    ]
    set_aside: list[list[Cell]] = [
        [figure(n, ","), fault, CONSEQUENCES[fault]] for fault, n in tally.set_aside.items()
    ]
    return [
        *blocks,
        Table(
            "Left out", "Why records were rejected or skipped.", ["Records", "Reason", "Meaning"], left_out
        ),
        Table(
            "Fields set aside",
            "These decisions were counted without the field that was at fault.",
            ["Decisions", "Fault", "Meaning"],
            set_aside,
        ),
    ]
