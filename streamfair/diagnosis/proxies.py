"""Which features give the group away."""

from collections.abc import Sequence

import numpy as np
from scipy.special import entr

from streamfair._columns.arrays import Array
from streamfair.diagnosis.features import Feature
from streamfair.diagnosis.figures import Proxy

_MIN_STRENGTH = 0.01


def find_proxies(features: Sequence[Feature], groups: Array, names: Sequence[str]) -> list[Proxy]:
    """The features that tell most about the group, strongest first.

    A feature's strength is its mutual information with the group, as a share of the group's entropy.
    """
    n = len(groups)
    shares = np.bincount(groups) / n
    entropy = entr(shares).sum()
    found = []
    for feature in features:
        tally = feature.tally(groups, len(names))
        information = entropy + entr(tally.sum(1) / n).sum() - entr(tally / n).sum()
        chance = (np.count_nonzero(tally.sum(1)) - 1) * (len(names) - 1) / (2 * n)  # Miller and Madow
        strength = (information - chance) / entropy
        if strength < max(_MIN_STRENGTH, 2 * chance / entropy):
            continue
        inside = feature.within(tally)
        size = inside.sum(1, keepdims=True)
        excess = (inside - size * shares) / np.sqrt(np.maximum(size * (n - size), 1) * shares * (1 - shares))
        condition, group = np.unravel_index(excess.argmax(), excess.shape)
        found.append(
            Proxy(
                feature=feature.name,
                strength=strength,
                condition=feature.describe(*feature.conditions()[condition]),
                group=names[group],
                share=inside[condition, group] / size[condition, 0],
                share_overall=float(shares[group]),
            )
        )
    return sorted(found, key=lambda proxy: -proxy.strength)
