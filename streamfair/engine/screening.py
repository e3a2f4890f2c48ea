"""Look at the first events of a service's learner for a feature that restates a group."""

import logging

from streamfair._columns.arrays import Array
from streamfair.config import Config
from streamfair.engine.proxies import RESTATES, SAMPLE, find_proxies
from streamfair.events import EventMapper, Events, Fields
from streamfair.events.schema import CATEGORY, GROUP, NUMBER, SHARE
from streamfair.results.shadow import Restatement

log = logging.getLogger(__name__)

_FIRST_LOOK = 100  # decisions


class FeatureScreen:
    """Looks each time that its sample has doubled, until it is full. The largest sample's finding stands.

    A finding is logged and shown, and does not stop the service, which has production to watch.
    """

    def __init__(self, config: Config, n_screened: int, restatements: tuple[Restatement, ...]) -> None:
        assert config.learner
        self._mapper = EventMapper(Fields(), config.groups, config.learner.features)
        self._sample: list[Events] = []
        self._n_held = 0
        self.n_screened = n_screened
        self.restatements = restatements

    def add(self, events: Events, is_decision: Array) -> None:
        if self.n_screened >= SAMPLE or not self._mapper.features:
            return
        decisions = events[is_decision]
        names = [
            name for name in decisions.table.column_names if name.startswith((GROUP, SHARE, NUMBER, CATEGORY))
        ]
        if part := Events(decisions.table.select(names)[: SAMPLE - self._n_held]):
            self._sample.append(part)
            self._n_held += len(part)
        if self._n_held >= min(max(_FIRST_LOOK, 2 * self.n_screened), SAMPLE):
            self._look()

    def _look(self) -> None:
        known = {own.feature for own in self.restatements}
        self.restatements = tuple(
            Restatement(proxy.feature, proxy.attribute, proxy.strength)
            for proxy in find_proxies(Events.concat(self._sample), self._mapper)
            if proxy.strength >= RESTATES
        )
        for restatement in self.restatements:
            if restatement.feature not in known:
                log.error("%s", restatement)
        self.n_screened = self._n_held
        if self.n_screened >= SAMPLE:
            self._sample = []
