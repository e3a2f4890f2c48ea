"""The series of an attribute's adjusted figures, which exist only where there are controls."""

from streamfair.metrics.adjusted.results import AdjustedResult
from streamfair_connectors.prometheus.series import Samples

_GAPS = ("impact_ratio", "difference", "amount_difference")


def adjusted_samples(adjusted: AdjustedResult, labels: dict[str, str]) -> Samples:
    """`adjusted` holds only what may be shown."""
    reversed_groups = {reversal.group for reversal in adjusted.reversals}
    for name, group in adjusted.groups.items():
        own = labels | {"group": name}
        yield "unmatched_decisions", own, group["unmatched"]
        yield "gap_reversed", own, name in reversed_groups
        for measure in _GAPS:
            yield f"adjusted_{measure}", own, group.values.get(measure)
            for bound, value in zip(("low", "high"), group.intervals.get(measure) or (), strict=False):
                yield "adjusted_bound", own | {"measure": measure, "bound": bound}, value
    for control in adjusted.controls:
        yield "control_proxy_strength", labels | {"control": control.name}, control.proxy_strength
