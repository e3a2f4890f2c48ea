"""Make the estimator that a config's [learner] describes."""

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

from streamfair import anomaly, learners, preprocessing
from streamfair.base.learner import NEEDS_KNOWN_GROUPS
from streamfair.config import Config, LearnerConfig
from streamfair.config.loading import own_keys
from streamfair.errors import InputError
from streamfair.settings import check_known, suggest

KINDS: dict[str, Any] = learners.BY_NAME | {"fair-od": anomaly.FairOD}
# The remover is a transformer. Its entry in `BY_NAME` chains it to the learner, and passes the options on.
_WRAPPERS: dict[str, Any] = preprocessing.BY_NAME | {
    "disparate-impact-remover": preprocessing.DisparateImpactRemover
}


class ParameterNames(NamedTuple):
    learner: list[str]
    preprocessing: list[str]


def parameters(kind: str, preprocess: str | None = None) -> ParameterNames:
    """The names of a learner's parameters, and those of its pre-processing.

    Examples
    --------
    >>> parameters("fair-tree", "disparate-impact-remover").preprocessing
    ['repair_level', 'memory']
    """
    return ParameterNames(_names(kind, KINDS), [] if preprocess is None else _names(preprocess, _WRAPPERS))


def _names(kind: str, known: Mapping[str, Any]) -> list[str]:
    if kind not in known:
        raise InputError(f"There is no learner or pre-processing {kind!r}. {suggest(kind, known)}")
    return [name for name in inspect.signature(known[kind]).parameters if name != "classifier"]


def make_estimator(config: Config, spec: LearnerConfig) -> Any:
    """An untrained estimator. An option that both the learner and its pre-processing take goes to both."""
    names = parameters(spec.type, spec.preprocess)
    check_known(spec.options, [*own_keys(LearnerConfig), *names.learner, *names.preprocessing], "learner")
    _check_fit(config, spec)
    _check_directions(spec)
    own = _options(spec, names.learner)
    if not spec.features:
        own["cutoff"] = _cut_off(config, spec)
    try:
        learner = KINDS[spec.type](**own)
        if spec.preprocess is None:
            return learner
        return preprocessing.BY_NAME[spec.preprocess](learner, **_options(spec, names.preprocessing))
    except TypeError as error:
        raise InputError(f"A parameter in [learner] has the wrong type: {error}") from None


def _options(spec: LearnerConfig, names: list[str]) -> dict[str, Any]:
    options = {name: spec.options[name] for name in names if name in spec.options}
    if options.get("fairness") == "none":  # TOML has no null.
        options["fairness"] = None
    return options


def _check_fit(config: Config, spec: LearnerConfig) -> None:
    if not spec.flags_outliers and spec.features and not config.fields.label:
        raise InputError(f"The learner {spec.type!r} learns from labels. Set fields.label.")
    takes_probabilities = getattr(KINDS[spec.type], "takes_probabilities", False) and not spec.preprocess
    if config.monitor_spec(spec.model).probable_part(spec.group) and not takes_probabilities:
        raise InputError(f"The learner {spec.model!r} {NEEDS_KNOWN_GROUPS}")
    if spec.flags_outliers and spec.preprocess:
        raise InputError(
            f"Pre-processing serves the classifiers, and not {spec.type!r}. Take one of them out."
        )


def _check_directions(spec: LearnerConfig) -> None:
    directions = spec.options.get("monotone")
    for name, way in directions.items() if isinstance(directions, dict) else ():
        if isinstance(way, dict):
            raise InputError(
                f"learner.monotone has a table under {name!r}. Put a dotted path in quotes, as in "
                'monotone = { "applicant.income" = 1 }.'
            )
        if name not in spec.features:
            raise InputError(
                f"learner.monotone names {name!r}, which is not in learner.features. "
                f"{suggest(name, spec.features)}"
            )


def _cut_off(config: Config, spec: LearnerConfig) -> float:
    """For a learner that shifts the stream's own scores, turned so that high is favorable."""
    score = config.fields.scored
    if spec.type != "boundary-shift" or score is None or score.cut_off is None or spec.preprocess:
        raise InputError(
            "List learner.features. Only 'boundary-shift' can do without, on fields.score with a cut-off."
        )
    return score.cut_off if score.favors_high else -score.cut_off
