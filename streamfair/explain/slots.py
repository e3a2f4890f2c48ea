"""A stream's context as a few slots for each column, which keep their meaning once they are given out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from streamfair._columns.arrays import Array, factorize
from streamfair._columns.covariates import NO_CATEGORY, Covariate
from streamfair._columns.features import parse_number
from streamfair.explain.bins import Bins, quantile_edges
from streamfair.explain.codes import N_TIERS
from streamfair.state import State

MAX_COLUMNS = 20
SAMPLE = 200  # the first numbers of a column, which set its ranges
_QUANTILES = np.array([3, *range(10, 91, 10), 97]) / 100
_FEW_NUMBERS = 20  # distinct ones in the sample, up to which numbers are names
_ALL_NAMES = 640  # shared among the columns
_MOST_NAMES = 320
_CROWDED = 0.5  # the share of a column's decisions in one slot, from which its first numbers were untypical
_MOSTLY = 0.9  # of the sample, that has at most two decimals if it is of codes, such as census tracts
_TIED = 0.3  # the share of the sample in one range, from which the column is crowded by nature


@dataclass
class _Column:
    rest: int  # the slot of what has none of its own
    sample: list[float] = field(default_factory=list)
    edges: list[float] | None = None  # None until the sample is full, and empty if numbers are names
    first_range: int = 0  # a slot
    is_round: bool = False  # whether the sample's numbers were, and so may be codes
    first_tier: int | None = None  # a slot
    names: dict[str | None, int] = field(default_factory=dict)  # with their slots; None is a missing value
    may_renew: bool = True  # once at most, or a column that only ever grows would keep clearing the memory


class Slots:
    """Numbers the bins of all columns in one series from 0, as they come into use."""

    def __init__(self, columns: Sequence[str]) -> None:
        self.n_slots = 0
        self._max_names = min(_ALL_NAMES // len(columns), _MOST_NAMES)
        self._columns = {name: _Column(rest=self._new(1)[0]) for name in columns}

    def _new(self, n: int) -> list[int]:
        self.n_slots += n
        return list(range(self.n_slots - n, self.n_slots))

    def __call__(self, name: str, values: Covariate) -> Array:
        """Each value's slot."""
        column = self._columns[name]
        is_number = ~np.isnan(values.numbers)
        sampled = np.zeros(0, np.intp)
        if column.edges is None:
            sampled = np.flatnonzero(is_number)[: SAMPLE - len(column.sample)]
            self._sample(column, values.numbers[sampled].tolist())
        if column.edges and is_number.all():
            slots = _ranges(column, values.numbers)
        else:
            slots = self._names(column, values, is_number, sampled)
            if column.edges:
                slots = np.where(is_number, _ranges(column, values.numbers), slots)
        slots[sampled] = column.rest
        return slots

    def _sample(self, column: _Column, numbers: list[float]) -> None:
        column.sample = sorted(column.sample + numbers)  # so that no value can be traced to its event
        if len(column.sample) < SAMPLE:
            return
        column.edges = []
        if len(set(column.sample)) > _FEW_NUMBERS:
            column.edges = quantile_edges(np.array(column.sample), quantiles=_QUANTILES).tolist()
            column.first_range = self._new(len(column.edges) + 1)[0]
            column.is_round = bool(np.mean([round(own, 2) == own for own in column.sample]) >= _MOSTLY)
            if np.bincount(_ranges(column, np.array(column.sample))).max() > _TIED * SAMPLE:
                column.may_renew = False
        column.sample = []

    def _names(self, column: _Column, values: Covariate, is_number: Array, sampled: Array) -> Array:
        """The slots of what lies in no range. Names are admitted in the order in which they come."""
        codes = values.codes - NO_CATEGORY
        names = [None, *values.categories]
        if column.edges == [] and is_number.any():
            places, numbers = factorize(values.numbers)
            codes = np.where(is_number, len(names) + places, codes)
            names += [f"{number:.12g}" for number in numbers]
            is_named = np.ones(len(values), bool)
            is_named[sampled] = False
        else:
            is_named = ~is_number
        is_new = np.array([name not in column.names for name in names])
        if len(column.names) < self._max_names and (is_new.take(codes) & is_named).any():
            for code in factorize(codes[is_named])[1]:
                if names[code] not in column.names and len(column.names) < self._max_names:
                    [column.names[names[code]]] = self._new(1)
        slots: Array = np.array([column.names.get(name, column.rest) for name in names]).take(codes)
        return slots

    def may_hold_codes(self) -> dict[str, bool]:
        """The columns with round numbers in ranges or with no slot left, and whether each has none left."""
        is_full = {name: len(column.names) >= self._max_names for name, column in self._columns.items()}
        return {name: is_full[name] for name, own in self._columns.items() if own.is_round or is_full[name]}

    def give_tiers(self, name: str) -> None:
        """Set slots aside for the tiers of a column's codes, unless it has them."""
        if self._columns[name].first_tier is None:
            self._columns[name].first_tier = self._new(N_TIERS)[0]

    def first_tiers(self) -> dict[str, int]:
        return {name: own.first_tier for name, own in self._columns.items() if own.first_tier is not None}

    def renewed(self, amounts: Array) -> "Slots | None":
        """Fresh slots, if a column's numbers crowd into one, as they do after a start with test traffic.

        `amounts` has the decisions in each slot.
        """
        crowded = []
        for (name, column), (bins, slots) in zip(self._columns.items(), self.layout(), strict=True):
            fullest = amounts[_slots_of_numbers(column, slots[: bins.n_ranges])].max(initial=0)
            if column.may_renew and fullest > _CROWDED * amounts[slots].sum():
                crowded.append(name)
        if not crowded:
            return None
        fresh = Slots(list(self._columns))
        for name, column in self._columns.items():
            fresh._columns[name].may_renew = column.may_renew and name not in crowded
        return fresh

    def layout(self) -> list[tuple[Bins, Array]]:
        """Each column's bins, and the slot of each bin."""
        layout = []
        for name, column in self._columns.items():
            bins = Bins(name, column.edges or (), list(column.names))
            ranges = range(column.first_range, column.first_range + bins.n_ranges)
            layout.append((bins, np.array([*ranges, *column.names.values(), column.rest])))
        return layout

    def state(self) -> State:
        return {
            "n_slots": self.n_slots,
            "columns": {
                name: {
                    "rest": column.rest,
                    "sample": column.sample,
                    "edges": column.edges,
                    "first_range": column.first_range,
                    "is_round": column.is_round,
                    "first_tier": column.first_tier,
                    "names": list(column.names.items()),
                    "may_renew": column.may_renew,
                }
                for name, column in self._columns.items()
            },
        }

    def restore(self, state: State) -> None:
        self.n_slots = state["n_slots"]
        for name, own in state["columns"].items():
            edges = None if own["edges"] is None else list(own["edges"])
            self._columns[name] = _Column(
                own["rest"],
                list(own["sample"]),
                edges,
                own["first_range"],
                own["is_round"],
                own["first_tier"],
                dict(own["names"]),
                own["may_renew"],
            )


def _slots_of_numbers(column: _Column, ranges: Array) -> list[int]:
    """Those that numbers can crowd into. Where most names are text, it is text that has no slot."""
    if column.edges != []:
        return list(ranges)
    n_numbers = sum(not math.isnan(parse_number(name)) for name in column.names)
    return [column.rest] if 2 * n_numbers > len(column.names) else []


def _ranges(column: _Column, numbers: Array) -> Array:
    """With so few edges, counting those passed is quicker than a binary search."""
    passed = np.zeros(len(numbers), np.int8)
    for edge in column.edges or ():
        passed += (numbers >= edge).view(np.int8)
    return passed.astype(np.intp) + column.first_range
