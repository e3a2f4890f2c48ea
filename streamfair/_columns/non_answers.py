"""Non-answers: the usual ways to write that a group is missing, or that a person declined to give it."""

import re

# These must be the whole answer, since they also begin real ones, as in "missing limb".
_WORDS = """
    n a | na | nan | nat | nil | none | null | unk | unkn | missing | missing data | missing value | blank
    | empty | undefined | unset | not set | redacted | withheld | suppressed | no co applicant
    | free form text only | other unknown | other or unknown | other not stated | dk | dk na | dk ref
"""
# These may go on, as in "not provided by applicant".
_OPENINGS = """
    unknown | unavailable | unspecified | undisclosed | unreported | unrecorded | unanswered | undeclared
    | undetermined | not (applicable|available|provided|reported|specified|stated|disclosed|answered|collected
        |recorded|given|known|declared|indicated|asked|obtained|supplied|entered|listed|selected)
    | no (answer|response|data|information|info|entry|value)
    | declines? | declined | refuses? | refused | refusal | opt(ed)? out
    | (i )?(would )?(prefers?|preferred|rather|choose|chooses|chose) not
    | (i )?(do not|don t|dont|does not|did not|didn t) (know|wish|want|answer|say|disclose|identify|respond
        |report|self identify|provide|specify)
    | unable to (obtain|determine|answer|collect)
"""
# What a non-answer may begin with, as in "Sex Not Available". "Asian, not specified" is an answer.
_SUBJECTS = """
    sex | gender | race | ethnicity | ethnic group | age | religion | disability | veteran | marital | status
    | nationality | information | info | data | value | answer | applicant | patient | client | respondent
"""


def _any_of(phrases: str) -> str:
    """A pattern from one of the lists above, in which the space around each bar is only layout."""
    return "(" + re.sub(r"\s*\|\s*", "|", phrases.strip()) + ")"


_NON_ANSWER = re.compile(f"({_any_of(_SUBJECTS)} ){{0,3}}({_any_of(_WORDS)}|{_any_of(_OPENINGS)}( .*)?)")
_PLACEHOLDER = re.compile(r"[?._–—-]+|\\n")  # noqa: RUF001 (dashes of each length; \N is SQL's null)


def is_non_answer(text: str) -> bool:
    """Whether a group's name says only that there is no group.

    >>> [is_non_answer(text) for text in ("NA", "(null)", "Sex Not Available", "Prefer not to say", "?")]
    [True, True, True, True, True]
    >>> [is_non_answer(text) for text in ("Not Hispanic or Latino", "Other", "Non-binary", "No")]
    [False, False, False, False]
    """
    folded = text.casefold()
    words = " ".join(re.findall(r"[^\W_]+", folded))
    return bool(_PLACEHOLDER.fullmatch(folded) or _NON_ANSWER.fullmatch(words))
