"""The account of every record: what was counted, and what was left out and why."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from streamfair.config.tables import Config
from streamfair.events import DropReason
from streamfair.events.reasons import SET_ASIDE, UNDECIDED, undecided_of
from streamfair.events.schema import TRAIT
from streamfair.events.traits import Doubt, find_doubts

_LABEL_OUTCOMES = ("joined", "corrected", "duplicate", "rejected", "skipped", "orphaned", "waiting")


@dataclass(frozen=True)
class Tally:
    """What became of the records.

    Parameters
    ----------
    records
        The source's records under `counted`, `duplicate`, each drop reason, field fault and trait.
    labels
        With a label source, its records by outcome.
    joins
        Those that apply of `conflicts`, `revised`, `halves_waiting`, `halves_repeated`, `pending`,
        `expired`, `people_missing` and `people_rejected`.
    undated
        Records with no usable time, over the monitor's whole life. Only a report on the history knows them.
    undated_share
        Their share of all records, where a period with a first or last day has had to leave them out.

    Examples
    --------
    >>> tally = Tally({"counted": 30, "filtered": 900, "malformed": 10, "set_aside:bad_score": 2})
    >>> tally.events["skipped"], tally.set_aside, tally.rejected_share
    (900, {'bad_score': 2}, 0.25)
    """

    records: Mapping[str, int]
    labels: Mapping[str, int] | None = None
    joins: Mapping[str, int] = field(default_factory=dict)
    undated: int | None = None
    undated_share: float = 0.0

    @classmethod
    def of(cls, config: Config, records: Mapping[str, int], joins: Mapping[str, int]) -> Self:
        """The tally of a service, with the counts of the joins that its config has."""
        names = ["conflicts"] if config.fields.id else []
        if config.fields.repeats == "latest":
            names.append("revised")
        if config.source_format.is_paired:
            names += ["halves_waiting", "halves_repeated"]
        labels = None
        if config.labels is not None:
            names += ["pending", "expired"]
            outcomes = {name: joins.get(name, 0) for name in _LABEL_OUTCOMES}
            labels = {"read": sum(outcomes.values()), **outcomes}
        if config.people is not None:
            names += ["people_missing", "people_rejected"]
        return cls(records, labels, {name: joins.get(name, 0) for name in names})

    @property
    def events(self) -> dict[str, int]:
        """The records `read`, each of which is `counted`, `rejected`, a `duplicate` or `skipped`."""
        outcomes = Counter(dict.fromkeys(("counted", "rejected", "duplicate", "skipped"), 0))
        for name, n in self.records.items():
            if not name.startswith((SET_ASIDE, UNDECIDED, TRAIT)):
                outcomes[DropReason[name].outcome if name in DropReason.__members__ else name] += n
        return {"read": outcomes.total(), **outcomes}

    @property
    def counted(self) -> int:
        return self.records.get("counted", 0)

    def undecided(self, attribute: str) -> dict[str, int]:
        """By group, the records that were rejected for want of a listed decision or a usable weight."""
        start = undecided_of(attribute)
        return {name.removeprefix(start): n for name, n in self.records.items() if name.startswith(start)}

    @property
    def doubts(self) -> list[Doubt]:
        """Where the records' traits show that unlike things were added up."""
        traits: dict[str, dict[str, int]] = {}
        for name, n in self.records.items():
            if name.startswith(TRAIT):
                topic, _, value = name.removeprefix(TRAIT).partition("\n")
                traits.setdefault(topic, {})[value] = n
        return list(find_doubts(traits, self.counted))

    @property
    def reasons(self) -> dict[str, int]:
        """Why records were rejected or skipped."""
        return {
            reason.name: self.records[reason.name] for reason in DropReason if self.records.get(reason.name)
        }

    @property
    def set_aside(self) -> dict[str, int]:
        """The counted decisions that had a field set aside, by fault."""
        names = sorted(name for name in self.records if name.startswith(SET_ASIDE))
        return {name.removeprefix(SET_ASIDE): self.records[name] for name in names}

    @property
    def rejected_share(self) -> float:
        """The share that went unseen of the records that were meant to count. Skipped ones were not."""
        rejected = self.events["rejected"]
        share = rejected / max(rejected + self.counted, 1)
        return share + (1 - share) * self.undated_share

    def to_dict(self) -> dict[str, Any]:
        account: dict[str, Any] = {
            "events": self.events,
            "reasons": self.reasons,
            "set_aside": self.set_aside,
        }
        if self.undated is not None:
            account["undated"] = self.undated
        if self.labels is not None:
            account["labels"] = dict(self.labels)
        return account | dict(self.joins)
