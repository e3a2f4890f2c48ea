"""Monitors of several outcomes of the same people, such as the stages of a funnel."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from streamfair._columns.arguments import listed
from streamfair._columns.arrays import Array, as_column, by_name, check_aligned, map_distinct
from streamfair._columns.values import display_text
from streamfair.errors import InputError
from streamfair.metrics import Obstacle, inputs
from streamfair.metrics.batch import NO_LABEL
from streamfair.metrics.blanks import awaited_obstacles, blank_obstacles
from streamfair.metrics.funnel import Funnel
from streamfair.metrics.results import overall_status
from streamfair.metrics.rules import Status
from streamfair.metrics.windows import ALL
from streamfair.monitor.monitor import Monitor
from streamfair.monitor.naming import WindowSize

_NO_OUTCOME = NO_LABEL
_PASS_FALSE = "Pass False for a failure."
_OF_ONE_DECISION = ("decision", "label", "score", "amount", "amount_label", "late")


class OutcomeMonitor(Mapping[str, Monitor]):
    """A `Monitor` for each of several yes-or-no outcomes, by name, under one false-alarm budget.

    Parameters
    ----------
    groups
        The protected attributes.
    stages
        The names of a funnel's stages, in order. Each counts those who have an outcome in it and, in the
        same call, no failure at an earlier one.
    outcomes
        The names of other outcomes. Each counts those who have it.
    false_alarm_chance
        The chance of any false alarm, which the outcomes share equally.
    settings
        Any other parameter of `Monitor`.

    Examples
    --------
    >>> hiring = OutcomeMonitor(["sex"], stages=["screen", "interview"])
    >>> for sex, n_hired in [("female", 20), ("male", 50)]:
    ...     screen = [True] * 100 + [False] * 100
    ...     interview = [True] * n_hired + [False] * (200 - n_hired)
    ...     outcomes = {"screen": screen, "interview": interview}
    ...     hiring.update_many(outcomes=outcomes, groups={"sex": [sex] * 200})
    >>> hiring["interview"].snapshot().by_group["selection_rate"].to_dict()
    {'female': 0.2, 'male': 0.5}
    >>> hiring.status, hiring.funnel("sex").drops_out_at("female")
    ('breach', 'interview')
    """

    def __init__(
        self,
        groups: Iterable[str | Sequence[str]],
        *,
        stages: Sequence[str] = (),
        outcomes: Sequence[str] = (),
        false_alarm_chance: float = 0.05,
        **settings: Any,
    ) -> None:
        self.stages = listed(stages)
        names = [*self.stages, *listed(outcomes)]
        if not names or len(set(names)) < len(names):
            raise InputError('Name each stage or outcome once, as in stages=["screen", "interview"].')
        groups = listed(groups)
        share = false_alarm_chance / len(names)
        self._monitors = {name: Monitor(groups, false_alarm_chance=share, **settings) for name in names}
        # The windows of two stages do not line up. So each later stage also has a monitor of its reach: the
        # people who came with a pass at the stage before, by whether they have this one.
        counting = {key: settings[key] for key in ("window", "declared", "probabilities") if key in settings}
        self._reaches = {name: Monitor(groups, rules=(), **counting) for name in self.stages[1:]}

    def __getitem__(self, name: str) -> Monitor:
        return self._monitors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._monitors)

    def __len__(self) -> int:
        return len(self._monitors)

    def update(
        self, *, outcomes: Mapping[str, bool | None], groups: Mapping[str, Any], **others: Any
    ) -> None:
        """Count one person's outcomes, by name. True is favorable, and one that is absent or None is skipped.

        `others` are as in `Monitor.update`: the time, the person, the controls and so on.
        """
        self._check(outcomes, others)
        codes = self._counted({name: np.array([_code(value)]) for name, value in outcomes.items()})
        for name, (code,) in codes.items():
            if code != _NO_OUTCOME:
                self[name].update(decision=bool(code), groups=groups, **others)
        for name, (code,) in self._reach_codes(codes).items():
            if code != _NO_OUTCOME:
                self._reaches[name].update(decision=bool(code), groups=groups, **_of_reach(others))

    def update_many(self, *, outcomes: Mapping[str, Any], groups: Mapping[str, Any], **others: Any) -> None:
        """Count a batch, as `update` would. `outcomes` is a dict of columns, or a frame of only those."""
        columns = {name: as_column(column, name) for name, column in by_name(outcomes).items()}
        self._check(columns, others)
        given = {"groups": groups, **{name: own for name, own in others.items() if own is not None}}
        check_aligned(columns | dict(_leaves(given)))
        codes = self._counted(
            {name: map_distinct(column, _code, np.int8) for name, column in columns.items()}
        )
        for name, own in codes.items():
            rows = np.flatnonzero(own != _NO_OUTCOME)
            if len(rows):
                self[name].update_many(decision=own[rows] == 1, **_take(given, rows))
        for name, own in self._reach_codes(codes).items():
            rows = np.flatnonzero(own != _NO_OUTCOME)
            if len(rows):
                self._reaches[name].update_many(decision=own[rows] == 1, **_take(_of_reach(given), rows))

    def _check(self, outcomes: Iterable[str], others: Mapping[str, Any]) -> None:
        for name in outcomes:
            if name not in self._monitors:
                raise InputError(f"There is no stage or outcome {name!r}. Use one of: {', '.join(self)}.")
        for name in others.keys() & _OF_ONE_DECISION:
            raise InputError(f"`{name}` belongs to one outcome. Pass it to that outcome's own monitor.")

    def _counted(self, codes: Mapping[str, Array]) -> dict[str, Array]:
        """The outcomes, without those of a stage that comes after a failure."""
        counted = dict(codes)
        has_failed: Array = np.zeros(1, bool)
        for name in (name for name in self.stages if name in codes):
            counted[name] = np.where(has_failed, _NO_OUTCOME, codes[name])
            has_failed = has_failed | (codes[name] == 0)
        return counted

    def _reach_codes(self, codes: Mapping[str, Array]) -> dict[str, Array]:
        """For those who passed the stage before, whether they have each stage."""
        return {
            stage: np.where(codes[before] == 1, codes[stage] != _NO_OUTCOME, _NO_OUTCOME)
            for before, stage in pairwise(self.stages)
            if before in codes and stage in codes
        }

    @property
    def status(self) -> Status:
        """The worst status of one look at each outcome. It is "ok" only if every look is conclusive."""
        snapshots = [monitor.snapshot() for monitor in self.values()]
        is_conclusive = all(own.conclusive for own in snapshots) and not self.obstacles
        return overall_status((own.status for own in snapshots), is_conclusive)

    @property
    def obstacles(self) -> list[str]:
        """Sentences on the stages that those who reached them lack so often that a gap could be hidden."""
        return [
            f"By {attribute} at {stage}: {obstacle.text}"
            for before, stage in pairwise(self.stages)
            for attribute, obstacle in self._blanks(before, stage)
        ]

    def _blanks(self, before: str, stage: str) -> Iterator[tuple[str, Obstacle]]:
        """By the totals, or else by the first window."""
        own = self[stage].snapshot()
        earlier = self[before].snapshot().counts[ALL]
        reach = self._reaches[stage].snapshot().counts[own.window]
        least = own.policy.min_group_size
        for attribute, counts in own.counts[ALL].items():
            found = blank_obstacles(counts, earlier[attribute], True, least, _PASS_FALSE)
            if not found:
                found = awaited_obstacles(counts, earlier[attribute], reach[attribute], least, _PASS_FALSE)
            for obstacle in found:
                yield attribute, obstacle

    def funnel(self, attribute: str, window: WindowSize = "all") -> Funnel:
        """Where each group of an attribute drops out."""
        if not self.stages:
            raise InputError("A funnel needs stages. Name them in `stages`.")
        results = {name: self[name].snapshot(window).results() for name in self.stages}
        if attribute not in results[self.stages[0]]:
            raise InputError(
                f"There is no attribute {attribute!r}. Use one of: {', '.join(results[self.stages[0]])}."
            )
        named = self[self.stages[0]].snapshot().policy.references.get(attribute)
        return Funnel.of({name: own[attribute] for name, own in results.items()}, named)


def _code(value: Any) -> int:
    return _NO_OUTCOME if display_text(value) is None else inputs.outcome(value, "decision")


def _of_reach(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: arguments[name] for name in ("groups", "time", "count") if name in arguments}


def _is_table(value: Any) -> bool:
    return isinstance(value, Mapping) or hasattr(value, "columns")


def _leaves(table: Any) -> Iterator[tuple[str, Any]]:
    """Each column of a table of columns and tables, under its dotted name."""
    for name, value in by_name(table).items():
        if _is_table(value):
            yield from ((f"{name}.{inner}", column) for inner, column in _leaves(value))
        else:
            yield name, as_column(value, name)


def _take(value: Any, rows: Array) -> Any:
    """Some rows of a column, or of each column of a table."""
    if _is_table(value):
        return {name: _take(own, rows) for name, own in by_name(value).items()}
    if hasattr(value, "take"):
        return value.take(rows)
    return [value[row] for row in rows.tolist()] if isinstance(value, Sequence) else value[rows]
