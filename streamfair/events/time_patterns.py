"""Read a whole column of times in one of the usual `strptime` patterns, such as `%d/%m/%Y %H:%M`.

Python's `strptime` says what a pattern means, and takes about 10 microseconds for each time. Arrow's is far
quicker but more lenient. So it is given only the patterns and the texts on which the two agree.
"""

import re

import pyarrow as pa

_USUAL_PATTERN = re.compile(
    r"(%Y[/.-]%m[/.-]%d|%d[/.-]%m[/.-]%[Yy]|%m[/.-]%d[/.-]%[Yy])([ T](%H:%M(:%S)?|%I:%M(:%S)? %p))?"
)
_ONE_TO_TWELVE = "(0?[1-9]|1[0-2])"
# What each directive but the day's may stand for.
_TEXTS = {
    "%Y": r"(19|20)\d\d",
    "%y": r"\d\d",
    "%m": _ONE_TO_TWELVE,
    "%H": r"([01]?\d|2[0-3])",
    "%I": _ONE_TO_TWELVE,
    "%M": r"[0-5]\d",
    "%S": r"[0-5]\d",
    "%p": "[AP]M",
}
_SHORTEST_MONTH = 28  # days
_EARLY_DAY = r"(0?[1-9]|1\d|2[0-8])"  # that every month has
_LATE_DAY = "(29|30|31)"


def usual_times(text: pa.Array, pattern: str) -> pa.Array:
    """Timestamps in seconds, with no zone. A null is left for Python to judge.

    >>> text = pa.array(["31/1/2024 9:30", "31/2/2024 9:30", "soon"])
    >>> usual_times(text, "%d/%m/%Y %H:%M").to_pylist()
    [datetime.datetime(2024, 1, 31, 9, 30), None, None]
    """
    import pyarrow.compute as pc

    if not _USUAL_PATTERN.fullmatch(pattern):
        return pa.nulls(len(text), pa.timestamp("s"))
    is_early = pc.match_substring_regex(text, _as_regex(pattern, _EARLY_DAY))
    is_late = pc.match_substring_regex(text, _as_regex(pattern, _LATE_DAY))
    fitting = pc.if_else(pc.or_(is_early, is_late), text, None)
    stamps = pc.strptime(fitting, pattern, "s", error_is_null=True)
    # Arrow takes a day that its month lacks for one early in the next month.
    return pc.if_else(pc.or_(is_early, pc.greater(pc.day(stamps), _SHORTEST_MONTH)), stamps, None)


def _as_regex(pattern: str, day: str) -> str:
    texts = _TEXTS | {"%d": day, ".": r"\."}
    return "^" + re.sub(r"%.|\.", lambda part: texts[part[0]], pattern) + "$"
