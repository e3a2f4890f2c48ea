"""The obstacles that one model's counts cannot show: blank outcomes, and what was set aside or rejected."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from streamfair._columns.groups import is_group
from streamfair._columns.shares import PROBABLE
from streamfair._columns.values import literal_key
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
_MANY_REJECTED = 30  # records of one group
_UNEVEN = 0.15  # by which the share of a group's records that is rejected may exceed the others'
UNEVEN_REJECTIONS = Obstacle(
    "rejected",
    "Records with a blank or unlisted decision, or no usable weight, fall far more on one group than on the "
    "others, and could be its denials. List each value as favorable, unfavorable or one to leave out.",
)
_LIST_BLANKS = 'List "" as unfavorable, or to leave out.'

Snapshots = Mapping[tuple[str, str], Snapshot]  # by model and slice


def unseen(
    config: Config,
    model: str,
    counts: Mapping[str, Mapping[str, Counts]],
    tally: Tally,
    undecided: Tally | None,
) -> dict[str, list[Obstacle]]:
    """One model's obstacles by attribute. `counts` holds every model's totals in a slice, by attribute.

    `undecided` is the tally of the same records as the counts, which only the whole stream has.
    """
    set_aside = _set_aside(config, model, tally)
    obstacles = {name: [*set_aside, *_blanks(config, model, counts, name)] for name in counts[model]}
    if undecided and model == PRODUCTION:
        for name, own in counts[model].items():
            if unevenly_rejected(own, undecided.undecided(name)):
                obstacles[name].append(UNEVEN_REJECTIONS)
    return obstacles


class Rejected(NamedTuple):
    group: str
    n: int
    n_counted: float


def unevenly_rejected(counts: Counts, undecided: Mapping[str, int]) -> Rejected | None:
    """A group whose records lack a listed decision far more often than the others', if there is one."""
    sizes = counts.sizes
    total = sum(undecided.values())
    by_key: dict[str | None, Rejected] = {}
    for group, n in undecided.items():
        earlier = by_key.get(literal_key(group), Rejected(group, 0, 0))
        by_key[literal_key(group)] = earlier._replace(n=earlier.n + n)
    for group, n, _ in by_key.values():
        if n < _MANY_REJECTED or group in ("", PROBABLE):
            continue
        row = counts.find(group)
        own = 0 if row is None else float(sizes[row])
        of_others = (total - n) / max(total - n + sizes.sum() - own, 1)
        if (row is not None or is_group(group)) and n / (n + own) > of_others + _UNEVEN:
            return Rejected(group, n, own)
    return None


def with_unseen(config: Config, snapshots: Snapshots, recent: Tally, lifetime: Tally) -> Snapshots:
    """A service's snapshots with those obstacles. Blanks go by the totals, since windows do not line up."""
    if not (config.fields.named_outcomes or config.fields.amounts or lifetime.events["rejected"]):
        return snapshots
    totals: dict[str, dict[str, Mapping[str, Counts]]] = {}
    for (model, slice_name), snapshot in snapshots.items():
        totals.setdefault(slice_name, {})[model] = snapshot.counts[ALL]
    return {
        (model, slice_name): replace(
            snapshot,
            unseen=unseen(config, model, totals[slice_name], recent, None if slice_name else lifetime),
        )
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
