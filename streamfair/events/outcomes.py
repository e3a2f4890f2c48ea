"""Tell favorable from unfavorable, and keep track of the values that occur."""

from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np

from streamfair._columns.arrays import Array, factorize
from streamfair._columns.values import canonical_key, display_text
from streamfair.events.fields import Outcome, canonical_keys

FAVORABLE = 1
UNFAVORABLE = 0
MISSING = -1
IGNORED = -2
UNLISTED = -3

# Unless they are listed, these are missing outcomes. The other non-answers, such as "declined", can be real.
_MISSING_KEYS = (None, "na", "n.a.", "(null)", "\\n", "?", "unknown", "missing")
_MAX_TRACKED = 50  # distinct values
_MAX_LISTED = 12


class OutcomeCoder:
    """Codes a column of decisions or labels as one of the five constants above."""

    def __init__(self, spec: Outcome) -> None:
        self.spec = spec
        self.seen: Counter[str] = Counter()  # by canonical key
        self.spellings: dict[str, str] = {}  # by canonical key, the first one seen
        self._favorable = canonical_keys(spec.favorable)
        self._codes = (
            dict.fromkeys(_MISSING_KEYS, MISSING)
            | dict.fromkeys(canonical_keys(spec.ignore), IGNORED)
            | dict.fromkeys(canonical_keys(spec.unfavorable), UNFAVORABLE)
            | dict.fromkeys(self._favorable, FAVORABLE)
        )
        self._other_code = UNFAVORABLE if spec.unfavorable is None else UNLISTED

    def __call__(self, column: Any, tracked: Array) -> Array:
        """`tracked` says how many times each row's value goes into `seen`. A mask will do."""
        places, distinct = factorize(column)
        keys = [canonical_key(value) for value in distinct]
        counts = np.bincount(places, tracked, len(keys)).astype(np.int64).tolist()
        for value, key, n in zip(distinct, keys, counts, strict=True):
            if n and key is not None:
                self.track(key, str(display_text(value)), n)
        codes: Array = np.array([self._codes.get(key, self._other_code) for key in keys], np.int8)[places]
        return codes

    def track(self, key: str, spelling: str, n: int) -> None:
        if key in self.seen or key in self._codes or len(self.seen) < _MAX_TRACKED:
            self.seen[key] += n
            self.spellings.setdefault(key, spelling)

    def listing(self, keys: Collection[str] | None = None, at_least: int = 1) -> str:
        """The values seen, with their counts. Logs leave out rare ones, which could be ids."""
        shown = [
            f"{self.spellings[key]!r} ({n:,})"
            for key, n in self.seen.most_common()
            if n >= at_least and (keys is None or key in keys)
        ]
        if len(shown) > _MAX_LISTED:
            shown[_MAX_LISTED:] = ["..."]
        return ", ".join(shown) or "none"

    @property
    def unlisted(self) -> list[str]:
        """The keys of the values seen that the config does not list."""
        return [key for key in self.seen if key not in self._codes]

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
        """Whether any favorable value has been seen."""
        return not self._favorable.isdisjoint(self.seen)
