"""The values of a sample by path, and the role that each path's name suggests."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamfair._columns.values import display_text
from streamfair.events import timestamps, values

_FEW = 12  # distinct values, up to which a field may be an outcome and its values are quoted
_MAX_GROUPS = 50  # distinct values of a protected attribute that is no number
_MAX_LABELS = 3
_MOSTLY = 0.9
_MAX_CHANGES = 5  # of one row of a table, on average, in a sample of its changes
_LEAST_FILLED = 0.25  # of the combinations of its categories, the share that a table of counts has rows for
_EARLIEST = 3e7  # seconds since 1970, below which a number is not taken for a time
_WORDS = {
    "id": "id|uuid|key",
    "time": "time|timestamp|date|at|ts",
    "label": "label|truth|actual|target|repaid|default(ed)?|recid|y",
    "decision": "decision|status|outcome|approved|predict(ions?|ed)?|result|hired|selected|admit(ted)?",
    "score": "score|probability|proba|risk",
    "count": "counts?|freq(uency)?|n|num(ber)?|total|people|persons|applicants|applications|headcount",
    "group": "sex|gender|race|ethnicity|age|religion|disability|nationality|marital|veteran",
    "private": "name|surname|email|phone|address|street|ssn|iban|dob|birth|ip|token|password",
    "aftermath": "reason|explanation|comments?|notes?|latency|duration|version|model|threshold",
}
_WHOLE = re.compile(r"\d+([,.'\s]\d{3})*(\.0+)?")
_DATE = re.compile(
    r"(\d{1,4}[-/.]\d\d?[-/.]|\d\d?[- ][A-Za-z]{3,9}[- ]|[A-Za-z]{3,9} \d\d?, )\d{1,4}([ T].*)?"
)
_SEXES = ({"female", "male"}, {"f", "m"}, {"woman", "man"})


def is_named_like(path: str, role: str) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", path.rpartition(".")[2])
    return any(re.fullmatch(_WORDS[role], word.lower()) for word in words)


class Column:
    """The values that a sample has at one path."""

    def __init__(self, path: str, sampled: Sequence[Any]) -> None:
        self.path = path
        self.name = path.rpartition(".")[2]
        self.seen = Counter(filter(None, map(display_text, sampled)))
        self.sampled = sampled
        spellings = {value.lower() for value in self.seen}
        if self.name.isdecimal() and any(spellings >= sexes for sexes in _SEXES):
            self.name = "sex"  # It is known only by its place in a list, and by these values.

    def suggests(self, role: str) -> bool:
        return is_named_like(self.name, role)

    def has_numbers(self) -> bool:
        return bool(np.isfinite(values.numbers(list(self.seen))).mean() > _MOSTLY)

    def has_scores(self) -> bool:
        return self.has_numbers() and not self.has_labels()

    def has_times(self) -> bool:
        return bool((timestamps.times(list(self.seen), "UTC") > _EARLIEST).all())

    def has_dates(self) -> bool:
        """Whether most values are times, or dates in any order, and they are no dates of birth.

        A date that most rows lack, such as that of a default, is not when they were decided.
        """
        is_date = timestamps.times(list(self.seen), "UTC") > _EARLIEST
        is_date |= np.array([bool(_DATE.fullmatch(value)) for value in self.seen])
        is_mostly = np.average(is_date, weights=list(self.seen.values())) > _MOSTLY
        is_filled = 2 * self.seen.total() > len(self.sampled)
        return bool(is_mostly) and is_filled and not self.suggests("private")

    def has_ids(self) -> bool:
        return len(self.seen) > _MOSTLY * len(self.sampled)

    def is_serial(self) -> bool:
        """Whether its numbers only rise, as those of rows do."""
        return self.has_ids() and bool((np.diff(values.numbers(list(self.seen))) > 0).all())

    def has_keys(self) -> bool:
        """Whether it could be a table's key, which comes again with each change of its row."""
        return len(self.seen) * _MAX_CHANGES > len(self.sampled)

    def has_counts(self) -> bool:
        n_whole = sum(n for value, n in self.seen.items() if _WHOLE.fullmatch(value))
        return n_whole > _MOSTLY * self.seen.total() and not self.seen.keys() <= {"0", "1"}

    def has_groups(self) -> bool:
        return self.has_numbers() or len(self.seen) <= _MAX_GROUPS

    def has_labels(self) -> bool:
        return len(self.seen) <= _MAX_LABELS

    def has_few_values(self) -> bool:
        return len(self.seen) <= _FEW

    def listing(self) -> str:
        return ", ".join(f"{quoted(value)} ({n})" for value, n in self.seen.most_common(_FEW))

    def description(self) -> str:
        """Its values where they repeat, and so are no one's own. Otherwise only their kind."""
        if len(self.seen) <= min(_FEW, self.seen.total() / 2):
            return self.listing()
        return "numbers" if self.has_numbers() else "text"


def find_count(columns: Sequence[Column]) -> Column | None:
    """The column that says how many people each row stands for, if the others are laid out as a table is."""
    for column in columns:
        others = [other for other in columns if other is not column]
        if column.suggests("count") and column.has_counts() and _is_table(others, len(column.sampled)):
            return column
    return None


def _is_table(columns: Sequence[Column], n_rows: int) -> bool:
    """Whether many combinations of the categories occur, and none twice, as they would among people."""
    categories = [
        own for own in columns if len(own.sampled) == n_rows and 1 < len(own.seen) <= (n_rows + 1) / 2
    ]
    rows = set(zip(*(map(display_text, own.sampled) for own in categories), strict=True))
    return len(rows) == n_rows and n_rows / math.prod(len(own.seen) for own in categories) >= _LEAST_FILLED


def quoted(text: str) -> str:
    """Users' text for a comment, on one line and with nothing in it that a terminal would act on."""
    import tomlkit  # An audit uses this module too, and writes no config.

    shown = tomlkit.string(text).as_string()
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in shown)
