"""A learner that was trained before: in a service's state, or in a file. It keeps its stored settings."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from streamfair.base.storage import inner_estimators, load, unpack
from streamfair.catalog.estimators import make_estimator
from streamfair.catalog.exported import exported_attributes
from streamfair.config import Config, LearnerConfig
from streamfair.errors import InputError
from streamfair.state import State


def restore_estimator(saved: State) -> Any:
    """The estimator in the "learner" part of a service's state. Its `save` writes a file for `learners.load`.

    One that shifts the stream's own scores takes them negated if low scores are the favorable ones.
    """
    return unpack(saved)


def resume_estimator(config: Config, spec: LearnerConfig, saved: State) -> Any:
    """The stored estimator, unless the config has changed one of its parameters."""
    if changes := parameter_changes(config, spec, saved):
        raise InputError(
            f"The config changes the learner {spec.model!r} that is stored in {config.state_path}: "
            f"{'; '.join(changes)}. Undo that, or run the service with it first."
        )
    return restore_estimator(saved)


def parameter_changes(config: Config, spec: LearnerConfig, saved: State) -> list[str]:
    """One that the config neither names nor named is not compared, so its default is free to change."""
    named = {*spec.options, *saved["options"]}
    return list(dict.fromkeys(_changes(restore_estimator(saved), make_estimator(config, spec), named)))


def start_estimator(config: Config, spec: LearnerConfig) -> Any:
    """The estimator with which a service begins: the one in the file `start_from`, or an untrained one."""
    wanted = make_estimator(config, spec)
    if spec.start_from is None:
        return wanted
    try:
        estimator = load(spec.start_from)
    except OSError as error:
        raise InputError(f"Cannot read learner.start_from, {spec.start_from}: {error.strerror}.") from None
    named = {*spec.options} if spec.features else {*spec.options, "cutoff"}
    changes = (
        dict.fromkeys(_changes(estimator, wanted, named))
        or _feature_changes(estimator, spec)
        or _group_changes(exported_attributes(Path(spec.start_from)), config, spec)
    )
    if changes:
        raise InputError(
            f"[learner] does not describe the model in {spec.start_from}: {'; '.join(changes)}. Make them "
            "agree, or take start_from out to train one afresh."
        )
    if estimator.reading.literal:
        if spec.flags_outliers or any(feature.categories for feature in estimator.schema.values()):
            raise InputError(
                f"{spec.start_from} was saved by streamfair 0.1.0 from Python, and tells apart spellings "
                "that a service reads as one. Train it again with this release, or take start_from out."
            )
        estimator.set_reading(estimator.reading._replace(literal=False))
    return estimator


def _group_changes(trained_for: list[str] | None, config: Config, spec: LearnerConfig) -> list[str]:
    paths = [config.groups[part].path for part in config.attributes[spec.group]]
    if trained_for is None or trained_for == paths:
        return []
    return [f"learner.group was read from {trained_for!r} and is now read from {paths!r}"]


def _feature_changes(estimator: Any, spec: LearnerConfig) -> list[str]:
    learned = list(estimator.state()["features"] if spec.flags_outliers else estimator.schema)
    if not spec.features or not learned or set(learned) == set(spec.features):
        return []
    return [f"learner.features was {learned!r} and is now {list(spec.features)!r}"]


def _changes(estimator: Any, wanted: Any, named: set[str]) -> Iterator[str]:
    if type(estimator) is not type(wanted):
        yield f"it was a {type(estimator).__name__} and is now a {type(wanted).__name__}"
        return
    now = wanted.settings()
    for name, before in estimator.settings().items():
        if name in named and before != now[name]:
            yield f"learner.{name} was {before!r} and is now {now[name]!r}"
    for name, inner in inner_estimators(estimator).items():
        if getattr(wanted, name) is not None:  # A config cannot name the classifier under BoundaryShift.
            yield from _changes(inner, getattr(wanted, name), named)
