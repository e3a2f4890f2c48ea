"""What the demo says on the terminal while it runs."""

from streamfair.cli import console, tables
from streamfair.config import PRODUCTION
from streamfair.demo import EVENTS
from streamfair.metrics.registry import GAPS, PARITY_RATIO
from streamfair.report.explanations import explanation_blocks
from streamfair.report.page import Cell, Section, Table, Text, figure, number
from streamfair.results.assessment import POOLED
from streamfair.results.service_snapshot import ServiceSnapshot

_EVERY = 2_500  # events between lines
_GAPS = (PARITY_RATIO, GAPS["demographic_parity_difference"], GAPS["equal_opportunity_difference"])


class Narrator:
    """Tells each development once. A paced demo also tells how the impact ratio moves."""

    def __init__(self, paced: bool) -> None:
        self.has_summed_up = False
        self._paced = paced
        self._told: set[object] = set()

    def tell(self, service: ServiceSnapshot) -> None:
        counted = service.events["counted"]
        if self._paced and counted >= _EVERY:
            ratios = ", ".join(
                f"{number(own.results()['sex'][PARITY_RATIO], '.2f')} in {model}"
                for (model, _), own in service.snapshots.items()
            )
            self._say(counted // _EVERY, f"Decision {counted:,}: the impact ratio of sex is {ratios}.")
        if counted >= EVENTS // 2:
            self._say("bias", f"Decision {EVENTS // 2:,}: the bias sets in.", "yellow")
        self._tell_alerts(service)
        if self._paced and counted == EVENTS and not self.has_summed_up:
            self.sum_up(service)
            console.say("The stream has ended, and the page stays up. Press Ctrl-C to stop.", "bold")

    def _tell_alerts(self, service: ServiceSnapshot) -> None:
        for (model, _), snapshot in service.snapshots.items():
            for alert in sorted([*snapshot.drifts, *snapshot.breaches], key=lambda own: own.raised.event):
                text = f"Decision {alert.raised.event:,}: {alert.kind} in {model}. {alert}"
                self._say((model, alert.summary), text, "bold red" if alert.kind == "breach" else "yellow")

    def _say(self, topic: object, text: str, style: str | None = None) -> None:
        if topic not in self._told:
            self._told.add(topic)
            console.say(text, style)

    def sum_up(self, service: ServiceSnapshot) -> None:
        self.has_summed_up = True
        rows: list[list[Cell]] = []
        for (model, _), snapshot in service.snapshots.items():
            result = snapshot.results()["sex"]
            groups = (result.groups.get(sex) for sex in ("female", "male"))
            approved = (figure(group.selection_rate if group else None, ".1%") for group in groups)
            gaps = (figure(result[gap]) for gap in _GAPS)
            rows.append([model, *approved, *gaps, figure(len(snapshot.breaches), ",")])
        window = min(int(service.config.windows[0]), service.events["counted"])
        header = ["Model", "Women approved", "Men approved", *(gap.title for gap in _GAPS), "Breaches"]
        table = Table(f"By sex, over the last {window:,} decisions:", "", header, rows)
        hint = Text("Try it on your own decisions: `streamfair audit --help`, then `streamfair init --help`.")
        why = explanation_blocks(service.snapshots[PRODUCTION, POOLED].breaches)
        tables.show([Section("", [table]), Section("", why), Section("", [hint])])
