"""The search for one group's segments: a beam search, paid for by a weighted Bonferroni bound.

Every segment that could be named has a share of the chance of a false finding, whether or not the beam visits
it. The numbers of conditions share alike, then the sets of columns, then the conditions of each column. A
segment's score is its evidence less minus the log of its share, so a further condition must earn its place.
Half of the chance is kept for a second look, among the few segments whose whole rate falls short.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

import msgspec
import numpy as np

from streamfair._columns.arrays import Array
from streamfair.explain.bins import Bins
from streamfair.explain.columns import NO_ONE, Column
from streamfair.explain.evidence import MATERIAL_ODDS, EvenGap, Sides, hefts_of, make_segment
from streamfair.explain.shortfalls import Shortfalls
from streamfair.metrics.segments import Segment

MAX_CONDITIONS = 3
MAX_SEGMENTS = 5  # of one group
_BEAM = (24, 64)  # the fewest and the most segments that are given a further condition
_BEAM_WORK = 1_500_000  # segments times people. With few people, a segment's first conditions show little.
_FINALISTS = 5
_STRATA = 20
_CLEAR = 4  # evidence, for a test that is not one of many
_MOSTLY_KNOWN = 0.5  # the share of its people in earlier segments, from which a segment is no news
_KINDS = 4  # two sides by two outcomes
_MAX_BINS = 2**16 // _KINDS  # of a column, for its cells to fit 16 bits

Terms = frozenset[tuple[int, int]]  # a segment's conditions, each a column's place and a run of its bins


@dataclass(frozen=True)
class Rows:
    """Decisions. A row stands for `people` who have `weight` each, and either may be None for 1."""

    favorable: Array
    people: Array | None = None
    weight: Array | None = None
    person: Array | None = None  # One person's rows weigh as one. Those of `NO_ONE` are each someone else's.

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

    `chances` has each row's predicted chance of a favorable decision, and `cost` is minus the log of this
    search's share in the chance of a false finding.
    """

    def __init__(
        self,
        columns: Sequence[Column],
        rows: Rows,
        is_other: Array,
        chances: Array,
        min_size: int,
        cost: float,
    ) -> None:
        self._columns = columns
        self._rows = rows
        self._kinds = (2 * is_other + rows.favorable).astype(np.uint16)
        self._cells = [column.codes.astype(np.uint16) * _KINDS + self._kinds for column in columns]
        strata = np.digitize(chances, np.linspace(chances.min(), chances.max(), _STRATA + 1)[1:-1])
        self._strata = strata * _KINDS + self._kinds
        self._min_size = max(min_size, 1)
        self._depth = min(MAX_CONDITIONS, len({column.bins.column for column in columns}))
        is_plain = rows.weight is None and rows.person is None  # Then people, amounts and squares are one.
        # Under weights, a segment's whole rate may hang on one side's few heavy rows, and so tell of the gap.
        self._shortfalls = Shortfalls(columns, rows.favorable - chances, rows.people) if is_plain else None
        self._cost = cost + math.log(self._depth * (2 if is_plain else 1))
        self._summed = [rows.people] if is_plain else [rows.people, rows.amounts, _squares(rows)]
        self._conditions = [_conditions(place, column.bins) for place, column in enumerate(columns)]
        self._left = np.arange(len(is_other))  # the rows that are in no segment yet
        self._whole = self._sides(self._left)
        self._width = int(np.clip(_BEAM_WORK / self._whole.people.sum(), *_BEAM))
        self._hefts = _hefts(rows, self._kinds)
        self._no_gap = EvenGap(ratio=1, difference=0, odds_ratio=1, hefts=self._hefts)
        self._guide = self._no_gap  # the gap against which the beam scores segments
        self._refinements: dict[Terms, list[_Scored]] = {}
        self._runners_up: list[_Scored] = []

    def run(self, names: tuple[str, str], least_score: float) -> Iterator[Found]:
        """Each segment's rows are set aside before the next is sought. Its figures are of all its rows."""
        for _ in range(MAX_SEGMENTS):
            score, terms = self._find(least_score)
            if score < least_score:
                return
            inside = self._sides(self._inside(terms, np.arange(len(self._kinds))))
            new = self._inside(terms, self._left)
            if self._sides(new).people.sum() > _MOSTLY_KNOWN * inside.people.sum():
                bins = [(self._columns[place].bins, run) for place, run in sorted(terms)]
                where = {own.column: own.condition(run) for own, run in bins}
                segment = make_segment(where, names, inside, self._whole, self._min_size, self._hefts)
                yield Found(score, msgspec.structs.replace(segment, p_value=math.exp(-score)))
            self._left = _without(self._left, new)

    def _find(self, least_score: float) -> tuple[float, Terms]:
        """The beam is guided by the overall gap, and failing that by the wider one among like applicants.

        The first may lead only to borderline applicants, and a large segment would widen the second itself.
        """
        overall = self._even_gap(self._left, self._left[:0])
        among_like = self._even_gap(self._left, self._left)
        is_wider = among_like.odds_ratio < MATERIAL_ODDS * overall.odds_ratio
        for guide in (overall, among_like) if is_wider else (overall,):
            self._guide = guide
            self._refinements = {}
            self._runners_up = []
            score, terms = self._best()
            if score >= least_score:
                return self._widen(score, terms, least_score)
        return self._second_look(self._shortfalls, least_score) if self._shortfalls else (score, terms)

    def _second_look(self, shortfalls: Shortfalls, least_score: float) -> tuple[float, Terms]:
        """The best of the segments that came close, among those whose whole rate falls short."""
        close = least_score - shortfalls.highest_discount
        candidates = dict.fromkeys(own.terms for own in _ranked(self._runners_up) if own.score >= close)
        short = (terms for terms in candidates if shortfalls.falls_short(self._inside(terms, self._left)))
        scores = [(self._exact_score(terms), terms) for terms in islice(short, _FINALISTS)]
        scores = [
            (score + shortfalls.discount(len(terms)), terms) for score, terms in scores if score >= close
        ]
        return max(scores, key=itemgetter(0), default=(-math.inf, frozenset()))

    def _even_gap(self, rows: Array, stratified: Array) -> EvenGap:
        """The gap of some rows, with the odds ratio among like applicants taken from others."""
        [strata] = self._tally([(self._strata, int(self._strata.max()) // _KINDS + 1)], stratified)
        return EvenGap.of(self._sides(rows), Sides(*strata), self._hefts)

    def _widen(self, score: float, terms: Terms, least_score: float) -> tuple[float, Terms]:
        """Drop a condition that only picks the applicants among whom a wider segment's gap shows best."""
        inside = self._sides(self._inside(terms, self._left))
        for term in sorted(terms) if len(terms) > 1 else ():
            wider = terms - {term}
            rows = self._inside(wider, self._left)
            goes_on = self._no_gap.evidence(self._sides(_without(rows, self._inside(terms, rows)))) > _CLEAR
            needed = _CLEAR + self._cost_of_term(term) if goes_on else _CLEAR
            is_worse = self._even_gap(rows, rows).evidence(inside) > needed
            if not is_worse and (wider_score := self._exact_score(wider)) >= least_score:
                polished = self._polish(_Scored(-math.inf, wider, is_material=True)).terms
                best = max((wider_score, wider), (self._exact_score(polished), polished), key=itemgetter(0))
                return self._widen(*best, least_score)
        return score, terms

    def _best(self) -> tuple[float, Terms]:
        beam: list[Terms] = [frozenset()]
        seen: list[_Scored] = []
        for _ in range(self._depth):
            level = {own.terms: own for terms in beam for own in self._refine(terms)}
            seen += level.values()
            beam = [own.terms for own in _ranked(list(level.values()))[: self._width]]
        finalists = _ranked([own for own in seen if own.is_material])[:_FINALISTS]
        polished = {self._polish(own).terms for own in finalists[:1]} | {own.terms for own in finalists}
        scores = [(self._exact_score(terms), terms) for terms in sorted(polished, key=sorted)]
        return max(scores, key=itemgetter(0), default=(-math.inf, frozenset()))

    def _polish(self, best: _Scored) -> _Scored:
        """Choose each condition anew beside the others, since the first was chosen without them."""
        while True:
            others = [own for term in sorted(best.terms) for own in self._refine(best.terms - {term})]
            better = _ranked([best, *(own for own in others if own.is_material)])[0]
            if better.terms == best.terms:
                return best
            best = better

    def _refine(self, terms: Terms) -> list[_Scored]:
        """The best ways to add one condition to a segment, from the columns that it does not use."""
        if terms in self._refinements:
            return self._refinements[terms]
        rows = self._inside(terms, self._left)
        used = {self._columns[place].bins.column for place, _ in terms}
        places = [place for place, column in enumerate(self._columns) if column.bins.column not in used]
        bins = [self._columns[place].bins for place in places]
        sums = self._tally(
            [(self._cells[place], len(own)) for place, own in zip(places, bins, strict=True)], rows
        )
        sides = Sides(*np.concatenate([own.within(part) for own, part in zip(bins, sums, strict=True)], -1))
        large = np.flatnonzero(sides.people.min(0) >= self._min_size)
        sides = sides.at(large)
        place, run, rivals = np.concatenate([self._conditions[place] for place in places])[large].T
        evidence = self._guide.evidence(sides)
        costs = np.concatenate([own.costs for own in bins])[large]
        scores = evidence - costs - self._cost_of(terms, len(terms) + 1)
        is_material = self._guide.is_material(sides)
        order = np.argsort(-scores, kind="stable")
        order = order[evidence[order] > 0]
        material = order[is_material[order]][: self._width]

        def scored(own: int) -> _Scored:
            return _Scored(scores[own], terms | {(int(place[own]), int(run[own]))}, is_material[own])

        self._refinements[terms] = list(
            map(scored, [*_unrivaled(order, rivals)[: self._width], *material[:1]])
        )
        if terms:  # The prediction allows for each column alone, so no segment of one can fall short of it.
            self._runners_up += map(scored, material)
        return self._refinements[terms]

    def _cost_of(self, terms: Terms, n_conditions: int) -> float:
        conditions = sum(map(self._cost_of_term, sorted(terms)))
        return self._cost + math.log(math.comb(len(self._columns), n_conditions)) + conditions

    def _cost_of_term(self, term: tuple[int, int]) -> float:
        place, run = term
        return float(self._columns[place].bins.costs[run])

    def _exact_score(self, terms: Terms) -> float:
        rows = self._inside(terms, self._left)
        inside = self._sides(rows)
        gap = self._even_gap(self._left, _without(self._left, rows))
        return (
            float(gap.evidence(inside)) - self._cost_of(terms, len(terms))
            if gap.is_material(inside)
            else -math.inf
        )

    def _inside(self, terms: Terms, rows: Array) -> Array:
        for place, run in terms:
            rows = rows[self._columns[place].meets(run, rows)]
        return rows

    def _tally(self, columns: Sequence[tuple[Array, int]], rows: Array) -> list[Array]:
        """The fields of `Sides` by side and bin, given the cells and the number of bins of some columns.

        It takes all of a person's rows to be in the bin, which errs on the safe side.
        """
        amounts = [None if own is None else own.take(rows) for own in self._summed]
        tables = []
        for cells, n_bins in columns:
            own = cells.take(rows).astype(np.intp)
            sums = [np.bincount(own, amount, n_bins * _KINDS).reshape(n_bins, 2, 2).T for amount in amounts]
            people, amount, squares = sums if len(sums) > 1 else sums * 3  # each by outcome, side and bin
            tables.append(np.array([people.sum(0), amount.sum(0), amount[1], squares.sum(0)], float))
        return tables

    def _sides(self, rows: Array) -> Sides:
        """The totals of some rows, where a person weighs by the rows that they have among these."""
        sides = Sides(*self._tally([(self._kinds, 1)], rows)[0]).total()
        if self._rows.person is None:
            return sides
        return sides._replace(squares=np.bincount(self._kinds[rows] // 2, _squares(self._rows[rows]), 2))


def _squares(rows: Rows) -> Array | None:
    """What each row adds to the sum of the squared amounts of the independent units."""
    amounts = rows.amounts
    alone = amounts if rows.weight is None else rows.weight * amounts
    if rows.person is None:
        return alone
    totals = np.bincount(rows.person, amounts)[rows.person].astype(float)
    together = totals if amounts is None else totals * amounts
    return np.where(rows.person == NO_ONE, 1 if alone is None else alone, together)


def _hefts(rows: Rows, kinds: Array) -> Array | None:
    if rows.weight is None:
        return None
    sums = (
        np.bincount(kinds, own, _KINDS).reshape(2, 2).T for own in (rows.amounts, rows.weight * rows.amounts)
    )
    return hefts_of(*sums)


def _conditions(place: int, bins: Bins) -> Array:
    """For each condition of a column: its place, the run, and a number that only rival conditions share.

    The ranges of one column are rivals, since they overlap and would fill the beam with one segment.
    """
    runs = np.arange(len(bins.runs))
    rivals = np.where(bins.runs[:, 0] < bins.n_ranges, 0, bins.runs[:, 0] + 1) + place * _MAX_BINS
    return np.transpose([np.full(len(runs), place), runs, rivals])


def _unrivaled(order: Array, rivals: Array) -> Array:
    """Those in an order that come before all their rivals."""
    unrivaled: Array = order[np.sort(np.unique(rivals[order], return_index=True)[1])]
    return unrivaled


def _without(rows: Array, some: Array) -> Array:
    """Both are in rising order."""
    return np.delete(rows, np.searchsorted(rows, some))


def _ranked(scored: Sequence[_Scored]) -> list[_Scored]:
    return sorted(scored, key=lambda own: -own.score)
