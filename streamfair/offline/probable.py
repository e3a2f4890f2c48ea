"""What `evaluate` works out in another way where the groups are only probable."""

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.codes import rows_by_code
from streamfair._columns.shares import named
from streamfair.metrics.comparison import Comparison
from streamfair.metrics.sums import add_by_code
from streamfair.offline.survey import Survey

_SELECTION = "selection_rate"
_PRIOR = 0.5  # hits and misses, which keep a rate of 0 or 1 from seeming sure


def compared_names(groups: Comparison) -> set[str]:
    """The groups whose selection rates are sure enough to be compared."""
    return {groups.names[row] for row in np.flatnonzero(groups.is_compared(_SELECTION))}


def drawn_rates(groups: Comparison, names: list[str], n_draws: int, rng: np.random.Generator) -> Array:
    """A row of some groups' estimated selection rates, and then rows that chance might have given."""
    rows = [groups.names.index(name) for name in names]
    hits, n = (own[rows] for own in groups.trials(_SELECTION))
    draws = rng.beta(hits + _PRIOR, n - hits + _PRIOR, (n_draws, len(rows)))
    return np.vstack([groups.rate(_SELECTION).value[rows], draws])


def rates_from(cuts: Array, ranking: Array, survey: Survey, attribute: str) -> dict[str, Array]:
    """By group, its share of scores at or above each cut-off, by regression on the probabilities."""
    probable = survey.probable[attribute]
    index = survey.indexes[attribute]
    cuts_reached = np.searchsorted(cuts, ranking, side="right")
    rates: dict[str, Array] = {}
    for row, people in rows_by_code(index.compared[survey.groups[attribute]]):
        shares = probable.shares[people]
        by_reach = add_by_code(cuts_reached[people], shares, len(cuts) + 1)
        selected = by_reach[::-1].cumsum(0)[::-1][1:]
        fitted = np.linalg.lstsq(shares.T @ shares, selected.T)[0].clip(0, 1)
        rates |= {
            named(index.names[row], group): own for group, own in zip(probable.groups, fitted, strict=True)
        }
    return rates
