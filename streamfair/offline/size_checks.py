"""What an audit checks where rows have counts or probabilities."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
from msgspec.structs import replace

from streamfair._columns.arrays import Array, factorize
from streamfair._columns.shares import MAX_UNUSABLE, PROBABILITY_RULE
from streamfair._columns.values import canonical_key, column_key, literal_text
from streamfair._columns.weights import COUNT_RULE
from streamfair.config import Config
from streamfair.errors import InputError
from streamfair.events import EventMapper, values
from streamfair.events.sizes import is_total
from streamfair.offline.draft_columns import Column, find_count, is_named_like
from streamfair.offline.sampling import Columns, first_records, plain_columns, sample
from streamfair.results.service_snapshot import ServiceSnapshot
from streamfair.results.tally import Tally

_MAX_TABLE = 10_000  # rows of a table in which totals are sought
_ROUNDING = 0.02  # by which published totals may miss the sum of their rows
_MAY_BE_TOTAL = re.compile(r"\(?(all|any|both|total|overall|combined)\b.*|")  # or a blank, as SQL writes it


def without_totals(config: Config, mapper: EventMapper, note: Callable[[str], object]) -> Config:
    """Filter out rows that total others and would count everyone twice, unless the mapper knows them."""
    fields = config.fields
    if fields.count is None:
        return config
    # Only a column that is wanted as numbers comes without the marks between its thousands.
    wanted = plain_columns(first_records(config.source, mapper.wanted, _MAX_TABLE))
    counts = next((own for name, own in wanted.items() if column_key(name) == column_key(fields.count)), [])
    if len(counts) == _MAX_TABLE:
        return config
    people = np.nan_to_num(values.numbers(counts), posinf=0)
    sampled = {
        name: own for name, own in sample(config.source, _MAX_TABLE).items() if len(own) == len(people)
    }
    where = dict(fields.where)
    for name, are_totals in _totals(sampled, people, mapper):
        note(f"Left out the rows in which {name!r} is a total of the other rows.")
        path = next((own for own in wanted if column_key(own) == column_key(name)), name)
        kept = compress(wanted.get(path, sampled[name]), ~are_totals)
        where[path] = tuple({literal_text(value) or "" for value in kept})
    return replace(config, fields=replace(fields, where=where))


def _totals(sampled: Columns, people: Array, mapper: EventMapper) -> Iterator[tuple[str, Array]]:
    """The rows of totals in each column that has some, and is not read or only describes a decision."""
    fields = mapper.fields
    read = set(map(column_key, mapper.wanted.paths))
    roles = read - {
        column_key(path) for path in (*fields.controls, *fields.slices) if path not in fields.where
    }
    keys = roles - set(map(column_key, mapper.wanted.numbers))
    cells = [own for name, own in sampled.items() if column_key(name) in keys]
    for name, column in sampled.items():
        if column_key(name) in roles:
            continue
        are_totals = np.array([is_total(value) for value in column], bool)
        if column_key(name) in read or not _hold_everyone(are_totals, people):
            are_totals = _exact_totals(column, people, cells)
        if are_totals.any():
            yield name, are_totals


def _hold_everyone(are_totals: Array, people: Array) -> bool:
    """Whether the rows that say `Total` hold at least as many people as the rest, as totals must."""
    if are_totals.all() or not are_totals.any():
        return False
    return bool(people[are_totals].sum() >= (1 - _ROUNDING) * people[~are_totals].sum())


def _exact_totals(column: list[Any], people: Array, cells: Sequence[list[Any]]) -> Array:
    """The rows of a blank or of a value such as `All products`, if it totals the others in each cell.

    Such a value may be a real one, so only an exact sum will do. Several levels of totals give a multiple.
    """
    codes, keys = factorize([canonical_key(value) or "" for value in column])
    for code, key in enumerate(keys if cells and len(keys) > 2 else ()):
        if _MAY_BE_TOTAL.fullmatch(key) and not is_total(key):
            rows: Array = codes == code
            cell_of = factorize([repr([*map(canonical_key, row)]) for row in zip(*cells, strict=True)])[0]
            own, rest = (np.bincount(cell_of, people * side) for side in (rows, ~rows))
            multiples = np.unique(own[rest > 0] / rest[rest > 0])
            if len(multiples) == 1 and multiples[0] >= 1 and multiples[0] % 1 == 0:
                return rows
    return np.zeros(len(column), bool)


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
            "blank or withheld cell could change any rate, so fill it in, with 0 for no one. If points stand "
            "between the thousands, give --decimal ','."
        )
    n = tally.set_aside.get("bad_probabilities", 0)
    if n > MAX_UNUSABLE * tally.counted:
        raise InputError(
            f"The probabilities of {n:,} of {tally.counted:,} decisions cannot be used. {PROBABILITY_RULE}"
        )
