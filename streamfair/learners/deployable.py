"""What lets a learner leave the shadow: reasons for its decisions, and a frozen copy."""

import abc
from typing import Any

from streamfair._columns.arrays import Array
from streamfair.base.compiled import CompiledLearner
from streamfair.base.events import batch
from streamfair.base.learner import ABSENT
from streamfair.base.tables import Features, rows_of, values_of
from streamfair.learners.predictor import FeatureSchema, Predictor


class DeployableLearner(CompiledLearner):
    """A learner that can explain its scores, and be frozen."""

    @abc.abstractmethod
    def explain_one(self, x: Features, *, group: Any = None) -> dict[Any, float]:
        """Each feature's contribution to the log-odds of `score_one(x)`, next to a typical event's.

        With one constant, which is the same for every event, they add up to those log-odds exactly. A
        feature that the model knows and `x` lacks contributes as a missing value.
        """

    @abc.abstractmethod
    def encode_one(self, x: Features) -> list[float]:
        """An event as the kernels read it, in the order of `schema`."""

    @property
    @abc.abstractmethod
    def schema(self) -> dict[Any, FeatureSchema]:
        """What each feature has been in training."""

    def _settle(self) -> None:
        """In a `Predictor`'s own copy, which learns no more: decide by the recent average, if one is kept."""

    def freeze(self) -> Predictor:
        """An immutable copy that only predicts. See `Predictor`."""
        self._review()
        return Predictor(self)

    def explain_steps(
        self,
        X: Any,
        y: Any,
        *,
        group: Any = ABSENT,
        served: Any = None,
        origin: Any = None,
        w: Any = None,
        production: Any = None,
    ) -> tuple[Array, Array, list[dict[Any, float] | None]]:
        """`step_many`, and for each new decision the `explain_one` of the model that made it.

        A late label has None. It goes row by row, and so is much slower than `step_many`.
        """
        columns, events, group = batch(X, y, self._learning_group(group), served, origin, w, production)
        groups = [None] * len(events) if group is None else values_of(group)
        explanations = []
        for x, own, event in zip(rows_of(columns, len(events)), groups, events, strict=True):
            is_new = bool(event["observe"])
            explanations.append(self.explain_one(x, group=own) if is_new else None)
            if event["origin"] >= 0:
                event["decision"] = events["decision"][event["origin"]]
            label = int(event["label"])
            proba = self._run_one(
                x, own, label, event["decision"], is_new, event["weight"], event["production"]
            )
            event["score"] = self._last_score()
            if is_new:
                event["decision"] = proba > 0.5
        self._count_toward_review(len(events))
        return events["decision"] == 1, events["score"].copy(), explanations
