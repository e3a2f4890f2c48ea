"""What `evaluate` finds: each model's figures, and what would change if it took the baseline's place."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from streamfair.metrics.results import AttributeResult, Figures
from streamfair.results.changes import Replacement
from streamfair.results.conclusion import conclude
from streamfair.results.tally import Tally

if TYPE_CHECKING:
    import pandas as pd

INCUMBENT = "incumbent"  # the user's own model
UNMITIGATED = "unmitigated"


class TrendPoint(NamedTuple):
    """The headline figures of a stretch of rows, which ends at the row `event`."""

    event: int
    headline: Figures


@dataclass(frozen=True)
class Proxy:
    """A feature that tells who is in a group. `strength` is the share of the variance that it explains."""

    feature: str
    attribute: str
    group: str
    strength: float


@dataclass(frozen=True)
class ModelResult:
    """One model over all rows. `headline` holds everyone's rates and the gaps between the groups."""

    settings: Mapping[str, Any]
    uses_group_to_decide: bool
    headline: Figures
    attributes: Mapping[str, AttributeResult]
    trend: Sequence[TrendPoint]
    outliers: Mapping[str, Any] | None = None  # for a detector, what `anomaly.assess` gives

    def to_dict(self) -> dict[str, Any]:
        result = {
            "settings": dict(self.settings),
            "uses_group_to_decide": self.uses_group_to_decide,
            **self.headline.to_dict(),
            "attributes": {name: own.to_dict() for name, own in self.attributes.items()},
            "trend": [{"event": point.event, **point.headline.values} for point in self.trend],
        }
        return result if self.outliers is None else result | {"outliers": self.outliers}


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The result of `streamfair.evaluate`.

    Attributes
    ----------
    label, label_favorable
        What the learners predict.
    group
        The attribute, or the intersection, whose gaps are mitigated.
    learners
        Each model's figures over all rows, the incumbent's included.
    baseline
        The model that the others are compared with: the incumbent, or else the unmitigated learner.
    comparisons
        By model, what changes if it takes the baseline's place. They cover the second half of the rows.
    proxies
        The features that are strong proxies for a group, the strongest first.
    shuffled
        Whether the rows were sorted in a way that gives outcomes or groups away, and so were shuffled.
    notes
        What else a reader should know about the input.
    """

    tally: Tally
    label: str | None
    label_favorable: Sequence[str]
    group: str
    features: Sequence[str]
    categorical: Sequence[str]
    learners: Mapping[str, ModelResult]
    baseline: str | None
    comparisons: Mapping[str, Replacement]
    proxies: Sequence[Proxy]
    shuffled: bool
    notes: Sequence[str]

    @property
    def conclusion(self) -> str:
        """Who gains, what it costs, and whether the limit was met."""
        return conclude(list(self.comparisons.values()), searches=self.baseline == INCUMBENT)

    @property
    def by_group(self) -> "pd.DataFrame":
        """A row for each model and group, and a column for each measure."""
        frames = {name: own.attributes[self.group].by_group for name, own in self.learners.items()}
        import pandas as pd  # The line above has said what to do if it is missing.

        return pd.concat(frames, names=["model"])

    def __repr__(self) -> str:
        return " ".join([*self.notes, self.conclusion])

    def to_dict(self) -> dict[str, Any]:
        """What `evaluate --json` prints."""
        return {
            **self.tally.to_dict(),
            "label": self.label,
            "label_favorable": list(self.label_favorable),
            "group": self.group,
            "features": list(self.features),
            "categorical": list(self.categorical),
            "learners": {name: own.to_dict() for name, own in self.learners.items()},
            "baseline": self.baseline,
            "comparisons": {name: own.to_dict() for name, own in self.comparisons.items()},
            "proxies": [asdict(proxy) for proxy in self.proxies],
            "shuffled": self.shuffled,
            "notes": list(self.notes),
            "conclusion": self.conclusion,
        }
