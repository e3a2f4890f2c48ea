"""Compare groups by a regression on the controls, which needs no two people to be exactly alike."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from streamfair._columns.arrays import Array, factorize
from streamfair._columns.covariates import A_NUMBER
from streamfair.metrics.adjusted.fitting import ONE, Fit, Moments, without_like
from streamfair.metrics.adjusted.joint import jointly
from streamfair.metrics.adjusted.partitions import (
    Refit,
    corrected,
    doubted,
    followed,
    overlaps,
    within_strata,
)
from streamfair.metrics.adjusted.powers import Powers
from streamfair.metrics.adjusted.probable import find_members, fit_members
from streamfair.metrics.adjusted.products import MAX_TERMS, PEOPLE, SQUARED, WEIGHTED, Kind, Term
from streamfair.metrics.adjusted.steps import Partition, Partitions
from streamfair.metrics.adjusted.tables import Blends
from streamfair.metrics.contrasts import Contrast
from streamfair.metrics.sums import Sums

_LOST = 1e-11  # the share of a mean square under which a variance is lost in its rounding
_MOST_SUMS = 5_000_000  # in the moments of one group by stratum
_CONSTANT = (Term(Kind.one), Term(Kind.outcome))


class Regression:
    """One table of a `ProductSummer`, and the partitions that correct it.

    Attributes
    ----------
    numeric
        The places of the controls whose numbers get a slope. Any other control has a term for each value.
    lost
        Those of them whose numbers differ too little, for their size, to be told apart.
    """

    def __init__(
        self,
        sums: Sums,
        partitions: Partitions,
        powers: Powers | None,
        n_controls: int,
        probable: Sequence[str],
        blends: Blends,
        kind: type[Contrast],
    ) -> None:
        self._partitions = partitions
        self._powers = powers
        self._kind = kind
        self._values = sums.values
        self._rows, self._names = factorize([key[0] for key in sums.keys])
        codes, texts = factorize([text for key in sums.keys for text in key[1:]])
        self._first, self._second = codes.reshape(-1, 2).T
        self._codes = {Term.parse(text): code for code, text in enumerate(texts)}
        self.is_too_wide = len(texts) > MAX_TERMS
        self._members = find_members(self._names, probable, blends)
        self._shares = [Term(Kind.share, place) for place in range(len(probable))]
        self.numeric: list[int] = []
        self.lost: list[int] = []
        self.has_huge_offsets = False
        self._terms: list[Term] = []
        self._centers: dict[Term, float] = {}
        for place in range(n_controls):
            self._choose_terms(place)

    def _total(self, first: Term, second: Term, column: int = WEIGHTED) -> float:
        """The sum of a product over everyone."""
        a, b = (self._codes.get(term, -1) for term in (first, second))
        cells = ((self._first == a) & (self._second == b)) | ((self._first == b) & (self._second == a))
        return float(self._values[cells, column].sum())

    def _choose_terms(self, place: int) -> None:
        own = sorted(term for term in self._codes if term.place == place)
        self._terms += [term for term in own if term.kind == Kind.level]
        is_number = Term(Kind.level, place, A_NUMBER)
        codes = [term for term in own if term.kind == Kind.code]
        n_numbers = self._total(is_number, is_number, PEOPLE)
        self._terms += codes
        if n_numbers > sum(self._total(code, code, PEOPLE) for code in codes):
            self.numeric.append(place)
            self._choose_slopes(place)

    def _choose_slopes(self, place: int) -> None:
        is_number = Term(Kind.level, place, A_NUMBER)
        line, bend, remainder = (Term(kind, place) for kind in (Kind.line, Kind.bend, Kind.remainder))
        weight = self._total(is_number, is_number)
        variances = {}
        for term in (line, bend, remainder):
            center = self._centers[term] = self._total(term, is_number) / weight
            square = self._total(term, term) / weight
            variances[term] = square - center**2 if square - center**2 > _LOST * square else 0
        if variances[line]:
            self._terms += [term for term in (line, bend) if variances[term]]
            return
        self.has_huge_offsets |= remainder in self._codes
        if 0 < variances[remainder] < 2 * _LOST * self._centers[line] ** 2:  # So all lead alike.
            self._terms.append(remainder)
        elif self._total(remainder, remainder):
            self.lost.append(place)

    def _matrices(self, row: int, terms: Sequence[Term]) -> Array:
        """By column of the table, the sums of the products of some terms, with numbers less their means."""
        places = np.full(len(self._codes) + 1, -1)
        places[[self._codes.get(term, -1) for term in terms]] = np.arange(len(terms))
        first = places[self._first]
        second = places[self._second]
        cells = (self._rows == row) & (first >= 0) & (second >= 0)
        matrices = np.zeros((self._values.shape[1], len(terms), len(terms)))
        matrices[:, first[cells], second[cells]] = self._values[cells].T
        matrices[:, second[cells], first[cells]] = self._values[cells].T
        return self._centered(self._centered(matrices, terms).swapaxes(1, 2), terms)

    def _centered(self, sums: Array, terms: Sequence[Term]) -> Array:
        """Sums by term along the last axis, changed in place to those of the numbers less their means."""
        for place, term in enumerate(terms):
            if term in self._centers:
                is_number = terms.index(Term(Kind.level, term.place, A_NUMBER))
                sums[..., place] -= self._centers[term] * sums[..., is_number]
        return sums

    def fit(self, group: str, other: str, curved: bool = True, control: int | None = None) -> Fit | None:
        """With all controls or with one, whose numbers may have a curve. None if a group is not there."""
        terms = self._terms_for(control, curved)
        fit, matrices = self._plain_fit((group, other), terms)
        if fit is None or fit.contrast is None:
            return fit
        if not self._shares:
            if self.numeric and fit.are_apart:
                return replace(fit, contrast=None, unmatched=fit.n)
            people = [own[PEOPLE, ONE] for own in matrices.values()]
            unmatched = self._unmatched(terms, *people), self._unmatched(terms, *reversed(people))
            fit = replace(fit, unmatched=unmatched)
        if not curved:
            return fit
        refits = [self._refit((group, other), terms, matrices, own) for own in self._usable(control, terms)]
        return self._refined(fit, (group, other), refits) if control is None else corrected(fit, refits)

    def _refined(self, fit: Fit, pair: tuple[str, str], refits: Sequence[Refit]) -> Fit:
        """The fit on all controls, with what their curves add, alone and together."""
        moved = corrected(fit, refits)
        if self._powers:
            moved = jointly(moved, self._powers, pair, self.numeric, followed(fit, refits))
        elif len(self.numeric) > 1:
            return replace(moved, unfollowed=math.inf)
        return self._checked(moved, pair, [own.control for own in refits])

    def _plain_fit(self, pair: tuple[str, str], terms: Sequence[Term]) -> tuple[Fit | None, dict[int, Array]]:
        """The fit, and by row the matrices that it came from."""
        matrices: dict[int, Array] = {}

        def moments_of(row: int) -> Moments:
            own = matrices[row] = self._matrices(row, terms)
            return Moments(own[PEOPLE, ONE, [ONE]], own[[WEIGHTED]], own[[SQUARED]])

        return fit_members(self._members, pair, moments_of, len(self._shares), self._kind), matrices

    def _checked(self, fit: Fit, pair: tuple[str, str], refitted: Sequence[int | None]) -> Fit:
        """Where the categories are too many for a quantity's bands, try the bands without them."""
        if self._partitions.bands is None:
            return replace(fit, unfollowed=math.inf) if self.numeric else fit
        left = [own for own in self._partitions.bands if own.control in {*self.numeric} - {*refitted}]
        if not left:
            return fit
        terms = [term for term in self._terms_for(None, curved=True) if term in left[0].wide_terms]
        narrow, matrices = self._plain_fit(pair, terms)
        assert narrow is not None
        return doubted(fit, narrow, [self._refit(pair, terms, matrices, own) for own in left])

    def _refit(
        self,
        pair: tuple[str, str],
        terms: Sequence[Term],
        matrices: Mapping[int, Array],
        partition: Partition,
    ) -> Refit:
        moments = {
            row: within_strata(own, self._centered(partition.sums(self._names[row], terms), terms))
            for row, own in matrices.items()
        }
        fit = fit_members(self._members, pair, moments.__getitem__, len(self._shares), self._kind)
        assert fit is not None
        return Refit(fit, partition.control, overlaps(list(moments.values()), terms))

    def _terms_for(self, control: int | None, curved: bool) -> list[Term]:
        controls = [own for own in self._terms if control in (None, own.place)]
        return [*_CONSTANT, *(own for own in controls if curved or not self._curves(own)), *self._shares]

    def _curves(self, term: Term) -> bool:
        return term.place in self.numeric and term.kind in (Kind.bend, Kind.code)

    def _usable(self, control: int | None, terms: Sequence[Term]) -> list[Partition]:
        combinations, bands, bands_have_levels = self._partitions
        curves = [own for own in bands or () if bands_have_levels and own.control in self.numeric]
        wanted = [own for own in (*curves, *combinations) if control in (None, own.control)]
        return [own for own in wanted if own.n_strata * len(terms) ** 2 <= _MOST_SUMS]

    def _unmatched(self, terms: Sequence[Term], people: Array, other_people: Array) -> float:
        """The people whose value the other group lacks, in the control where they are the most."""
        counts: dict[tuple[Kind, int], float] = {}
        alone = without_like(people, other_people, people[ONE] / other_people[ONE])
        for term, n in zip(terms, alone.tolist(), strict=True):
            if term.kind in (Kind.level, Kind.code) and not self._curves(term):
                counts[term.kind, term.place] = counts.get((term.kind, term.place), 0) + n
        return max(counts.values(), default=0)
