"""What an audit checks where rows have counts or probabilities."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from streamfair._columns.arrays import Array
from streamfair._columns.shares import MAX_UNUSABLE, PROBABILITY_RULE
from streamfair._columns.values import column_key, literal_text
from streamfair._columns.weights import COUNT_RULE
from streamfair.config import Config
from streamfair.errors import InputError
from streamfair.events import EventMapper, values
from streamfair.events.sizes import is_total
from streamfair.offline.draft_columns import Column, find_count, is_named_like
from streamfair.offline.sampling import first_records, plain_columns, sample
from streamfair.results.service_snapshot import ServiceSnapshot
from streamfair.results.tally import Tally

_MAX_TABLE = 10_000  # rows of a table in which totals are sought
_ROUNDING = 0.02  # by which published totals may miss the sum of their rows


def without_totals(config: Config, mapper: EventMapper, note: Callable[[str], object]) -> Config:
    """Filter out rows that total others over a column that is not read, and would count everyone twice."""
    fields = config.fields
    if fields.count is None:
        return config
    # Only a column that is wanted as numbers comes without the marks between its thousands.
    wanted = plain_columns(first_records(config.source, mapper.wanted, _MAX_TABLE))
    counts = next((own for name, own in wanted.items() if column_key(name) == column_key(fields.count)), [])
    if len(counts) == _MAX_TABLE:
        return config
    read = set(map(column_key, mapper.wanted.paths))
    where = dict(fields.where)
    for name, column in sample(config.source, _MAX_TABLE).items():
        if column_key(name) not in read and _has_totals(column, values.numbers(counts)):
            note(f"Left out the rows in which {name!r} is a total of the other rows.")
            where[name] = tuple({literal_text(value) or "" for value in column if not is_total(value)})
    return replace(config, fields=replace(fields, where=where))


def _has_totals(column: list[Any], counts: Array) -> bool:
    """Whether the rows that say `Total` hold at least as many people as the rest, as totals must."""
    are_totals = np.array([is_total(value) for value in column], bool)
    if len(column) != len(counts) or are_totals.all() or not are_totals.any():
        return False
    people = np.where(np.isfinite(counts), counts, 0)
    return bool(people[are_totals].sum() >= (1 - _ROUNDING) * people[~are_totals].sum())


def check_for_count(snapshot: ServiceSnapshot, mapper: EventMapper, note: Callable[[str], object]) -> None:
    """Speak up if a table of counts was read as people, which gives every group the same rates."""
    fields = mapper.fields
    if fields.count or fields.weight or snapshot.events["read"] > _MAX_TABLE:
        return
    try:
        sampled = sample(snapshot.config.source)
    except (InputError, ValueError, OverflowError):  # The other columns need not be readable.
        return
    if not any(is_named_like(path, "count") for path in sampled):
        return
    column = find_count([Column(path, own) for path, own in sampled.items()])
    if column is None or column_key(column.path) in map(column_key, mapper.wanted.paths):
        return
    text = (
        f"Each row is read as one person, but this looks like a table in which {column.path!r} says how many "
        f"people a row stands for. Give --count {column.path!r}, or drop that column if it is no count."
    )
    if snapshot.assessment().status == "ok":
        raise InputError(text)
    note(text)


def check_sizes(records: Mapping[str, int], mapper: EventMapper) -> None:
    """Raise if a count is unusable, since one cell of a table can turn its rates, or many probabilities."""
    tally = Tally(records)
    if n := tally.reasons.get("bad_count"):
        first = mapper.first_rejected.get("bad_count")
        where = f", the first at row {first[1]:,}" if first else ""
        raise InputError(
            f"{mapper.fields.count!r} is no count in {n:,} of the rows{where}: {COUNT_RULE} (--weight). A "
            "blank or withheld cell could change any rate, so fill it in, with 0 for no one."
        )
    n = tally.set_aside.get("bad_probabilities", 0)
    if n > MAX_UNUSABLE * tally.counted:
        raise InputError(
            f"The probabilities of {n:,} of {tally.counted:,} decisions cannot be used. {PROBABILITY_RULE}"
        )
