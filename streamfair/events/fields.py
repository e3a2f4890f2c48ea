"""The parts of a config that say where an event's fields are, and what their values mean."""

import math
import re
from datetime import UTC, datetime
from itertools import combinations, pairwise
from typing import Literal

from streamfair._columns.shares import probable_groups
from streamfair._columns.times import DEFAULT_RETENTION, duration
from streamfair._columns.values import canonical_key, literal_key, literal_text
from streamfair.errors import InputError
from streamfair.settings import Settings

Value = str | int | float | bool
MAX_OUTCOMES = 20
Filter = dict[str, Value | tuple[Value, ...]]


def canonical_keys(values: Value | tuple[Value, ...] | None) -> set[str | None]:
    """The keys of one value, or of a list of them."""
    if values is None:
        return set()
    return set(map(canonical_key, values)) if isinstance(values, tuple) else {canonical_key(values)}


class Outcome(Settings, frozen=True):
    """A decision or a label. Without `unfavorable`, the one other value is unfavorable."""

    path: str
    favorable: Value | tuple[Value, ...]
    unfavorable: Value | tuple[Value, ...] | None = None
    ignore: Value | tuple[Value, ...] = ()

    def __post_init__(self) -> None:
        lists = [canonical_keys(values) for values in (self.favorable, self.unfavorable, self.ignore)]
        if not lists[0] - {None}:
            raise InputError(
                f"List at least one favorable value of {self.path!r} that is not blank, or a lost field "
                "would pass for an approval. If approvals are blank, write a word in their place."
            )
        if both := {value for one, other in combinations(lists, 2) for value in one & other}:
            raise InputError(f"{both.pop()!r} has two meanings for {self.path!r}. List it once.")


class Score(Settings, frozen=True):
    """A score. With a cut-off, which is strict, it also gives the decision."""

    path: str
    favorable_above: float | None = None
    favorable_below: float | None = None
    high_is_favorable: bool = True

    def __post_init__(self) -> None:
        if self.favorable_above is not None and self.favorable_below is not None:
            raise InputError("Give one cut-off for the score: favorable above it or below it.")
        if not math.isfinite(self.cut_off or 0):
            raise InputError("The score's cut-off must be a finite number.")

    @property
    def cut_off(self) -> float | None:
        return self.favorable_below if self.favorable_above is None else self.favorable_above

    @property
    def favors_high(self) -> bool:
        return self.high_is_favorable if self.cut_off is None else self.favorable_below is None


class Amount(Settings, frozen=True):
    """A price, a limit or pay. `ignore` lists placeholders, and `label` is the path of its true value."""

    path: str
    high_is_favorable: bool = True
    ignore: Value | tuple[Value, ...] = ()
    label: str | None = None
    decimal: Literal[".", ","] | None = None  # the mark, for a value such as €1.200 that leaves it open


class FurthestStage(Settings, frozen=True):
    """A funnel as one column, which holds the last of the stages in `order` that someone reached.

    Everyone is at the first, so each later stage is an outcome.
    """

    path: str
    order: tuple[Value, ...]
    ignore: Value | tuple[Value, ...] = ()

    def __post_init__(self) -> None:
        if not 2 <= len(self.order) == len(canonical_keys(self.order)):
            raise InputError(
                f"List two or more stages of {self.path!r}, each once and from the first to the last, as in "
                "applied, screened, hired."
            )

    @property
    def stages(self) -> dict[str, Outcome]:
        return {
            str(stage): Outcome(
                path=self.path,
                favorable=self.order[place:],
                unfavorable=self.order[:place],
                ignore=self.ignore,
            )
            for place, stage in enumerate(self.order)
            if place
        }


class Group(Settings, frozen=True):
    """A protected attribute: categories, numbers in bins that include their lower edge, or probabilities.

    `probabilities` gives, by group, the path of each person's chance of being in it.
    """

    path: str = ""
    aliases: dict[str, tuple[Value, ...]] = {}
    bins: tuple[float, ...] = ()
    values: tuple[Value, ...] = ()
    reference: Value | None = None
    source: Literal["event", "people"] = "event"
    probabilities: dict[str, str] = {}

    def __post_init__(self) -> None:
        if bool(self.path) == bool(self.probabilities):
            raise InputError("Give an attribute either a `path` or `probabilities`.")
        if self.probabilities:
            self._check_probabilities()
        if list(self.bins) != sorted(set(filter(math.isfinite, self.bins))):
            raise InputError(f"The bins of {self.path!r} must be rising numbers, as in bins = [25, 40, 62].")
        if self.bins and self.aliases:
            raise InputError(f"Give {self.path!r} either bins or aliases.")
        n_spellings = sum(
            len(set(map(literal_key, (name, *others)))) for name, others in self.aliases.items()
        )
        if len(self.alias_names) < n_spellings:
            raise InputError(f"An alias of {self.path!r} stands for two groups. List it once.")

    def _check_probabilities(self) -> None:
        if self.aliases or self.bins or self.values:
            raise InputError("The probabilities name the groups. Leave out aliases, bins and values.")
        if len(set(self.paths)) < len(self.probabilities):
            raise InputError("Two groups have their probability at one path. Give each its own.")

    @property
    def probable_groups(self) -> tuple[str, ...]:
        """With probabilities, the groups in the order of their shares."""
        return probable_groups(self.probabilities) if self.probabilities else ()

    @property
    def paths(self) -> list[str]:
        """What is read: the `path`, or those of the probabilities in the order of their shares."""
        by_name = {literal_text(name): path for name, path in self.probabilities.items()}
        return [by_name[name] for name in self.probable_groups[:-1]] or [self.path]

    @property
    def alias_names(self) -> dict[str | None, str]:
        """By the key of each spelling in `aliases`, the name that it stands for."""
        return {
            literal_key(value): name for name, others in self.aliases.items() for value in (name, *others)
        }

    @property
    def bin_names(self) -> list[str]:
        edges = [f"{edge:.12g}" for edge in self.bins]
        inner = [f"{low} to under {high}" for low, high in pairwise(edges)]
        return [f"under {edges[0]}", *inner, f"{edges[-1]} and over"] if edges else []

    @property
    def declared(self) -> list[Value]:
        """The groups that the config names. Under the alias `unknown` it lists non-answers instead."""
        if self.bins:
            return [*self.bin_names]
        return [*(name for name in self.aliases if literal_key(name) != "unknown"), *self.values]


