"""FairOD on a stream."""

import math
from typing import Any

import numpy as np
from river import base

from streamfair._columns.arrays import Array
from streamfair.anomaly import autoencoder, inputs, losses
from streamfair.anomaly.inputs import BLOCK
from streamfair.base.blockwise import Blockwise
from streamfair.base.compiled import check_choice, check_range
from streamfair.base.encoding import MAX_GROUPS, Features
from streamfair.base.jit import jit
from streamfair.base.learner import batch

BASE, FAIR = 0, 1
# A ledger's rows, by group: events in a block, surplus of flags (recent, and summed), and the two together.
SIZE, RECENT, SUMMED, PRESSURE = range(4)
# The threshold rests on 8 blocks of scores, or on enough to hold 20 flags. More would lag behind the network.
_RECENT_BLOCKS, _RECENT_FLAGS = 8, 20
_FADE = 0.2
_STEP = 0.4
_MAX_PRESSURE = 15.0  # where parity cannot be had without the group, stop pushing
_PRIOR_SIZE = 16  # so that one flag does not swing a tiny group's pressure


@jit
def _account(ledger: Array, n: int, groups: Array, scores: Array, threshold: float, flag_rate: float) -> None:
    """Raise the pressure on those of the `n` groups that got more than their share of a block's flags."""
    counts, flags = np.zeros(n), np.zeros(n)
    for i in range(len(groups)):
        if groups[i] >= 0:
            counts[groups[i]] += 1
            flags[groups[i]] += scores[i] > threshold
    rate = flags.sum() / max(counts.sum(), 1)
    for g in range(n):
        ledger[SIZE, g] += _FADE * (counts[g] - ledger[SIZE, g])
        surplus = (flags[g] - counts[g] * rate) / (flag_rate * (ledger[SIZE, g] + _PRIOR_SIZE))
        ledger[RECENT, g] += _FADE * (surplus - ledger[RECENT, g])
        ledger[SUMMED, g] = min(max(ledger[SUMMED, g] + _STEP * surplus, -_MAX_PRESSURE), _MAX_PRESSURE)
        ledger[PRESSURE, g] = ledger[RECENT, g] + ledger[SUMMED, g]


