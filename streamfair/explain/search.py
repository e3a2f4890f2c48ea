"""The search for one group's segments: a beam search, paid for by a weighted Bonferroni bound.

Every segment that could be named has a share of the chance of a false finding, whether or not the beam visits
it. The numbers of conditions share alike, then the sets of columns, then the conditions of each column. A
segment's score is its evidence less minus the log of its share, so a further condition must earn its place.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from streamfair._columns.arrays import Array
from streamfair.explain.columns import Column
from streamfair.explain.evidence import EvenGap, Sides, make_segment
from streamfair.metrics.segments import Segment

MAX_CONDITIONS = 3
MAX_SEGMENTS = 5  # of one group
_BEAM = 24  # segments that are given a further condition
_NAMES_PER_COLUMN = 3  # that one segment offers to the beam
_FINALISTS = 5
_MOSTLY_KNOWN = 0.5  # the share of its people in earlier segments, from which a segment is no news
_KINDS = 4  # two sides by two outcomes

Terms = frozenset[tuple[int, int]]  # a segment's conditions, each a column's place and a run of its bins


@dataclass(frozen=True)
class Rows:
    """Decisions. A row stands for `people` who have `weight` each, and either may be None for 1."""

    favorable: Array
    people: Array | None = None
    weight: Array | None = None
    person: Array | None = None  # codes from 0; one person's rows weigh as one

    def __getitem__(self, rows: Array) -> "Rows":
        others = (self.people, self.weight, self.person)
        return Rows(self.favorable[rows], *(None if own is None else own[rows] for own in others))

    @property
    def amounts(self) -> Array | None:
        if self.weight is None:
            return self.people
        return self.weight if self.people is None else self.people * self.weight


class Found(NamedTuple):
    score: float  # minus the log of the p-value that allows for the search
    segment: Segment


class _Scored(NamedTuple):
    score: float
    terms: Terms
    is_material: bool


class GroupSearch:
    """Searches the rows of a group and of the other side, which `is_other` marks.

    `strata` holds codes of rows with like chances, and `cost` is minus the log of this search's share in the
    chance of a false finding.
    """

    def __init__(
        self,
        columns: Sequence[Column],
        rows: Rows,
        is_other: Array,
        strata: Array,
        min_size: int,
        cost: float,
    ) -> None:
        self._columns = columns
        self._rows = rows
        self._kinds = (2 * is_other + rows.favorable).astype(np.uint16)
        self._cells = [column.codes.astype(np.uint16) * _KINDS + self._kinds for column in columns]
        self._strata = strata * _KINDS + self._kinds
        self._min_size = max(min_size, 1)
        self._depth = min(MAX_CONDITIONS, len({column.bins.column for column in columns}))
        self._cost = cost + math.log(self._depth)
        self._amounts = rows.amounts
        self._squares = _squares(rows)
        self._left = np.arange(len(is_other))  # the rows that are in no segment yet
        self._whole = self._sides(self._left)
        self._start_round()

    def run(self, names: tuple[str, str], least_score: float) -> Iterator[Found]:
        """Each segment's rows are set aside before the next is sought. Its figures are of all its rows."""
        for _ in range(MAX_SEGMENTS):
            score, terms = self._best()
            if score < least_score:
                return
            inside = self._sides(self._inside(terms, np.arange(len(self._kinds))))
            new = self._inside(terms, self._left)
            if self._sides(new).people.sum() > _MOSTLY_KNOWN * inside.people.sum():
                bins = [(self._columns[place].bins, run) for place, run in sorted(terms)]
                where = {own.column: own.condition(run) for own, run in bins}
                segment = make_segment(where, names, inside, self._whole, self._min_size)
                yield Found(score, msgspec.structs.replace(segment, p_value=math.exp(-score)))
            self._left = np.setdiff1d(self._left, new, assume_unique=True)
            self._start_round()

    def _start_round(self) -> None:
        strata = self._tally(self._strata, int(self._strata.max()) // _KINDS + 1, self._left)
        self._gap = EvenGap.of(self._sides(self._left), strata)
        self._refinements: dict[Terms, list[_Scored]] = {}

    def _best(self) -> tuple[float, Terms]:
        beam: list[Terms] = [frozenset()]
        seen: list[_Scored] = []
        for _ in range(self._depth):
            level = {own.terms: own for terms in beam for own in self._refine(terms)}
            seen += level.values()
            beam = [own.terms for own in _ranked(list(level.values()))[:_BEAM]]
        finalists = _ranked([own for own in seen if own.is_material])[:_FINALISTS]
        polished = {self._polish(own).terms for own in finalists[:1]} | {own.terms for own in finalists}
        scores = [(self._exact_score(terms), terms) for terms in sorted(polished, key=sorted)]
        return max(scores, key=lambda own: own[0], default=(-math.inf, frozenset()))

    def _polish(self, best: _Scored) -> _Scored:
        """Choose each condition anew beside the others, since the first was chosen without them."""
        while True:
            others = [own for term in sorted(best.terms) for own in self._refine(best.terms - {term})]
            better = _ranked([best, *(own for own in others if own.is_material)])[0]
            if better.terms == best.terms:
                return best
            best = better

    def _refine(self, terms: Terms) -> list[_Scored]:
        """The best ways to add one condition to a segment, from each column that it does not use."""
        if terms in self._refinements:
            return self._refinements[terms]
        rows = self._inside(terms, self._left)
        used = {self._columns[place].bins.column for place, _ in terms}
        cost = self._cost_of(terms, len(terms) + 1)
        found = self._refinements[terms] = []
        for place, column in enumerate(self._columns):
            bins = column.bins
            if bins.column in used:
                continue
            sides = self._tally(self._cells[place], len(bins), rows).within(bins)
            evidence = np.where(sides.people.min(0) >= self._min_size, self._gap.evidence(sides), 0)
            scores = np.where(evidence > 0, evidence - bins.costs - cost, -np.inf)
            is_material = self._gap.is_material(sides)
            best = np.argsort(-scores, kind="stable")[: 1 if bins.edges else _NAMES_PER_COLUMN].tolist()
            for run in dict.fromkeys([*best, int(np.where(is_material, scores, -np.inf).argmax())]):
                if evidence[run] > 0:
                    found.append(_Scored(scores[run], terms | {(place, run)}, is_material[run]))
        return found

    def _cost_of(self, terms: Terms, n_conditions: int) -> float:
        conditions = sum(float(self._columns[place].bins.costs[run]) for place, run in sorted(terms))
        return self._cost + math.log(math.comb(len(self._columns), n_conditions)) + conditions

    def _exact_score(self, terms: Terms) -> float:
        evidence = self._gap.evidence(self._sides(self._inside(terms, self._left)))
        return float(evidence) - self._cost_of(terms, len(terms))

    def _inside(self, terms: Terms, rows: Array) -> Array:
        for place, run in terms:
            rows = rows[self._columns[place].meets(run, rows)]
        return rows

    def _tally(self, cells: Array, n_bins: int, rows: Array) -> Sides:
        """By side and bin. It takes all of a person's rows to be in the bin, which errs on the safe side."""
        own = cells.take(rows).astype(np.intp)

        def add(amounts: Array | None) -> Array:
            sums = np.bincount(own, None if amounts is None else amounts.take(rows), n_bins * _KINDS)
            return sums.reshape(n_bins, 2, 2).transpose(2, 1, 0).astype(float)  # outcome, side, bin

        people = add(self._rows.people)
        amount = people if self._amounts is self._rows.people else add(self._amounts)
        squares = amount if self._squares is self._amounts else add(self._squares)
        return Sides(people.sum(0), amount.sum(0), amount[1], squares.sum(0))

    def _sides(self, rows: Array) -> Sides:
        """The totals of some rows, where a person weighs by the rows that they have among these."""
        sides = self._tally(self._kinds, 1, rows).total()
        if self._rows.person is None:
            return sides
        return sides._replace(squares=np.bincount(self._kinds[rows] // 2, _squares(self._rows[rows]), 2))


def _squares(rows: Rows) -> Array | None:
    """What each row adds to the sum of the squared amounts of the independent units."""
    amounts = rows.amounts
    if rows.person is not None:
        totals: Array = np.bincount(rows.person, amounts)[rows.person].astype(float)
        return totals if amounts is None else totals * amounts
    return amounts if rows.weight is None else rows.weight * amounts


def _ranked(scored: Sequence[_Scored]) -> list[_Scored]:
    return sorted(scored, key=lambda own: -own.score)
