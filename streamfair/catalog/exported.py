"""A model file, and the frozen model that decides from it on values as a stream has them.

An exported file is a saved learner with one more key, which says how its service read groups and scores.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import msgspec

from streamfair._columns.arrays import to_list
from streamfair._columns.groups import members
from streamfair.base.storage import load, pack
from streamfair.config import Config
from streamfair.errors import InputError
from streamfair.events import Group, values
from streamfair.events.groups import group_names
from streamfair.learners import BoundaryShift, FeatureSchema, Prediction
from streamfair.learners.boundary_shift import SCORE
from streamfair.metrics.counts import MAX_SCORE, round_scores
from streamfair.state import FORMAT
from streamfair.state.archive import read_archive, write_archive

Row = Mapping[str, Any]
_GROUP = "group"  # the input that holds the group, for a model that was saved from Python
_GROUP_SCHEMA = FeatureSchema(numbers=False, categories=True, optional=False)


class Origin(msgspec.Struct, frozen=True):
    """How a service read what its learner takes besides features."""

    groups: tuple[Group, ...] = (Group(path=_GROUP),)  # the attributes that the learner's group crosses
    score_path: str | None = None  # for a learner around the stream's own score
    score_sign: int = 1


def score_sign(config: Config) -> int:
    """Without features a learner works on the stream's own score, turned so that high is favorable."""
    score = config.fields.scored
    return -1 if config.learner and not config.learner.features and score and not score.favors_high else 1


def write_exported(path: Path, estimator: Any, config: Config) -> None:
    assert config.learner
    groups = [config.groups[part] for part in config.attributes[config.learner.group]]
    score = None if config.learner.features else config.fields.scored
    origin = {
        "groups": [
            {"path": own.path, "aliases": own.aliases, "bins": own.bins, "values": own.values}
            for own in groups
        ],
        "score_path": score and score.path,
        "score_sign": score_sign(config),
    }
    write_archive(path, {"format": FORMAT, **pack(estimator), "origin": origin})


def exported_attributes(path: Path) -> list[str] | None:
    """The paths of the attributes that a model was trained for, or None if it was saved from Python."""
    archive = read_archive(path)
    return [own.path for own in _origin_of(path, archive).groups] if "origin" in archive else None


def _origin_of(path: Path, archive: Mapping[str, Any]) -> Origin:
    try:
        return msgspec.convert(archive.get("origin", {}), Origin)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is damaged: {error}. Export it again.") from None


class ServedModel:
    """A frozen learner that takes rows of named inputs, and reads them as its service did.

    Attributes
    ----------
    inputs
        By name, the features and, for a model that decides by group, the attributes.
    gives_probability
        False around a user's own score, which the model only cuts.

    Examples
    --------
    >>> model = ServedModel(BoundaryShift(cutoff=600), Origin())
    >>> list(model.inputs)
    ['score', 'group']
    >>> [own.decision for own in model.decide([{"score": "640", "group": "A"}, {"score": 5, "group": None}])]
    [True, False]
    """

    def __init__(self, learner: Any, origin: Origin) -> None:
        if not hasattr(learner, "freeze"):
            raise InputError(f"A {type(learner).__name__} cannot be served. Use it through learners.load.")
        self._predictor = learner.freeze()
        self._origin = origin
        self._groups = origin.groups if self._predictor.uses_group_to_decide else ()
        self.version: str = self._predictor.version
        self.gives_probability = not (
            isinstance(learner, BoundaryShift) and learner.classifier is None and learner.cutoff is not None
        )
        schema = self._predictor.schema
        self._features = {origin.score_path or str(feature): feature for feature in schema}
        self.inputs: dict[str, FeatureSchema] = {name: schema[own] for name, own in self._features.items()}
        for group in self._groups:
            if group.path in self._features:
                raise InputError(
                    f"The input {group.path!r} is for the group. Rename the feature of that name."
                )
            self.inputs[group.path] = _GROUP_SCHEMA

    @classmethod
    def load(cls, path: Path) -> Self:
        """From a file that `streamfair export` or a learner's `save` wrote."""
        try:
            return cls(load(path), _origin_of(path, read_archive(path)))
        except OSError as error:
            raise InputError(f"Cannot read the model {path}: {error.strerror}.") from None

    def warm_up(self) -> None:
        """Decide once, so that no request waits for the kernels to load."""
        self.decide([{name: 0.0 if own.numbers else "any" for name, own in self.inputs.items()}])

    def decide(self, rows: Sequence[Row]) -> list[Prediction]:
        """A prediction for each row. If any row does not fit, all are refused with `InputError`."""
        predictions = []
        for place, (row, group) in enumerate(zip(rows, self._groups_of(rows), strict=True)):
            try:
                predictions.append(self._predictor.decide(self._features_of(row), group=group))
            except InputError as error:
                raise InputError(f"Row {place}: {error}") from None
        return predictions

    def _features_of(self, row: Row) -> dict[Any, Any]:
        if unknown := [name for name in row if name not in self.inputs]:
            raise InputError(f"The model has no input {unknown[0]!r:.80}. Its metadata lists those it takes.")
        x = {feature: row[name] for name, feature in self._features.items() if name in row}
        if self._origin.score_path and x:
            score = values.numbers([x[SCORE]])
            if not abs(score[0]) <= MAX_SCORE:
                raise InputError(
                    f"{self._origin.score_path!r} is missing, or is no usable score. Send a number."
                )
            x[SCORE] = self._origin.score_sign * float(round_scores(score)[0])
        return x

    def _groups_of(self, rows: Sequence[Row]) -> list[Any]:
        if not self._groups or not rows:
            return [None] * len(rows)
        columns = []
        for group in self._groups:
            if any(group.path not in row for row in rows):
                raise InputError(
                    f"This model decides by group. Send {group.path!r}, with null where it is not known."
                )
            column = [row[group.path] for row in rows]
            columns.append(group_names(column, group) if group.aliases or group.bins else column)
        return to_list(members(columns))
