"""The columns of a decision that come back with its late label, its corrections and its revisions.

Whatever the mapper puts on a decision is carried, unless it is listed here.
"""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
import pyarrow as pa

from streamfair._columns.arrays import Array, factorize
from streamfair._columns.values import literal_key
from streamfair.config import Config
from streamfair.events import Events
from streamfair.events.fields import Group
from streamfair.events.schema import CATEGORY, GROUP, NO_ROW, NUMBER, SHARE, TEXT, share_columns
from streamfair.joins.entries import CARRIED, Entries
from streamfair.joins.hashing import KEY
from streamfair.state.blocks import Column

_NOT_CARRIED = (
    # Of the record, and not of the decision.
    *("partition", "offset", "record_time", "watermark", "half", "drop_reason", "field_faults", "changed_at"),
    *("confirmed_time", "takes_over", "id", "former_id", "person", "person_hash"),
    # The join keeps these in columns of its own.
    *("time", "decision", "score", "label", "amount_label"),
)
_OTHER_OUTCOMES = ("amount", "outcome:")
_PRIME = np.uint64(2**47 - 115)
_MULTIPLIER = np.uint64(65_521)
_UNREVISED = 0  # the column of `versions` for the values that no revision changes


def carried_names(names: Iterable[str]) -> list[str]:
    return [name for name in names if name not in _NOT_CARRIED]


def always_carried(config: Config) -> list[str]:
    """The columns of numbers without which a batch cannot be counted under this config."""
    amounts = ["amount"] if config.fields.amounts else []
    return amounts + all_share_columns(config.groups)


def all_share_columns(groups: Mapping[str, Group]) -> list[str]:
    sizes = {name: len(group.probable_groups) for name, group in groups.items() if group.probabilities}
    return [column for name, size in sizes.items() for column in share_columns(name, size)]


def outcome_checksums(decisions: Events) -> Array:
    """A number for what was decided beside the decision and the score, or NaN where nothing is mapped."""
    carried = carried_names(decisions.table.column_names)
    names = sorted(name for name in carried if name.startswith(_OTHER_OUTCOMES))
    if not names:
        return np.full(len(decisions), np.nan)
    sums = np.zeros(len(decisions), np.uint64)
    for name in names:
        values = decisions.column(name).cast(pa.float64()).to_numpy()
        bits = np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)  # one NaN, and one zero
        sums = (sums * _MULTIPLIER + bits % _PRIME) % _PRIME
    return sums.astype(float)


class CarriedColumns:
    """The values of one batch: a row for each stored row, and then one for each decision.

    A *version* is a decision's values at some moment. The first versions are just the rows. Later ones are
    made by revisions, and take each value from one row or another.

    Attributes
    ----------
    versions
        For each version and each column that may be revised, the row that has its value.
    compared
        For each row and such column, a number that differs where the value would be counted differently.
    is_given
        For each row and such column, whether a revision with that row replaces the value.
    """

    def __init__(self, stored: Entries, decisions: Events | None, features: Collection[str], revises: bool):
        names = carried_names(decisions.table.column_names) if decisions else []
        self._values = _pooled(stored, decisions, names)
        self.n_rows = len(self._values)
        revisable = _revisable(names, features) if revises else []
        self._places = {name: place for place, name in enumerate(revisable, _UNREVISED + 1)}
        n_revisions = len(decisions) if decisions and revises else 0
        self.versions = np.empty((self.n_rows + n_revisions, len(revisable) + 1), np.int32)
        self.versions[: self.n_rows] = np.arange(self.n_rows)[:, None]
        self.compared = np.full((self.n_rows, len(revisable) + 1), np.nan)
        for name, place in self._places.items():
            self.compared[:, place] = _comparable(self._values.columns[name])
        self.is_given = self._find_given()

    def _find_given(self) -> Array:
        is_given: Array = ~np.isnan(self.compared)
        for name, place in self._places.items():
            if name.startswith(CARRIED + NUMBER):  # A covariate's number or category replaces both.
                pair = [place, self._places[name.replace(NUMBER, CATEGORY, 1)]]
                is_given[:, pair] = is_given[:, pair].any(axis=1, keepdims=True)
            elif name.startswith(CARRIED + SHARE):  # Shares are zeros where their group is not given.
                group = name.replace(SHARE, GROUP, 1).rpartition(":")[0]
                is_given[:, place] = is_given[:, self._places[group]]
        return is_given

    def to_stored(self, versions: Array) -> dict[str, Column]:
        """The columns of entries with these versions. `NO_ROW` has no values."""
        is_absent = versions == NO_ROW
        if is_absent.all():
            return {}
        sources = self.versions.take(versions, axis=0)
        columns = {}
        for name, values in self._values.columns.items():
            rows = sources[:, self._places.get(name, _UNREVISED)]
            if isinstance(values, pa.Array):
                columns[name] = values.take(pa.array(rows, mask=is_absent))
            elif name != "key":
                columns[name] = np.where(is_absent, np.nan, values.take(rows, mode="clip"))
        return columns

    def to_events(self, versions: Array, wanted: Iterable[str]) -> dict[str, pa.Array]:
        """The events' columns for these versions. Those that are `wanted` are there even if none has them."""
        absent = dict.fromkeys(wanted, np.full(len(versions), np.nan))
        stored = {name.removeprefix(CARRIED): column for name, column in self.to_stored(versions).items()}
        return {name: _from_stored(name, column) for name, column in (absent | stored).items()}


def _pooled(stored: Entries, decisions: Events | None, names: list[str]) -> Entries:
    """The carried columns of both. The keys only give them a length."""
    old = {name: own for name, own in stored.columns.items() if name == "key" or name.startswith(CARRIED)}
    if decisions is None:
        return Entries(old)
    new = {CARRIED + name: _to_stored(decisions.column(name)) for name in names}
    return Entries.concat([Entries(old), Entries(new | {"key": np.empty(len(decisions), KEY)})])


def _revisable(names: list[str], features: Collection[str]) -> list[str]:
    """A learner has decided on its features, and a slice is what makes a repeat one, so those stay."""
    fixed = {"slice", *(family + path for family in (NUMBER, CATEGORY) for path in features)}
    return [CARRIED + name for name in names if name not in fixed]


def _to_stored(column: pa.ChunkedArray) -> Column:
    if column.type in (TEXT, pa.string()):
        return column.cast(pa.string()).combine_chunks()
    return column.cast(pa.float64()).to_numpy()


def _from_stored(name: str, column: Column) -> pa.Array:
    if isinstance(column, pa.Array):
        return column.cast(Events.type_of(name))
    if name in Events.TYPES:  # A decision that was stored without it has what any event without it has.
        column = np.where(np.isnan(column), getattr(Events.of({"time": column}), name), column)
    return pa.array(column, from_pandas=name not in Events.TYPES).cast(Events.type_of(name))


def _comparable(column: Column) -> Array:
    if isinstance(column, np.ndarray):
        return column
    codes, texts = factorize(column)
    key_codes, _ = factorize([literal_key(text) for text in texts])
    numbers: Array = np.where([text is None for text in texts], np.nan, key_codes)[codes]
    return numbers
