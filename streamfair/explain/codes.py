"""Match applicants on a column of many codes, such as dealers or ZIP codes, by each code's past outcomes.

A code's *standing* is how far its past outcomes lay above or below the usual ones, given who had them. It is
worked out twice, from two halves of the past. A decision is put into a *tier* by each, and so thousands of
codes need only a few slots. The two halves' disagreement tells how much of a standing is chance.
"""

from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.covariates import A_NUMBER, Covariate
from streamfair.metrics.sum_buckets import Entries
from streamfair.state import State

LEVELS = np.array([-8, -2.5, -1, -0.35, 0, 0.35, 1, 2.5, 8])  # the tiers' standings, in a book's unit
N_TIERS = 2 * len(LEVELS) + 1  # those of each half, and last one for a code with no standing
MAX_ENTRIES = 65_536  # that a book keeps at a revision. Each is a code, a group and a half.

_GROUPS = 64  # An entry's key is (code * _GROUPS + group) * 2 + half.
_FIRST_TEXT = 2**54  # The codes below it are those of numbers.
_FOLDED = 9  # of a float's bits, for which a key has no room
_MEMORY = 500_000  # decisions, over which the past fades
_TRIAL = 50_000  # decisions, after which a book that has found no codes is emptied
_REST = 16  # revisions, for which it then stays closed
_REPEATED = 0.01  # the share of the decisions whose text has come before, under which it is an id
# Numbers are codes if neighbors differ alike in both halves: by so many standard errors, by so many if a few
# large differences count as noise, and by this share of how all numbers differ.
_CLEAR = 3.5
_ROBUST = 2.5
_ROUGH = 0.2
_OVERLAP = 1.5  # the factor on a variance, for each number's being in two differences


class Draws(NamedTuple):
    """What is left to chance for each event. It follows from the event's number alone."""

    half: Array
    rounding: Array  # for each half, from 0 to 1

    @classmethod
    def of(cls, events: Array) -> "Draws":
        mixed = events.astype(np.uint64)
        for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            mixed = mixed * np.uint64(multiplier)
            mixed ^= mixed >> np.uint64(31)
        parts = mixed.view(np.uint16).reshape(-1, 4).T
        return cls(parts[0] & 1, parts[1:3] / 2**16)


def codes_of(values: Covariate) -> Array:
    """A number's code comes from its bits, which rise with it, so that neighbors stay neighbors.

    The last few bits are added in further up. That keeps the order of numbers of up to six digits, and of
    whole ones of up to thirteen, and still tells longer ones apart.
    """
    levels = values.levels
    bits = np.abs(values.numbers).view(np.int64)
    sizes = (bits >> _FOLDED) + (bits % 2**_FOLDED << 12)
    return np.where(levels == A_NUMBER, np.where(values.numbers < 0, -sizes, sizes), 2 * _FIRST_TEXT + levels)


