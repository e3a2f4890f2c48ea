"""Check the amounts that callers pass to a `Monitor`, and fit the monitor's settings to them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from streamfair._columns.amounts import MAX_AMOUNT, NO_UNIT, read_amount, unit_of
from streamfair._columns.arrays import Array, map_distinct, to_arrow
from streamfair.errors import InputError
from streamfair.metrics import EventBatch
from streamfair.metrics.rules import AmountPolicy
from streamfair.monitor.spec import MonitorSpec


def checked_amount(value: Any) -> float:
    """An amount as a float, which is NaN if it is null."""
    amount = read_amount(value)
    if amount == np.inf:
        raise InputError(
            f"An amount must be a number no larger than {MAX_AMOUNT:g}, not {value!r}. Pass None where there "
            "is none."
        )
    if isinstance(value, str) and unit_of(value) != NO_UNIT:
        raise InputError(
            f"The amount {value!r} has a unit, and a Monitor could not tell it from amounts in another. Pass "
            "numbers, all in one unit."
        )
    return amount


def checked_amounts(column: Any) -> Array:
    is_plain = type(column) is np.ndarray and column.dtype.kind == "f"  # Arrow would look for its NaN.
    typed = column if is_plain else to_arrow(column)
    if not (is_plain or pa.types.is_floating(typed.type) or pa.types.is_integer(typed.type)):
        return map_distinct(column, checked_amount, float)
    amounts = np.array(typed, float)  # a copy, since the alerts hold on to it
    checked_amount(float(np.fmax.reduce(np.abs(amounts), initial=0)))
    return amounts


def with_amounts(batch: EventBatch, amounts: Array, labels: Array | None) -> EventBatch:
    """The batch with its amounts, and with their labels if there are any."""
    if labels is None or np.isnan(labels).all():
        return replace(batch, amount=amounts)
    marks = np.where(np.isnan(labels), batch.label, np.int8(1))
    return replace(batch, amount=amounts, amount_label=labels, label=marks)


def check_labels(label: Any, has_amount: bool, amount_label: Any) -> None:
    if amount_label is not None and label is not None:
        raise InputError("Give either a yes-or-no `label` or an `amount_label`, not both.")
    if amount_label is not None and not has_amount:
        raise InputError("`amount_label` is the true value of an amount. Give the `amount` too.")


def fitted_spec(spec: MonitorSpec, n_counted: int, has_decision: bool, has_amount: bool) -> MonitorSpec:
    """The settings under which an event can be counted. A monitor's first event says if it has decisions."""
    policy = spec.policy
    if has_decision != policy.has_decisions:
        _check_may_change(spec, n_counted, has_amount)
    amount = policy.amount or AmountPolicy(spec.high_amounts_favor)
    return replace(spec, policy=replace(policy, amount=amount, has_decisions=has_decision))


def _check_may_change(spec: MonitorSpec, n_counted: int, has_amount: bool) -> None:
    policy = spec.policy
    if not policy.has_decisions:
        raise InputError(
            "This monitor began with amounts alone. Give a decision with every event or with none."
        )
    if n_counted or not (has_amount or policy.amount):
        raise InputError("A decision must be True (favorable) or False, not None. Give one with every event.")
    for rule in replace(policy, has_decisions=False).rules:
        if not rule.is_on_amount:
            raise InputError(f"The rule {rule.name!r} is about decisions. Give them, or take the rule out.")
