"""What an alert says about its cause."""

from typing import Literal

import msgspec

from streamfair.metrics.segments import Segment

LEADING = 0.15  # the share of a change from which a column is named
_MAX_NAMED = 3
_FALLEN = 0.9  # of a segment's share before, under which the group has left it
_CAUSES = {"mix": "who applies", "treatment": "how like applicants are treated"}


class Shift(Segment, frozen=True, kw_only=True):
    """A segment that leads one `cause` of a breach, with its figures since the breach began.

    `share` and `against_share` are the parts of each side's decisions that lie in it. A figure from before
    is None if there is no change to explain, or too few decisions are behind it.
    """

    cause: Literal["mix", "treatment"]
    share: float
    against_share: float
    share_before: float | None
    against_share_before: float | None
    impact_ratio_before: float | None

    @property
    def phrase(self) -> str:
        """A mix may be named by what the group has left, since too few of the others are where it went."""
        usual = self.against_share if self.share_before is None else self.share_before
        if self.cause == "mix" and self.share < _FALLEN * usual:
            return f"as fewer come where {self.place}"
        return f"where {self.place}"


class Explanation(msgspec.Struct, frozen=True):
    """Why a group is in breach, as far as the columns of context can tell.

    Attributes
    ----------
    basis
        "change" if the gap has clearly widened, from `before` to `after`, and the shares are of that change.
        "standing" if it has not, as when it was there from the start. The shares are then of the gap itself.
    mix, treatment
        The shares that come from who applies, and from how like applicants are treated. They add to 1.
    columns
        Each column's part of `mix`, the largest first. A column that narrows the gap has a negative one.
    segments
        The leading segments, those of the larger cause first.
    too_varied
        The columns with too many values to match applicants on. A shift in them shows partly as treatment.
    summary
        All this in a sentence.
    """

    basis: Literal["change", "standing"]
    mix: float
    treatment: float
    before: float | None
    after: float | None
    columns: dict[str, float]
    segments: tuple[Shift, ...]
    too_varied: tuple[str, ...] = ()
    summary: str = ""

    def summarized(self) -> "Explanation":
        """With its sentence. That rounds to tenths, since each wording is a new series in Prometheus."""
        mix = round(10 * self.mix) * 10
        shares = sorted({"mix": mix, "treatment": 100 - mix}.items(), key=lambda own: -own[1])
        (first, percent), (second, rest) = shares
        subject = "the change" if self.basis == "change" else "it"
        if rest:
            text = f"about {percent}% of {subject} comes from {self._cause(first)}, and {rest}% from "
            text += self._cause(second)
        else:
            text = f"{subject} comes from {self._cause(first)}"
        if self.basis == "standing":
            text = f"the gap has not clearly changed, and {text}"
        if self.too_varied and mix < 100:
            names = " or ".join(self.too_varied[:_MAX_NAMED])
            text += f". The cause may instead be a shift in {names}, whose values are too many to match on"
        return msgspec.structs.replace(self, summary=f"{text[0].upper()}{text[1:]}.")

    def _cause(self, cause: str) -> str:
        text = _CAUSES[cause]
        leading = [name for name, share in self.columns.items() if share >= LEADING * self.mix]
        if cause == "mix" and leading:
            text += f" ({', '.join(leading[:_MAX_NAMED])})"
        if self.segments and self.segments[0].cause == cause:
            text += f", most of all {self.segments[0].phrase}"
        return text

    def __str__(self) -> str:
        return self.summary
