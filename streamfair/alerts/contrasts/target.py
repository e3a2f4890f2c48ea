"""A rule on an estimate, and the figures of its breaches."""

from dataclasses import dataclass

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts.contrasts.evidence import Pooled
from streamfair.alerts.grid import ChangePointGrid
from streamfair.alerts.target import Gap, Line, RuleTarget
from streamfair.metrics import intervals
from streamfair.metrics.contrasts import Contrast, RateContrast

_WORSE_AMOUNT = 1.25  # times as wide, at which a difference in amounts is clearly worse


@dataclass(frozen=True)
class ContrastTarget(RuleTarget):
    """Where a low amount is favorable the tests turn its sign, so that a low mean is always the worse."""

    high_amounts_favor: bool = True

    @property
    def low_is_worse(self) -> bool:
        return self.high_amounts_favor if self.rule.is_on_amount else super().low_is_worse

    def line(self, limit: Array | float) -> Line:
        line = super().line(limit)
        if self.rule.is_on_amount and self.scale == "ratio":
            return Line(line.slope, np.zeros_like(line.offset))
        return line

    def worse_limit(self, gap: Gap, limit: float) -> float:
        if not (self.rule.is_on_amount and self.scale == "difference"):
            return super().worse_limit(gap, limit)
        value, low, high = gap
        if value is None or low is None or high is None:
            return np.nan
        return float(f"{max(max(abs(value), limit) * _WORSE_AMOUNT, abs(low), abs(high)):.3g}")

    def stretches(self, grid: ChangePointGrid, pair: tuple[int, int], end: int) -> "ContrastStretches":
        starts = grid.kept(end)[:-1]
        totals = grid.totals[:, pair[0]]
        return ContrastStretches(self, starts, totals[:, [end]] - totals[:, starts])


@dataclass(frozen=True)
class ContrastStretches:
    target: ContrastTarget
    starts: Array
    sums: Array  # (columns of `Pooled`, stretches)

    @property
    def n(self) -> Array:
        pooled = Pooled(*self.sums)
        return np.array([pooled.n, pooled.other_n])

    def errors_past(self, line: Line) -> Array:
        contrast = Pooled(*self.sums).contrast()
        error = np.sqrt(contrast.gap_variance(line.slope))
        shortfall = line.floor(contrast.other_mean) - contrast.mean
        errors: Array = np.nan_to_num(shortfall / np.where(error > 0, error, np.inf))
        return errors

    def hits(self, place: int) -> None:
        """An estimate is no count."""

    def value(self, place: int) -> float | None:
        """It is read often, so it goes without the interval."""
        mean, other_mean = self._contrast(place).shown_means
        if self.target.scale == "difference":
            return _rounded(mean - other_mean)
        return _rounded(mean / other_mean) if other_mean else None

    def gap(self, place: int, dispersion: float = 1) -> Gap:
        estimate = (
            self._contrast(place).dispersed(dispersion).gap(self.target.scale, intervals.critical_value())
        )
        return Gap(*(_rounded(part.item()) for part in estimate))

    def _contrast(self, place: int) -> Contrast:
        kind = Contrast if self.target.rule.is_on_amount else RateContrast
        contrast = Pooled(*self.sums[:, place]).contrast(kind)
        return contrast if self.target.low_is_worse else contrast.opposite()


def _rounded(figure: float) -> float | None:
    """The last digits depend on how many looks were solved at once."""
    return float(f"{figure:.9g}") if np.isfinite(figure) else None
