"""Test-then-train learners side by side, through the same mapping and counts as the service."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec.structs import replace

from streamfair._columns.arrays import Array
from streamfair.config import Config, LearnerConfig
from streamfair.engine.mappers import make_mappers
from streamfair.engine.shadow import ShadowLearner
from streamfair.events import Events
from streamfair.events.features import with_amounts
from streamfair.metrics import Policy
from streamfair.offline import sanity_checks
from streamfair.offline.scan import Progress, no_progress, scan
from streamfair.offline.survey import Choices, Survey, Surveyor

_SHUFFLED_BATCH = 20_000


@dataclass(frozen=True)
class Model:
    """Something that has decided on every row of a survey."""

    name: str
    choices: Choices
    policy: Policy
    settings: Mapping[str, Any] = field(default_factory=dict)
    uses_group_to_decide: bool = False
    plain_scores: Array | None = None  # for a detector of outliers, those that it gives unmitigated
    cut_off: str | None = None

    @property
    def flags_outliers(self) -> bool:
        return self.plain_scores is not None

    @property
    def ranking(self) -> Array | None:
        """Its scores, turned so that high is favorable. A row with none comes last."""
        scores = self.choices.score
        if scores is None:
            return None
        return np.nan_to_num(scores if self.policy.high_scores_favor else -scores, nan=-np.inf)


class _Trial:
    """One learner, and what it has decided so far."""

    def __init__(self, config: Config, spec: LearnerConfig) -> None:
        self._spec = spec
        self._config = replace(config, learner=spec)
        self._shadow = ShadowLearner(self._config, {})
        self._decisions: list[Array] = []
        self._scores: list[Array] = []
        self._plain = None
        if spec.flags_outliers and spec.options.get("fairness", True) is not None:
            self._plain = _Trial(config, replace(spec, options=spec.options | {"fairness": None}))

    def add(self, events: Events) -> None:
        batch, _ = self._shadow.step(events)
        assert batch.score is not None
        self._decisions.append(batch.decision)
        self._scores.append(batch.score)
        if self._plain:
            self._plain.add(events)

    def finish(self) -> Model:
        spec = self._spec
        preprocess = {"preprocess": spec.preprocess} if spec.preprocess else {}
        return Model(
            name=spec.model,
            choices=Choices(np.concatenate(self._decisions), np.concatenate(self._scores)),
            policy=self._config.policy(spec.model),
            settings={"group": spec.group, "type": spec.type, **preprocess, **spec.options},
            uses_group_to_decide=self._shadow.learner.uses_group_to_decide,
            plain_scores=np.concatenate(self._plain._scores) if self._plain else None,
        )


def run_trials(
    config: Config, specs: Sequence[LearnerConfig], shuffle: bool, progress: Progress
) -> tuple[Survey, list[Model]]:
    """One pass, in which each learner decides on a row and only then learns from it."""
    trials = [_Trial(config, spec) for spec in specs]
    mapper = make_mappers(config)["source"]
    surveyor = Surveyor(config, mapper)
    tally = Counter[str]()

    def counted() -> Iterator[Events]:
        nonlocal tally
        for batch in scan(config.source, mapper, progress=no_progress if shuffle else progress):
            sanity_checks.check_early(mapper)
            tally = batch.tally
            if batch.counted:
                yield with_amounts(batch.counted, mapper.features)

    for events in _shuffled(counted(), progress) if shuffle else counted():
        surveyor.add(events)
        for trial in trials:
            trial.add(events)
    sanity_checks.check_outcomes(mapper)
    sanity_checks.check_counted(tally)
    return surveyor.finish(tally), [trial.finish() for trial in trials]


def _shuffled(batches: Iterable[Events], progress: Progress) -> Iterator[Events]:
    """It holds all rows in memory."""
    events = Events(Events.concat(list(batches)).table.combine_chunks())
    order = np.random.default_rng(0).permutation(len(events))
    for start in range(0, len(order), _SHUFFLED_BATCH):
        progress(start, len(order) - start)
        yield events[order[start : start + _SHUFFLED_BATCH]]
