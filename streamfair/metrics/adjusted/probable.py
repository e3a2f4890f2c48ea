"""Least squares of an outcome on the shares in probable groups and on controls.

The two adjusted means are what the fit predicts in each group, for the people on whom the gap rests. That is
right if the controls say no more about a person's group than the shares do. If they say more, they take up a
part of the gap, and the sums cannot show which is the case. So the contrast says how much larger it could be.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.shares import named
from streamfair._columns.values import literal_key
from streamfair.metrics.adjusted.fitting import ONE, OUTCOME, Fit, Moments, residual_squares, solve
from streamfair.metrics.adjusted.sampling import fit_sampled
from streamfair.metrics.adjusted.tables import Blends
from streamfair.metrics.contrasts import Contrast, RateContrast
from streamfair.metrics.shares import Blend

_LEFT = 0.05  # the part of what the shares say about a gap that the controls must leave
_LEAST_PEOPLE = 1e-6
_SINGULAR = 1e-7  # the part of a share's squares that must be left for it to have an effect
_MARGIN = 1.2  # on the part that they take, which is worked out only roughly
_LEAST_KEPT = 0.5  # the part of a true gap that the controls are taken to leave, at the least


class Member(NamedTuple):
    """Where a group is in a table: its row and, if it is probable, which of the row's shares is its own."""

    row: int
    share: int = 0
    blend: Blend | None = None


def find_members(rows: Sequence[str], probable: Sequence[str], blends: Blends) -> dict[str | None, Member]:
    """By the key of each group that some rows stand for."""
    if not probable:
        return {literal_key(name): Member(row) for row, name in enumerate(rows)}
    return {
        literal_key(named(name, group)): Member(row, share, blends.get(literal_key(name)))
        for row, name in enumerate(rows)
        for share, group in enumerate(probable)
    }


def fit_members(
    members: Mapping[str | None, Member],
    names: tuple[str, str],
    moments_of: Callable[[int], Moments],
    n_shares: int,
    kind: type[Contrast],
    fit_known: Callable[[Moments, Moments, type[Contrast]], Fit] = fit_sampled,
) -> Fit | None:
    """Compare two groups, known or probable, given each row's moments. None if either has no people."""
    own, other = (members.get(literal_key(name)) for name in names)
    if own is None or other is None:
        return None
    blends = {member.row: member.blend for member in (own, other)}
    rows = [_blended(moments_of(row), blend) for row, blend in blends.items()]
    if not all(row.people.sum() > 0 for row in rows):
        return None
    if n_shares:
        missing = max(blend.missing if blend else 0 for blend in blends.values())
        return _fit_probable(_Pool(rows, n_shares, (own, other)), missing, kind)
    return fit_known(rows[0], rows[1], kind)


def _blended(moments: Moments, blend: Blend | None) -> Moments:
    """The moments that the shares would have given, had they been recalibrated."""
    if blend is None:
        return moments
    change = np.eye(moments.weighted.shape[-1])
    change[-len(blend.matrix) :, -len(blend.matrix) :] = blend.matrix
    return moments._replace(
        weighted=change.T @ moments.weighted @ change, squared=change.T @ moments.squared @ change
    )


def _pooled(rows: Sequence[Moments], n_shares: int) -> Moments:
    """Some rows together, each of whose shares stay variables of their own."""
    n_strata, n_variables, _ = rows[0].weighted.shape
    n_common = n_variables - n_shares
    matrices = np.zeros((2, n_strata, *[n_common + len(rows) * n_shares] * 2))
    for number, row in enumerate(rows):
        places = np.r_[:n_common, n_common + number * n_shares + np.arange(n_shares)]
        matrices[..., places[:, None], places] += [row.weighted, row.squared]
    people = np.sum([row.people for row in rows], axis=0)
    return Moments(people[people > 0], *matrices[:, people > 0])


