"""How an estimator reads the text of features and groups."""

from typing import NamedTuple


class Reading(NamedTuple):
    """By default, spellings of one category or group are one, and a non-answer such as "n/a" is no group.

    Attributes
    ----------
    literal
        Whether each distinct text is instead a category or a group of its own. Models that were saved from
        Python in format 1 learned that way, and so go on that way.
    declared
        Names that are groups although they look like non-answers.
    """

    literal: bool = False
    declared: tuple[str, ...] = ()
