"""A gap that points one way overall, and the other way among people who are alike (Simpson's paradox)."""

from dataclasses import dataclass
from typing import Any

from streamfair._columns.words import in_words
from streamfair.metrics import intervals
from streamfair.metrics.amounts.findings import amount_form


def are_opposed(gap: float, variance: float, other_gap: float, other_variance: float) -> bool:
    """Whether two gaps point opposite ways: one surely, and the other by a standard error at least.

    >>> are_opposed(-0.14, 0.014**2, 0.018, 0.015**2), are_opposed(-0.14, 0.014**2, 0.002, 0.015**2)
    (True, False)
    """
    pairs = ((gap, variance), (other_gap, other_variance))
    is_sure = any(own**2 > intervals.critical_value() ** 2 * spread for own, spread in pairs)
    return gap * other_gap < 0 and is_sure and all(own**2 > spread for own, spread in pairs)


@dataclass(frozen=True)
class Reversal:
    """`overall` and `within` are the group's figure less that of `against`. `by` names the columns."""

    group: str
    against: str
    measure: str
    overall: float
    within: float
    is_worse_overall: bool
    by: tuple[str, ...]

    def _text(self, gap: float) -> str:
        if self.measure == "selection_rate":
            return f"{100 * gap:+.1f} points"
        return format(gap, f"+{amount_form(gap)}")

    def __str__(self) -> str:
        overall, within = ("worse", "better") if self.is_worse_overall else ("better", "worse")
        return (
            f"The gap reverses: overall {self.group} fares {overall} than {self.against} on the "
            f"{self.measure.replace('_', ' ')} ({self._text(self.overall)}), and {within} among those who "
            f"are alike in {in_words(self.by)} ({self._text(self.within)})."
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "group": self.group,
            "against": self.against,
            "measure": self.measure,
            "overall": self.overall,
            "within": self.within,
            "by": list(self.by),
            "text": str(self),
        }
