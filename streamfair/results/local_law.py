"""The tables of New York City's Local Law 144 (6 RCNY 5-301)."""

from collections import Counter
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.values import canonical_key
from streamfair.metrics import counts as c
from streamfair.results.figures import pool
from streamfair.results.history import HistoryRange
from streamfair.state.histograms import merge_histograms

_SMALL = Fraction(2, 100)


def local_law_144(period: HistoryRange, part: str | None = None) -> dict[str, Any]:
    """By attribute, each group's selection and scoring rate, and their ratios to the highest.

    The scoring rate is the share of scores strictly on the favorable side of the median of everyone's, those
    of unknown group included. A group with under 2% of the decisions gets no ratio, and sets none.
    """
    config = period.config
    model = config.models[0]
    high = config.policy(model).high_scores_favor
    tables = {}
    for name, counts in pool(config, period.tables, model, None if part is None else [part]).items():
        histograms = [
            pair
            for (own, attribute), groups in period.scores.items()
            if attribute == name and part in (None, own)
            for pair in groups.items()
        ]
        middle = _middle(merge_histograms(scores for _, scores in histograms)) if histograms else None
        better = Counter[str | None]()
        for group, scores in histograms if middle else ():
            assert middle
            beyond = scores["score"] > middle[0] if high else scores["score"] < middle[1]
            better[canonical_key(group)] += int(scores["n"][beyond].sum())

        sizes = counts.cells[:, c.DECISIONS].sum(1).astype(int).tolist()
        groups: dict[str, dict[str, Any]] = {
            group: {
                "n": n,
                "share": n / sum(sizes) if any(sizes) else None,
                "under_2_percent": n < _SMALL * sum(sizes),
                "selected": int(cells[c.FAVORABLE]),
                "scored": int(cells[c.N_SCORED]),
                "beyond_median": better[canonical_key(group)],
            }
            for group, n, cells in list(zip(counts.groups, sizes, counts.cells, strict=True))[c.FIRST_GROUP :]
        }
        _add_rates(groups, "selected", "n", "selection_rate", "impact_ratio")
        _add_rates(groups, "beyond_median", "scored", "scoring_rate", "scoring_impact_ratio")
        tables[name] = {
            # The histograms hold single precision, which is enough to get the four digits back.
            "median": middle and float(f"{c.round_scores(np.array(middle, float)).mean():.10g}"),
            "favorable_side": "above" if high else "below",
            "unknown": sizes[c.UNKNOWN],
            "overflow": sizes[c.OVERFLOW],
            "groups": {group: groups[group] for group in sorted(groups, key=str.casefold)},
        }
    return tables


def _middle(histogram: Array) -> list[float]:
    """The two middle scores. None lies between them, so comparing with them is comparing with the median."""
    ranks = histogram["n"].cumsum()
    places = np.searchsorted(ranks, [(ranks[-1] + 1) // 2, ranks[-1] // 2 + 1])
    return list(histogram["score"][places])


def _add_rates(groups: Mapping[str, dict[str, Any]], hits: str, among: str, rate: str, ratio: str) -> None:
    rates = {name: Fraction(own[hits], own[among]) for name, own in groups.items() if own[among]}
    compared = {name: value for name, value in rates.items() if not groups[name]["under_2_percent"]}
    highest = max(compared.values()) if len(compared) > 1 else 0
    for name, own in groups.items():
        own[rate] = float(rates[name]) if name in rates else None
        own[ratio] = float(compared[name] / highest) if highest and name in compared else None
