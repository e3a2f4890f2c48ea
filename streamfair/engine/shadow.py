"""A learner that decides beside the stream's own model."""

import logging
from dataclasses import replace

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.groups import members
from streamfair._columns.shares import named
from streamfair.base.encoding import numbers
from streamfair.base.probabilities import Probabilities
from streamfair.base.storage import pack
from streamfair.base.validation import MAX_WEIGHT
from streamfair.catalog import resume_estimator, start_estimator
from streamfair.catalog.exported import score_sign
from streamfair.config import Config
from streamfair.engine.connectors import Sink
from streamfair.engine.decisions import Explanations, explain_steps, send_decisions
from streamfair.engine.screening import FeatureScreen
from streamfair.events import Events
from streamfair.events.features import features_of
from streamfair.events.schema import NO_DECISION, NO_ROW
from streamfair.events.values import coded
from streamfair.learners import version_of
from streamfair.learners.controlled import ControlledLearner
from streamfair.metrics import EventBatch
from streamfair.metrics.counts import round_scores
from streamfair.results.limits import limit_of
from streamfair.results.shadow import Standing
from streamfair.state import State

log = logging.getLogger(__name__)


class ShadowLearner:
    """Feeds mapped events to a learner, and turns its decisions into a batch to count.

    `saved` is an earlier `state()`, or empty. A config that changes the stored parameters is refused.

    Attributes
    ----------
    screen
        Looks for features that restate a group, in the decisions that it is given.
    """

    def __init__(self, config: Config, saved: State) -> None:
        assert config.learner
        self._spec = config.learner
        self.model = config.learner.model
        self._parts = config.attributes[self._spec.group]
        self._score_sign = score_sign(config)
        self._explains = config.output is not None
        self._explanations = Explanations("", [])
        if saved.get("model") == self.model:
            self.learner = resume_estimator(config, self._spec, saved)
            stored_groups = saved["groups"]
        else:
            self.learner = start_estimator(config, self._spec)
            stored_groups = []
        spec = config.monitor_spec(self.model)
        self._groups = spec.group_index(self._spec.group, stored_groups)
        self._probable_part = spec.probable_part(self._spec.group)
        self._probable_groups = spec.probable.get(self._probable_part or "", ())
        self.learner.declare_groups(self._groups.declared_keys)
        standing = Standing.from_state(config, saved)
        self.screen = FeatureScreen(config, standing.n_screened, standing.restatements)
        for restatement in standing.restatements:
            log.error("%s", restatement)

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
        if self._probable_part is not None:
            group = self._probabilities(rows, events.shares(self._probable_part))
        # The mapper has read the features' text already, so it is coded as it stands.
        columns = features_of(events, self._spec.features)
        features = {name: numbers(column, literal=True) for name, column in columns.items()}
        if not features:
            features = {"score": self._score_sign * events.score}
        others = {"group": group, "production": events.decision, **late}
        if isinstance(self.learner, ControlledLearner) and (
            events.has("weight") or events.has("multiplicity")
        ):
            # These learners take weights on any scale, and so close the gap that the monitor measures.
            others["w"] = np.minimum(events.weight * events.multiplicity, MAX_WEIGHT)
        if self._explains:
            version = version_of(self.learner)
            decisions, scores, contributions = explain_steps(self.learner, features, events.label, **others)
            self._explanations = Explanations(version, contributions)
        else:
            decisions, scores = self.learner.step_many(features, events.label, **others)
        return decisions, scores

    def _probabilities(self, rows: Array, shares: Array) -> Probabilities:
        """In an intersection, each row of groups has its own set of probable ones."""
        known = [row for row, name in enumerate(self._groups.group_names()) if name is not None]
        names = [named(self._groups.names[row], group) for row in known for group in self._probable_groups]
        spread = (rows[:, None] == known)[:, :, None] * shares[:, None, :]
        return Probabilities(names, spread.reshape(len(rows), len(names)))

    def send(self, output: Sink, decided: EventBatch, events: Events) -> None:
        """Send the latest step's new decisions to the config's `[output]`."""
        send_decisions(output, self.model, decided, events, self._explanations)

    @property
    def standing(self) -> Standing:
        """It goes by the learner's own settings, which a stored one keeps whatever today's defaults are."""
        decider = self.learner.classifier if self._spec.preprocess else self.learner
        return Standing(
            limit=limit_of(decider.settings()),
            uses_group_to_decide=self.learner.uses_group_to_decide,
            best_ratio=decider.status().best_ratio if hasattr(decider, "status") else None,
            restatements=self.screen.restatements,
            n_screened=self.screen.n_screened,
        )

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
            "standing": self.standing.state(),
            **pack(self.learner),
        }
