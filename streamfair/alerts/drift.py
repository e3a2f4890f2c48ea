"""The test that a gap has moved, whether or not it is inside its limit.

Each group is compared with one anchor: the reference, or a large group. The two are weighted alike within
each look (Mantel and Haenszel 1959), so base rates and group shares may drift without moving the gap. After
every period, the gap before each mark is compared with the gap since, and all of those comparisons share the
period's part of the budget.
"""

from statistics import NormalDist

import msgspec
import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts.looks import Marks, pad
from streamfair.alerts.records import Drift, Moment, Subject, Transition
from streamfair.state import State

PERIOD = 10_000  # events, and at least _LOOKS looks
_LOOKS = 8
HOLD = 50_000  # events for which a drift stays listed
# The sums of a group: the weights, the weighted rates of it and of the anchor, and their weighted variances.
_WEIGHT, _RATES, _VARIANCES = slice(0, 1), slice(1, 3), slice(3, 5)


class DriftTest:
    """Finds the groups of one attribute whose gap has moved. The arguments are those of `BreachTest`."""

    def __init__(self, chance: float, horizon: int) -> None:
        self.firing: dict[int, Drift] = {}
        self._chance, self._horizon = chance, horizon
        self._waiting = np.zeros((0, 0, 2))
        self._anchor = -1
        self._marks = Marks(5)

    def weigh(self, subject: Subject, counts: Array, places: Array) -> list[Transition]:
        counts = np.concatenate([pad(self._waiting, counts.shape[1]), counts])
        events = np.concatenate([[0], counts[..., 1].sum(1).cumsum()])
        transitions, start = [], 0
        while (end := max(int(events.searchsorted(events[start] + PERIOD)), start + _LOOKS)) <= len(counts):
            place = places[end - 1 - len(counts)]
            at = Moment.at(place)
            for group in [
                group for group, drift in self.firing.items() if at.event - drift.raised.event >= HOLD
            ]:
                transitions.append(Transition("resolved", at, self.firing.pop(group)))
            self._add(subject, counts[start:end], place)
            for group, drift in self._scan(subject, events[end] - events[start]).items():
                if group in self.firing:
                    transitions.append(Transition("resolved", at, self.firing[group]))
                self.firing[group] = drift
                transitions.append(Transition("firing", at, drift))
            start = end
        self._waiting = counts[start:].copy()
        return transitions

    def _add(self, subject: Subject, counts: Array, place: Array) -> None:
        sizes, anchor = counts[..., 1].sum(0), subject.reference
        if anchor is None:
            keep = self._anchor >= 0 and 4 * sizes[self._anchor] >= sizes.max()
            anchor = self._anchor if keep else int(sizes.argmax())
        if anchor != self._anchor:
            self._anchor, self._marks.totals[:] = anchor, 0
        pair = np.empty((2, *counts.shape))
        pair[0], pair[1] = counts, counts[:, [anchor]] * (anchor >= 0)
        hits, n = pair[..., 0], np.maximum(pair[..., 1], 1)
        weight = pair[0, ..., 1] * pair[1, ..., 1] / (n[0] + n[1])
        weight[:, anchor] = 0
        sums = np.concatenate([weight[None], weight * hits / n, weight**2 / n]).cumsum(1)[:, -1]
        self._marks.add(sums.T[None], place[None])

    def _scan(self, subject: Subject, events: float) -> dict[int, Drift]:
        marks = self._marks
        sums = np.stack([marks.totals, marks.totals[-1] - marks.totals])  # before and since each mark
        weight = sums[..., _WEIGHT] + 1e-9
        rate, n = np.minimum(sums[..., _RATES] / weight, 1), weight**2 / (sums[..., _VARIANCES] + 1e-9)
        enough = n.min((0, 3)) >= subject.min_size
        if not enough.any():
            return {}
        chance = self._chance * min(events / self._horizon, 1) / np.count_nonzero(enough)
        z = -NormalDist().inv_cdf(chance / 2)
        # The second term covers the skew of rare outcomes, which the normal tail understates.
        radius = z * np.sqrt(rate * (1 - rate) / n) + z**2 / 2 / n
        if subject.rule.ratio is None:
            move = rate[1, ..., 0] - rate[1, ..., 1] - rate[0, ..., 0] + rate[0, ..., 1]
        else:  # Cross products, which stay defined at a rate of zero.
            move = rate[1, ..., 0] * rate[0, ..., 1] - rate[0, ..., 0] * rate[1, ..., 1]
            radius *= rate[::-1, ..., ::-1]
        score = enough * np.abs(move) / np.sqrt((radius**2).sum((0, 3)) + 1e-18)
        found = {}
        for group in np.flatnonzero(score.max(0) > 1).tolist():
            mark = score[:, group].argmax()
            before, since = np.stack([rate * n, n], -1)[:, mark, group]
            fields = subject.fields(group, self._anchor, since[0], since[1], marks.places[[mark, -1]])
            found[group] = Drift(**fields, before=subject.gap(before[0], before[1])[0])
            marks.totals[:, group] = 0  # The next move is measured from here.
        return found

    def state(self) -> State:
        firing = msgspec.to_builtins(self.firing)
        return {
            "waiting": self._waiting,
            "anchor": self._anchor,
            "marks": self._marks.state(),
            "firing": firing,
        }

    def restore(self, state: State) -> None:
        self._waiting, self._anchor = state["waiting"], state["anchor"]
        self.firing = msgspec.convert(state["firing"], dict[int, Drift])
        self._marks.restore(state["marks"])
