"""The four learners, from format 1 to format 2. Each goes on exactly as it would have in format 1.

A field that format 2 adds to a record is left out here where a fresh learner's value is the right one.
"""

import numpy as np

from streamfair.state.codec import State

_WEIGHT_COLUMNS = 370  # of a feature, in format 2. The first 294 are format 1's.
_CATEGORY_DEPTH = 4
_TALLY_ROWS = 2  # before those of the groups
_MEAN_ROWS = 1  # the same, among the means of the boundaries
_TALLY = np.dtype([("weight", "f8"), ("favorable", "f8"), ("squared_weight", "f8")])


def upgrade(class_name: str, parameters: State, state: State) -> tuple[State, State]:
    """Format 1 always names `objective` and `tolerance`, so the rate stays free and the gap is the limit."""
    if class_name == "FairBoosting":
        return parameters | {"monotone": False}, _fair_boosting(state)
    if class_name == "BoundaryShift":
        scorer = state["scorer"]
        if scorer and "classifier" in parameters:  # the default one, which has no description of its own
            scorer = _fair_boosting(scorer)
        means = np.zeros(_MEAN_ROWS + len(state["groups"]), [("memory", "f8")])
        arrays = {"scale": state["arrays"]["scale"], "means": means, **_controller(state)}
        return parameters, {"groups": state["groups"], "arrays": arrays, "scorer": scorer}
    own = ["pool"] if class_name == "FairHoeffdingTree" else ["goal", "monitor"]
    arrays = {name: state["arrays"][name] for name in own}
    arrays["groups"] = state["arrays"]["groups"][: len(state["groups"])]
    return parameters, _binned(state, arrays)


def _binned(old: State, arrays: State) -> State:
    forest = {name: old["arrays"][name] for name in ("features", "nodes", "histograms", "growth")}
    return {"groups": old["groups"], "features": old["features"], "arrays": forest | arrays}


def _controller(old: State) -> State:
    n_groups = len(old["groups"])
    return {
        "goal": old["arrays"]["goal"],
        "budget": np.zeros(1, [("shift", "f8")]),
        "pools": old["arrays"]["pools"],
        "accounts": old["arrays"]["accounts"][:n_groups],
        "progress": np.zeros(1, [("decisions", "i8")]),
        "tallies": np.zeros((_TALLY_ROWS + n_groups, 3, 2), _TALLY),
    }


def _fair_boosting(old: State) -> State:
    """Format 1 had no calibration, table of categories or scaling of weights. Zeros leave them off."""
    arrays = old["arrays"]
    fields = [
        ("members", "i8"),
        ("unlabeled", "f8"),
        ("blend", arrays["blend"].dtype),
        ("calibration_weight", "f8"),
        ("category_prior", "f8"),
        ("scales_weights", "i8"),
    ]
    ensemble = np.zeros(1, fields)
    ensemble["members"] = arrays["ensemble"]["members"]
    ensemble["unlabeled"] = arrays["ensemble"]["unlabeled"]
    ensemble["blend"] = arrays["blend"]
    added_columns = _WEIGHT_COLUMNS - arrays["weights"].shape[1]
    weights = np.pad(arrays["weights"], [(0, 0), (0, added_columns), (0, 0)])
    own = {"weights": weights, "ensemble": ensemble, "losses": arrays["losses"]}
    categories = {
        "places": np.zeros(0, np.int64),
        "keys": np.zeros(0, np.uint32),
        "weights": np.zeros((0, _CATEGORY_DEPTH)),
    }
    return _binned(old, own | _controller(old)) | {"categories": categories}
