"""Find the gaps that point one way over all slices together, and the other way within them."""

from collections.abc import Iterator, Sequence

import numpy as np

from streamfair.metrics import AttributeResult, GroupResult
from streamfair.metrics.reversals import Reversal, are_opposed


def slice_reversals(
    pooled: AttributeResult, slices: Sequence[AttributeResult], by: tuple[str, ...]
) -> Iterator[Reversal]:
    """Within slices, a group's gap to the reference is the mean with the weights of Mantel and Haenszel."""
    reference = pooled.reference or ""
    too_small = pooled.left_out.get("selection_rate", [])
    for name in pooled.groups:
        if name == reference or {name, reference} & set(too_small):
            continue
        overall = _gap([pooled], name, reference)
        within = _gap(slices, name, reference)
        if overall and within and are_opposed(*overall, *within):
            yield Reversal(name, reference, "selection_rate", overall[0], within[0], overall[0] < 0, by)


def _find(result: AttributeResult, name: str) -> GroupResult | None:
    """A slice may have met another spelling first."""
    own = (group for spelling, group in result.groups.items() if spelling.casefold() == name.casefold())
    group = result.groups.get(name) or next(own, None)
    return group if group and group.n and group.selection_rate is not None else None


def _gap(results: Sequence[AttributeResult], name: str, reference: str) -> tuple[float, float] | None:
    """The difference in selection rates over the results that have both groups, and its variance."""
    pairs = [(_find(result, name), _find(result, reference)) for result in results]
    figures = [
        [(one.selection_rate, one.n), (other.selection_rate, other.n)]
        for one, other in pairs
        if one and other
    ]
    if not figures:
        return None
    rates, n = np.array(figures).T
    weights = n.prod(0) / n.sum(0)
    weights /= weights.sum()
    return float(weights @ (rates[0] - rates[1])), float(weights**2 @ (rates * (1 - rates) / n).sum(0))
