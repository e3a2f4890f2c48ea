"""Say once in the log what is probably a mistake in the config."""

import logging
from collections.abc import Mapping

from streamfair.engine.references import absent_references, groups_seen
from streamfair.events import EventMapper
from streamfair.events.reasons import CONSEQUENCES, REMEDIES, SET_ASIDE
from streamfair.results.service_snapshot import ServiceSnapshot

log = logging.getLogger(__name__)
_ENOUGH = 1_000  # outcomes, after which a favorable value that has not occurred is suspicious
_COMMON = 3  # occurrences of a value, below which it could be an id and is not logged


class ConfigWarnings:
    def __init__(self, mappers: Mapping[str, EventMapper]) -> None:
        self._mappers = mappers
        self._said: set[str] = set()

    def check(self, snapshot: ServiceSnapshot, finished: bool) -> None:
        warnings = _about_records(snapshot) | self._about_outcomes(snapshot, finished)
        warnings |= {f"list {path}": text for path, text in self._mappers["source"].partial_lists.items()}
        warnings |= {f"doubt of {doubt.topic}": doubt.text for doubt in snapshot.doubts}
        if finished or snapshot.events["counted"] >= _ENOUGH:
            warnings |= _about_references(snapshot)
        if snapshot.stale:
            silence = snapshot.config.alerts.stale_after
            warnings[f"stale since {snapshot.last_read_at}"] = f"No event for over {silence}."
        for topic, text in warnings.items():
            if topic not in self._said:
                self._said.add(topic)
                log.warning("%s", text)

    def _about_outcomes(self, snapshot: ServiceSnapshot, finished: bool) -> dict[str, str]:
        warnings = {}
        for mapper in self._mappers.values():
            for role, coder in mapper.outcomes.items():
                seen = coder.seen.total()  # since this process started
                saw_everything = finished and seen >= snapshot.events["counted"]
                if (seen >= _ENOUGH or saw_everything) and (absence := coder.absence(at_least=_COMMON)):
                    warnings[role] = absence
        return warnings


def _about_references(snapshot: ServiceSnapshot) -> dict[str, str]:
    config = snapshot.config
    references = [group.reference for group in config.groups.values()] + [
        rule.reference for rule in config.rules
    ]
    if references.count(None) == len(references):
        return {}
    absent = absent_references(config, groups_seen(snapshot))
    return {f"reference of {name}": text for name, text in absent.items()}


def _about_records(snapshot: ServiceSnapshot) -> dict[str, str]:
    warnings = {}
    for name in snapshot.tally:
        fault = name.removeprefix(SET_ASIDE)
        if fault != name:
            warnings[name] = f"Counting events with a fault, {fault}: {CONSEQUENCES[fault]}."
        elif name in REMEDIES:
            warnings[name] = (
                f"Rejecting events as {name}: {REMEDIES[name]}. `streamfair check` shows examples."
            )
    return warnings
