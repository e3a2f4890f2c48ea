"""Lists in sentences."""

from collections.abc import Iterable


def in_words(names: Iterable[str]) -> str:
    """One or more names as they are said.

    >>> in_words(["product"]), in_words(["product", "band", "income"])
    ('product', 'product, band and income')
    """
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last
