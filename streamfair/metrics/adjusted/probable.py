"""Least squares of an outcome on the shares in probable groups and on controls.

The group's mean is its estimate from the shares alone. The other group's is that less the adjusted gap: what
people like the group's get in the other group.
"""

from collections.abc import Callable, Mapping, Sequence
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
        return _fit_probable(rows, n_shares, (own, other), kind)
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


def _residual(gram: Array, sizes: Array, target: int, others: Array) -> Array:
    """The coefficients of what some variables leave unexplained of another."""
    form = np.zeros(len(gram))
    form[others] = -solve(gram[np.ix_(others, others)], sizes[others], gram[others, target, None])[:, 0]
    form[target] = 1
    return form


def _fit_probable(
    rows: Sequence[Moments], n_shares: int, pair: tuple[Member, Member], kind: type[Contrast]
) -> Fit | None:
    """`rows` has the row of the first of `pair`, and then the other's if it differs. Shares come last."""
    people, weighted, squared = _pooled(rows, n_shares)
    total = weighted.sum(0)
    sizes = total.diagonal()
    shares = np.arange(len(total) - len(rows) * n_shares, len(total))
    group = int(shares[pair[0].share])
    other = int(shares[-n_shares:][pair[1].share])
    means = weighted[:, ONE] / weighted[:, ONE, [ONE]]
    n = float(people @ means[:, group]), float(people @ means[:, other])
    if min(n) <= _LEAST_PEOPLE:
        return None
    within = total - (means.T * weighted[:, ONE, ONE]) @ means
    terms = np.arange(OUTCOME + 1, shares[0])
    rest = np.setdiff1d(shares, [group, other])
    alone = _residual(total, sizes, group, np.append(rest, other))
    raw = _residual(total, sizes, group, np.append(rest, ONE)) @ total[group]
    adjusted = _residual(within, sizes, group, np.append(rest, terms))
    spare = max(people.sum() - len(people) - len(terms), 1) / people.sum()
    separation = _separation(total, group, _residual(within, sizes, group, terms) @ within[group] / spare)
    if adjusted @ within[group] <= _LEFT * max(raw, _LEAST_PEOPLE * sizes[group]):
        return Fit(None, separation, n, n)

    def by_stratum(form: Array) -> Array:
        """A function of the variables, less its mean in each stratum."""
        forms = np.tile(form, (len(people), 1))
        forms[:, ONE] = -means @ form
        return forms

    own = np.tile(alone / (alone @ total[group]), (len(people), 1))
    forms = np.array([own, own - by_stratum(adjusted) / (adjusted @ within[group])])
    mean, other_mean = np.einsum("fsv,sv->f", forms, weighted[:, OUTCOME])
    noise = np.einsum("fsv,gsv->fg", forms, (squared @ forms[..., None])[..., 0])
    residual = by_stratum(_residual(within, sizes, OUTCOME, np.append(terms, shares)))
    spread = residual_squares(residual, squared).sum() / squared[:, ONE, ONE].sum() / spare
    if kind is RateContrast:  # A group whose rate is nearer to a half than everyone's varies more.
        rate = total[ONE, OUTCOME] / total[ONE, ONE]
        spread *= max(mean * (1 - mean) / (rate * (1 - rate) or 1), 1)
    # A blend is itself an estimate, whose error scales the gap. This bounds what that adds.
    spread += (mean - other_mean) ** 2 * max(member.blend.missing if member.blend else 0 for member in pair)
    (variance, covariance), (_, other_variance) = spread * noise
    size, other_size = 1 / noise.diagonal()
    is_alone = people <= 1
    unmatched = float(means[is_alone, group].sum()), float(means[is_alone, other].sum())
    contrast = kind(mean, other_mean, variance, other_variance, covariance, size, other_size)
    return Fit(contrast, separation, n, unmatched)


def _separation(total: Array, group: int, unexplained: float) -> float:
    """How many standard deviations the controls set the group apart from everyone else."""
    share = total[ONE, group] / total[ONE, ONE]
    explained = max((total[group, group] - unexplained) / total[ONE, ONE] - share**2, 0)
    spread = share * (1 - share)
    return float(np.sqrt(explained / max(spread * (spread - explained), _LEAST_PEOPLE**2)))