class FairOD(Blockwise, base.AnomalyDetector):
    """An autoencoder that scores outliers, trained to flag every group at the same rate.

    Two networks learn side by side, one step every 256 events. The base network only reconstructs. The
    fair one, which gives the scores, also has a statistical-parity loss, and a group-fidelity loss that
    keeps the base network's ranking within each group. The group is used in training only: one score and
    one threshold serve everyone. Nothing is flagged before the first step.

    The paper's parity loss equalizes mean scores, which leaves the tails unequal. Here it acts on a smooth
    flag, and its weight for each group grows until the flag rates meet. The networks also denoise, so that
    they cannot learn to copy their input.

    Parameters
    ----------
    flag_rate
        The share of recent events that `classify` flags.
    fairness
        `"demographic_parity"`, or None for the base detector alone.
    seed
        Sets the first weights and the noise.

    Examples
    --------
    >>> from streamfair import anomaly
    >>> detector, flags = anomaly.FairOD(), {"a": [], "b": []}
    >>> for x, _, extra in anomaly.Synth2(n_samples=40_000, seed=1):
    ...     flags[extra["group"]].append(detector.classify(detector.score_one(x)))
    ...     detector.learn_one(x, group=extra["group"])
    >>> [f"{np.mean(own[len(own) // 2 :]):.0%}" for own in flags.values()]
    ['5%', '5%']

    References
    ----------
    Shekhar, Shah and Akoglu. FairOD: fairness-aware outlier detection. AIES 2021.
    """

    uses_group_to_decide = False

    def __init__(
        self, flag_rate: float = 0.05, fairness: str | None = "demographic_parity", seed: int = 0
    ) -> None:
        check_range("flag_rate", flag_rate, 0.001, 0.5)
        check_choice("fairness", fairness, ("demographic_parity", None))
        self.flag_rate = flag_rate
        self.fairness = fairness
        self.seed = seed
        super().__init__(
            BLOCK,
            **self._blank([]),
            recent=np.zeros((max(_RECENT_BLOCKS, math.ceil(_RECENT_FLAGS / flag_rate / BLOCK)), BLOCK)),
            threshold=np.array(np.inf),
            ledger=np.zeros((4, MAX_GROUPS)),
        )

    @property
    def threshold(self) -> float:
        """The score above which an event is flagged."""
        return float(self._arrays["threshold"])

    def score_one(self, x: Features) -> float:
        """The reconstruction error. Higher is more unusual."""
        self._encoder.fill(x)
        return float(self._scores(self._encoder.row, 0, 1)[0])

    def classify(self, score: float) -> bool:
        """Whether a score is flagged, being among the top `flag_rate` of recent ones."""
        return bool(score > self.threshold)

    def score_many(self, X: Any) -> Array:
        """`score_one` for each row."""
        columns, events = batch(X)
        values, scores = self._encoder.matrix(columns, len(events)), np.empty(len(events))
        for start in range(0, len(scores), BLOCK):
            scores[start : start + BLOCK] = self._scores(values, start, min(start + BLOCK, len(scores)))
        return scores

    def learn_many(self, X: Any, *, group: Any = None) -> None:
        self.step_many(X, group=group)

    def step_many(
        self,
        X: Any,
        y: Any = None,
        *,
        group: Any = None,
        served: Any = None,
        origin: Any = None,
        w: Any = None,
    ) -> tuple[Array, Array]:
        """Score each row and then learn from it. Return the decisions (True: not flagged) and the scores.

        Labels and weights are ignored. A late label's row (see `learners.Learner.step_many`) is not
        learned, and repeats the earlier decision.
        """
        columns, events = batch(X, None, group, served, origin)
        self._include(columns)
        values = self._encoder.matrix(columns, len(events))
        groups = events["group"] if group is None else self._groups.codes(group, admit=True)
        decisions, scores = np.empty(len(events), bool), np.empty(len(events))
        for start, stop in self._spans(values, groups, events["observe"]):
            scores[start:stop] = self._scores(values, start, stop)
            decisions[start:stop] = scores[start:stop] <= self.threshold
        decisions = np.where(events["decision"] >= 0, events["decision"] == 1, decisions)
        for row in np.flatnonzero(events["origin"] >= 0):
            decisions[row] = decisions[events["origin"][row]]
        return decisions, scores

    def _blank(self, names: list[Any]) -> dict[str, Array]:
        return {"inputs": inputs.new_inputs(names, self.seed)}

    def _scores(self, values: Array, start: int, stop: int) -> Array:
        own = self._arrays["inputs"]
        net = own["nets"][:, FAIR if self.fairness else BASE]
        return autoencoder.score(net, inputs.encode(own, values, start, stop))

    def _update(self, step: int, block: Array, members: Array) -> None:
        own, ledger, recent = self._arrays["inputs"], self._arrays["ledger"], self._arrays["recent"]
        nets, moments, threshold = own["nets"], own["moments"], self.threshold
        width = inputs.follow(own, block)
        clean = inputs.encode(own, block, 0, BLOCK)
        noisy = inputs.corrupt(own, clean, step, inputs.NORMALS)
        scores = plain = autoencoder.score(nets[:, BASE], clean)
        weights = losses.trust(plain, width)
        _, gradient = losses.reconstruction(nets[:, BASE], noisy, clean, weights)
        autoencoder.descend(nets[:, BASE], moments[:, BASE], gradient, step)
        if self.fairness:
            net, order = nets[:, FAIR], members.argsort(kind="stable")
            _, gradient, scores = losses.fairness(
                net, clean, plain, members, order, ledger[PRESSURE], threshold
            )
            gradient += losses.reconstruction(net, noisy, clean, weights)[1]
            autoencoder.descend(net, moments[:, FAIR], gradient, step)
            _account(ledger, len(self._groups), members, scores, threshold, float(self.flag_rate))
        recent[(step - 1) % len(recent)] = scores
        rank = int(recent[:step].size * (1 - self.flag_rate))
        self._arrays["threshold"][()] = np.partition(recent[:step].ravel(), rank)[rank]
