"""The spans of event time in which the config lacked an attribute, so that it counted no decision."""

from collections.abc import Collection
from math import inf

from streamfair.monitor.tracker import Absence
from streamfair.state import State


def absences_at(reached: float | None, attributes: Collection[str], saved: State) -> dict[str, list[Absence]]:
    """By attribute, once the `saved` monitors have counted up to a time and go on with these attributes."""
    if reached is None:
        return {}
    absences = {name: [Absence(*own) for own in spans] for name, spans in saved.get("absences", {}).items()}
    known = {name for tracker in saved["trackers"].values() for name in tracker["attributes"]}
    for name in known.union(attributes):
        own = absences.setdefault(name, [] if name in known else [Absence(-inf, inf)])
        was_absent = bool(own) and own[-1].until == inf
        if name in attributes and was_absent:
            own[-1] = Absence(own[-1].after, reached)
        elif name not in attributes and not was_absent:
            own.append(Absence(reached, inf))
    return {name: own for name, own in absences.items() if own}
