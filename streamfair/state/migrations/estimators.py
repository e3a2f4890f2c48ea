"""Saved estimators, and the learner in a service's state, from format 1 to format 2."""

from streamfair.state.codec import State
from streamfair.state.migrations import learners

# Format 1 knew an estimator by its package and its class.
_IDS = {
    ("learners", "FairHoeffdingTree"): "fair-tree",
    ("learners", "FairBoosting"): "fair-boosting",
    ("learners", "BoundaryShift"): "boundary-shift",
    ("learners", "FABBOO"): "fabboo",
    ("preprocessing", "Reweighing"): "reweighing",
    ("preprocessing", "Massaging"): "massaging",
    ("preprocessing", "FairSampling"): "fair-sampling",
    ("preprocessing", "Repaired"): "repaired",
    ("preprocessing", "DisparateImpactRemover"): "disparate-impact-remover",
    ("anomaly", "FairOD"): "fair-od",
}
_CLASSES = {estimator_id: pair for pair, estimator_id in _IDS.items()}
_RECIPE_PARAMETERS = 1  # A learner's "recipe" was its class and then its parameters.

# A service kept only the options that its config named. These were the defaults of the others.
# The four learners are not here, as their states list all of their parameters.
_DEFAULTS: dict[str, State] = {
    "reweighing": {},
    "massaging": {"chunk_size": 1_000, "tolerance": 0.0, "reset": False, "seed": 0},
    "fair-sampling": {"chunk_size": 1_000, "synthetic": True, "seed": 0},
    "disparate-impact-remover": {"repair_level": 1.0, "memory": 4_000},
    "fair-od": {"flag_rate": 0.05, "fairness": "demographic_parity", "seed": 0},
}


def file_from_format_1(old: State) -> State:
    """A model from Python took each spelling of a text for a category or a group of its own."""
    description, state = _upgrade(old["model"], old["state"], literal_text=True)
    return {"format": 2, "estimator": description, "state": state}


def shadow_from_format_1(old: State, kind: str, preprocess: str | None) -> State:
    """A service had already folded the spellings that its learner saw, as all estimators now do."""
    options = old["options"]
    learner_state = old["state"]["classifier"] if preprocess else old["state"]
    if kind == "fair-od":
        model = _from_options(kind, options)
    else:
        model = _format_1_description(kind, learner_state["recipe"][_RECIPE_PARAMETERS])
    if preprocess == "disparate-impact-remover":
        inner = {"classifier": model, "remover": _from_options(preprocess, options)}
        model = _format_1_description("repaired", {}) | {"inner": inner}
    elif preprocess:
        model = _from_options(preprocess, options) | {"inner": {"classifier": model}}
    description, state = _upgrade(model, old["state"], literal_text=False)
    return {
        "model": old["model"],
        "options": options,
        "groups": old["groups"],
        "estimator": description,
        "state": state,
    }


def _format_1_description(estimator_id: str, parameters: State) -> State:
    package, name = _CLASSES[estimator_id]
    return {"package": package, "class": name, "plain": parameters, "inner": {}}


def _from_options(estimator_id: str, options: State) -> State:
    parameters = {name: options.get(name, default) for name, default in _DEFAULTS[estimator_id].items()}
    if parameters.get("fairness") == "none":  # TOML has no null.
        parameters["fairness"] = None
    return _format_1_description(estimator_id, parameters)


def _upgrade(model: State, state: State, literal_text: bool) -> tuple[State, State]:
    """The description and the state of one estimator, with those inside it."""
    estimator_id = _IDS[model["package"], model["class"]]
    state = dict(state)
    inner = {}
    for name, part in model["inner"].items():
        key = "scorer" if estimator_id == "boundary-shift" else name
        inner[name], state[key] = _upgrade(part, state[key], literal_text)
    parameters = dict(model["plain"])
    if model["package"] == "learners":
        parameters, state = learners.upgrade(model["class"], parameters, state)
    description = {
        "id": estimator_id,
        "parameters": parameters,
        "inner": inner,
        "literal_text": literal_text,
        "declared_groups": [],
    }
    return description, state
