"""The result of a whole audit, service or period: every model, slice and attribute, and one verdict."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Self

from streamfair.config.tables import Config, model_of
from streamfair.errors import InputError
from streamfair.explain.context import with_segments
from streamfair.metrics import AttributeResult, Counts, assess
from streamfair.metrics.funnel import Funnel
from streamfair.metrics.rates import selective_labels
from streamfair.metrics.results import group_frame, overall_status
from streamfair.metrics.reversals import Reversal
from streamfair.metrics.rules import Status
from streamfair.results.alerts import Firing
from streamfair.results.periods import Period
from streamfair.results.reversals import slice_reversals
from streamfair.results.shadow import ShadowComparison, Standing, compare_shadow
from streamfair.results.tally import Tally
from streamfair.results.unseen import unseen

if TYPE_CHECKING:
    import pandas as pd

POOLED = ""  # in place of a slice's name: all events together
Tables = Mapping[tuple[str, str], Mapping[str, Counts]]  # by model and slice, then by attribute
ByModel = Mapping[str, Mapping[str, AttributeResult]]  # by model, then by attribute
_ALERT_KEYS = {"breach": "breaches", "drift": "drifts", "blindness": "blind_spots"}


@dataclass(frozen=True, repr=False)
class Assessment:
    """All that was counted, and the verdict of one look at it. The verdict is about the first model.

    Stages and named outcomes are part of the verdict too. Their results are in `outcomes`.

    Attributes
    ----------
    tally
        What became of every record.
    models
        Each model's results by attribute, over all slices. `attributes` holds the first model's.
    slices
        The same for each slice.
    firing
        The sequential alerts that are firing. An audit has none.
    learner, comparison
        What a learner says of itself, and what would change if it took production's place.
    periods
        The changes to the config that came after some of these decisions were counted.
    since
        By change, a look at decisions after it alone, for the attributes to which it gave another meaning.
        The earlier decisions could hide a gap in those, so these looks are part of the verdict.
    """

    config: Config
    tally: Tally
    models: ByModel
    slices: Mapping[str, ByModel]
    firing: Sequence[Firing] = ()
    learner: Standing | None = None
    comparison: ShadowComparison | None = None
    periods: Sequence[Period] = ()
    since: Mapping[Period, "Assessment"] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        config: Config,
        tables: Tables,
        tally: Tally,
        firing: Sequence[Firing] = (),
        learner: Standing | None = None,
    ) -> Self:
        def by_model(slice_name: str) -> ByModel:
            counts = {model: pool(config, tables, model, slice_name) for model in config.models}
            # A learner's labels are those of the stream's decisions, so they are selective when those are.
            selective = any(selective_labels(own.cells) for own in counts[config.models[0]].values())

            def by_attribute(model: str) -> Iterator[tuple[str, AttributeResult]]:
                policy = config.policy(model)
                obstacles = unseen(config, model, counts, tally, None if slice_name else tally)
                for name, own in counts[model].items():
                    result = assess(name, own, policy, selective, tally.rejected_share, obstacles[name])
                    yield name, with_segments(result, own, config.fields.context, policy)

            return {model: dict(by_attribute(model)) for model in config.models}

        models = by_model(POOLED)
        comparison = None
        if config.learner and learner:
            group = config.learner.group
            own = {model: pool(config, tables, model)[group] for model in config.models}
            comparison = compare_shadow(config, learner, own, models[config.learner.model][group].selective)
        slices = {name: by_model(name) for name in _slices(tables)}
        return cls(config, tally, models, slices, firing, learner, comparison)

    def only(self, attributes: Collection[str]) -> Self:
        """The results of some attributes."""

        def chosen(models: ByModel) -> ByModel:
            return {model: {name: own[name] for name in attributes} for model, own in models.items()}

        slices = {name: chosen(models) for name, models in self.slices.items()}
        return replace(self, models=chosen(self.models), slices=slices)

    @property
    def model(self) -> str:
        """The name of the model that is judged: the stream's own, if it has decisions."""
        return self.config.models[0]

    @property
    def attributes(self) -> Mapping[str, AttributeResult]:
        return self.models[self.model]

    @property
    def outcomes(self) -> ByModel:
        """The results of each stage and named outcome, by attribute."""
        return {name: self.models[model] for model, name in self.config.outcome_models.items()}

    @property
    def funnels(self) -> dict[str, Funnel]:
        """By attribute, where each group drops out. It is empty unless there are stages."""
        stages = self.config.fields.funnel
        return {
            name: Funnel.of({stage: self.models[model_of(stage)][name] for stage in stages}, whole.reference)
            for name, whole in self.attributes.items()
            if stages
        }

    @property
    def by_group(self) -> "pd.DataFrame":
        """A row for each group and a column for each measure, as in Fairlearn. It needs pandas."""
        return group_frame(self.attributes.values())

    def judged(self) -> Iterator[tuple[str, AttributeResult]]:
        """The results that the verdict rests on, each after the name of its slice. The pooled come first."""
        for slice_name, models in {POOLED: self.models, **self.slices}.items():
            for model in self.config.judged_models:
                for result in models.get(model, {}).values():
                    yield slice_name, result.ruling

    @property
    def reversals(self) -> dict[str, list[Reversal]]:
        """By attribute, the gaps that point one way over all slices, and the other way within them."""
        by = self.config.fields.slices
        return {
            name: list(slice_reversals(pooled, [own[self.model][name] for own in self.slices.values()], by))
            for name, pooled in self.attributes.items()
        }

    @property
    def obstacles(self) -> list[str]:
        """Why the verdict cannot be `ok`, in sentences.

        A slice adds one only if it has lost its groups. One that is merely small is seen in the pool.
        """
        least = self.config.min_group_size
        texts = [
            f"By {in_slice(result.title, slice_name)}: {obstacle.text}"
            for slice_name, result in self.judged()
            for obstacle in result.obstacles
            if slice_name == POOLED or (obstacle.reason == "no_group" and result.unknown >= least)
        ]
        for period, later in self.since.items():
            texts += [f"{period.since}. {text}" for text in later.obstacles if text not in texts]
        blind = [
            own
            for own in self.firing
            if own.model in self.config.judged_models and own.alert.kind == "blindness"
        ]
        return texts + [f"A blind spot in {in_slice(own.model, own.slice)}: {own.alert}." for own in blind]

    @property
    def conclusive(self) -> bool:
        """Whether enough was seen for the absence of a gap to mean something."""
        return not self.obstacles

    @property
    def status(self) -> Status:
        """The worst status of any attribute and slice. It is "ok" only if the look is conclusive."""
        looks = (self, *self.since.values())
        return overall_status((result.status for own in looks for _, result in own.judged()), self.conclusive)

    def fails(self, level: Literal["watch", "breach"] = "breach") -> bool:
        """Whether `--fail-on` fails: at this status or a worse one, or when too little was seen to tell."""
        if level not in ("watch", "breach"):
            raise InputError(f'The level to fail at is "watch" or "breach", not {level!r}.')
        return self.status in (level, "breach") or not self.conclusive

    def __repr__(self) -> str:
        heading = f"Assessment of {self.tally.counted:,} decisions: {self.status}"
        return "\n".join([heading, *(f"  {result!r}" for place, result in self.judged() if place == POOLED)])

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        result = {"status": self.status, "conclusive": self.conclusive, **self.tally.to_dict()}
        for kind, key in _ALERT_KEYS.items():
            result[key] = [own.to_dict() for own in self.firing if own.alert.kind == kind]
        result |= {"model": self.model, **_models_to_dict(self.config, self.models)}
        if funnels := self.funnels:
            result["funnels"] = {name: funnel.to_dict() for name, funnel in funnels.items()}
        if self.learner:
            result["restatements"] = self.learner.state()["restatements"]
            result["comparison"] = self.comparison and self.comparison.to_dict()
        result |= self._changes_to_dict()
        if self.slices:
            result["slices"] = {
                name: _models_to_dict(self.config, models) for name, models in self.slices.items()
            }
            reversals = self.reversals.items()
            result["reversals"] = {name: [own.to_dict() for own in found] for name, found in reversals}
        return result

    def _changes_to_dict(self) -> dict[str, Any]:
        since = [
            {"from": str(period.day), "status": own.status, **_models_to_dict(self.config, own.models)}
            for period, own in self.since.items()
        ]
        changes = {"periods": [period.to_dict() for period in self.periods], "since_change": since}
        return {key: own for key, own in changes.items() if own}


