"""A service's learner beside production: who gains, what it costs, and whether the limit is met."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import msgspec
import numpy as np

from streamfair._columns.arrays import Array
from streamfair.config.tables import PRODUCTION, Config
from streamfair.metrics import Counts, intervals
from streamfair.metrics import counts as c
from streamfair.metrics.comparison import Comparison
from streamfair.results.changes import EQUAL_RATES, Approvals, Change, Limit, Replacement
from streamfair.results.conclusion import describe
from streamfair.results.limits import limit_of, verdict_of
from streamfair.state import State

_SAME_EVENTS = 0.01  # the share by which two models' numbers of decisions may differ
_Trials = tuple[Array, Array]  # hits and events
_SELECTION = "selection_rate"


class Restatement(msgspec.Struct, frozen=True):
    """A feature that all but tells who is in a group. `strength` is the share of variance it explains."""

    feature: str
    attribute: str
    strength: float

    def __str__(self) -> str:
        return (
            f"The learner's feature {self.feature!r} restates {self.attribute!r}, and explains "
            f"{self.strength:.0%} of who is in one of its groups, so the learner decides by the group. "
            "Take it out of learner.features, and set a new learner.name to train one afresh."
        )


class Standing(msgspec.Struct, frozen=True):
    """What a learner says of itself, and no count shows. It is stored beside it, for readers of the state."""

    limit: Limit
    uses_group_to_decide: bool
    best_ratio: float | None = None
    restatements: tuple[Restatement, ...] = ()
    n_screened: int = 0  # the decisions in which restatements were looked for

    @classmethod
    def from_state(cls, config: Config, saved: State) -> Self:
        """From the "learner" part of a state. Until the service has saved one, the config tells."""
        spec = config.learner
        assert spec
        if saved.get("model") == spec.model and "standing" in saved:
            return msgspec.convert(saved["standing"], cls)
        by_group = spec.type == "boundary-shift" or spec.preprocess == "disparate-impact-remover"
        return cls(limit_of(spec.options), by_group)

    def state(self) -> State:
        limit = self.limit
        return {
            "limit": {"rates": list(limit.rates), "scale": limit.scale, "value": float(limit.value)},
            "uses_group_to_decide": self.uses_group_to_decide,
            "best_ratio": self.best_ratio,
            "restatements": [
                {"feature": own.feature, "attribute": own.attribute, "strength": own.strength}
                for own in self.restatements
            ],
            "n_screened": self.n_screened,
        }


@dataclass(frozen=True)
class ShadowComparison:
    """What would change if the learner took production's place.

    `production_rows` is None if the stream has no decisions. Where it is not the learner's number of rows,
    the two decided on different events, and `change` has no baseline.
    """

    attribute: str
    change: Replacement
    standing: Standing
    production_rows: int | None

    @property
    def conclusion(self) -> str:
        change = self.change
        sentences = [describe(change)]
        best = self.standing.best_ratio
        if change.verdict.met is False and best is not None:
            sentences.append(f"Its best ratio over a few thousand decisions in a row has been {best:.3f}.")
        if change.baseline and not change.has_equal_rates:
            sentences.append(
                f"The overall rates are more than {100 * EQUAL_RATES:g} point apart, so this is not like for "
                "like: part of each change comes from how many are selected."
            )
        if self.production_rows is not None and not change.baseline:
            sentences.append(
                f"It is not compared with production, as it decided on {change.rows:,} events and production "
                f"on {self.production_rows:,}. Choose a period or a window in which both ran throughout."
            )
        return " ".join(sentences)

    def to_dict(self) -> dict[str, Any]:
        return self.change.to_dict() | {
            "attribute": self.attribute,
            "best_ratio": self.standing.best_ratio,
            "conclusion": self.conclusion,
        }


def compare_shadow(
    config: Config,
    standing: Standing,
    counts: Mapping[str, Counts],
    selective: bool,
    totals: Mapping[str, Counts] | None = None,
    names: Collection[str] | None = None,
) -> ShadowComparison | None:
    """None until the learner has made enough decisions, and for a detector of outliers.

    Parameters
    ----------
    counts
        By model, the counts of the learner's attribute.
    totals
        If `counts` are of a window, those since the start. A window's labels need not be those of its own
        decisions, so the share of approvals without a label is taken from these.
    names
        The groups that may be named, if not all.
    """
    spec = config.learner
    assert spec
    rows = _n_decisions(counts[spec.model])
    if spec.flags_outliers or rows < max(config.min_group_size, 1):
        return None
    production_rows = _n_decisions(counts[PRODUCTION]) if PRODUCTION in counts else None
    after = Comparison(spec.group, counts[spec.model], config.policy(spec.model), selective)
    before = None
    if production_rows is not None and abs(production_rows - rows) <= _SAME_EVENTS * rows:
        before = Comparison(spec.group, counts[PRODUCTION], config.policy(PRODUCTION), selective)
    totals = totals or counts
    change = Replacement(
        model=spec.model,
        baseline=PRODUCTION if before else None,
        rows=rows,
        baseline_recut=False,
        uses_group_to_decide=standing.uses_group_to_decide,
        selection_rate=_overall_change(_SELECTION, before, after),
        groups=_group_changes(before, after, names),
        impact_ratio=Change(_impact_ratio(before), _impact_ratio(after)),
        accuracy=_overall_change("accuracy", before, after),
        verdict=verdict_of(after, standing.limit),
        approvals=_approvals(config, totals[spec.model]),
        baseline_approvals=_approvals(config, totals[PRODUCTION]) if before else None,
    )
    return ShadowComparison(spec.group, change, standing, production_rows)


def _n_decisions(counts: Counts) -> int:
    return round(float(counts.cells[:, c.DECISIONS].sum()))


def _change(before: _Trials | None, after: _Trials) -> Change:
    """The two are taken as independent, which makes the interval wider than need be."""
    hits, n = after
    if before is None:
        return Change(None, float(hits / n))
    old_hits, old_n = before
    _, low, high = intervals.difference(hits, n, old_hits, old_n, intervals.critical_value())
    return Change(float(old_hits / old_n), float(hits / n), (float(low), float(high)))


def _trials(rate: str, groups: Comparison | None, name: str) -> _Trials | None:
    """Those of a group, if it is large enough to be compared."""
    row = None if groups is None else groups.row_of(name)
    if groups is None or row is None or not groups.is_compared(rate)[row]:
        return None
    hits, n = groups.own_trials(rate)
    return hits[row], n[row]


def _everyone(rate: str, groups: Comparison | None) -> _Trials | None:
    pooled = groups and Comparison("", groups.counts.everyone(), groups.policy, groups.selective)
    return _trials(rate, pooled, "all")


def _overall_change(rate: str, before: Comparison | None, after: Comparison) -> Change:
    trials = _everyone(rate, after)
    return Change(None, None) if trials is None else _change(_everyone(rate, before), trials)


def _group_changes(
    before: Comparison | None, after: Comparison, names: Collection[str] | None
) -> dict[str, Change]:
    return {
        name: _change(_trials(_SELECTION, before, name), trials)
        for name in sorted(after.names, key=str.casefold)
        if (names is None or name in names) and (trials := _trials(_SELECTION, after, name))
    }


def _impact_ratio(groups: Comparison | None) -> float | None:
    ratio = np.nan if groups is None else groups.lowest_ratio(_SELECTION).value
    return None if np.isnan(ratio) else float(ratio)


def _approvals(config: Config, counts: Counts) -> Approvals | None:
    people = counts.cells.sum(0)
    n_approved = max(people[c.FAVORABLE], people[c.TP] + people[c.FP])
    if config.fields.label is None or n_approved < max(config.min_group_size, 1):
        return None
    cells = c.in_weights(people)
    labeled = cells[c.TP] + cells[c.FP]
    approved = max(cells[c.FAVORABLE], labeled)
    unverifiable = float(1 - labeled / approved)
    good = float(cells[c.TP] / approved)
    return Approvals(unverifiable, (good, good + unverifiable))
