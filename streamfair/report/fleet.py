"""The page that lists the monitors of a process, worst first."""

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

from streamfair.report.events import local
from streamfair.report.opening import live_opening
from streamfair.report.page import UNDEFINED, Badge, Cell, Figure, Link, Opening, Section, Table, render
from streamfair.results.fleet import MemberSnapshot

MONITORS = "monitors"  # the first step of the path to a monitor's own page


class _Standing(NamedTuple):
    tone: str  # the status whose color it takes
    phrase: str  # after a number of monitors


# The worst come first.
_STANDINGS = {
    "breach": _Standing("breach", "in breach"),
    "down": _Standing("breach", "down"),
    "watch": _Standing("watch", "outside a limit with no alert yet"),
    "too_few": _Standing("too_few", "with too little seen to say"),
    "starting": _Standing("too_few", "starting"),
    "accepted": _Standing("accepted", "with an accepted gap"),
    "ok": _Standing("ok", "inside the limits"),
}
_NOTE = "The worst come first. A monitor that is down is tried again, and the log has the cause."


class _Entry(NamedTuple):
    member: MemberSnapshot
    standing: str
    text: str

    def row(self) -> list[Cell]:
        name = self.member.name
        service = self.member.service
        return [
            Link(name, f"{MONITORS}/{quote(name)}/") if service else name,
            Badge(_STANDINGS[self.standing].tone, self.standing.replace("_", " ")),
            self.text,
            Figure(f"{service.account.counted:,}" if service else UNDEFINED),
        ]


def fleet_page(members: Sequence[MemberSnapshot], now: float) -> str:
    order = list(_STANDINGS)
    entries = sorted(
        (_entry(member, now) for member in members),
        key=lambda entry: (order.index(entry.standing), entry.member.name),
    )
    header = ["Monitor", "Status", "What it shows", "Decisions"]
    table = Table("Monitors", _NOTE, header, [entry.row() for entry in entries])
    subtitle = f"As of {local(now, 'UTC', '%Y-%m-%d %H:%M:%S')} UTC"
    return render(
        "Live monitors",
        "All monitors",
        subtitle,
        [Section("", [_opening(entries), table])],
        live=True,
        charts=False,
    )


def _entry(member: MemberSnapshot, now: float) -> _Entry:
    condition = member.condition(now)
    service = member.service
    if condition == "starting":
        return _Entry(member, "starting", "It is opening its state and its sources.")
    if service is None:
        cause = "Its config is refused" if member.is_refused else "It has failed"
        return _Entry(
            member, "down", f"{cause}, so nothing is counted. Failures so far: {member.failures:,}."
        )
    if condition == "stuck":
        return _Entry(member, "down", "It has not saved for five minutes.")
    opening = live_opening(service)
    notices = {
        f"No event has come for over {service.config.alerts.stale_after}.": service.stale,
        "Most recent events were rejected.": service.rejecting,
        "It is catching up.": service.catching_up and any(service.lag.values()),
        "Its changed config is refused, and the one before is in force.": member.is_refused,
    }
    return _Entry(member, opening.status, " ".join([opening.text, *filter(notices.get, notices)]))


def _opening(entries: Sequence[_Entry]) -> Opening:
    if not entries:
        return Opening("No monitor is configured.", "too_few")
    standings = [entry.standing for entry in entries]
    parts = [f"{standings.count(name)} {_STANDINGS[name].phrase}" for name in dict.fromkeys(standings)]
    # A monitor that is down shows no breach. It shows that too little is seen.
    worst = next(
        (name for name in standings if name in ("breach", "watch")),
        "too_few" if standings[0] in ("down", "starting") else standings[0],
    )
    return Opening(f"Monitors: {', '.join(parts)}.", worst)
