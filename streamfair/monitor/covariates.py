"""Find a monitor's controls and context in what a caller passes."""

from typing import Any

import pyarrow as pa

from streamfair._columns.arrays import as_column
from streamfair.errors import InputError
from streamfair.monitor.spec import MonitorSpec


def covariate_columns(spec: MonitorSpec, controls: Any, context: Any) -> dict[str, Any]:
    """The covariates' columns, from frames or dicts. A column that is both may be in either."""
    columns = {}
    for argument, given, names in (("controls", controls, spec.controls), ("context", context, spec.context)):
        if given is None:
            continue
        if not names:
            raise InputError(f"This monitor has no {argument}. Name them as in Monitor({argument}=[...]).")
        present = given.column_names if isinstance(given, pa.Table) else getattr(given, "columns", given)
        if not any(name in present for name in names):
            raise InputError(f"Give {argument} as a dict or a frame with the columns {', '.join(names)}.")
        columns |= {name: as_column(given[name], name) for name in spec.covariates if name in present}
    return columns
