"""The obstacles that one model's counts cannot show: blank outcomes, and what became of the records."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from streamfair._columns.groups import is_group
from streamfair._columns.shares import PROBABLE
from streamfair._columns.values import literal_key
from streamfair.config.tables import PRODUCTION, Config, model_of
from streamfair.events.fields import canonical_keys
from streamfair.events.traits import Doubt
from streamfair.metrics import Counts, Obstacle
from streamfair.metrics.blanks import blank_obstacles
from streamfair.metrics.counts import UNFAVORABLE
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
_UNEVEN_REJECTIONS = Obstacle(
    "rejected",
    "Records with a blank or unlisted decision, or no usable score, count or weight, fall far more on one "
    "group than on the others, and could be its denials. List each value as favorable, unfavorable or one to "
    "leave out, and fill in what is missing.",
)
_FEW_DENIALS = 0.05  # for each record with a weight of 0
_WEIGHTLESS_DENIALS = Obstacle(
    "one_outcome",
    "Next to no decision is unfavorable, and the records with a weight of 0 may be the denials, as when the "
    "weight is the amount granted. Use a weight that denials have too, or take those records out.",
)
LIST_BLANKS = 'List "" as unfavorable, or to leave out.'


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
    shared = [*set_aside(config, model, tally), *doubted(model, tally.doubts)]
    return {
        name: [*shared, *blanks(config, model, counts, name), *left_out(config, model, name, own, undecided)]
        for name, own in counts[model].items()
    }


def left_out(
    config: Config, model: str, attribute: str, counts: Counts, tally: Tally | None
) -> Iterator[Obstacle]:
    """Where records that were not counted could be denials."""
    if tally is None or model != PRODUCTION:
        return
    if unevenly_rejected(counts, tally.undecided(attribute)):
        yield _UNEVEN_REJECTIONS
    n_weightless = tally.records.get("zero_weight", 0)
    if config.fields.decides and counts.cells[:, UNFAVORABLE].sum() < _FEW_DENIALS * n_weightless:
        yield _WEIGHTLESS_DENIALS


def doubted(model: str, doubts: Sequence[Doubt]) -> list[Obstacle]:
    return [
        Obstacle("mixed_units" if doubt.is_about_units else "misread_feed", doubt.anonymous_text)
        for doubt in doubts
        if model == PRODUCTION or not doubt.is_about_units
    ]


class Rejected(NamedTuple):
    group: str
    n: int
    n_counted: float


def unevenly_rejected(counts: Counts, undecided: Mapping[str, int]) -> Rejected | None:
    """A group whose records lack a listed decision far more often than the others', if there is one."""
    if not undecided:
        return None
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


def set_aside(config: Config, model: str, tally: Tally) -> list[Obstacle]:
    def are_many(*faults: str) -> bool:
        return sum(tally.set_aside.get(fault, 0) for fault in faults) > _FAULTY * tally.counted

    if model in config.outcome_models and are_many("unknown_outcome", "out_of_order"):
        return [_UNREAD_OUTCOMES]
    return [_UNREAD_AMOUNTS] if model == PRODUCTION and are_many("bad_amount") else []


def checks_blanks(config: Config, model: str) -> bool:
    """Whether a model is a named outcome, and the config does not say that its blanks are no outcome."""
    outcome = config.outcome_models.get(model)
    return outcome is not None and None not in canonical_keys(config.fields.named_outcomes[outcome].ignore)


def blanks(
    config: Config, model: str, counts: Mapping[str, Mapping[str, Counts]], attribute: str
) -> list[Obstacle]:
    if not checks_blanks(config, model):
        return []
    stage = config.fields.stage_before(config.outcome_models[model])
    before = config.models[0] if stage is None else model_of(stage)
    if before not in counts:  # No one in this slice has got that far.
        return []
    return blank_obstacles(
        counts[model][attribute],
        counts[before][attribute],
        stage is not None,
        config.min_group_size,
        LIST_BLANKS,
    )
