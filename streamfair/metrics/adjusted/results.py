"""The adjusted figures of an attribute, and the verdict on them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from streamfair._columns.words import in_words
from streamfair.metrics.adjusted.method import Method
from streamfair.metrics.amounts.findings import AmountFinding
from streamfair.metrics.findings import Finding
from streamfair.metrics.obstacles import Obstacle
from streamfair.metrics.results import Figures, overall_status
from streamfair.metrics.reversals import Reversal
from streamfair.metrics.rules import Status, worst

Use = Literal["categories", "bands", "number"]
STRONG_PROXY = 0.8


def _adjusted_text(finding: Finding, plain: str) -> str:
    return f"Adjusted for {in_words(finding.adjusted_for)}, {plain[0].lower()}{plain[1:]}"


class AdjustedFinding(Finding):
    """Its rates are those among people who are alike."""

    def __str__(self) -> str:
        return _adjusted_text(self, super().__str__())


class AdjustedAmountFinding(AmountFinding):
    def __str__(self) -> str:
        return _adjusted_text(self, super().__str__())


@dataclass(frozen=True)
class Control:
    """How one control was used, and how well it stands in for the group.

    `missing` and `text` count the people who have no value, and those who have text where others have a
    number. `proxy_strength` is the chance that it tells which of two people is in which group, for the two
    groups that it tells apart best. Guessing gives 0.5.
    """

    name: str
    used_as: Use
    missing: int
    text: int
    proxy_strength: float | None

    @property
    def is_proxy(self) -> bool:
        return (self.proxy_strength or 0) >= STRONG_PROXY

    def to_dict(self) -> dict[str, Any]:
        return {
            "used_as": self.used_as,
            "missing": self.missing,
            "text": self.text,
            "proxy_strength": self.proxy_strength,
            "is_proxy": self.is_proxy,
        }


@dataclass(frozen=True)
class AdjustedGroup(Figures):
    """One group beside the reference, and its status under each rule.

    Its figures are `n` and `unmatched` (those who have no like to be compared with), `selection_rate` and
    `reference_rate` among the people who are alike, `impact_ratio`, `difference` and `p_value`. An amount
    adds `amount_difference`.
    """

    rules: Mapping[str, Status]
    least_behind: Mapping[str, float]  # by figure, the people behind it in the group where they are fewer

    @property
    def status(self) -> Status:
        return worst(self.rules.values())

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"rules": dict(self.rules), "status": self.status}


@dataclass(frozen=True)
class AdjustedResult:
    """An attribute's groups compared like with like. A rule that is not adjusted keeps its raw verdict here.

    Attributes
    ----------
    method, amount_method
        How the decisions and the amounts were adjusted: `mantel_haenszel`, `bands` or `regression`.
    proxy_strength
        As for one control, but of all together.
    closest
        For each adjusted rule that no group breaks, the pair that comes closest to its limit.

    Examples
    --------
    >>> from streamfair import Monitor
    >>> monitor = Monitor(["sex"], controls=["product"])
    >>> monitor.update_many(
    ...     decision=[1, 0, 1, 0, 1, 0, 1, 0],
    ...     count=[80, 20, 90, 210, 240, 60, 30, 70],
    ...     groups={"sex": ["female"] * 4 + ["male"] * 4},
    ...     controls={"product": ["card", "card", "loan", "loan"] * 2},
    ... )
    >>> result = monitor.snapshot().results()["sex"]
    >>> round(result.groups["female"].impact_ratio, 3), result.status
    (0.63, 'breach')
    >>> round(result.adjusted.groups["female"]["impact_ratio"], 3), result.adjusted.status
    (1.0, 'ok')
    """

    controls: tuple[Control, ...]
    method: Method | None
    amount_method: Method | None
    groups: Mapping[str, AdjustedGroup]
    proxy_strength: float | None
    reversals: tuple[Reversal, ...]
    findings: tuple[Finding, ...]
    closest: tuple[Finding, ...]
    obstacles: tuple[Obstacle, ...]

    @property
    def status(self) -> Status:
        return overall_status((group.status for group in self.groups.values()), not self.obstacles)

    @property
    def unmatched(self) -> int:
        """The decisions that had no like to be compared with."""
        return round(sum(group["unmatched"] or 0 for group in self.groups.values()))

    @property
    def proxy_note(self) -> str | None:
        """A warning, if the controls say much about the group."""
        proxies = {own.name: own.proxy_strength for own in self.controls if own.is_proxy}
        if len(proxies) == 1:
            [(name, strength)] = proxies.items()
            subject = f"The control {name} is"
        elif (strength := self.proxy_strength) and strength >= STRONG_PROXY:
            subject = f"The controls {in_words(proxies)} are" if proxies else "The controls together are"
        else:
            return None
        return (
            f"{subject} a strong proxy for the group, and would tell which of two people is in which group "
            f"{strength:.0%} of the time. A proxy can explain a real gap away, so it needs a justification."
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "method": self.method,
            "amount_method": self.amount_method,
            "controls": {control.name: control.to_dict() for control in self.controls},
            "groups": {name: group.to_dict() for name, group in self.groups.items()},
            "unmatched": self.unmatched,
            "proxy_strength": self.proxy_strength,
            "proxy_note": self.proxy_note,
            "reversals": [reversal.to_dict() for reversal in self.reversals],
            "findings": [finding.to_dict() for finding in self.findings],
            "obstacles": [{"reason": own.reason, "text": own.text} for own in self.obstacles],
        }
