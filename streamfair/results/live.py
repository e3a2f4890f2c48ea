"""The figures and statuses of a running service, as the live page and /metrics both show them."""

from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from streamfair.alerts import Breach
from streamfair.metrics import AttributeResult, GroupResult, Obstacle
from streamfair.metrics.adjusted.results import AdjustedGroup
from streamfair.metrics.results import overall_status
from streamfair.metrics.reversals import Reversal
from streamfair.metrics.rules import Status
from streamfair.metrics.windows import ALL
from streamfair.monitor.snapshot import Snapshot
from streamfair.results.assessment import POOLED
from streamfair.results.disclosure import disclose, named_groups
from streamfair.results.reversals import slice_reversals
from streamfair.results.service_snapshot import ServiceSnapshot
from streamfair.results.shadow import ShadowComparison, compare_shadow

_Group = TypeVar("_Group", GroupResult, AdjustedGroup)
_REJECTING = Obstacle("rejected", "Most recent events were rejected. `streamfair check` shows why.")


class AttributeView:
    """One attribute of a snapshot, as it may be shown. Its statuses go by the alerts and the first window."""

    def __init__(self, snapshot: Snapshot, name: str, rejecting: bool = False) -> None:
        self.snapshot = snapshot
        self.name = name
        self._rejecting = rejecting
        self._results: dict[str, AttributeResult] = {}  # by window

    @cached_property
    def named_groups(self) -> frozenset[str]:
        return named_groups(self.snapshot, self.name)

    @property
    def obstacles(self) -> tuple[Obstacle, ...]:
        own = self.snapshot.results()[self.name].ruling.obstacles
        return (_REJECTING, *own) if self._rejecting else own

    @cached_property
    def statuses(self) -> dict[str, dict[str, Status]]:
        """By group and rule, for every group, including those that may not be named."""
        statuses = self.snapshot.statuses(self.name)
        if not self._rejecting:
            return statuses
        return {
            group: {rule: overall_status([status], conclusive=False) for rule, status in rules.items()}
            for group, rules in statuses.items()
        }

    @property
    def status(self) -> Status:
        statuses = {status for rules in self.statuses.values() for status in rules.values()}
        is_blind = any(spot.attribute in ("", self.name) for spot in self.snapshot.blind_spots)
        return overall_status(statuses, conclusive=not (self.obstacles or is_blind))

    @property
    def is_in_sight(self) -> bool:
        """Whether enough is seen. Where only named outcomes have rules, there is nothing to compare here."""
        if self.snapshot.policy.rules:
            return self.status != "too_few"
        return not (self.obstacles or self.snapshot.blind_spots)

    @property
    def telling_window(self) -> str:
        """The first window, unless only the totals hold enough to compare, as after a change of windows."""

        def is_thin(window: str) -> bool:
            obstacles = self.snapshot.results(window)[self.name].obstacles
            return any(obstacle.reason == thin for obstacle in obstacles)

        thin = "nothing_compared" if self.snapshot.policy.has_decisions else "untested_rule"
        first = self.snapshot.window
        return ALL if is_thin(first) and not is_thin(ALL) else first

    @property
    def tone(self) -> str:
        """The status, unless every breach is accepted."""
        return "accepted" if self.breaches and self.breaches[0].accepted else self.status

    @property
    def breaches(self) -> list[Breach]:
        """Those that are firing, with the accepted ones last."""
        own = (breach for breach in self.snapshot.breaches if breach.attribute == self.name)
        return sorted(own, key=lambda breach: breach.accepted is not None)

    @property
    def accepted_groups(self) -> set[str]:
        """The groups in breach whose breaches are all accepted."""
        in_breach = {breach.group for breach in self.breaches}
        return in_breach - {breach.group for breach in self.breaches if not breach.accepted}

    def one_look(self, window: str) -> AttributeResult:
        """The figures that may be shown of a window, with the statuses of a single look at it."""
        return self.raw(window).ruling

    def raw(self, window: str) -> AttributeResult:
        """The same, with the statuses and findings of the raw figures even where there are controls."""
        snapshot = self.snapshot
        counts = snapshot.counts[window][self.name]
        return disclose(snapshot.results(window)[self.name], counts, snapshot.policy, self.named_groups)

    def result(self, window: str | None = None) -> AttributeResult:
        """The figures that may be shown of a window, with the live statuses."""
        window = window or self.snapshot.window
        if window not in self._results:
            shown = self.one_look(window)
            groups = {name: self._with_live_statuses(name, own) for name, own in shown.groups.items()}
            adjusted = shown.adjusted
            if adjusted:
                alike = {name: self._with_live_statuses(name, own) for name, own in adjusted.groups.items()}
                adjusted = replace(adjusted, groups=alike, obstacles=self.obstacles)
            self._results[window] = replace(shown, groups=groups, obstacles=self.obstacles, adjusted=adjusted)
        return self._results[window]

    def _with_live_statuses(self, name: str, group: _Group) -> _Group:
        """The first window lacks a probable group in which none of its people has a share."""
        absent: dict[str, Status] = dict.fromkeys(group.rules, "too_few")
        return replace(group, rules=self.statuses.get(name, absent))


class LiveAttribute(AttributeView):
    """One attribute of one of a service's models and slices."""

    def __init__(self, service: ServiceSnapshot, model: str, slice_name: str, name: str) -> None:
        super().__init__(service.snapshots[model, slice_name], name, service.rejecting)
        self.service = service
        self.model = model
        self.slice = slice_name

    def reversals(self, window: str) -> list[Reversal]:
        """The gaps of the whole stream that point the other way within its slices."""
        names = [name for model, name in self.service.snapshots if model == self.model and name != POOLED]
        if self.slice != POOLED or not names:
            return []
        slices = [LiveAttribute(self.service, self.model, name, self.name).raw(window) for name in names]
        return list(slice_reversals(self.raw(window), slices, self.service.config.fields.slices))


def live_comparison(service: ServiceSnapshot, window: str) -> ShadowComparison | None:
    """The learner beside production in a window, over all slices, with the groups that may be named."""
    config = service.config
    if config.learner is None or service.learner is None:
        return None
    group = config.learner.group
    snapshots = {model: service.snapshots[model, POOLED] for model in config.models}
    own = snapshots[config.learner.model]
    return compare_shadow(
        config,
        service.learner,
        {model: snapshot.counts[window][group] for model, snapshot in snapshots.items()},
        own.selective,
        totals={model: snapshot.counts[ALL][group] for model, snapshot in snapshots.items()},
        names=named_groups(own, group),
    )
