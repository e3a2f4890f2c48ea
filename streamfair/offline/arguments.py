"""Turn the arguments that `audit`, `evaluate` and `diagnose` share into the tables of a config.

Messages name each argument as the command line does: `--label-favorable` is `label_favorable` in Python.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime
from typing import Any

from msgspec.structs import replace

from streamfair._columns.arguments import by_attribute, check_name, listed
from streamfair._columns.values import column_key, literal_text
from streamfair.errors import InputError
from streamfair.events import Amount, Fields, Group, Outcome, Score
from streamfair.events.fields import Value
from streamfair.metrics.rules import DEFAULT_RULES, MEAN_AMOUNT, Rule
from streamfair.settings import suggest

Values = Value | Iterable[Value]
Names = str | Iterable[str]
Probabilities = Names | Mapping[str, str]  # columns that name their groups, or the columns by group


def as_date(day: date | str | None) -> date | None:
    if isinstance(day, datetime):
        return day.date()
    try:
        return date.fromisoformat(day) if isinstance(day, str) else day
    except ValueError:
        raise InputError(f"{day!r} is no day. Write one like 2024-01-31.") from None


def make_decision(
    path: str | None, favorable: Values | None, unfavorable: Values | None, leave_out: Values | None = None
) -> Outcome | None:
    return _outcome("--decision and --favorable", path, favorable, unfavorable, leave_out)


def make_label(path: str | None, favorable: Values | None, unfavorable: Values | None) -> Outcome | None:
    return _outcome("--label and --label-favorable", path, favorable, unfavorable, None)


def make_either_label(
    path: str | None, favorable: Values | None, unfavorable: Values | None
) -> tuple[Outcome | None, str | None]:
    """A yes-or-no label or, where none of its values is named, the path of a numeric one."""
    if listed(favorable) or listed(unfavorable):
        return make_label(path, favorable, unfavorable), None
    return None, path


def _outcome(
    pair: str, path: str | None, favorable: Values | None, unfavorable: Values | None, ignore: Values | None
) -> Outcome | None:
    check_name(path, pair.split()[0])
    good, bad, ignored = map(listed, (favorable, unfavorable, ignore))
    if not any((path, good, bad, ignored)):
        return None
    if not path or not good:
        raise InputError(f"{pair} go together: the favorable outcome is never guessed.")
    return Outcome(path=path, favorable=good, unfavorable=bad or None, ignore=ignored)


def make_score(
    path: str | None, favorable_above: float | None, favorable_below: float | None
) -> Score | None:
    check_name(path, "--score")
    if path:
        return Score(path=path, favorable_above=favorable_above, favorable_below=favorable_below)
    if favorable_above is not None or favorable_below is not None:
        raise InputError("--favorable-above and --favorable-below cut a score. Name it with --score COL.")
    return None


def with_amount(
    fields: Fields, path: str | None, lower_is_favorable: bool, no_amount: Values | None, label: str | None
) -> Fields:
    """The fields with an amount, or a score that decides nothing. `label` is its true value."""
    check_name(path, "--amount")
    check_name(label, "--label")
    if not path and fields.scored and not fields.decides:
        path = fields.scored.path
        fields = replace(fields, score=Score(path=path, high_is_favorable=not lower_is_favorable))
    if path:
        ignored = listed(no_amount)
        amount = Amount(path=path, high_is_favorable=not lower_is_favorable, ignore=ignored, label=label)
        return replace(fields, amount=amount)
    if lower_is_favorable or listed(no_amount):
        raise InputError(
            "--lower-is-favorable and --no-amount describe an amount. Name it with --amount COL."
        )
    make_label(label, None, None)
    return fields


def make_rules(fields: Fields, amount_limit: float | None) -> tuple[Rule, ...]:
    if amount_limit is None:
        return DEFAULT_RULES
    if not fields.amount:
        raise InputError("--amount-limit is a limit on an amount. Name it with --amount COL.")
    return (*DEFAULT_RULES, Rule("amount_limit", MEAN_AMOUNT, difference=amount_limit))


def make_groups(
    names: Names | None,
    bins: Mapping[str, Sequence[float]] | None = None,
    declare: Mapping[str, Values] | None = None,
    non_answers: Mapping[str, Values] | None = None,
    reference: Mapping[str, Value] | None = None,
    probabilities: Mapping[str, Probabilities] | None = None,
) -> dict[str, Group]:
    """The protected attributes, by the names of their columns."""
    columns: dict[str, str] = {}
    probable = {
        name: _by_group(given) for name, given in by_attribute(probabilities, "--probabilities").items()
    }
    for name in (*listed(names), *probable):
        check_name(name, "--group")
        if columns.setdefault(column_key(name), name) != name:
            raise InputError(
                f"{columns[column_key(name)]!r} and {name!r} are taken for one column. Rename one."
            )
    if not columns:
        raise InputError("Name a protected attribute, as in --group sex.")
    edges = _by_attribute("--bins", bins, columns)
    declared = _by_attribute("--declare", declare, columns)
    unknown = _by_attribute("--non-answer", non_answers, columns)
    references = _by_attribute("--reference", reference, columns)
    groups = {}
    for name in columns.values():
        if name in edges and name in unknown:
            raise InputError(f"Give {name!r} either --bins or --non-answer.")
        groups[name] = Group(
            path="" if name in probable else name,
            probabilities=probable.get(name, {}),
            bins=tuple(map(float, edges.get(name, ()))),
            values=declared.get(name, ()),
            aliases={"unknown": unknown[name]} if name in unknown else {},
            reference=_only_reference(name, references.get(name, ())),
        )
    return groups


def _by_group(given: Probabilities) -> dict[str, str]:
    pairs = list(given.items()) if isinstance(given, Mapping) else [(own, own) for own in listed(given)]
    for _, column in pairs:
        check_name(column, "--probabilities")
    if len(dict(pairs)) < len(pairs) or not pairs:
        raise InputError("Give each group's column once, as in --probabilities race=white,black.")
    return dict(pairs)


def _by_attribute(
    flag: str, given: Mapping[str, Any] | None, columns: Mapping[str, str]
) -> dict[str, tuple[Any, ...]]:
    found: dict[str, tuple[Any, ...]] = {}
    for name, values in by_attribute(given, flag).items():
        if column_key(name) not in columns:
            raise InputError(f"{flag} names {name!r}, which is no --group. {suggest(name, columns.values())}")
        attribute = columns[column_key(name)]
        found[attribute] = found.get(attribute, ()) + listed(values)
    return found


def _only_reference(name: str, given: Sequence[Value]) -> str | None:
    if len(given) > 1:
        raise InputError(f"{name!r} is given several references. Name one.")
    return literal_text(given[0]) if given else None