def _models_to_dict(config: Config, models: ByModel) -> dict[str, Any]:
    """`attributes` for the first model, and the same under `outcomes` and `models` for any others."""
    plain = {
        model: {"attributes": {name: result.to_dict() for name, result in results.items()}}
        for model, results in models.items()
    }
    first = plain.pop(next(iter(plain)))
    others = {
        "outcomes": {name: plain.pop(model) for model, name in config.outcome_models.items()},
        "models": plain,
    }
    return first | {key: own for key, own in others.items() if own}


def in_slice(name: str, slice_name: str) -> str:
    return f"{name}, slice {slice_name}" if slice_name else name


def _slices(tables: Tables) -> list[str]:
    return sorted({slice_name for _, slice_name in tables} - {POOLED})


def pool(config: Config, tables: Tables, model: str, slice_name: str = POOLED) -> dict[str, Counts]:
    """One model's counts in a slice, or added over all. Declared groups are there even with no events."""
    # A pooled table beside the slices holds the same events again.
    names = [slice_name] if slice_name else _slices(tables) or [POOLED]
    parts = [tables[model, name] for name in names if (model, name) in tables]
    spec = config.monitor_spec(model)
    return {
        name: Counts.merge([*(table[name] for table in parts if name in table), spec.empty_counts(name)])
        for name in spec.attributes
    }
