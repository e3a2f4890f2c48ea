"""Simulated people whose true selection rates are known, seen through weights or probabilities."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

RACES = ["white", "black", "hispanic", "asian", "native", "multiple"]
RACE_SHARES = np.array([0.62, 0.13, 0.16, 0.06, 0.01, 0.02])


@dataclass
class People:
    decision: np.ndarray
    group: np.ndarray  # the true one
    chances: dict[str, np.ndarray] | None = None
    weight: np.ndarray | None = None

    def columns(self, rows=slice(None)):
        """What `update_many` takes, for an attribute named `race`."""
        seen = self.chances and {name: own[rows] for name, own in self.chances.items()}
        weight = None if self.weight is None else self.weight[rows]
        return {
            "decision": self.decision[rows],
            "groups": {"race": seen or self.group[rows]},
            "weight": weight,
        }


def population(rng, n, rates, vagueness=None, spread=None, kept_favorable=1.0):
    """People of the first few races, with these selection rates. A rate may be a column.

    With a `vagueness`, they have calibrated probabilities: sharp at 0.3, about those of BISG at 1, and next
    to useless at 30. With a `spread` they have lognormal weights. `kept_favorable` samples the favorable
    decisions at that rate, and gives them the weight that makes up for it.
    """
    names = RACES[: len(rates)]
    shares = RACE_SHARES[: len(rates)] / RACE_SHARES[: len(rates)].sum()
    chances = rng.dirichlet(shares * vagueness, n) if vagueness else np.tile(shares, (n, 1))
    code = (rng.random(n)[:, None] > chances.cumsum(1)[:, :-1]).sum(1)
    rate = np.choose(code, rates)
    decision = rng.random(n) < rate * kept_favorable / (rate * kept_favorable + 1 - rate)
    weight = None
    if spread is not None:
        weight = rng.lognormal(0, spread, n) / np.where(decision, kept_favorable, 1)
    by_name = dict(zip(names, chances.T.copy(), strict=True)) if vagueness else None
    return People(decision, np.array(names, object)[code], by_name, weight)


def hourly_tables(rng, n, rates, n_tables):
    """Tables of `n` people, with a counted row for each race and decision. A rate may differ by table."""
    shares = RACE_SHARES[: len(rates)] / RACE_SHARES[: len(rates)].sum()
    sizes = rng.multinomial(n, shares, n_tables)
    approved = rng.binomial(sizes, np.column_stack([np.broadcast_to(rate, n_tables) for rate in rates]))
    cells = [1.7e9 + 3_600 * np.arange(n_tables), [True, False], RACES[: len(rates)]]
    rows = pd.MultiIndex.from_product(cells).to_frame(index=False, name=["time", "decision", "race"])
    return rows.assign(people=np.hstack([approved, sizes - approved]).ravel())
