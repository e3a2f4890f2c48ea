"""What a running service may show of its groups. Many people can read /metrics and the live page."""

from collections.abc import Iterable
from heapq import nlargest
from typing import Any

from streamfair.metrics import Counts
from streamfair.metrics import counts as c
from streamfair.metrics.measures import GAPS
from streamfair.metrics.rates import RATES
from streamfair.metrics.windows import ALL
from streamfair.monitor.snapshot import Snapshot

LARGEST = 50  # groups shown for an attribute, besides those that are declared or in an alert
# Each figure of a group, and the columns of the counts that it rests on.
FIGURES = {
    **{name: RATES[name].among for name in (*GAPS.values(), "accuracy", "base_rate")},
    "impact_ratio": c.DECISIONS,
    "balanced_accuracy": c.LABELS,
    "label_coverage": c.DECISIONS,
    "mean_score": (c.N_SCORED,),
    "calibration": (c.N_PROBA,),
}


def shown_groups(snapshot: Snapshot, attribute: str) -> dict[str, int]:
    """The groups that may have figures, with their rows. Other declared groups show a name and a status."""
    totals, least = snapshot.counts[ALL][attribute], max(snapshot.policy.min_group_size, 1)
    sizes = dict(zip(totals.groups, totals.cells[:, c.DECISIONS].sum(1), strict=True))
    large = [group for group in totals.groups[c.FIRST_GROUP :] if sizes[group] >= least]
    shown = {
        *nlargest(LARGEST, large, key=sizes.__getitem__),
        *snapshot.declared[attribute].intersection(large),
    }
    shown |= {alert.group for alert in (*snapshot.breaches, *snapshot.drifts) if alert.attribute == attribute}
    return {group: row for row, group in enumerate(totals.groups) if group in shown}


def shown_figures(
    counts: Counts, figures: dict[str, Any], groups: Iterable[str], min_size: int
) -> dict[str, list[str]]:
    """For each of `groups`, the names of its `figures` that rest on enough of the window's `counts`."""
    least, rows = max(min_size, 1), {group: row for row, group in enumerate(counts.groups)}
    enough = {name: counts.cells[:, columns].sum(1) >= least for name, columns in FIGURES.items()}
    enough["impact_ratio"] &= figures["groups"].get(figures["reference"], {"n": 0})["n"] >= least
    return {
        group: [name for name in FIGURES if enough[name][rows[group]]] for group in groups if group in rows
    }