class _Pool:
    """Some rows together, and two probable groups in them. A *form* is a linear function's coefficients.

    `rows` has the row of the first of `pair`, and then the other's if it differs. Shares come last.
    """

    def __init__(self, rows: Sequence[Moments], n_shares: int, pair: tuple[Member, Member]) -> None:
        self.people, self.weighted, self.squared = _pooled(rows, n_shares)
        self.total = self.weighted.sum(0)
        self.shares = np.arange(len(self.total) - len(rows) * n_shares, len(self.total))
        self.pair = np.array([self.shares[pair[0].share], self.shares[-n_shares:][pair[1].share]])
        self.rest = np.setdiff1d(self.shares, self.pair)
        self.terms = np.arange(OUTCOME + 1, self.shares[0])
        self.means = self.weighted[:, ONE] / self.weighted[:, ONE, [ONE]]
        self.within = self.total - (self.means.T * self.weighted[:, ONE, ONE]) @ self.means

    def residuals(self, gram: Array, targets: Array, others: Array) -> Array:
        """For each target, the form of what some other variables leave unexplained of it."""
        forms = np.eye(len(gram))[targets]
        sizes = self.total.diagonal()[others]
        forms[:, others] = -solve(gram[np.ix_(others, others)], sizes, gram[np.ix_(others, targets)]).T
        return forms

    @cached_property
    def left(self) -> Array:
        """The forms of what the controls leave of the shares: the pair's, and then the rest."""
        return self.residuals(self.within, np.append(self.pair, self.rest), self.terms)

    def by_stratum(self, form: Array) -> Array:
        """A form less its mean in each stratum."""
        forms = np.tile(form, (len(self.people), 1))
        forms[:, ONE] = -self.means @ form
        return forms

    def likes(self, sharpness: float = 1) -> Array:
        """By stratum, the form of how much a person counts, which is most where both groups occur.

        For the shares `g` and `o` that the controls predict, that is `g * o / (g + o)`, made linear in each
        stratum. `sharpness` multiplies how far the predictions are from everyone's shares.
        """
        overall = self.total[ONE, self.pair] / self.total[ONE, ONE]
        predicted = np.eye(len(self.total))[self.pair, None] - [*map(self.by_stratum, self.left[:2])]
        predicted *= sharpness
        predicted[..., ONE] += (1 - sharpness) * overall[:, None]
        shares = np.maximum((predicted * self.means).sum(-1), 0)
        slopes = (shares[::-1] / np.maximum(shares.sum(0), _LEAST_PEOPLE)) ** 2
        is_used = (self.people > 1) & shares.all(0)
        likes: Array = (slopes[..., None] * predicted).sum(0) * is_used[:, None]
        return likes / ((likes * self.weighted[:, ONE]).sum() or np.inf)

    def in_other_group(self, likes: Array) -> Array:
        """The forms of some people's mean outcome, less what their shares in all other groups add to it."""
        places = np.append(self.pair[0], self.rest)
        scales = np.sqrt(np.maximum(self.total.diagonal()[places], _LEAST_PEOPLE))
        held = np.einsum("sv,svw->w", likes, self.weighted)[places] / scales
        left = np.delete(self.left, 1, axis=0) / scales[:, None]
        inverse = np.linalg.pinv(left @ self.within @ left.T, _SINGULAR, hermitian=True)
        forms: Array = likes - self.by_stratum(held @ inverse @ left)
        return forms

    def mean(self, forms: Array) -> Array:
        mean: Array = (forms * self.weighted[:, OUTCOME]).sum()
        return mean


def _fit_probable(pool: _Pool, missing: float, kind: type[Contrast]) -> Fit | None:
    """`missing` is the share of the decisions that a blend makes up for."""
    people, total, within = pool.people, pool.total, pool.within
    group, other = pool.pair
    n = float(people @ pool.means[:, group]), float(people @ pool.means[:, other])
    if min(n) <= _LEAST_PEOPLE:
        return None
    raw = pool.residuals(total, pool.pair[:1], np.append(pool.rest, ONE))[0] @ total[group]
    [adjusted] = pool.residuals(within, pool.pair[:1], np.append(pool.rest, pool.terms))
    information = adjusted @ within[group]
    spare = max(people.sum() - len(people) - len(pool.terms), 1) / people.sum()
    separation = _separation(total, group, pool.left[0] @ within[group] / spare)
    likes = pool.likes()
    if information <= _LEFT * max(raw, _LEAST_PEOPLE * total[group, group]) or not likes.any():
        return Fit(None, separation, n, n)

    as_other = pool.in_other_group(likes)
    forms = np.array([as_other + pool.by_stratum(adjusted) / information, as_other])
    mean, other_mean = map(pool.mean, forms)
    noise = np.einsum("fsv,gsv->fg", forms, (pool.squared @ forms[..., None])[..., 0])
    [residual] = pool.residuals(within, np.array([OUTCOME]), np.append(pool.terms, pool.shares))
    squares = residual_squares(pool.by_stratum(residual), pool.squared).sum()
    spread = squares / pool.squared[:, ONE, ONE].sum() / spare
    if kind is RateContrast:  # A group whose rate is nearer to a half than everyone's varies more.
        rate = total[ONE, OUTCOME] / total[ONE, ONE]
        spread *= max(mean * (1 - mean) / (rate * (1 - rate) or 1), 1)
    # A blend is itself an estimate, whose error scales the gap. This bounds what that adds.
    spread += (mean - other_mean) ** 2 * missing
    (variance, covariance), (_, other_variance) = spread * noise
    size, other_size = 1 / noise.diagonal()
    stretch = _stretch(pool, raw, information / spare, other_mean if kind is RateContrast else None)
    contrast = kind(mean, other_mean, variance, other_variance, covariance, size, other_size, stretch)
    alone, other_alone = pool.means[people <= 1][:, pool.pair].sum(0).tolist()
    return Fit(contrast, separation, n, (alone, other_alone))


def _stretch(pool: _Pool, raw: float, information: float, other_rate: Array | None) -> float:
    """By what factor the gap would be too small, if the controls followed the true group alone.

    `raw` and `information` are the scatter of the group's share without the controls and with them. The
    controls would then predict membership more sharply than the share, by the ratio of the two scatters.
    """
    weights = pool.total[ONE, pool.pair]
    sharpness = weights.prod() / weights.sum() / raw
    kept = min((raw - (raw - information) * sharpness) / information, 1)
    if other_rate is not None and 0 < other_rate < 1 and (likes := pool.likes(sharpness)).any():
        # The gap would then rest on other people, and a ratio sets it against their rate.
        rate = pool.mean(pool.in_other_group(likes))
        kept *= max(min(rate / other_rate, (1 - rate) / (1 - other_rate)), 0)
    return float(1 / max(1 - _MARGIN * (1 - kept), _LEAST_KEPT))


def _separation(total: Array, group: int, unexplained: float) -> float:
    """How many standard deviations the controls set the group apart from everyone else."""
    share = total[ONE, group] / total[ONE, ONE]
    explained = max((total[group, group] - unexplained) / total[ONE, ONE] - share**2, 0)
    spread = share * (1 - share)
    return float(np.sqrt(explained / max(spread * (spread - explained), _LEAST_PEOPLE**2)))
