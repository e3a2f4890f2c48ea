"""What an alert says about its cause."""

from typing import Literal

import msgspec

from streamfair._columns.words import in_words
from streamfair.metrics.segments import Condition, describe

LEADING = 0.15  # the share of a change from which a column is named
_MAX_NAMED = 3
_FALLEN = 0.9  # of a segment's share before, under which the group has left it
_CAUSES = {"mix": "who applies", "treatment": "how like applicants are treated"}


class Shift(msgspec.Struct, frozen=True, kw_only=True):
    """A segment that leads one `cause` of an alert, with its figures since the alert began.

    Attributes
    ----------
    where
        One column, with a value, a `Range`, or None for a missing value.
    n, mean, against_n, against_mean
        The events of each side in the segment, and the rule's measure there: a rate or a mean amount.
    share, against_share
        The parts of each side's events that lie in it.
    gap
        The gap there, in the terms of the rule.
    share_before, against_share_before, gap_before
        None if there is no change to explain, or too few events are behind it.
    """

    cause: Literal["mix", "treatment"]
    where: dict[str, Condition]
    group: str
    against: str
    n: int
    mean: float
    against_n: int
    against_mean: float
    share: float
    against_share: float
    gap: float | None
    share_before: float | None = None
    against_share_before: float | None = None
    gap_before: float | None = None

    @property
    def place(self) -> str:
        """The condition in words."""
        [(column, condition)] = self.where.items()
        return describe(column, condition)

    @property
    def phrase(self) -> str:
        """A mix may be named by what the group has left, since too few of the others are where it went."""
        usual = self.against_share if self.share_before is None else self.share_before
        if self.cause == "mix" and self.share < _FALLEN * usual:
            return f"as fewer come where {self.place}"
        return f"where {self.place}"


class Explanation(msgspec.Struct, frozen=True):
    """Why a group is in breach or its gap has drifted, as far as the columns of context can tell.

    Attributes
    ----------
    basis
        "change" if the gap has clearly moved, from `before` to `after`, and the shares are of that change.
        "standing" if it has not, as when it was there from the start. The shares are then of the gap itself.
    mix, treatment
        The shares that come from who applies, and from how like applicants are treated. They add to 1.
        Both are None if the cause cannot be told.
    columns
        Each column's part of `mix`, the largest first. A column that narrows the gap has a negative one.
    segments
        The leading segments, those of the larger cause first.
    too_varied
        The columns for which the cause cannot be told, since too many of their values are rare, new or blank.
    summary
        All this in a sentence.
    """

    basis: Literal["change", "standing"]
    mix: float | None
    treatment: float | None
    before: float | None
    after: float | None
    columns: dict[str, float]
    segments: tuple[Shift, ...]
    too_varied: tuple[str, ...] = ()
    summary: str = ""

    def summarized(self) -> "Explanation":
        """With its sentence. That rounds to tenths, since each wording is a new series in Prometheus."""
        text = self._doubt() if self.mix is None else self._split(self.mix)
        if self.basis == "standing":
            text = f"the gap has not clearly changed, and {text}"
        return msgspec.structs.replace(self, summary=f"{text[0].upper()}{text[1:]}.")

    def _doubt(self) -> str:
        names = in_words(self.too_varied[:_MAX_NAMED])
        return (
            f"the cause cannot be told, since too many values of {names} are rare, new or blank to "
            "compare like applicants. A coarser column of context would tell"
        )

    def _split(self, mix: float) -> str:
        in_tens = round(10 * mix) * 10
        shares = sorted({"mix": in_tens, "treatment": 100 - in_tens}.items(), key=lambda own: -own[1])
        (first, percent), (second, rest) = ((self._cause(cause, mix), share) for cause, share in shares)
        subject = "the change" if self.basis == "change" else "it"
        if rest:
            return f"about {percent}% of {subject} comes from {first}, and {rest}% from {second}"
        return f"{subject} comes from {first}"

    def _cause(self, cause: str, mix: float) -> str:
        text = _CAUSES[cause]
        leading = [name for name, share in self.columns.items() if share >= LEADING * mix]
        if cause == "mix" and leading:
            text += f" ({', '.join(leading[:_MAX_NAMED])})"
        if self.segments and self.segments[0].cause == cause:
            text += f", most of all {self.segments[0].phrase}"
        return text

    def __str__(self) -> str:
        return self.summary
