"""Turn the arguments that name several outcomes into the fields of a config."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from streamfair._columns.arguments import check_name, listed
from streamfair._columns.values import canonical_key
from streamfair.errors import InputError
from streamfair.events import Fields, Outcome
from streamfair.events.fields import FurthestStage, Value, canonical_keys
from streamfair.offline.arguments import Values, make_decision

ByColumn = Mapping[str, Values]


class OutcomeArguments(NamedTuple):
    """The arguments of `audit` by these names."""

    stages: ByColumn | None
    furthest_stage: Mapping[str, Sequence[Value]] | None
    outcomes: Mapping[str, ByColumn] | None

    def __bool__(self) -> bool:
        return any(self)

    def make_decision(
        self, path: str | None, favorable: Values | None, unfavorable: Values | None, leave_out: Values | None
    ) -> Outcome | None:
        """Beside other outcomes, unfavorable values and those to leave out need no decision to belong to."""
        if self and path is None:
            return make_decision(None, favorable, None)
        return make_decision(path, favorable, unfavorable, leave_out)

    def add_to(self, fields: Fields, unfavorable: Values | None, leave_out: Values | None) -> Fields:
        """The values that are unfavorable, and those to leave out, hold for every outcome."""
        if not self:
            return fields
        stages = {path: (path, listed(values)) for path, values in _columns("--stage", self.stages).items()}
        outcomes = {name: _only_column("--outcome", own) for name, own in (self.outcomes or {}).items()}
        known = [*stages.values(), *outcomes.values()]
        if fields.decision:
            known.append((fields.decision.path, listed(fields.decision.favorable)))

        def outcome(path: str, favorable: tuple[Value, ...]) -> Outcome:
            """What is favorable only for another outcome in the same column is a "no" for this one."""
            elsewhere = [value for own, values in known if own == path for value in values]
            others = _without([*listed(unfavorable), *elsewhere], favorable) if listed(unfavorable) else ()
            return Outcome(
                path=path, favorable=favorable, unfavorable=others or None, ignore=listed(leave_out)
            )

        if fields.decision:
            fields = replace(fields, decision=outcome(*known[-1]))
        furthest = None
        if self.furthest_stage:
            path, order = _only_column("--furthest-stage", self.furthest_stage)
            furthest = FurthestStage(path=path, order=order, ignore=listed(leave_out))
        return replace(
            fields,
            stages={name: outcome(*own) for name, own in stages.items()},
            furthest_stage=furthest,
            outcomes={name: outcome(*own) for name, own in outcomes.items()},
        )


def _columns(flag: str, given: object) -> ByColumn:
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f'Give {flag} as a dict of values by column, as in {{"screen": "pass"}}.')
    for path in given or ():
        check_name(path, flag)
    return given or {}


def _only_column(flag: str, given: object) -> tuple[str, tuple[Value, ...]]:
    columns = _columns(flag, given)
    if len(columns) != 1:
        raise InputError(f"{flag} takes one column, with its values.")
    ((path, values),) = columns.items()
    return path, listed(values)


def _without(values: Sequence[Value], excluded: tuple[Value, ...]) -> tuple[Value, ...]:
    return tuple(value for value in values if canonical_key(value) not in canonical_keys(excluded))
