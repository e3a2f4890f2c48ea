"""What an alert says."""

from datetime import UTC, datetime
from typing import Any, Literal

import msgspec

from streamfair._columns.words import in_words
from streamfair.alerts.accepted import Accepted
from streamfair.explain.explanation import Explanation

BlindReason = Literal[
    "unknown_groups",
    "missing_group",
    "silent_slice",
    "silent_labels",
    "missing_feature",
    "missing_outcome",
    "unconfirmed_gap",
]


class Moment(msgspec.Struct, frozen=True):
    """A place in the stream: the decisions and late labels counted so far, and the event time if known."""

    event: int
    time: float | None

    @classmethod
    def at(cls, event: float, time: float) -> "Moment":
        """From the entries of two arrays, where an unknown time is 0."""
        return cls(int(event), float(time) or None)

    def __str__(self) -> str:
        if self.time is None:
            return f"event {self.event:,}"
        return f"{datetime.fromtimestamp(self.time, UTC):%Y-%m-%d %H:%M} UTC"


class _Record(msgspec.Struct, frozen=True, tag_field="kind"):
    @property
    def kind(self) -> str:
        return type(self).__name__.lower()

    def to_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return fields


class Alert(_Record, frozen=True):
    """What breaches and drifts have in common.

    `value` is the group's rate over, or minus, that of `against`, from `start` to `raised`. `interval` is
    its ordinary 95% interval. What is undefined or unbounded is None.
    """

    rule: str
    measure: str
    scale: Literal["ratio", "difference"]
    attribute: str
    group: str
    against: str
    value: float | None
    interval: tuple[float | None, float | None]
    start: Moment
    raised: Moment

    @property
    def summary(self) -> str:
        """The finding, without the rule's name and the start."""
        low, high = map(_figure, self.interval)
        return (
            f"{self.attribute} {self.group} against {self.against}, "
            f"{self.measure.replace('_', ' ')} {self.scale} {_figure(self.value)} ({low} to {high}), "
            f"{self._detail()}"
        )

    def _detail(self) -> str:
        raise NotImplementedError

    def __str__(self) -> str:
        return f"{self.rule}: {self.summary}, since about {self.start}"


class Breach(Alert, frozen=True, tag="breach"):
    """A limit is broken. The counts run from the estimated start to the alarm.

    The first breach of a group has `step` 1, and its `limit` is the rule's. Each time that the gap gets
    clearly worse, or passes an accepted level, there is a new breach with the next step and the level passed.
    `current` is the gap over the group's latest decisions, and `accepted` is set while the gap is accepted.
    With `context`, `explanation` says why the gap has changed.
    A figure that is adjusted, weighted, of probable groups or of an amount has no `hits`. `adjusted_for`
    names the controls.

    Examples
    --------
    >>> from streamfair import Monitor
    >>> monitor = Monitor(["sex"])
    >>> monitor.update_many(decision=[1, 0, 0, 0] * 250, groups={"sex": ["male", "female"] * 500})
    >>> breach = monitor.breaches[0]
    >>> breach.rule, breach.group, breach.against, breach.current
    ('four_fifths', 'female', 'male', 0.0)
    """

    limit: float
    hits: int | None
    n: int
    against_hits: int | None
    against_n: int
    step: int = 1
    current: float | None = None
    accepted: Accepted | None = None
    explanation: Explanation | None = None
    adjusted_for: tuple[str, ...] = ()

    def __str__(self) -> str:
        return _with_explanation(super().__str__(), self.explanation)

    def _detail(self) -> str:
        if self.hits is None:
            parts = [f"from {self.n:,} and {self.against_n:,} events"]
        else:
            parts = [f"{self.hits:,} of {self.n:,} to {self.against_hits:,} of {self.against_n:,}"]
        if self.adjusted_for:
            parts.insert(0, f"adjusted for {in_words(self.adjusted_for)}")
        if self.step > 1:
            parts.append(f"worse than before and past {_figure(self.limit)}")
        if self.accepted:
            parts.append(str(self.accepted))
        return ", ".join(parts)


class Drift(Alert, frozen=True, tag="drift"):
    """A gap has moved from `before`, whether or not it is inside its limit. With `context`, it says why."""

    before: float | None
    explanation: Explanation | None = None

    def __str__(self) -> str:
        return _with_explanation(super().__str__(), self.explanation)

    def _detail(self) -> str:
        return f"moved from {_figure(self.before)}"


class Blindness(_Record, frozen=True, tag="blindness"):
    """The monitor has lost sight of something, so that an `ok` no longer covers it.

    `subject` is the group, slice, feature or outcome that has gone missing, or the group and the rule of an
    unconfirmed gap. It and `attribute` are empty where the reason has none.

    Examples
    --------
    >>> from streamfair import Monitor
    >>> monitor = Monitor(["sex"], reference={"sex": "mael"})
    >>> monitor.update_many(decision=[True] * 500, groups={"sex": ["male", "female"] * 250})
    >>> print(monitor.blind_spots[0])
    sex mael, a reference group, has not appeared in 500 decisions, since about event 500
    """

    reason: BlindReason
    attribute: str
    subject: str
    summary: str
    raised: Moment

    def __str__(self) -> str:
        return f"{self.summary}, since about {self.raised}"


class Transition(msgspec.Struct, frozen=True):
    """An alert began or ended. It has "lapsed" when its group, its slice or its rule went away."""

    state: Literal["firing", "resolved", "lapsed"]
    at: Moment
    alert: Breach | Drift | Blindness

    def __str__(self) -> str:
        return f"{self.alert.kind.title()} {self.state}. {self.alert}"


def _with_explanation(finding: str, explanation: Explanation | None) -> str:
    return f"{finding}. {explanation.summary.removesuffix('.')}" if explanation else finding


def _figure(value: float | None) -> str:
    if value is None:
        return "undefined"
    return f"{value:.3g}" if abs(value) < 100 else f"{value:,.0f}"
