"""Inject a known bias into a stream, to see which measures notice it.

After Hinnefeld, Cooman, Mammo and Deese, "Evaluating fairness metrics in the presence of dataset bias"
(2018). An event is `(x, y, {"group": group})`, as `streamfair.datasets` yields, or `(x, y)` when `by` names
the feature that holds the group. Events come out in the form that they came in, and are never changed in
place, so the functions chain.
"""

import random
from collections.abc import Iterable, Iterator
from typing import Any

from streamfair._columns.values import literal_key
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

    Parameters
    ----------
    stream
        The events.
    group
        The group that loses events, in any spelling.
    drop_favorable, drop_unfavorable
        The chance that an event with that label is lost.
    by
        The feature that holds the group, for events that carry none beside them.
    seed
        The same seed loses the same events.

    Examples
    --------
    >>> stream = [({"sex": "f"}, True), ({"sex": "f"}, False), ({"sex": "m"}, True)]
    >>> list(sample_bias(stream, "f", drop_favorable=1.0, by="sex"))
    [({'sex': 'f'}, False), ({'sex': 'm'}, True)]
    """
    chances = {1: _chance("drop_favorable", drop_favorable), 0: _chance("drop_unfavorable", drop_unfavorable)}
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

    The other parameters are those of `sample_bias`.

    Examples
    --------
    >>> stream = [({}, True, {"group": "f"}), ({}, True, {"group": "m"})]
    >>> [y for _, y, _ in label_bias(stream, "f", demote=1.0)]
    [False, True]
    """
    chances = {1: _chance("demote", demote), 0: _chance("promote", promote)}
    drawn = _draw(stream, group, by, chances, "label", seed)
    return ((event[0], not event[1], *event[2:]) if hit else event for event, hit in drawn)


def _chance(name: str, chance: float) -> float:
    if not 0 <= chance <= 1:
        raise InputError(f"{name} is {chance!r}. Choose a chance from 0 to 1.")
    return chance


def _group_of(event: Event, by: Any) -> Any:
    if by is not None:
        return event[0].get(by)
    if len(event) < 3:
        raise InputError("The events carry no group. Name the feature that holds it, as in by='sex'.")
    return event[2].get("group")


def _draw(
    stream: Iterable[Event], group: Any, by: Any, chances: dict[int, float], kind: str, seed: int | None
) -> Iterator[tuple[Event, bool]]:
    """Each event, and whether the bias hits it. `chances` are by label. With no label, it never does."""
    wanted = literal_key(group)
    # Two biases that are given one seed still draw independently.
    rng = random.Random(None if seed is None else f"{kind} {wanted} {seed}")
    has_events = False
    has_members = False
    for event in stream:
        is_member = literal_key(_group_of(event, by)) == wanted
        has_events = True
        has_members |= is_member
        yield event, is_member and rng.random() < chances.get(outcome(event[1], "label"), 0.0)
    if has_events and not has_members:
        raise InputError(f"No event was of the group {group!r}, so no bias was injected. Check its spelling.")