class Fields(Settings, frozen=True):
    """Dotted paths into an event. `@key` and `@headers.NAME` reach into a Kafka record."""

    rows: str | None = None
    repeats: Literal["first", "latest"] = "first"
    id: str | None = None
    id_retention: str = DEFAULT_RETENTION
    person: str | None = None
    time: str | None = None
    time_format: str | None = None
    decision: Outcome | None = None
    score: str | Score | None = None
    stages: dict[str, Outcome] = {}
    furthest_stage: FurthestStage | None = None
    outcomes: dict[str, Outcome] = {}
    amount: str | Amount | None = None
    label: Outcome | None = None
    count: str | None = None
    weight: str | None = None
    slice: str | tuple[str, ...] = ()
    where: Filter = {}
    controls: tuple[str, ...] = ()
    context: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        duration(self.id_retention)
        if self.count is not None and self.person is not None:
            raise InputError("A row with a count is many people. Give either a count or a person.")
        if self.repeats == "latest" and self.id is None:
            raise InputError('A revised decision is known by its id. Set fields.id, or repeats = "first".')
        try:
            sample = datetime.now(UTC).strftime(self.time_format or "")
            datetime.strptime(sample, self.time_format or "")
        except (ValueError, re.error):
            raise InputError(
                f"{self.time_format!r} is no time format. Write one like '%d/%m/%Y %H:%M'."
            ) from None
        if self.decision and self.scored and self.scored.cut_off is not None:
            raise InputError("Give either a decision or a score with a cut-off, not both.")
        if self.label and self.amount_label:
            raise InputError("Give either a yes-or-no label or the amount's label, not both.")
        self._check_outcomes()

    def _check_outcomes(self) -> None:
        if self.stages and self.furthest_stage:
            raise InputError("Give a funnel either as a column for each stage or as the furthest stage.")
        if both := self.funnel.keys() & self.outcomes.keys():
            raise InputError(f"{both.pop()!r} names a stage and an outcome. Rename one.")
        if len(self.named_outcomes) > MAX_OUTCOMES or not all(map(str.strip, self.named_outcomes)):
            raise InputError(f"Give at most {MAX_OUTCOMES} stages and outcomes, and each a name.")

    @property
    def funnel(self) -> dict[str, Outcome]:
        """The stages in order, however they were given."""
        return self.furthest_stage.stages if self.furthest_stage else self.stages

    def stage_before(self, outcome: str) -> str | None:
        """The stage that must be passed to reach an outcome, if there is one."""
        return {stage: before for before, stage in pairwise(self.funnel)}.get(outcome)

    @property
    def named_outcomes(self) -> dict[str, Outcome]:
        """The stages, and then the other outcomes."""
        return self.funnel | self.outcomes

    @property
    def scored(self) -> Score | None:
        return Score(path=self.score) if isinstance(self.score, str) else self.score

    @property
    def amounts(self) -> Amount | None:
        return Amount(path=self.amount) if isinstance(self.amount, str) else self.amount

    @property
    def amount_label(self) -> str | None:
        return self.amounts.label if self.amounts else None

    @property
    def amount_paths(self) -> list[str]:
        """Those of the amount and of its label."""
        return list(filter(None, [self.amounts.path, self.amounts.label])) if self.amounts else []

    @property
    def is_judged(self) -> bool:
        """Whether the stream holds anything to assess, apart from what a learner makes of it."""
        return self.decides or self.amount is not None or bool(self.outcomes)

    @property
    def slices(self) -> tuple[str, ...]:
        return (self.slice,) if isinstance(self.slice, str) else self.slice

    @property
    def sizes(self) -> list[str]:
        """The paths of the count and the weight, where those are given."""
        return [path for path in (self.count, self.weight) if path is not None]

    @property
    def covariates(self) -> tuple[str, ...]:
        """The controls and the context, each once."""
        return tuple(dict.fromkeys([*self.controls, *self.context]))

    @property
    def decides(self) -> bool:
        """Whether the stream has decisions of its own. A funnel's is whether the last stage was passed."""
        return bool(self.decision or self.funnel or (self.scored and self.scored.cut_off is not None))
