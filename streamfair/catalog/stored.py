"""The learner in a service's state. It goes on with the settings that it was stored with."""

from collections.abc import Iterator
from typing import Any

from streamfair.base.storage import inner_estimators, unpack
from streamfair.catalog.estimators import make_estimator
from streamfair.config import Config, LearnerConfig
from streamfair.errors import InputError
from streamfair.state import State


def restore_estimator(saved: State) -> Any:
    """The estimator in the "learner" part of a service's state. Its `save` writes a file for `learners.load`.

    One that shifts the stream's own scores takes them negated if low scores are the favorable ones.
    """
    return unpack(saved)


def resume_estimator(config: Config, spec: LearnerConfig, saved: State) -> Any:
    """The stored estimator, unless the config has changed one of its parameters.

    A parameter that the config neither names nor named is not compared, so its default is free to change.
    """
    wanted = make_estimator(config, spec)
    estimator = restore_estimator(saved)
    changes = dict.fromkeys(_changes(estimator, wanted, {*spec.options, *saved["options"]}))
    if changes:
        raise InputError(
            f"The config changes the learner {spec.model!r} that is stored in {config.state_path}: "
            f"{'; '.join(changes)}. Undo that, or set a new learner.name to train one afresh."
        )
    return estimator


def _changes(estimator: Any, wanted: Any, named: set[str]) -> Iterator[str]:
    if type(estimator) is not type(wanted):
        yield f"it was a {type(estimator).__name__} and is now a {type(wanted).__name__}"
        return
    now = wanted.settings()
    for name, before in estimator.settings().items():
        if name in named and before != now[name]:
            yield f"learner.{name} was {before!r} and is now {now[name]!r}"
    for name, inner in inner_estimators(estimator).items():
        yield from _changes(inner, getattr(wanted, name), named)
