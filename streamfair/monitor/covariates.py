"""Find a monitor's controls and context in what a caller passes."""

from typing import Any

import pyarrow as pa

from streamfair._columns.arrays import as_column
from streamfair.errors import InputError
from streamfair.monitor.spec import MonitorSpec


def _check_named(argument: str, names: tuple[str, ...]) -> None:
    if not names:
        raise InputError(f"This monitor has no {argument}. Name them as in Monitor({argument}=[...]).")


def covariate_values(spec: MonitorSpec, controls: Any, context: Any) -> dict[str, Any]:
    """One event's covariates, from dicts or rows of a frame."""
    values = {} if context is None else dict(context)
    if controls is not None:
        _check_named("controls", spec.controls)
        values.update(controls)
    return values


def covariate_columns(spec: MonitorSpec, controls: Any, context: Any) -> dict[str, Any]:
    """The covariates' columns, from frames or dicts. A column that is both may be in either."""
    columns: dict[str, Any] = {}
    for argument, given, names in (("controls", controls, spec.controls), ("context", context, spec.context)):
        if given is None:
            continue
        _check_named(argument, names)
        present = given.column_names if isinstance(given, pa.Table) else getattr(given, "columns", given)
        if not any(name in present for name in names):
            raise InputError(f"Give {argument} as a dict or a frame with the columns {', '.join(names)}.")
        columns |= {name: as_column(given[name], name) for name in spec.covariates if name in present}
    return columns
