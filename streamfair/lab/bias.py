"""Inject a known bias into a stream, to see which measures notice it.

After Hinnefeld, Cooman, Mammo and Deese, "Evaluating fairness metrics in the presence of dataset bias"
(2018). An event is `(x, y, {"group": group})`, as `streamfair.datasets` yields, or `(x, y)` when `by` names
the feature that holds the group. Events come out in the form that they came in, and are never changed in
place, so the functions chain.
"""

import random
from collections.abc import Iterable, Iterator
from typing import Any

from streamfair._columns.values import canonical_key
from streamfair.errors import InputError
from streamfair.metrics.inputs import outcome

Event = tuple[Any, ...]


def sample_bias(
    stream: Iterable[Event],
    group: Any,
    *,
    drop_favorable: float = 0.0,
    drop_unfavorable: float = 0.0,
    by: Any = None,
    seed: int | None = None,
) -> Iterator[Event]:
    """Lose some events of one group, with a chance that depends on the label. The labels stay true.

    >>> stream = [({"sex": "f"}, True), ({"sex": "f"}, False), ({"sex": "m"}, True)]
    >>> list(sample_bias(stream, "f", drop_favorable=1.0, by="sex"))
    [({'sex': 'f'}, False), ({'sex': 'm'}, True)]
    """
    chances = _chances(drop_unfavorable=drop_unfavorable, drop_favorable=drop_favorable)
    return (event for event, hit in _draw(stream, group, by, chances, "sample", seed) if not hit)


def label_bias(
    stream: Iterable[Event],
    group: Any,
    *,
    demote: float = 0.0,
    promote: float = 0.0,
    by: Any = None,
    seed: int | None = None,
) -> Iterator[Event]:
    """Flip one group's labels: favorable ones with chance `demote`, and the others with chance `promote`.

    >>> stream = [({}, True, {"group": "f"}), ({}, True, {"group": "m"})]
    >>> [y for _, y, _ in label_bias(stream, "f", demote=1.0)]
    [False, True]
    """
    chances = _chances(promote=promote, demote=demote)
    drawn = _draw(stream, group, by, chances, "label", seed)
    return ((event[0], not event[1], *event[2:]) if hit else event for event, hit in drawn)


def _chances(**chances: float) -> list[float]:
    for name, chance in chances.items():
        if not 0 <= chance <= 1:
            raise InputError(f"{name} is {chance!r}. Choose a chance from 0 to 1.")
    return [*chances.values(), 0.0]  # by label: unfavorable, favorable, none


def _draw(
    stream: Iterable[Event], group: Any, by: Any, chances: list[float], kind: str, seed: int | None
) -> Iterator[tuple[Event, bool]]:
    """Each event, and whether the bias hits it. Two biases given one seed still draw independently."""
    rng, wanted = (
        random.Random(None if seed is None else f"{kind} {canonical_key(group)} {seed}"),
        canonical_key(group),
    )
    events = members = 0
    for event in stream:
        if by is None and len(event) < 3:
            raise InputError("The events carry no group. Name the feature that holds it, as in by='sex'.")
        member = canonical_key(event[2].get("group") if by is None else event[0].get(by)) == wanted
        events, members = events + 1, members + member
        yield event, member and rng.random() < chances[outcome(event[1], "label")]
    if events and not members:
        raise InputError(f"No event was of the group {group!r}, so no bias was injected. Check its spelling.")
