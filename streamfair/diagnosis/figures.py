"""The figures of a diagnosis. Their fields are the keys of `Diagnosis.to_dict`. Rates are shares of 1."""

from typing import Literal

from msgspec import Struct, field

from streamfair._columns.arrays import Array
from streamfair.metrics.segments import Segment

Source = Literal["decisions", "labels", "classifier"]  # of favorable outcomes
Bounds = tuple[float | None, float | None]  # low and high


class Gap(Struct):
    """The difference in one rate between the two groups for which it is most surely wide."""

    worse: str
    better: str
    value: float
    low: float
    high: float
    p_value: float
    significant: bool


class LastingGap(Struct):
    """The gap that more rows will not close."""

    value: float
    low: float
    high: float


class LearningCurve(Struct):
    """A group's error at n training rows, of all groups, is `scale * n ** -exponent + limit`."""

    sizes: Array
    errors: Array
    scale: float
    exponent: float
    limit: float


class GroupErrors(Struct):
    n: int
    error: float
    error_interval: Bounds
    false_positive_rate: float
    false_negative_rate: float
    variance: float  # It can be below 0. With `bias_and_noise` it adds up to `error`.
    bias_and_noise: float
    instability: float  # the share of decisions that change with the training sample
    noise_bounds: dict[str, Bounds]  # by method
    learning_curve: LearningCurve


class ErrorRate(Struct):
    n: int
    error: float


class Subpopulation(Struct):
    """Rows, named by a few conditions, among which the gap is wider than elsewhere."""

    description: str
    worse: ErrorRate
    better: ErrorRate
    gap: float
    share_of_rows: float  # of the worse group's
    share_of_gap: float


class Proxy(Struct):
    """A feature that tells of the group, with its most telling condition."""

    feature: str
    strength: float  # from 0 (it tells nothing) to 1 (it gives the group away)
    condition: str
    group: str
    share: float  # of that group, where the condition holds
    share_overall: float


class Carrier(Struct):
    feature: str
    share: float  # of what all the features carry


class JointProxy(Struct):
    """How well all the features together tell one group from the others, on held-out rows."""

    group: str
    strength: float
    auc: float
    rows: int  # that were held out
    features: list[Carrier]  # that carry it, most first


class Advice(Struct):
    action: str
    text: str


class Rate(Struct):
    n: int
    rate: float


class Selection(Struct):
    """Each group's share of favorable outcomes. In the gap, the worse group has the lower share."""

    groups: dict[str, Rate]
    gap: Gap
    ratio: float  # of the worse group's share to the better one's
    segments: list[Segment]


class ErrorGaps(Struct):
    """How the mistakes of some decisions fall on the groups."""

    groups: dict[str, ErrorRate]
    gap: Gap
    other_gaps: dict[str, Gap | None]
    subpopulations: list[Subpopulation] = field(name="slices")


class Study(Struct, kw_only=True):
    """The mistakes of a classifier that was trained on the rows, and their causes."""

    classifier: str
    groups: dict[str, GroupErrors]
    gap: Gap
    other_gaps: dict[str, Gap | None]
    lasting_gap: LastingGap
    gap_with_equal_rows: float | None = None
    causes: dict[str, float] | None = None
    cause: str | None = None
    subpopulations: list[Subpopulation] = field(name="slices")


class Figures(Struct, kw_only=True):
    rows: int
    sampled_from: int | None
    unlabeled: int
    unknown: int
    left_out: dict[str, int]
    study: Study | None  # In JSON, its keys stand among these.
    selection: dict[Source, Selection]
    decision_errors: ErrorGaps | None
    proxies: list[Proxy]
    proxies_together: JointProxy | None
    findings: list[str] = field(default_factory=list)
    advice: list[Advice] = field(default_factory=list)
