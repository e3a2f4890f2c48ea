"""The traits of rows, which show where a config adds up unlike things although it rejects no record.

A *trait* is a row's value under a *topic*, such as its amount's unit or the table that it is from. Traits are
tallied with the records, so every runner and every report can tell from a tally whether its figures hold.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamfair._columns.amounts import NO_UNIT, PERCENT
from streamfair._columns.arrays import Array

# The topics. Besides these, each path that names a row's model or table is one.
UNIT = "unit"
LABEL_UNIT = "label's unit"  # It is judged together with the amount's.
UNDECLARED = "undeclared format"  # Its value is the format whose updates were read as plain records.
PART_OF_LIST = "part of a list"  # Its value is the path of a list of decisions, of which one was read.

_STRAY = 0.001  # the share of the rows that may be unlike the rest
_MAX_NAMED = 10


def trait_column(has_trait: Array, names: Sequence[str], codes: Array | None = None) -> pa.Array:
    """The rows that have the trait get the name that their code picks, or else the only one."""
    codes = np.zeros(len(has_trait), np.int32) if codes is None else codes.astype(np.int32, copy=False)
    indices = pa.array(codes, mask=None if has_trait.all() else ~has_trait)
    return pa.DictionaryArray.from_arrays(indices, pa.array(names, pa.string()), safe=False)


class Doubt(NamedTuple):
    """A reason why figures are wrong: the values that a topic has had."""

    topic: str
    values: tuple[str, ...]

    @property
    def is_about_units(self) -> bool:
        return self.topic == UNIT

    @property
    def text(self) -> str:
        """The cause and the remedy, with the values."""
        return self._told(f" ({', '.join(map(repr, self.values[:_MAX_NAMED]))})")

    @property
    def anonymous_text(self) -> str:
        """The same with no name from the data, which many people may read."""
        return self._told("")

    def _told(self, values: str) -> str:
        if self.is_about_units:
            return (
                f"The amount mixes units{values}, and none is converted. Write it and any label in one way."
            )
        if self.topic == UNDECLARED:
            return (
                "The records look like Debezium's change events, and a changed row does not replace the "
                'earlier one. Set format = "debezium" under [source], and begin the paths at the row.'
            )
        if self.topic == PART_OF_LIST:
            return (
                f"The decision is read from one item of a list of several{values}, and the others are not "
                "counted. Set fields.rows to the list, or the source's format. If only that item is the "
                "decision, set fields.rows to the item."
            )
        return (
            f"The rows come from several models or tables{values}, and are counted as one. List those to "
            f'count under [fields], as in where = {{ "{self.topic}" = ["NAME"] }}.'
        )


def find_doubts(traits: Mapping[str, Mapping[str, int]], n_decisions: float) -> Iterator[Doubt]:
    """`traits` holds the number of rows by topic and value.

    >>> list(find_doubts({UNIT: {"%": 900, NO_UNIT: 100}, "__table": {"loans": 1_000}}, 1_000))
    [Doubt(topic='unit', values=('%', 'no unit'))]
    """
    by_topic = {topic: Counter(rows) for topic, rows in traits.items()}
    by_topic[UNIT] = by_topic.get(UNIT, Counter()) + by_topic.pop(LABEL_UNIT, Counter())
    for topic, rows in sorted(by_topic.items()):
        # A bare number among dollars is dollars. Among percents it could be a fraction.
        compared = Counter({value: n for value, n in rows.items() if value != NO_UNIT or PERCENT in rows})
        if topic in (UNDECLARED, PART_OF_LIST):
            is_doubtful = rows.total() > _STRAY * n_decisions
        else:
            is_doubtful = compared.total() - max(compared.values(), default=0) > _STRAY * rows.total()
        if is_doubtful:
            yield Doubt(topic, tuple(sorted(compared)))
