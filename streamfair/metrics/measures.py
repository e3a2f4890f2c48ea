"""Every figure of one attribute, derived from its counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.metrics import counts as c
from streamfair.metrics import intervals
from streamfair.metrics.counts import Counts
from streamfair.metrics.rates import RATES, SELECTIVE_REASON, divide, selective_labels
from streamfair.metrics.rules import FOUR_FIFTHS, STATUSES, TOO_FEW, Rule, comparisons

GAPS = {
    "demographic_parity_difference": "selection_rate",
    "equal_opportunity_difference": "true_positive_rate",
    "predictive_equality_difference": "false_positive_rate",
    "predictive_parity_difference": "precision",
}
_CELLS = {
    "n": c.DECISIONS,
    "selected": (c.FAVORABLE,),
    "labeled": c.LABELS,
    "true_positives": (c.TP,),
    "false_positives": (c.FP,),
    "true_negatives": (c.TN,),
    "false_negatives": (c.FN,),
}


@dataclass(frozen=True)
class Policy:
    """How counts are judged."""

    rules: Sequence[Rule] = (FOUR_FIFTHS,)
    min_group_size: int = 30
    references: Mapping[str, str] = field(default_factory=dict)  # by attribute
    high_scores_favor: bool = True


def assess(attribute: str, counts: Counts, policy: Policy, selective: bool | None = None) -> dict[str, Any]:
    """The JSON-ready figures of an attribute. What is undefined is None.

    `selective` says that only favorable decisions get labels; by default the counts tell.
    """
    selective = selective_labels(counts.cells) if selective is None else selective
    names, cells = counts.groups[c.FIRST_GROUP :], counts.cells[c.FIRST_GROUP :]
    rates = {
        name: rate.counts(cells * (not (selective and rate.needs_labeled_denials)))
        for name, rate in RATES.items()
    }
    enough = {name: n >= max(policy.min_group_size, 1) for name, (_, n) in rates.items()}
    single = {name: intervals.rate(*pair, intervals.critical_value()) for name, pair in rates.items()}

    def row_of(group: str | None) -> int | None:
        row = counts.find(group)
        return None if row is None else row - c.FIRST_GROUP

    hits, n = rates["selection_rate"]
    named = policy.references.get(attribute)
    reference = row_of(named) if named else _highest(names, hits, n, enough["selection_rate"])
    if np.count_nonzero(n) < 2:
        reference = None
    against: tuple[Array, Array] = (
        (hits[reference], n[reference]) if reference is not None else (np.zeros(1), np.zeros(1))
    )
    z = intervals.critical_value(comparisons(int(enough["selection_rate"].sum()), bool(named)))
    single["impact_ratio"] = intervals.ratio(hits, n, *against, z)
    mean, distances = _scores(cells)

    figures = {name: cells[:, columns].sum(1).astype(np.int64) for name, columns in _CELLS.items()}
    figures |= {name: estimate.value for name, estimate in single.items()}
    figures |= {
        "balanced_accuracy": (figures["true_positive_rate"] + figures["true_negative_rate"]) / 2,
        "label_coverage": np.minimum(divide(figures["labeled"], n), 1),
        "p_value": intervals.p_values(hits, n, *against),
        "mean_score": mean,
        "calibration": _calibration(cells, figures["base_rate"], policy.high_scores_favor),
        "standardized_mean_difference": mean * np.nan if reference is None else distances[:, reference],
    }
    verdicts = {}
    for rule in policy.rules:
        if rule.covers(attribute):
            base = rule.reference or named
            verdicts[rule.name] = _verdict(
                rule, *rates[rule.measure], enough[rule.measure], base, row_of(base)
            )
    worst = np.max([np.full(len(names), TOO_FEW), *verdicts.values()], axis=0)

    values = {name: _plain(column) for name, column in figures.items()}
    bounds = {name: _plain(np.stack(estimate[1:], 1)) for name, estimate in single.items()}
    groups = {
        names[row]: {name: column[row] for name, column in values.items()}
        | {
            "intervals": {name: None if values[name][row] is None else bounds[name][row] for name in bounds},
            "rules": {name: STATUSES[verdict[row]] for name, verdict in verdicts.items()},
            "status": STATUSES[worst[row]],
        }
        for row in sorted(range(len(names)), key=lambda row: names[row].casefold())
    }
    scored = cells[:, c.N_SCORED] >= max(policy.min_group_size, 2)
    distance = (
        np.fmax.reduce(distances[scored][:, scored], None, initial=np.nan) if scored.sum() > 1 else np.nan
    )
    return {
        "groups": groups,
        "unknown": int(counts.cells[c.UNKNOWN, c.DECISIONS].sum()),
        "overflow": int(counts.cells[c.OVERFLOW, c.DECISIONS].sum()),
        "reference": None if reference is None else names[reference],
        **_gaps({name: (k[enough[name]], m[enough[name]]) for name, (k, m) in rates.items()}),
        "standardized_mean_difference": _plain(np.asarray(distance)),
        "left_out": {
            rate: sorted(np.array(names)[~enough[rate]].tolist())
            for rate in GAPS.values()
            if rates[rate][1].any()
        },
        "error_rates_undefined": SELECTIVE_REASON if selective else None,
        "status": STATUSES[worst.max(initial=TOO_FEW)],
    }


def overall(counts: Counts, selective: bool | None = None) -> dict[str, Any]:
    """The figures of everyone together."""
    cells = counts.cells.sum(0, keepdims=True).repeat(c.FIRST_GROUP + 1, 0)
    everyone: dict[str, Any] = assess("", Counts((*c.RESERVED, "all"), cells), Policy(), selective)["groups"]
    return dict(everyone["all"])


def _plain(array: Array) -> Any:
    return np.where(np.isnan(array), np.array(None), array).tolist()


def _highest(names: Sequence[str], hits: Array, n: Array, enough: Array) -> int | None:
    """The group selected most often. Ties go by size and name, never by the order of the rows."""
    rows = np.flatnonzero(enough).tolist()
    return max(rows, key=lambda row: (hits[row] / n[row], n[row], names[row].casefold()), default=None)


def _verdict(rule: Rule, hits: Array, n: Array, enough: Array, base: str | None, row: int | None) -> Array:
    verdict = np.full(len(n), TOO_FEW)
    if not base or (row is not None and enough[row]):
        verdict[enough] = rule.test(hits[enough], n[enough], int(enough[:row].sum()) if base else None)
    return verdict


def _gaps(rates: Mapping[str, tuple[Array, Array]]) -> dict[str, Any]:
    """The widest gaps between the groups given, with bounds that hold for all pairs at once."""

    def widest(rate: str, as_ratio: bool = False, shares: int = 1) -> Array:
        hits, n = rates[rate]
        if len(n) < 2 or (as_ratio and not hits.any()):
            return np.full(3, np.nan)
        z = intervals.critical_value(shares * comparisons(len(n)))
        pairs = (intervals.ratio if as_ratio else intervals.difference)(hits[:, None], n[:, None], hits, n, z)
        reduce, parity = (np.fmin.reduce, 1) if as_ratio else (np.fmax.reduce, 0)
        apart = ~np.eye(len(n), dtype=bool)
        return np.array([reduce(part[apart], initial=parity) for part in pairs])

    errors = [widest(rate, shares=2) for rate in ("true_positive_rate", "false_positive_rate")]
    gaps = {name: widest(rate) for name, rate in GAPS.items()} | {
        "demographic_parity_ratio": widest("selection_rate", as_ratio=True),
        "equalized_odds_difference": np.maximum(*errors),
        "disparate_mistreatment": np.add(*errors),
    }
    bounds = {name: None if np.isnan(gap[0]) else _plain(gap[1:]) for name, gap in gaps.items()}
    return {name: _plain(gap[0]) for name, gap in gaps.items()} | {"intervals": bounds}


def _scores(cells: Array) -> tuple[Array, Array]:
    """Each group's mean score, and Cohen's d for each pair of groups."""
    n = cells[:, c.N_SCORED]
    mean = divide(cells[:, c.SUM_SCORE], n)
    if not n.any():
        return mean, np.broadcast_to(np.nan, (len(n), len(n)))
    spread = cells[:, c.SUM_SCORE_SQ] - n * mean**2
    spread[spread < 1e-10 * cells[:, c.SUM_SCORE_SQ]] = 0  # what is left of equal scores is rounding
    deviation = np.sqrt(divide(spread[:, None] + spread, n[:, None] + n - 2))
    return mean, divide(mean[:, None] - mean, deviation)


def _calibration(cells: Array, base_rate: Array, high_scores_favor: bool) -> Array:
    """The mean score of labeled events less the share of the outcome that it predicts."""
    probabilities = cells[:, c.N_PROBA] == cells[:, c.LABELS].sum(1)
    mean = np.where(probabilities, divide(cells[:, c.SUM_PROBA], cells[:, c.N_PROBA]), np.nan)
    excess: Array = mean - (base_rate if high_scores_favor else 1 - base_rate)
    return excess
