"""FairOD on a stream."""

import math
from typing import Any

import numpy as np
from river import base

from streamfair._columns.arrays import Array
from streamfair._columns.groups import MAX_GROUPS
from streamfair.anomaly import autoencoder, inputs, losses
from streamfair.anomaly.inputs import BLOCK
from streamfair.base.blockwise import Blockwise
from streamfair.base.events import batch, decisions_of
from streamfair.base.jit import jit
from streamfair.base.storage import restore_array
from streamfair.base.tables import Features
from streamfair.base.validation import check_choice, check_range
from streamfair.state import State

BASE, FAIR = range(2)  # the two networks
# The rows of the accounts, which have a column for each group.
SIZE = 0  # its events in a block, on recent average
RECENT = 1  # its surplus of flags, on recent average
SUMMED = 2  # its surplus of flags, summed over time
PRESSURE = 3  # the two together: the weight of its parity loss
# The threshold rests on 8 blocks of scores, or on enough to hold 20 flags. More would lag behind the network.
_RECENT_BLOCKS = 8
_RECENT_FLAGS = 20
_FADE = 0.2  # the share of a recent average that one block makes up
_STEP = 0.4  # the share of a block's surplus that is added to the sum
_MAX_PRESSURE = 15.0  # where parity cannot be had without the group, stop pushing
_PRIOR_SIZE = 16  # so that one flag does not swing a tiny group's pressure


@jit
def _update_pressure(
    accounts: Array, n_groups: int, groups: Array, scores: Array, threshold: float, flag_rate: float
) -> None:
    """Raise the pressure on the groups that got more than their share of a block's flags."""
    counts = np.zeros(n_groups)
    flags = np.zeros(n_groups)
    for i in range(len(groups)):
        if groups[i] >= 0:
            counts[groups[i]] += 1
            flags[groups[i]] += scores[i] > threshold
    rate = flags.sum() / max(counts.sum(), 1)
    for g in range(n_groups):
        account = accounts[:, g]
        account[SIZE] += _FADE * (counts[g] - account[SIZE])
        surplus = (flags[g] - counts[g] * rate) / (flag_rate * (account[SIZE] + _PRIOR_SIZE))
        account[RECENT] += _FADE * (surplus - account[RECENT])
        account[SUMMED] = min(max(account[SUMMED] + _STEP * surplus, -_MAX_PRESSURE), _MAX_PRESSURE)
        account[PRESSURE] = account[RECENT] + account[SUMMED]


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
        super().__init__(BLOCK)
        self._inputs = inputs.new_inputs([], seed)
        n_blocks = max(_RECENT_BLOCKS, math.ceil(_RECENT_FLAGS / flag_rate / BLOCK))
        self._recent_scores = np.zeros((n_blocks, BLOCK))
        self._threshold = math.inf
        self._accounts = np.zeros((PRESSURE + 1, MAX_GROUPS))

    @property
    def threshold(self) -> float:
        """The score above which an event is flagged."""
        return self._threshold

    def score_one(self, x: Features) -> float:
        """The reconstruction error. Higher is more unusual."""
        self._encoder.fill(x)
        return float(self._scores(self._encoder.row, 0, 1)[0])

    def classify(self, score: float) -> bool:
        """Whether a score is flagged, being among the top `flag_rate` of recent ones."""
        return bool(score > self.threshold)

    def score_many(self, X: Any) -> Array:
        """`score_one` for each row."""
        columns, events, _ = batch(X)
        values = self._encoder.matrix(columns, len(events))
        scores = np.empty(len(events))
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
        production: Any = None,
    ) -> tuple[Array, Array]:
        """Score each row and then learn from it. Return the decisions (True: not flagged) and the scores.

        Labels, weights and `production` are ignored. A late label's row (see `learners.Learner.step_many`)
        is not learned, and repeats the earlier decision.
        """
        columns, events, group = batch(X, None, group, served, origin)
        self._include(columns)
        values = self._encoder.matrix(columns, len(events))
        groups = events["group"] if group is None else self._groups.codes(group, admit=True)
        scores = np.empty(len(events))
        is_usual = np.empty(len(events), bool)
        for start, stop in self._spans(values, groups, events["observe"]):
            scores[start:stop] = self._scores(values, start, stop)
            is_usual[start:stop] = scores[start:stop] <= self._threshold
        return decisions_of(events, is_usual), scores

    def _widen(self, names: list[Any], places: Array) -> None:
        wider = inputs.new_inputs(names, self.seed)
        wider[0] = self._inputs[0]  # the constant, which comes before the features
        wider[1 + places] = self._inputs[1:]
        self._inputs = wider

    def _scores(self, values: Array, start: int, stop: int) -> Array:
        net = self._inputs["nets"][:, FAIR if self.fairness else BASE]
        return autoencoder.score(net, inputs.encode(self._inputs, values, start, stop))

    def _update(self, step: int, block: Array, members: Array) -> None:
        n_live = inputs.follow(self._inputs, block)
        clean = inputs.encode(self._inputs, block, 0, BLOCK)
        noisy = inputs.corrupt(self._inputs, clean, step, inputs.NORMALS)
        nets = self._inputs["nets"]
        moments = self._inputs["moments"]

        base_scores = autoencoder.score(nets[:, BASE], clean)
        weights = losses.trust(base_scores, n_live)
        _, gradient = losses.reconstruction(nets[:, BASE], noisy, clean, weights)
        autoencoder.descend(nets[:, BASE], moments[:, BASE], gradient, step)
        if not self.fairness:
            self._move_threshold(step, base_scores)
            return

        by_group = members.argsort(kind="stable")
        _, gradient, scores = losses.fairness(
            nets[:, FAIR], clean, base_scores, members, by_group, self._accounts[PRESSURE], self._threshold
        )
        gradient += losses.reconstruction(nets[:, FAIR], noisy, clean, weights)[1]
        autoencoder.descend(nets[:, FAIR], moments[:, FAIR], gradient, step)
        _update_pressure(
            self._accounts, len(self._groups), members, scores, self._threshold, float(self.flag_rate)
        )
        self._move_threshold(step, scores)

    def _move_threshold(self, step: int, scores: Array) -> None:
        self._recent_scores[(step - 1) % len(self._recent_scores)] = scores
        recent = self._recent_scores[:step].ravel()
        rank = int(len(recent) * (1 - self.flag_rate))
        self._threshold = float(np.partition(recent, rank)[rank])

    def state(self) -> State:
        return super().state() | {
            "inputs": self._inputs,
            "recent": self._recent_scores,
            "threshold": np.array(self._threshold),
            "ledger": self._accounts,
        }

    def restore(self, state: State) -> None:
        super().restore(state)
        restore_array(self._inputs, state["inputs"], "inputs")
        restore_array(self._recent_scores, state["recent"], "recent")
        restore_array(self._accounts, state["ledger"], "ledger")
        self._threshold = float(state["threshold"])
