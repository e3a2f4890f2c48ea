"""Tell favorable from unfavorable, and keep track of the values that occur."""

from collections import Counter
from typing import Any

import numpy as np

from streamfair.columns import Array, factorize, identity, spelling
from streamfair.events.fields import Outcome, identities

MISSING, IGNORED, UNKNOWN = -1, -2, -3
_TRACKED = 50


class Outcomes:
    """Codes a decision or label column as 1, 0, MISSING, IGNORED or UNKNOWN."""

    def __init__(self, spec: Outcome) -> None:
        self.spec = spec
        self.seen: Counter[str] = Counter()
        self._favorable = identities(spec.favorable)
        self._meanings = (
            {None: MISSING}
            | dict.fromkeys(identities(spec.ignore), IGNORED)
            | dict.fromkeys(identities(spec.unfavorable), 0)
            | dict.fromkeys(self._favorable, 1)
        )
        self._other = 0 if spec.unfavorable is None else UNKNOWN
        self.spellings: dict[str | None, str] = {}

    def __call__(self, column: Any, counted: Array) -> Array:
        """`counted` marks the rows whose values are worth tracking."""
        codes, distinct = factorize(column)
        keys = [identity(value) for value in distinct]
        times = np.bincount(codes[counted], minlength=len(keys)).tolist()
        for value, key, n in zip(distinct, keys, times, strict=True):
            if n and key is not None:
                self.track(key, str(spelling(value)), n)
        return np.array([self._meanings.get(key, self._other) for key in keys], np.int8)[codes]

    def track(self, key: str, spelled: str, n: int) -> None:
        if key in self.seen or key in self._meanings or len(self.seen) < _TRACKED:
            self.seen[key] += n
            self.spellings.setdefault(key, spelled)

    def listing(self, keys: list[str] | None = None, at_least: int = 1) -> str:
        """The values seen, with their counts. Logs leave out rare ones, which could be ids."""
        common = [(key, n) for key, n in self.seen.most_common() if n >= at_least and key in (keys or [key])]
        shown = [f"{self.spellings[key]!r} ({n:,})" for key, n in common[:12]]
        return ", ".join(shown + ["..."] * (len(common) > 12)) or "none"

    @property
    def unlisted(self) -> list[str]:
        return [key for key in self.seen if key not in self._meanings]

    def absence(self, at_least: int = 1) -> str | None:
        """A message if values have been seen, but a favorable one is not among them."""
        absent = sorted(str(key) for key in self._favorable.difference(self.seen))
        if not self.seen or not absent:
            return None
        return (
            f"The favorable value {', '.join(map(repr, absent))} never occurs in {self.spec.path!r}. "
            f"The values that do: {self.listing(at_least=at_least)}."
        )

    @property
    def favored(self) -> bool:
        return not self._favorable.isdisjoint(self.seen)
