"""What changes, on the same rows, when one model takes another's place. What is undefined is None."""

from typing import Any, Literal

import msgspec

Bounds = tuple[float, float]
EQUAL_RATES = 0.01  # overall selection rates that are at most this far apart count as equal


class Change(msgspec.Struct, frozen=True):
    """A figure before and after, and the 95% interval of the difference. With no baseline, only `after`."""

    before: float | None
    after: float | None
    interval: Bounds | None = None

    @property
    def difference(self) -> float | None:
        return None if self.before is None or self.after is None else self.after - self.before

    @property
    def clearly_rises(self) -> bool:
        return self.interval is not None and self.interval[0] > 0

    @property
    def clearly_falls(self) -> bool:
        return self.interval is not None and self.interval[1] < 0


class Limit(msgspec.Struct, frozen=True):
    """How far apart the groups may be in some rates: a lowest ratio, or a widest difference."""

    rates: tuple[str, ...]
    scale: Literal["ratio", "difference"]
    value: float


class Verdict(msgspec.Struct, frozen=True):
    """How a model stands against its limit. `met` is None if it falls short by no more than chance."""

    limit: Limit
    reached: float | None
    met: bool | None


class Approvals(msgspec.Struct, frozen=True):
    """What the labels can tell about a model's favorable decisions.

    `unverifiable` is the share of them that has no label. The precision lies within `precision_bounds`,
    whatever those labels would have been.
    """

    unverifiable: float
    precision_bounds: Bounds


class Replacement(msgspec.Struct, frozen=True):
    """A model beside the baseline.

    Attributes
    ----------
    rows
        How many rows the figures cover.
    baseline_recut
        Whether the baseline's scores were cut anew, so that it selects as many as the model does.
    groups
        The selection rate of each group that is large enough to be compared.
    impact_ratio
        The lowest of those rates over the highest.
    accuracy
        On the labeled rows. It is undefined where only the incumbent's approvals have labels.
    cut_off
        For a common cut-off on the incumbent's score, the words that say which scores are favorable.
    random_accuracy
        The accuracy of selecting as many at random, which would meet any limit. Only `evaluate` gives it.
    """

    model: str
    baseline: str | None
    rows: int
    baseline_recut: bool
    uses_group_to_decide: bool
    selection_rate: Change
    groups: dict[str, Change]
    impact_ratio: Change
    accuracy: Change
    verdict: Verdict
    approvals: Approvals | None
    baseline_approvals: Approvals | None
    cut_off: str | None = None
    random_accuracy: float | None = None

    @property
    def has_equal_rates(self) -> bool:
        difference = self.selection_rate.difference
        return difference is not None and round(abs(difference), 9) <= EQUAL_RATES

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return plain | {"equal_rates": self.has_equal_rates}
