"""The obstacles that one model's counts cannot show: blank outcomes, and values that were set aside."""

from collections.abc import Mapping
from dataclasses import replace

from streamfair.config.tables import PRODUCTION, Config, model_of
from streamfair.events.fields import canonical_keys
from streamfair.metrics import Counts, Obstacle
from streamfair.metrics.blanks import blank_obstacles
from streamfair.metrics.windows import ALL
from streamfair.monitor.snapshot import Snapshot
from streamfair.results.tally import Tally

_FAULTY = 0.05  # the share of the decisions that may have an outcome or an amount set aside
_UNREAD_OUTCOMES = Obstacle(
    "missing_outcomes",
    f"Over {_FAULTY:.0%} of the decisions have an outcome that is not listed, or passed a stage after "
    "failing one. List each value as favorable, unfavorable or to leave out, and check the stages' order.",
)
_UNREAD_AMOUNTS = Obstacle(
    "missing_amounts",
    f"Over {_FAULTY:.0%} of the amounts cannot be read, and they may be unlike the rest. Write them as "
    "numbers. If they are no amounts, list them with --no-amount, or under `ignore` in fields.amount.",
)
_LIST_BLANKS = 'List "" as unfavorable, or to leave out.'

Snapshots = Mapping[tuple[str, str], Snapshot]  # by model and slice


def unseen(
    config: Config, model: str, counts: Mapping[str, Mapping[str, Counts]], tally: Tally
) -> dict[str, list[Obstacle]]:
    """One model's obstacles by attribute. `counts` holds every model's totals in a slice, by attribute."""
    set_aside = _set_aside(config, model, tally)
    return {name: [*set_aside, *_blanks(config, model, counts, name)] for name in counts[model]}


def with_unseen(config: Config, snapshots: Snapshots, recent: Tally) -> Snapshots:
    """A service's snapshots with those obstacles. Blanks go by the totals, since windows do not line up."""
    if not (config.fields.named_outcomes or config.fields.amounts):
        return snapshots
    totals: dict[str, dict[str, Mapping[str, Counts]]] = {}
    for (model, slice_name), snapshot in snapshots.items():
        totals.setdefault(slice_name, {})[model] = snapshot.counts[ALL]
    return {
        (model, slice_name): replace(snapshot, unseen=unseen(config, model, totals[slice_name], recent))
        for (model, slice_name), snapshot in snapshots.items()
    }


def _set_aside(config: Config, model: str, tally: Tally) -> list[Obstacle]:
    def are_many(*faults: str) -> bool:
        return sum(tally.set_aside.get(fault, 0) for fault in faults) > _FAULTY * tally.counted

    if model in config.outcome_models and are_many("unknown_outcome", "out_of_order"):
        return [_UNREAD_OUTCOMES]
    return [_UNREAD_AMOUNTS] if model == PRODUCTION and are_many("bad_amount") else []


def _blanks(
    config: Config, model: str, counts: Mapping[str, Mapping[str, Counts]], attribute: str
) -> list[Obstacle]:
    outcome = config.outcome_models.get(model)
    if outcome is None or None in canonical_keys(config.fields.named_outcomes[outcome].ignore):
        return []
    stages = list(config.fields.funnel)
    is_later_stage = outcome in stages[1:]
    before = model_of(stages[stages.index(outcome) - 1]) if is_later_stage else config.models[0]
    if before not in counts:  # No one in this slice has got that far.
        return []
    return blank_obstacles(
        counts[model][attribute],
        counts[before][attribute],
        is_later_stage,
        config.min_group_size,
        _LIST_BLANKS,
    )
