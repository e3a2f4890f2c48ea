"""The sums from which a regression can follow numbers that act together, as two cut-offs do.

Their variables are the *powers* of a person's numbers: each number, each product of two, and each cube.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations_with_replacement, product

import numpy as np

from streamfair._columns.arrays import Array, factorize
from streamfair._columns.codes import rows_by_code
from streamfair.metrics.adjusted.fitting import ONE, TERMS, Moments
from streamfair.metrics.adjusted.probable import find_members
from streamfair.metrics.adjusted.strata import with_values
from streamfair.metrics.adjusted.tables import MOMENTS_OF, Blends, ControlSummer, Sample, overflowed, whole
from streamfair.metrics.sums import Key, Sums

Power = tuple[int, ...]  # the places of the controls whose numbers are multiplied
_STRAIGHT = 10  # Larger numbers enter as their logarithm, which tames incomes and placeholders.
_WIDTH = 64  # sums in a cell
_SLICE = 4_096  # events that are multiplied at once, which bounds the memory
_ROUNDING = 1e-15  # of a sum
_FARTHEST = 1e3  # standard deviations from zero, past which a number's products are lost in rounding
_THICK = 30  # people in the mean stratum


@lru_cache(maxsize=1_024)
def _powers(places: tuple[int, ...]) -> list[Power]:
    pairs = combinations_with_replacement(places, 2)
    return [*((place,) for place in places), *pairs, *((place,) * 3 for place in places)]


def _places(mask: int) -> tuple[int, ...]:
    return tuple(place for place in range(mask.bit_length()) if mask >> place & 1)


@lru_cache(maxsize=64)
def _upper_half(n_variables: int) -> tuple[Array, Array]:
    return np.triu_indices(n_variables)


@dataclass(frozen=True)
class PowerSummer(ControlSummer):
    """The people, and the upper half of the products of the variables, in as many cells as that takes.

    A cell is a group, which controls are numbers, a stratum, the weights that were used, and its own number.
    The stratum says only whether a person has any category. With `by_category` it says which, and those who
    have none are left out.
    """

    by_category: bool = False

    @property
    def max_cells(self) -> int:
        return 2_000 if self.by_category else 10_000

    @property
    def name(self) -> str:
        return self._name("powers by category" if self.by_category else "powers")

    def _sum(self, sample: Sample, groups: Sequence[str]) -> Sums:
        numbers = np.array([control.numbers for control in sample.controls])
        masks = (1 << np.arange(len(numbers))) @ ~np.isnan(numbers)
        has_category = np.any([control.codes >= 0 for control in sample.controls], axis=0)
        strata = has_category.astype(np.uint64)
        chosen = np.flatnonzero(has_category) if self.by_category else np.arange(len(masks))
        if not len(chosen):
            return Sums([], np.zeros((0, _WIDTH)))
        for control in sample.controls if self.by_category else ():
            strata = with_values(strata, control.levels, np.zeros(len(strata)))
        codes, blocks = factorize(with_values(strata, masks, sample.rows.astype(float))[chosen])
        if len(blocks) > self.max_cells:
            return overflowed(_WIDTH)
        tamed = np.arcsinh(numbers / _STRAIGHT)
        weights = sample.weightings
        keys: list[Key] = []
        values = []
        for _, rows in rows_by_code(codes):
            events = chosen[rows]
            first = events[0]
            block = groups[sample.rows[first]], f"{masks[first]:x}", f"{strata[first]:x}"
            for kind, weight in weights.items():
                values.append(_cells(sample, tamed, weight, events, _places(int(masks[first]))))
                keys += [(*block, kind, str(number)) for number in range(len(values[-1]))]
            if len(keys) > self.max_cells:
                return overflowed(_WIDTH)
        return Sums(keys, np.concatenate(values))


def _cells(sample: Sample, tamed: Array, weight: Array, events: Array, places: tuple[int, ...]) -> Array:
    """The sums of some events that have numbers in the same places."""
    first, second = _upper_half(len(places))
    products: Array = np.zeros(())
    for start in range(0, len(events), _SLICE):
        own = events[start : start + _SLICE]
        numbers = tamed.take(own, axis=1)[list(places)]
        powers = numbers, numbers[first] * numbers[second], numbers * numbers * numbers
        variables = np.vstack(
            [np.ones(len(own)), sample.outcome[own], *powers, *(s[own] for s in sample.shares)]
        )
        products = products + (variables * weight[own]) @ variables.T
    half = products[_upper_half(len(products))]
    cells = np.zeros((len(half) // _WIDTH + 1, _WIDTH))
    cells.flat[0] = sample.people[events].sum()
    cells.reshape(-1)[1 : len(half) + 1] = half
    return cells


class Powers:
    """The tables of the two `PowerSummer`s, with each number less its mean.

    The variables are 1, the outcome, the `terms` and the shares. `steady` says which controls' products are
    more than rounding error.
    """

    def __init__(self, cells: Iterable[tuple[Key, Array]], probable: Sequence[str], blends: Blends) -> None:
        self.n_shares = len(probable)
        parts: dict[tuple[str, int, str, str], dict[int, Array]] = defaultdict(dict)
        for (group, mask, stratum, kind, number), values in cells:
            parts[group, int(mask, 16), stratum, kind][int(number)] = values
        self._blocks = {key: np.concatenate([own[n] for n in sorted(own)]) for key, own in parts.items()}
        self._rows = list(dict.fromkeys(key[0] for key in parts))
        self.members = find_members(self._rows, probable, blends)
        self._strata = {key: n for n, key in enumerate(sorted({key[1:3] for key in parts}))}
        self.places = _places(int(np.bitwise_or.reduce([0, *(mask for mask, _ in self._strata)])))
        self.terms = _powers(self.places)
        self._centers, self.steady = self._locate()
        self._moments: dict[int, Moments] = {}

    @classmethod
    def read(cls, sums: Mapping[str, Sums], summers: Sequence[PowerSummer]) -> "Powers | None":
        """By category, if those strata are whole and thick. None if there were too many numbers."""
        pooled, parted = (whole(sums, summer.name) for summer in summers)
        if pooled is None:
            return None
        cells = list(zip(pooled.keys, pooled.values, strict=True))
        if parted:
            is_first = [key[3:] in (("plain", "0"), ("weighted", "0")) for key in parted.keys]
            if parted.values[is_first, 0].sum() >= _THICK * len({key[1:3] for key in parted.keys}):
                cells = [cell for cell in cells if cell[0][2] == "0"]
                cells += zip(parted.keys, parted.values, strict=True)
        return cls(cells, summers[0].probable_groups, summers[0].blends(sums))

    def _matrix(self, mask: int, block: Array) -> Array:
        n_variables = TERMS.start + len(_powers(_places(mask))) + self.n_shares
        first, second = _upper_half(n_variables)
        matrix = np.zeros((n_variables, n_variables))
        matrix[first, second] = matrix[second, first] = block[1 : len(first) + 1]
        return matrix

    def _locate(self) -> tuple[dict[int, float], Array]:
        sums = np.zeros((3, max(self.places, default=0) + 1))
        for (_, mask, _, kind), block in self._blocks.items():
            if kind != "squared":
                places = list(_places(mask))
                lines = TERMS.start + np.arange(len(places))
                matrix = self._matrix(mask, block)
                sums[:, places] += (
                    np.full(len(lines), matrix[ONE, ONE]),
                    matrix[ONE, lines],
                    matrix[lines, lines],
                )
        means, squares = (sums[1:] / np.where(sums[0] > 0, sums[0], np.inf))[:, list(self.places)]
        return dict(zip(self.places, means.tolist(), strict=True)), squares < _FARTHEST**2 * (
            squares - means**2
        )

    def _centering(self, mask: int) -> Array:
        """Turns the variables of those who have some numbers into everyone's."""
        own = {power: place for place, power in enumerate(_powers(_places(mask)), TERMS.start)} | {(): ONE}
        change = np.zeros((TERMS.start + len(self.terms) + self.n_shares, len(own) + 1 + self.n_shares))
        common = np.r_[: TERMS.start, -self.n_shares : 0]
        change[common, common] = 1
        for row, power in enumerate(self.terms, TERMS.start):
            for lower, factor in self._expanded(power) if power in own else ():
                change[row, own[lower]] += factor
        return change

    def _expanded(self, power: Power) -> Iterator[tuple[Power, float]]:
        """A product of numbers less their means, multiplied out."""
        for factors in product(*([((place,), 1.0), ((), -self._centers[place])] for place in power)):
            yield sum((own for own, _ in factors), ()), math.prod(factor for _, factor in factors)

    def moments(self, row: int) -> Moments:
        """Each square gains what rounding may have taken, so a term that is lost in it has no effect."""
        if row not in self._moments:
            people = np.zeros(len(self._strata))
            matrices = np.zeros((2, len(people), *[TERMS.start + len(self.terms) + self.n_shares] * 2))
            changes = {mask: self._centering(mask) for mask in {mask for mask, _ in self._strata}}
            for (group, mask, stratum, kind), block in self._blocks.items():
                if group == self._rows[row]:
                    matrix = self._matrix(mask, block)
                    change = changes[mask]
                    lost = _ROUNDING * (np.abs(change) @ np.sqrt(np.abs(matrix.diagonal()))) ** 2
                    place = self._strata[mask, stratum]
                    matrices[MOMENTS_OF[kind], place] += change @ matrix @ change.T + np.diag(lost)
                    people[place] += block[0] * (kind != "squared")
            matrices[:, people <= 0] = 0  # Revisions may have emptied a stratum.
            self._moments[row] = Moments(people, *matrices)
        return self._moments[row]
