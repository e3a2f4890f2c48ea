"""Make the estimator that a config's [learner] describes."""

import inspect
from typing import Any

from streamfair import anomaly, learners, preprocessing
from streamfair.config import Config, LearnerConfig
from streamfair.config.loading import own_keys
from streamfair.errors import InputError
from streamfair.settings import check_known, suggest

KINDS: dict[str, Any] = learners.BY_NAME | {"fair-od": anomaly.FairOD}


def parameters(kind: str, preprocess: str | None = None) -> list[list[str]]:
    """The names of a learner's parameters, and those of its pre-processing."""
    for name, known in ((kind, KINDS), (preprocess, preprocessing.BY_NAME)):
        if name is not None and name not in known:
            raise InputError(f"There is no learner or pre-processing {name!r}. {suggest(name, known)}")
    # The remover is a transformer, and is chained to the learner by a function that passes its options on.
    wrappers = preprocessing.BY_NAME | {"disparate-impact-remover": preprocessing.DisparateImpactRemover}
    makers = [KINDS[kind], *([wrappers[preprocess]] if preprocess else [])]
    return [
        [name for name in inspect.signature(maker).parameters if name != "classifier"] for maker in makers
    ]


def make_estimator(config: Config, spec: LearnerConfig) -> Any:
    table = dict(spec.options)
    if table.get("fairness") == "none":  # TOML has no null
        table["fairness"] = None
    names = parameters(spec.type, spec.preprocess)
    check_known(table, [*own_keys(LearnerConfig), *names[0], *names[-1]], "learner")
    own, *wrapping = ({name: table[name] for name in known if name in table} for known in names)
    if not spec.flags_outliers and spec.features and not config.fields.label:
        raise InputError(f"The learner {spec.type!r} learns from labels. Set fields.label.")
    if spec.flags_outliers and spec.preprocess:
        raise InputError(
            f"Pre-processing serves the classifiers, and not {spec.type!r}. Take one of them out."
        )
    if not spec.features:
        own["cutoff"] = _cut_off(config, spec)
    try:
        learner = KINDS[spec.type](**own)
        return preprocessing.BY_NAME[spec.preprocess](learner, **wrapping[0]) if spec.preprocess else learner
    except TypeError as error:
        raise InputError(f"A parameter in [learner] has the wrong type: {error}") from None


def _cut_off(config: Config, spec: LearnerConfig) -> float:
    """For a learner that shifts the stream's own scores, turned so that high is favorable."""
    score = config.fields.scored
    if spec.type != "boundary-shift" or score is None or score.cut_off is None or spec.preprocess:
        raise InputError(
            "List learner.features. Only 'boundary-shift' can do without, on fields.score with a cut-off."
        )
    return score.cut_off if score.favors_high else -score.cut_off
