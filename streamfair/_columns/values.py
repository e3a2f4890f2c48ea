"""When two values, or two column names, are one and the same.

Stored groups, slices and categories depend on these functions, so a change to them is a change of format.
"""

import re
import unicodedata
import zlib
from typing import Any

import numpy as np

MAX_NAME = 200  # characters
_MISSING_WORDS = {"null", "nan", "n/a", "#n/a", "<na>", "nat"}
_WHOLE_NUMBER = re.compile(r"([+-]?\d+)\.0*")
_TRUTH_VALUES = {"true": "1", "false": "0"}
# The soft hyphen, the grapheme joiner, the zero-width spaces, the marks and embeddings of direction, the word
# joiner with the invisible operators, the byte-order mark, the anchors of annotations, Hangul's fillers,
# Khmer's unwritten vowels, the blank of Braille, and the controls of shorthand and music.
_INVISIBLE = re.compile(
    r"[\u00ad\u034f\u200b\u180e\u061c\u200e\u200f\u202a-\u202e\u2060-\u206f\ufeff\ufff9-\ufffb"
    r"\u115f\u1160\u3164\uffa0\u17b4\u17b5\u2800\U0001bca0-\U0001bca3\U0001d173-\U0001d17a]"
)
_SELECTORS = re.compile(r"[\u180b-\u180f\ufe00-\ufe0f\U000e0000-\U000e0fff]+")  # of variations, and tags
_PADDING = "".join(map(chr, range(ord(" ") + 1)))  # the space, and control characters such as NUL
_JOINERS = re.compile(r"[\u200c\u200d]+")
_VIRAMA = 9  # the combining class of the sign by which an Indic script drops a consonant's vowel
_CURSIVE_SCRIPTS = ("ARABIC", "SYRIAC", "NKO", "MANDAIC", "MONGOLIAN", "ADLAM")


def is_null(value: Any) -> bool:
    """Whether a value is None, or the NaN, NaT or NA of NumPy or pandas."""
    try:
        return value is None or bool(value != value)
    except (TypeError, ValueError):  # pandas.NA and arrays have no truth value
        return not hasattr(value, "__len__")


def visible_text(text: str) -> str:
    r"""A text without padding, or characters that only steer its layout. Those that are part of a word stay.

    >>> visible_text("\ufefffe\u00admale\u200d")
    'female'
    """
    if not text.isascii():
        text = _JOINERS.sub(_spelled_joiner, _SELECTORS.sub(_spelled_selectors, _INVISIBLE.sub("", text)))
    return text.strip(_PADDING)


def _spelled_selectors(selectors: re.Match[str]) -> str:
    """They choose the form of a symbol, such as a flag, or of a letter in a script that has no case."""
    before = selectors.string[: selectors.start()][-1:] or " "
    return selectors[0] if unicodedata.category(before) in ("So", "Lo") else ""


def _spelled_joiner(joiners: re.Match[str]) -> str:
    """A joiner shapes what is beside a virama, the letters of a cursive script, and pairs of emoji."""
    before = joiners.string[: joiners.start()][-1:] or " "
    after = joiners.string[joiners.end() :][:1] or " "
    is_indic = _VIRAMA in map(unicodedata.combining, (before, after))
    is_cursive = all(unicodedata.name(own, "").startswith(_CURSIVE_SCRIPTS) for own in (before, after))
    is_emoji = unicodedata.category(after) == "So" and unicodedata.category(before) in ("So", "Sk", "Mn")
    return joiners[0][0] if is_indic or is_cursive or is_emoji else ""


def literal_text(value: Any) -> str | None:
    """A value as tidy text, or None when it is null or blank. Words such as `NaN` stay words.

    >>> [literal_text(value) for value in (" Nat ", 7.0, True, b"f", "", float("nan"))]
    ['Nat', '7', 'true', 'f', None, None]
    """
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if is_null(value):
        return None
    text = str(value).lower() if isinstance(value, bool | np.bool_) else str(value)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", visible_text(text)).strip()
    text = text.strip(_PADDING)
    if len(text) > MAX_NAME:
        # The checksum keeps apart two long texts that begin alike.
        return f"{text[: MAX_NAME - 9]}…{zlib.crc32(text.casefold().encode()):08x}"
    if whole := _WHOLE_NUMBER.fullmatch(text):
        return "0" if whole[1] == "-0" else whole[1]  # Rounding a small negative number gives -0.0.
    return text or None


def display_text(value: Any) -> str | None:
    """Like `literal_text`, but the words that programs write for a missing value are None too."""
    text = literal_text(value)
    return None if text is None or text.lower() in _MISSING_WORDS else text


def literal_key(value: Any) -> str | None:
    """What two spellings of one group have in common. It is None only for a null or a blank."""
    return _fold(literal_text(value))


def canonical_key(value: Any) -> str | None:
    """What two spellings of one value have in common. It is None for a missing value.

    >>> {canonical_key(value) for value in (1, 1.0, "1", "1.0", True, "TRUE")}
    {'1'}
    >>> canonical_key(" Approved") == canonical_key("approved")
    True
    """
    return _fold(display_text(value))


def _fold(text: str | None) -> str | None:
    if text is None:
        return None
    text = text.casefold()
    return _TRUTH_VALUES.get(text, text)


def column_key(name: str) -> str:
    """What two spellings of one column's name have in common.

    >>> column_key("Decided At") == column_key("decided_at") == column_key("decided.at")
    True
    """
    return re.sub(r"[\s_.-]+", "_", unicodedata.normalize("NFKC", visible_text(name)).strip().casefold())
