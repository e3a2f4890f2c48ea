"""To be removed: use `Tally`."""

from collections.abc import Mapping

from streamfair.results.tally import Tally


def by_outcome(tally: Mapping[str, int]) -> dict[str, int]:
    return Tally(tally).events


def by_reason(tally: Mapping[str, int]) -> dict[str, int]:
    return Tally(tally).reasons


def by_field_fault(tally: Mapping[str, int]) -> dict[str, int]:
    return Tally(tally).set_aside


class Plain(dict):  # type: ignore[type-arg]
    """To be removed: JSON that remembers its source."""

    def __init__(self, source):  # type: ignore[no-untyped-def]
        super().__init__(source.to_dict())
        self.source = source

    def __or__(self, other):  # type: ignore[no-untyped-def]
        merged = super().__or__(other)
        if not isinstance(other, Plain):
            return merged
        plain = Plain(other.source)
        plain.update(merged)
        return plain
