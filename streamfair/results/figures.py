"""The figures of all models and slices, in the shape that `--json` prints."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from streamfair.config.tables import Config
from streamfair.events import DropReason
from streamfair.events.reasons import SET_ASIDE
from streamfair.metrics import Counts, assess
from streamfair.metrics.rates import selective_labels

# By model and slice, then by attribute. Without slices, the one slice is "".
Tables = Mapping[tuple[str, str], Mapping[str, Counts]]


def by_outcome(tally: Mapping[str, int]) -> dict[str, int]:
    """Account for every record of the source. `tally` holds `counted`, `duplicate` and the faults."""
    outcomes = Counter(dict.fromkeys(("counted", "rejected", "duplicate", "skipped"), 0))
    for name, n in tally.items():
        if name.startswith(SET_ASIDE):
            continue
        outcomes[DropReason[name].outcome if name in DropReason.__members__ else name] += n
    return {"read": outcomes.total(), **outcomes}


def by_reason(tally: Mapping[str, int]) -> dict[str, int]:
    return {fault.name: tally[fault.name] for fault in DropReason if tally.get(fault.name)}


def by_field_fault(tally: Mapping[str, int]) -> dict[str, int]:
    """The counted decisions that had a field set aside, by fault."""
    return {
        name.removeprefix(SET_ASIDE): n for name, n in sorted(tally.items()) if name.startswith(SET_ASIDE)
    }


def label_outcomes(joins: Mapping[str, int]) -> dict[str, int]:
    """Account for every record of the label source."""
    names = ("joined", "corrected", "duplicate", "rejected", "skipped", "orphaned", "waiting")
    outcomes = {name: joins.get(name, 0) for name in names}
    return {"read": sum(outcomes.values()), **outcomes}


def pool(
    config: Config, tables: Tables, model: str, slices: Iterable[str] | None = None
) -> dict[str, Counts]:
    """One model's counts, added over some slices or all. Declared groups are there even with no events."""
    parts = [table for (name, part), table in tables.items() if name == model and part in (slices or [part])]
    spec = config.monitor_spec(model)
    return {
        name: Counts.merge([*(table[name] for table in parts if name in table), spec.empty_counts(name)])
        for name in spec.attributes
    }


def figures(config: Config, tables: Tables) -> dict[str, Any]:
    """`attributes` for the first model; the same under `models` for the others, and under `slices`."""

    def of(model: str, slices: Iterable[str] | None) -> dict[str, Any]:
        # A learner's labels are those of the stream's decisions, so they are selective when those are.
        selective = any(selective_labels(c.cells) for c in pool(config, tables, first, slices).values())
        policy = config.policy(model)
        counts = pool(config, tables, model, slices)
        return {"attributes": {name: assess(name, counts[name], policy, selective) for name in counts}}

    def of_all(slices: Iterable[str] | None) -> dict[str, Any]:
        return of(first, slices) | (
            {"models": {model: of(model, slices) for model in others}} if others else {}
        )

    first, *others = config.models
    slices = {part: of_all([part]) for part in sorted({part for _, part in tables} - {""})}
    return {"model": first, **of_all(None)} | ({"slices": slices} if slices else {})
