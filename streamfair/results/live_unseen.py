"""The obstacles of `unseen.py` for a running service, whose statuses go by the first window."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from streamfair.config.tables import Config
from streamfair.events.traits import Doubt
from streamfair.metrics import Obstacle
from streamfair.metrics.blanks import reach_obstacles
from streamfair.metrics.windows import ALL
from streamfair.monitor.snapshot import Snapshot
from streamfair.results import unseen
from streamfair.results.assessment import POOLED
from streamfair.results.periods import Period
from streamfair.results.tally import Tally

_STOPPED = Obstacle("missing_outcomes", "The outcome has stopped coming. Check its field.")
_TWO_CONFIGS = Obstacle(
    "config_changed",
    "Statuses go by the totals, which add up decisions from before and after a change to the config. Add a "
    "window to `windows`, which will hold only the later ones.",
)

Snapshots = Mapping[tuple[str, str], Snapshot]  # by model and slice


@dataclass(frozen=True)
class LiveUnseen:
    """Finds the obstacles of a service's snapshots."""

    config: Config
    snapshots: Snapshots
    reaches: Snapshots  # of each named outcome, the people who should have it by whether they do
    faults: Tally  # of the latest decisions
    tally_within: Callable[[float], Tally]  # of the records that came with so many of the latest decisions
    periods: Sequence[Period]

    @cached_property
    def doubts(self) -> list[Doubt]:
        """About the decisions in the first window."""
        whole = self.snapshots[self.config.models[0], POOLED]
        return self.tally_within(max(own.sizes.sum() for own in whole.counts[whole.window].values())).doubts

    def added(self) -> Snapshots:
        """The snapshots with their obstacles."""
        added = {}
        for (model, slice_name), snapshot in self.snapshots.items():
            shared = [*unseen.set_aside(self.config, model, self.faults), *unseen.doubted(model, self.doubts)]
            found = {name: [*shared, *self._find(model, slice_name, name)] for name in snapshot.counts[ALL]}
            added[model, slice_name] = replace(snapshot, unseen=found)
        return added

    def _find(self, model: str, slice_name: str, attribute: str) -> list[Obstacle]:
        """Those of one attribute alone."""
        snapshot = self.snapshots[model, slice_name]
        found = self._blanks(model, slice_name, attribute) if unseen.checks_blanks(self.config, model) else []
        if slice_name == POOLED:
            counts = snapshot.counts[snapshot.window][attribute]
            tally = self.tally_within(counts.sizes.sum())
            found += unseen.left_out(self.config, model, attribute, counts, tally)
        if snapshot.window == ALL and any(own.restarts(attribute, self.config) for own in self.periods):
            found.append(_TWO_CONFIGS)
        return found

    def _blanks(self, model: str, slice_name: str, attribute: str) -> list[Obstacle]:
        config = self.config
        snapshot = self.snapshots[model, slice_name]
        outcome = config.outcome_models[model]
        spots = self.snapshots[config.models[0], POOLED].blind_spots
        if any((spot.reason, spot.subject) == ("missing_outcome", outcome) for spot in spots):
            return [_STOPPED]
        if snapshot.window == ALL:
            totals = {key[0]: own.counts[ALL] for key, own in self.snapshots.items() if key[1] == slice_name}
            return unseen.blanks(config, model, totals, attribute)
        if (model, slice_name) not in self.reaches:
            return []
        return reach_obstacles(
            snapshot.counts[snapshot.window][attribute],
            self.reaches[model, slice_name].counts[snapshot.window][attribute],
            config.fields.stage_before(outcome) is not None,
            config.min_group_size,
            unseen.LIST_BLANKS,
        )
