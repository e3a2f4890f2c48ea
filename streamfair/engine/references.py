"""Notice a reference group that never occurs. No group is compared with it, so no rule can fire."""

from collections.abc import Collection, Mapping

from streamfair._columns.several import combined
from streamfair._columns.values import literal_key, literal_text
from streamfair.config import Config
from streamfair.metrics.counts import DECISIONS, FIRST_GROUP, Counts
from streamfair.metrics.windows import ALL
from streamfair.results.assessment import pool
from streamfair.results.service_snapshot import ServiceSnapshot
from streamfair.settings import suggest


def absent_references(config: Config, groups: Mapping[str, Collection[str]]) -> dict[str, str]:
    """A message for each attribute that has groups, but not one that it or a rule names as the reference.

    `groups` holds the groups that have occurred, by attribute.
    """
    named = [(name, group.reference) for name, group in config.groups.items()]
    named += [(rule.attribute, rule.reference) for rule in config.rules if rule.attribute]
    messages = {}
    for attribute, reference in named:
        wanted = literal_text(reference)
        seen = groups.get(attribute)
        spellings = {literal_key(wanted), literal_key(combined(wanted))}
        if wanted and seen and spellings.isdisjoint(map(literal_key, seen)):
            messages[attribute] = (
                f"The reference {wanted!r} never occurs in {attribute!r}, so no group is compared with it. "
                f"{suggest(wanted, seen)}"
            )
    return messages


def pooled_counts(snapshot: ServiceSnapshot) -> dict[str, Counts]:
    """By attribute, all that the first model has decided, in any slice."""
    totals = {key: own.counts[ALL] for key, own in snapshot.snapshots.items()}
    return pool(snapshot.config, totals, snapshot.config.models[0])


def groups_seen(snapshot: ServiceSnapshot) -> dict[str, list[str]]:
    """By attribute, the groups that have had a decision."""
    seen = {}
    for attribute, counts in pooled_counts(snapshot).items():
        sizes = counts.cells[FIRST_GROUP:, DECISIONS].sum(1)
        seen[attribute] = [name for name, n in zip(counts.groups[FIRST_GROUP:], sizes, strict=True) if n]
    return seen
