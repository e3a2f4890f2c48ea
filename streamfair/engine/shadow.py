"""A learner that decides beside the stream's own model."""

from dataclasses import replace

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.groups import members
from streamfair.base.encoding import numbers
from streamfair.base.storage import pack
from streamfair.catalog import make_estimator, resume_estimator
from streamfair.config import Config
from streamfair.events import Events
from streamfair.events.mapping import features_of
from streamfair.events.schema import NO_DECISION, NO_ROW
from streamfair.events.values import coded
from streamfair.metrics import EventBatch
from streamfair.metrics.counts import round_scores
from streamfair.state import State


class ShadowLearner:
    """Feeds mapped events to a learner, and turns its decisions into a batch to count.

    `saved` is an earlier `state()`, or empty. A config that changes the stored parameters is refused.
    """

    def __init__(self, config: Config, saved: State) -> None:
        assert config.learner
        self._spec = config.learner
        self.model = config.learner.model
        self._parts = config.attributes[self._spec.group]
        score = config.fields.scored
        # Without features the learner works on the stream's own score, turned so that high is favorable.
        self._score_sign = -1 if score and not score.favors_high and not self._spec.features else 1
        if saved.get("model") == self.model:
            self.learner = resume_estimator(config, self._spec, saved)
            stored_groups = saved["groups"]
        else:
            self.learner = make_estimator(config, self._spec)
            stored_groups = []
        self._groups = config.monitor_spec(self.model).group_index(self._spec.group, stored_groups)
        self.learner.declare_groups(self._groups.declared_keys)

    def step(self, events: Events) -> tuple[EventBatch, Events]:
        """Decide and learn, in the events' order. Returns the learner's batch, and its events."""
        batch = events.to_batch()
        if batch.late is None:
            decisions, scores = self._decide_and_learn(events)
            return replace(batch, decision=decisions.view(np.int8), score=round_scores(scores)), events

        is_new = batch.is_new_decision
        origin = events.origin
        has_origin = origin != NO_ROW
        # Labels of decisions from before this learner's time say nothing about it.
        is_own = is_new | has_origin | (events.served_decision != NO_DECISION)
        # It hears each decision and each first label, and never a correction.
        heard = np.flatnonzero(is_own & batch.is_original)
        place_among_heard = np.full(len(events), NO_ROW)
        place_among_heard[heard] = np.arange(len(heard))
        origin_among_heard = np.where(has_origin, place_among_heard[origin], NO_ROW)
        heard_decisions, heard_scores = self._decide_and_learn(
            events[heard], served=events.served_decision[heard], origin=origin_among_heard[heard]
        )

        # A label is counted against what the learner decided then, and not against what it would decide now.
        decisions = events.served_decision.copy()
        scores = events.served_score.copy()
        decisions[is_new] = heard_decisions[place_among_heard[is_new]]
        scores[is_new] = heard_scores[place_among_heard[is_new]]
        decided_in = np.where(has_origin, origin, np.arange(len(events)))
        batch = replace(batch, decision=decisions[decided_in], score=round_scores(scores[decided_in]))
        return batch[is_own], events[is_own]

    def _decide_and_learn(self, events: Events, **late: Array) -> tuple[Array, Array]:
        rows = self._groups.rows_of(members([events.group(part) for part in self._parts]))
        group = coded(rows, self._groups.group_names())
        # The mapper has read the features' text already, so it is coded as it stands.
        columns = features_of(events, self._spec.features)
        features = {name: numbers(column, literal=True) for name, column in columns.items()}
        if not features:
            features = {"score": self._score_sign * events.score}
        decisions, scores = self.learner.step_many(
            features, events.label, group=group, production=events.decision, **late
        )
        return decisions, scores

    @property
    def boundaries(self) -> dict[str, float]:
        """By group, the score at which the learner decides, for one that sets it by group."""
        boundaries = getattr(self.learner, "boundaries", {})
        return {group: self._score_sign * value for group, value in boundaries.items()}

    def state(self) -> State:
        return {
            "model": self.model,
            "options": self._spec.options,
            "groups": self._groups.stored_names(),
            **pack(self.learner),
        }
