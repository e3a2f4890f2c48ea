"""A learner, fixed so that it can be deployed."""

import copy
import hashlib
import math
import threading
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from streamfair.base.categories import CATEGORY
from streamfair.base.learner import ABSENT
from streamfair.base.tables import Features, aligned, columns_of, rows_of
from streamfair.errors import InputError
from streamfair.state.codec import encode_state

N_REASONS = 4
VERSION_DIGITS = 16
_MAX_NAMED = 5  # features in one error message


class FeatureSchema(NamedTuple):
    """What one feature has been in training."""

    numbers: bool
    categories: bool
    optional: bool  # whether it has been missing


class Reason(NamedTuple):
    """A feature, and what it adds to the log-odds of a favorable label."""

    feature: Any
    contribution: float


class Prediction(NamedTuple):
    """A predictor's whole answer for one event."""

    decision: bool
    probability: float  # the learner's `score_one`
    reasons: tuple[Reason, ...]  # the features that did most for this decision, the strongest first
    version: str


def version_of(learner: Any) -> str:
    """A hash of all that a learner has learned. Saving, loading and freezing keep it."""
    outline, buffers = encode_state(learner.state())
    digest = hashlib.sha256(type(learner).__name__.encode() + outline)
    for buffer in buffers:
        digest.update(buffer)
    return digest.hexdigest()[:VERSION_DIGITS]


def main_reasons(
    contributions: Mapping[Any, float], decision: bool, n: int = N_REASONS
) -> tuple[Reason, ...]:
    """Of the contributions from `explain_one`, the `n` strongest that point toward the decision."""
    sign = 1 if decision else -1
    toward = [name for name, contribution in contributions.items() if sign * contribution > 0]
    toward.sort(key=contributions.__getitem__, reverse=decision)
    return tuple(Reason(name, contributions[name]) for name in toward[:n])


class Predictor:
    """An immutable copy of a learner that only predicts. Get one from the learner's `freeze()`.

    It has no feedback to hold a rate or a limit. So a copy of `FairBoosting` or `BoundaryShift` decides by
    the learner's average over recent events, which stays near both. A copy of another decides as it last did.

    It encodes features as training did, and is safe to share between threads. Unlike a learner, it refuses
    an event that does not fit its `schema`:

    - a feature that it does not know;
    - an absent feature, unless that has been missing in training (None always says that a value is missing);
    - a category where it has only seen numbers, or a number where it has only seen categories;
    - an event with no value at all.

    Examples
    --------
    >>> from streamfair import datasets, learners
    >>> X, y, group = next(datasets.AbruptDrift().batches())
    >>> model = learners.FairBoosting()
    >>> model.learn_many({name: X[name] for name in ("income", "debt_ratio")}, y, group=group)
    >>> predictor = model.freeze()
    >>> prediction = predictor.decide({"income": 45_000, "debt_ratio": 0.9})
    >>> prediction.decision, prediction.reasons[0].feature
    (False, 'debt_ratio')
    >>> predictor.decide({"income": 45_000})
    Traceback (most recent call last):
    streamfair.errors.InputError: The event lacks 'debt_ratio'. Pass None for a value that is not known.
    """

    def __init__(self, learner: Any) -> None:
        self._schema: dict[Any, FeatureSchema] = learner.schema
        if not self._schema:
            raise InputError("The learner has not learned any feature yet. Train it before freezing it.")
        self._version = version_of(learner)
        self._learner = copy.deepcopy(learner)
        self._learner._settle()
        self._lock = threading.Lock()  # the learner encodes each event into the same buffers

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def __repr__(self) -> str:
        return f"<Predictor of {type(self._learner).__name__}, version {self._version}>"

    @property
    def schema(self) -> Mapping[Any, FeatureSchema]:
        """The features that it takes, by name."""
        return MappingProxyType(self._schema)

    @property
    def version(self) -> str:
        """A hash that names this model. See `version_of`."""
        return self._version

    @property
    def uses_group_to_decide(self) -> bool:
        return bool(self._learner.uses_group_to_decide)

    def decide(self, x: Features, *, group: Any = ABSENT, n_reasons: int = N_REASONS) -> Prediction:
        """The decision, the probability, up to `n_reasons` main reasons, and the version."""
        group = self._checked(x, group)
        with self._lock:
            decision = self._learner.predict_one(x, group=group)
            probability = self._learner.score_one(x, group=group)
            contributions = self._learner.explain_one(x, group=group)
        return Prediction(
            decision, probability, main_reasons(contributions, decision, n_reasons), self._version
        )

    def predict_one(self, x: Features, *, group: Any = ABSENT) -> bool:
        group = self._checked(x, group)
        with self._lock:
            return bool(self._learner.predict_one(x, group=group))

    def predict_proba_one(self, x: Features, *, group: Any = ABSENT) -> dict[bool, float]:
        group = self._checked(x, group)
        with self._lock:
            return dict(self._learner.predict_proba_one(x, group=group))

    def score_one(self, x: Features, *, group: Any = ABSENT) -> float:
        group = self._checked(x, group)
        with self._lock:
            return float(self._learner.score_one(x, group=group))

    def explain_one(self, x: Features, *, group: Any = ABSENT) -> dict[Any, float]:
        group = self._checked(x, group)
        with self._lock:
            return dict(self._learner.explain_one(x, group=group))

    def predict_many(self, X: Any, *, group: Any = ABSENT) -> Any:
        """The decisions on a batch. If any row does not fit, the whole batch is refused."""
        columns = columns_of(X)
        _, n_rows = aligned(columns, {})
        for x in rows_of(columns, n_rows):
            group = self._checked(x, group)
        with self._lock:
            return self._learner.predict_many(X, group=None if group is ABSENT else group)

    def _checked(self, x: Features, group: Any) -> Any:
        """Refuse an event that does not fit. Return the group to decide with."""
        if not isinstance(x, Mapping):
            raise InputError(f"An event is a dict of features, and this is a {type(x).__name__}. Convert it.")
        if x.keys() != self._schema.keys():
            self._check_names(x)
        has_value = False
        with self._lock:
            codes = self._learner.encode_one(x)
        for (name, feature), code in zip(self._schema.items(), codes, strict=True):
            if not math.isfinite(code):
                continue
            has_value = True
            if code > CATEGORY:
                if feature.categories and not feature.numbers:
                    raise InputError(
                        f"{name!r} is a number, but was a category in training. Pass it as it was then."
                    )
            elif feature.numbers and not feature.categories:
                raise InputError(f"{name!r} is not a number, as it was in training. Pass a number, or None.")
        if not has_value:
            raise InputError("Every feature of the event is missing, so there is nothing to decide on.")
        if group is not ABSENT:
            return group
        if self.uses_group_to_decide:
            raise InputError("This model decides by group. Pass group=, or group=None if it is not known.")
        return None

    def _check_names(self, x: Features) -> None:
        unknown = [name for name in x if name not in self._schema]
        if unknown:
            raise InputError(
                f"The model has no feature {_listed(unknown)}. It takes {_listed([*self._schema])}."
            )
        absent = [name for name, feature in self._schema.items() if name not in x and not feature.optional]
        if absent:
            raise InputError(f"The event lacks {_listed(absent)}. Pass None for a value that is not known.")


def _listed(names: list[Any]) -> str:
    listed = ", ".join(f"{name!r:.80}" for name in names[:_MAX_NAMED])
    return listed if len(names) <= _MAX_NAMED else f"{listed} and {len(names) - _MAX_NAMED:,} more"
