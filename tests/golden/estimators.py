"""Ask a saved estimator for its answers, through its documented methods."""

from streamfair import learners
from tests.golden.recorded import FORMAT_1, read

ESTIMATORS = FORMAT_1 / "estimators"


def events_of(name):
    """Lists of (x, y, group): `probes`, `more` to learn, and `pending`, whose labels may still be due."""
    return {
        part: [(x, y, tuple(group) if isinstance(group, list) else group) for x, y, group in events]
        for part, events in read(ESTIMATORS / f"{name}.events.json.gz").items()
    }


def answer(model, x, group):
    if hasattr(model, "predict_one"):
        return {
            "decision": model.predict_one(x, group=group),
            "probability": model.predict_proba_one(x, group=group)[True],
            "score": model.score_one(x, group=group),
        }
    if hasattr(model, "transform_one"):
        return model.transform_one(x, group=group)
    return {"score": (score := model.score_one(x)), "flagged": model.classify(score)}


def learn(model, events):
    for x, y, group in events:
        if hasattr(model, "predict_one"):
            model.learn_one(x, y, group=group)
        else:
            model.learn_one(x, group=group)


def results_of(name, events, served):
    """The answers as loaded, and after the labels of the `served` decisions and more events."""
    model = learners.load(ESTIMATORS / f"{name}.model")
    loaded = [answer(model, x, group) for x, _, group in events["probes"]]
    for (x, y, group), decision in zip(events["pending"], served, strict=False):
        model.learn_one(x, y, group=group, decision=decision)
    learn(model, events["more"])
    continued = [answer(model, x, group) for x, _, group in events["probes"]]
    return {"class": type(model).__name__, "loaded": loaded, "continued": continued}
