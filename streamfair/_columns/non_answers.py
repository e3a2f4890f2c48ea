"""Non-answers: the usual ways to write that a group is missing, or that a person declined to give it."""

import re

from streamfair._columns.values import visible_text

# These must be a whole part of the answer, since they also begin real ones, as in "missing limb".
_WORDS = """
    n a | na | nan | nat | nil | none | null | unk | unkn | missing | missing data | missing value | blank
    | empty | undefined | unset | not set | redacted | withheld | suppressed | no co applicant
    | free form text only | dk | ref | tbd | invalid | not on file | non disclosed | nondisclosed
"""
# These may go on, as in "not provided by applicant".
_OPENINGS = """
    unknown | unavailable | unspecified | undisclosed | unreported | unrecorded | unanswered | undeclared
    | undetermined | unidentified | unstated
    | not (applicable|available|provided|reported|specified|stated|disclosed|answered|collected|recorded|given
        |known|declared|indicated|asked|obtained|supplied|entered|listed|selected|identified|captured|found
        |determined|documented|ascertained|self identified)
    | no (answer|response|data|information|info|entry|value|reply|record|selection)
    | declines? | declined | refuses? | refused | refusal | opt(ed)? out
    | (prefers?|preferred|rather|choose|chooses|chose|elected) not
    | (do not|don t|dont|does not|doesn t|did not|didn t) (know|wish|want|answer|say|disclose|identify|respond
        |report|self identify|provide|specify|state|declare)
    | unable to (obtain|determine|answer|collect|provide)
"""
# What a non-answer may begin with, as in "Sex Not Available". "Asian, not specified" is an answer.
_SUBJECTS = """
    sex | gender | race | ethnicity | ethnic group | age | religion | disability | veteran | marital | status
    | nationality | information | info | data | value | answer | applicant | patient | client | respondent
    | candidate | employee | customer | other | and | or | i | d | would
"""
# What programs write where an id is missing, in lower case. Taken as ids, they would make many events one.
MISSING_IDS = (
    *(
        "",
        "-",
        "--",
        "?",
        ".",
        "\\n",
        "null",
        "(null)",
        "none",
        "nil",
        "nan",
        "nat",
        "na",
        "n/a",
        "<na>",
        "#n/a",
    ),
    *("unknown", "undefined", "missing", "anonymous", "00000000-0000-0000-0000-000000000000"),
)


def _any_of(phrases: str) -> str:
    """A pattern from one of the lists above, in which the space around each bar is only layout."""
    return "(" + re.sub(r"\s*\|\s*", "|", phrases.strip()) + ")"


# Several may be joined, as in "Missing or unknown".
_NON_ANSWER = re.compile(
    f"(({_any_of(_SUBJECTS)}|{_any_of(_WORDS)}) ){{0,5}}({_any_of(_WORDS)}|{_any_of(_OPENINGS)}( .*)?)"
)
# Nothing to see, dots, dashes of each length, SQL's \N, and a spreadsheet's errors.
_PLACEHOLDER = re.compile(r"[?._\u2013\u2014-]*|\\n|#(value!|ref!|div/0!|name\?|num!|null!)")


def is_non_answer(text: str) -> bool:
    """Whether a group's name says only that there is no group.

    >>> [is_non_answer(text) for text in ("NA", "(null)", "Sex Not Available", "Prefer not to say", "?")]
    [True, True, True, True, True]
    >>> [is_non_answer(text) for text in ("Not Hispanic or Latino", "Other", "Non-binary", "No")]
    [False, False, False, False]
    """
    folded = visible_text(text).casefold()
    words = " ".join(re.findall(r"[^\W_]+", folded))
    return bool(_PLACEHOLDER.fullmatch(folded) or _NON_ANSWER.fullmatch(words))
