"""The figures of a diagnosis. Their fields are the keys of `Diagnosis.to_dict`. Rates are shares of 1."""

from msgspec import Struct, field

from streamfair._columns.arrays import Array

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
    """Rows, named by one or two conditions, among which the gap is wider than elsewhere."""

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


class Advice(Struct):
    action: str
    text: str


class Figures(Struct, kw_only=True):
    classifier: str
    rows: int
    sampled_from: int | None
    unlabeled: int
    unknown: int
    left_out: dict[str, int]
    groups: dict[str, GroupErrors]
    gap: Gap
    other_gaps: dict[str, Gap | None]
    lasting_gap: LastingGap
    gap_with_equal_rows: float | None = None
    causes: dict[str, float] | None = None
    cause: str | None = None
    subpopulations: list[Subpopulation] = field(default_factory=list, name="slices")
    proxies: list[Proxy]
    findings: list[str] = field(default_factory=list)
    advice: list[Advice] = field(default_factory=list)
