"""What an audit checks where rows have counts or probabilities."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from streamfair._columns.arrays import Array
from streamfair._columns.values import column_key, literal_text
from streamfair._columns.weights import COUNT_RULE
from streamfair.config import Config
from streamfair.errors import InputError
from streamfair.events import EventMapper, Wanted, values
from streamfair.events.sizes import is_total
from streamfair.offline.sampling import first_records, plain_columns
from streamfair.results.tally import Tally

_MAX_TABLE = 10_000  # rows of a table in which totals are sought
_ROUNDING = 0.02  # by which published totals may miss the sum of their rows
_MAX_BAD_PROBABILITIES = 0.05  # of the decisions


def without_totals(config: Config, mapper: EventMapper, note: Callable[[str], object]) -> Config:
    """Filter out rows that total others over a column that is not read, and would count everyone twice."""
    fields = config.fields
    if fields.count is None:
        return config
    columns = plain_columns(first_records(config.source, Wanted(), _MAX_TABLE))
    counts = next((own for name, own in columns.items() if column_key(name) == column_key(fields.count)), [])
    if len(counts) == _MAX_TABLE:
        return config
    read = set(map(column_key, mapper.wanted.paths))
    where = dict(fields.where)
    for name, column in columns.items():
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
    if n > _MAX_BAD_PROBABILITIES * tally.counted:
        raise InputError(
            f"The probabilities of {n:,} of {tally.counted:,} decisions cannot be used. They must be numbers "
            "that are not negative and add up to at most 1. Percents must add up to 100, so name every "
            "group's column or divide them by 100."
        )
