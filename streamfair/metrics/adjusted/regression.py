"""Compare groups by a regression on the controls, which needs no two people to be exactly alike."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamfair._columns.arrays import Array, factorize
from streamfair._columns.covariates import A_NUMBER
from streamfair._columns.shares import named
from streamfair._columns.values import literal_key
from streamfair.metrics.adjusted.fitting import Fit, Moments, fit_pair
from streamfair.metrics.adjusted.probable import fit_probable
from streamfair.metrics.adjusted.products import MAX_TERMS, PEOPLE, SQUARED, WEIGHTED, Kind, Term
from streamfair.metrics.contrasts import Contrast
from streamfair.metrics.sums import Sums

_APART = 3  # standard deviations between two groups' controls, past which a fit would only extrapolate
_LOST = 1e-11  # the share of a mean square under which a variance is lost in its rounding
_CONSTANT = (Term(Kind.one), Term(Kind.outcome))


class Regression:
    """One table of a `ProductSummer`.

    Attributes
    ----------
    numeric
        The places of the controls whose numbers get a slope. Any other control has a term for each value.
    lost
        Those of them whose numbers differ too little, for their size, to be told apart.
    """

    def __init__(self, sums: Sums, n_controls: int, probable: Sequence[str], kind: type[Contrast]) -> None:
        self._kind = kind
        self._values = sums.values
        self._rows, rows = factorize([key[0] for key in sums.keys])
        codes, texts = factorize([text for key in sums.keys for text in key[1:]])
        self._first, self._second = codes.reshape(-1, 2).T
        self._codes = {Term.parse(text): code for code, text in enumerate(texts)}
        self.is_too_wide = len(texts) > MAX_TERMS
        # By each group's key: its row and, if it is probable, its share.
        self._groups: dict[str | None, tuple[int, Term | None]] = {
            literal_key(named(name, group)): (row, Term(Kind.share, place))
            for row, name in enumerate(rows)
            for place, group in enumerate(probable)
        } or {literal_key(name): (row, None) for row, name in enumerate(rows)}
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
        if n_numbers <= sum(self._total(code, code, PEOPLE) for code in codes):
            self._terms += codes
            return
        self.numeric.append(place)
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
        for place, term in enumerate(terms):
            if term in self._centers:
                is_number = terms.index(Term(Kind.level, term.place, A_NUMBER))
                matrices[:, place] -= self._centers[term] * matrices[:, is_number]
                matrices[:, :, place] -= self._centers[term] * matrices[:, :, is_number]
        return matrices

    def fit(self, group: str, other: str, curved: bool = True, control: int | None = None) -> Fit | None:
        """With all controls or with one, whose numbers may have a curve. None if a group is not there."""
        if not {literal_key(group), literal_key(other)} <= self._groups.keys():
            return None
        controls = [own for own in self._terms if control in (None, own.place)]
        terms = [*_CONSTANT, *(term for term in controls if curved or term.kind != Kind.bend)]
        (row, share), (other_row, other_share) = (self._groups[literal_key(name)] for name in (group, other))
        if share and other_share:
            return self._fit_probable(terms, (row, share), (other_row, other_share))
        own, theirs = (self._matrices(own_row, terms) for own_row in (row, other_row))
        if min(own[PEOPLE, 0, 0], theirs[PEOPLE, 0, 0]) <= 0:
            return None
        sides = (Moments(side[PEOPLE, 0, :1], side[[WEIGHTED]], side[[SQUARED]]) for side in (own, theirs))
        fit = fit_pair(next(sides), next(sides), self._kind)
        if fit.contrast is None or (self.numeric and fit.separation >= _APART):
            return replace(fit, contrast=None, unmatched=fit.n)
        people = own[PEOPLE, 0], theirs[PEOPLE, 0]
        return replace(fit, unmatched=(_unmatched(terms, *people), _unmatched(terms, *people[::-1])))

    def _fit_probable(self, terms: list[Term], own: tuple[int, Term], other: tuple[int, Term]) -> Fit | None:
        """Pool the one or two rows that the groups lie in. Each row's shares are variables of their own."""
        shares = sorted(term for term in self._codes if term.kind == Kind.share)
        members = [(row, share) for row in dict.fromkeys([own[0], other[0]]) for share in shares]
        if own not in members or other not in members:
            return None
        pooled = np.zeros((self._values.shape[1], *[len(terms) + len(members)] * 2))
        for start in range(0, len(members), len(shares)):
            places = np.r_[: len(terms), len(terms) + start + np.arange(len(shares))]
            pooled[:, places[:, None], places] += self._matrices(members[start][0], [*terms, *shares])
        pair = len(terms) + members.index(own), len(terms) + members.index(other)
        return fit_probable(pooled, len(terms), pair, self._kind)


def _unmatched(terms: Sequence[Term], people: Array, other_people: Array) -> float:
    """The people with a value that no one in the other group has, in the control where they are the most."""
    counts: dict[tuple[Kind, int], float] = {}
    for term, n, other_n in zip(terms, people.tolist(), other_people.tolist(), strict=True):
        if term.kind in (Kind.level, Kind.code) and other_n <= 0:
            counts[term.kind, term.place] = counts.get((term.kind, term.place), 0) + n
    return max(counts.values(), default=0)
