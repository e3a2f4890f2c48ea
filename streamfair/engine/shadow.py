"""A learner that decides beside the stream's own model."""

import inspect
from typing import Any

import numpy as np
import pyarrow as pa

from streamfair import anomaly, learners, preprocessing
from streamfair.columns import to_list, translate
from streamfair.engine.config import Config, Learner
from streamfair.engine.ledger import rows_of
from streamfair.errors import InputError
from streamfair.events.mapping import GROUP, features_of
from streamfair.events.values import coded
from streamfair.metrics import Rows
from streamfair.metrics.counts import FIRST_GROUP, four_digits
from streamfair.metrics.groups import Groups
from streamfair.settings import check_known, suggest
from streamfair.state import State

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


def _make(config: Config, spec: Learner) -> Any:
    table = dict(config.learner or {})
    if table.get("fairness") == "none":  # TOML has no null
        table["fairness"] = None
    names = parameters(spec.type, spec.preprocess)
    check_known(table, [*Learner.__struct_fields__, *names[0], *names[-1]], "learner")
    own, *wrapping = ({name: table[name] for name in known if name in table} for known in names)
    if spec.type != "fair-od" and spec.features and not config.fields.label:
        raise InputError(f"The learner {spec.type!r} learns from labels. Set fields.label.")
    if spec.type == "fair-od" and spec.preprocess:
        raise InputError("Pre-processing serves the classifiers, and not 'fair-od'. Take one of them out.")
    if not spec.features:
        score = config.fields.scored
        if spec.type != "boundary-shift" or score is None or score.cut_off is None or spec.preprocess:
            raise InputError(
                "List learner.features. Only 'boundary-shift' can do without, on fields.score with a cut-off."
            )
        own["cutoff"] = score.cut_off if score.favors_high else -score.cut_off
    try:
        learner = KINDS[spec.type](**own)
        return preprocessing.BY_NAME[spec.preprocess](learner, **wrapping[0]) if spec.preprocess else learner
    except TypeError as error:
        raise InputError(f"A parameter in [learner] has the wrong type: {error}") from None


class Shadow:
    """Feeds mapped events to a learner, and turns its decisions into rows to count."""

    def __init__(self, config: Config, saved: State) -> None:
        assert config.shadow
        self._spec, self.model = config.shadow, config.shadow.model
        self.learner = _make(config, self._spec)
        self._parts = config.attributes[self._spec.group]
        self._sign = 1 if config.fields.scored is None or config.fields.scored.favors_high else -1
        self._groups = Groups()
        if saved.get("model") == self.model:
            self._groups = Groups(saved["groups"])
            self.learner.restore(saved["state"])

    def step(self, events: pa.Table) -> tuple[Rows, pa.Table]:
        """The learner's rows, and the events that they belong to."""
        if "late" not in events.column_names:
            decisions, scores = self._learn(events, events["label"].to_numpy())
            return rows_of(events, decision=decisions.view(np.int8), score=four_digits(scores)), events
        served, origin, first = (events[name].to_numpy() for name in ("served", "origin", "previous"))
        first, decided = first < 0, rows_of(events, decision=served).decided
        # Labels of decisions from before this learner's time say nothing about it.
        known = decided | (served >= 0) | (origin >= 0)
        taken = np.flatnonzero(known & first)  # it never hears a correction
        renumbered = np.append(np.cumsum(known & first) - 1, -1)
        decisions, scores = served.copy(), events["served_score"].to_numpy().copy()
        outputs = self._learn(
            events.take(taken),
            events["label"].to_numpy()[taken],
            served=served[taken],
            origin=renumbered[origin[taken]],
        )
        decisions[decided], scores[decided] = (output[decided[taken]] for output in outputs)
        own = np.where(origin >= 0, origin, np.arange(len(events)))
        rows = rows_of(events, decision=decisions[own], score=four_digits(scores[own]))
        return (rows, events) if known.all() else (rows[known], events.filter(known))

    def _learn(self, events: pa.Table, labels: Any, **late: Any) -> Any:
        parts = [events[GROUP + part] for part in self._parts]
        members = parts[0] if len(parts) == 1 else list(zip(*map(to_list, parts), strict=True))
        codes = translate(members, self._groups.__getitem__, np.intp)
        group = coded(codes, [None] * FIRST_GROUP + self._groups.names[FIRST_GROUP:])
        features = self._spec.features
        X = features_of(events, features) if features else {"score": self._sign * events["score"].to_numpy()}
        return self.learner.step_many(X, labels, group=group, **late)

    @property
    def boundaries(self) -> dict[str, float]:
        sign = 1 if self._spec.features else self._sign
        return {group: sign * value for group, value in getattr(self.learner, "boundaries", {}).items()}

    def state(self) -> State:
        return {
            "model": self.model,
            "groups": self._groups.names[FIRST_GROUP:],
            "state": self.learner.state(),
        }
