"""How a value becomes a feature, in the engine and in the Python API alike.

Saved models depend on these functions, so a change to them is a change of format.
"""

import math
from typing import Any

from streamfair._columns.values import canonical_key, visible_text

# Short ASCII with no space at its ends is a category, named by its lower case, with two exceptions:
# it may be a number if it has only these characters, and these words are numbers or missing.
NUMBER_CHARACTERS = "0123456789+-.eE"
RESERVED_WORDS = frozenset(
    {"true", "false", "null", "nat", "n/a", "#n/a", "<na>"}
    | {sign + word for sign in ("", "+", "-") for word in ("inf", "infinity", "nan")}
)
_TRUTH_NUMBERS = {"0": 0.0, "1": 1.0}


def parse_number(value: Any) -> float:
    """A value as a float, which is NaN if it is no number. True and false are 1 and 0."""
    if type(value) is float:
        return value
    text = str(value)
    try:
        return math.nan if "_" in text else float(text)  # Python would read "1_2" as 12.
    except ValueError:
        if (visible := visible_text(text)) != text:
            return parse_number(visible)
        return _TRUTH_NUMBERS.get(canonical_key(value) or "", math.nan)


def read_feature(value: Any) -> float | str | None:
    """A value as a finite number, as the name of a category, or as None when it is missing.

    >>> [read_feature(value) for value in ("3.5", "TRUE", " Salaried", "n/a", "inf")]
    [3.5, 1.0, 'salaried', None, None]
    """
    amount = parse_number(value)
    if math.isnan(amount):
        return canonical_key(value)
    return amount if math.isfinite(amount) else None