class CodeBook:
    """The past outcomes of one column's codes. Standings change only when it is revised.

    `has_codes` is None until there is a first verdict. It is False for quantities and for ids.
    """

    def __init__(self) -> None:
        self.has_codes: bool | None = None
        self._entries = [_no_entries()]  # with the amount and the total outcome of each
        self._n_new = 0  # decisions since the last revision
        self._n_tried = 0  # and since it last had codes
        self._rest = 0
        self._unit = 0.0
        self._codes = np.zeros(0, np.int64)  # those with a standing, in rising order
        self._places = np.zeros((2, 0), np.float32)  # by half and code, where that lies among `LEVELS`

    @property
    def is_open(self) -> bool:
        return not self._rest

    @property
    def has_standings(self) -> bool:
        return bool(len(self._codes))

    def add(self, codes: Array, groups: Array, draws: Draws, amounts: Array, outcomes: Array) -> None:
        keys = (codes * _GROUPS + groups) * 2 + draws.half
        self._entries.append(Entries(keys, np.transpose([amounts, amounts * outcomes])))
        self._n_new += len(keys)

    def tiers(self, codes: Array, draws: Draws) -> Array:
        """By half, each decision's tier. A standing is rounded up or down by chance, which keeps means."""
        found = np.minimum(np.searchsorted(self._codes, codes), len(self._codes) - 1)
        levels = np.minimum(self._places[:, found] + draws.rounding, len(LEVELS) - 1).astype(np.intp)
        levels[1] += len(LEVELS)
        return np.where(self._codes[found] == codes, levels, N_TIERS - 1)

    def revise(self, is_text: bool, keeps_standings: bool) -> None:
        """Judge whether the column holds codes, and give them new standings unless the old must stay."""
        if self._rest:
            self._rest -= 1
            return
        keys, sums = self._combined()
        if not len(keys):
            return
        codes, amounts, effects, makeup = _effects(keys, sums)
        is_known = (amounts > 0).all(0)
        repeated = amounts[:, is_known].sum() / amounts.sum()
        if is_text:
            self.has_codes = bool(repeated > _REPEATED)
        else:
            numbers = is_known & (codes < _FIRST_TEXT)
            self.has_codes = any(_is_rough(amounts[:, numbers], own[:, numbers]) for own in (effects, makeup))
        if not keeps_standings:
            self._rank(codes[is_known], effects[:, is_known])
        self._forget(keys, sums)

    def _rank(self, codes: Array, effects: Array) -> None:
        if self.has_codes and not self._unit:
            self._unit = float(np.sqrt(np.square(effects).mean()))
        n_ranked = len(codes) if self.has_codes and self._unit else 0
        self._codes = codes[:n_ranked]
        places = np.interp(effects[:, :n_ranked], LEVELS * self._unit, np.arange(len(LEVELS)))
        self._places = places.astype(np.float32)

    def _forget(self, keys: Array, sums: Array) -> None:
        self._n_tried = 0 if self.has_codes or self.has_standings else self._n_tried + self._n_new
        if self._n_tried >= _TRIAL:
            self._entries = [_no_entries()]
            self._n_tried = 0
            self._rest = _REST
        else:
            kept = np.sort(np.argsort(-sums[:, 0], kind="stable")[:MAX_ENTRIES])
            self._entries = [Entries(keys[kept], sums[kept] * np.exp(-self._n_new / _MEMORY))]
        self._n_new = 0

    def _combined(self) -> Entries:
        if len(self._entries) > 1:
            self._entries = [Entries.combine(self._entries)]
        return self._entries[0]

    def state(self) -> State:
        keys, sums = self._combined()
        return {
            "has_codes": self.has_codes,
            "keys": keys,
            "sums": sums,
            "n_new": self._n_new,
            "n_tried": self._n_tried,
            "rest": self._rest,
            "unit": self._unit,
            "codes": self._codes,
            "places": self._places,
        }

    @classmethod
    def from_state(cls, state: State) -> "CodeBook":
        book = cls()
        book.has_codes = state["has_codes"]
        book._entries = [Entries(np.array(state["keys"]), np.array(state["sums"]))]
        book._n_new = state["n_new"]
        book._n_tried = state["n_tried"]
        book._rest = state["rest"]
        book._unit = state["unit"]
        book._codes = np.array(state["codes"])
        book._places = np.array(state["places"])
        return book


def _no_entries() -> Entries:
    return Entries(np.zeros(0, np.int64), np.zeros((0, 2)))


def _effects(keys: Array, sums: Array) -> tuple[Array, Array, Array, Array]:
    """The distinct codes, and three tables by half and code.

    They hold the amount, the mean outcome beyond the groups' own, and how far the largest group's share lies
    from its usual one.
    """
    codes, places = np.unique(keys // (2 * _GROUPS), return_inverse=True)
    groups = np.unique(keys // 2 % _GROUPS, return_inverse=True)[1]
    amount, total = sums.T
    residuals = total - amount * _group_effects(places, groups, amount, total)[groups]
    residuals -= amount * residuals.sum() / amount.sum()
    in_largest = groups == np.bincount(groups, amount).argmax()
    excess = amount * (in_largest - np.average(in_largest, weights=amount))
    cells = keys % 2 * len(codes) + places
    amounts, totals, excesses = (
        np.bincount(cells, own, 2 * len(codes)).reshape(2, -1) for own in (amount, residuals, excess)
    )
    divisors = np.where(amounts > 0, amounts, 1)
    return codes, amounts, totals / divisors, excesses / divisors


def _group_effects(places: Array, groups: Array, amount: Array, total: Array) -> Array:
    """Least squares on groups and codes, or a group's treatment would count against the codes that it is in.

    One entry's worth of each group's plain mean settles what the codes leave open.
    """
    table = np.zeros((places.max() + 1, groups.max() + 1))
    np.add.at(table, (places, groups), amount)
    shares = table / table.sum(1, keepdims=True)
    sizes = table.sum(0)
    totals = np.bincount(groups, total)
    prior = amount.min() + 1e-9 * amount.sum()
    moments = np.diag(sizes + prior) - table.T @ shares
    return np.linalg.solve(moments, totals - np.bincount(places, total) @ shares + prior * totals / sizes)


def _is_rough(amounts: Array, effects: Array) -> bool:
    """Whether numbers in rising order are unlike their neighbors, as codes do and quantities do not."""
    if amounts.shape[1] < 2:
        return False
    precision = 1 / (1 / amounts[:, 1:] + 1 / amounts[:, :-1])
    steps = np.diff(effects) * np.sqrt(precision)
    products = steps.prod(0)
    least = max(
        _CLEAR * np.sqrt(_OVERLAP * np.square(steps).sum(1).prod() / len(products)),
        _ROBUST * np.sqrt(_OVERLAP * np.square(products).sum()),
    )
    between_neighbors = products.sum() / np.sqrt(precision.prod(0)).sum() / 2
    between_all = np.average(effects.prod(0), weights=np.sqrt(amounts.prod(0)))
    return bool(products.sum() > least and between_neighbors > _ROUGH * between_all)
