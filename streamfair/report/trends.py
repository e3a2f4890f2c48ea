"""Charts of an attribute's figures over time."""

from collections.abc import Mapping, Sequence

from streamfair.metrics import AttributeResult, GroupResult
from streamfair.metrics.registry import IMPACT_RATIO, PARITY_RATIO, Measure
from streamfair.report.charts import COLORS, Line, Mark, lines
from streamfair.report.groups import by_concern
from streamfair.report.page import Chart
from streamfair.results.trend import Points

_MODEL_COLORS = COLORS[::-1]  # so that no model looks like a group in the chart beside it
_LINES = 5  # in one chart
_BANDS = 3  # lines, past which only one has a band


def _line(points: Points, name: str, measure: Measure, banded: bool, least: int) -> Line:
    groups: list[GroupResult | None] = [result.groups.get(name) for _, result in points]
    groups = [group if group is not None and group.n >= least else None for group in groups]
    values = [None if group is None else group[measure] for group in groups]
    bounds = [None if group is None else group.interval(measure) for group in groups]
    return Line([time for time, _ in points], values, bounds if banded else ())


def leading_groups(now: AttributeResult) -> list[str]:
    """The group of most concern besides the reference, whose line a chart must be able to draw."""
    return [name for name in by_concern(now) if name != now.reference and now.groups[name].n][:1]


def group_chart(
    points: Points,
    now: AttributeResult,
    measure: Measure,
    when: str,
    least: int,
    limit: float | None = None,
    *,
    order: Sequence[str] = (),
    marks: Sequence[Mark] = (),
) -> list[Chart]:
    """A line for each group, or else for those that are of most concern `now`.

    A group has no point where it has under `least` decisions, which would only draw noise. The reference
    has no line of impact ratios. Colors go by `order`, if the chart is to be drawn again later.
    """
    ranked = [name for name in by_concern(now) if now.groups[name].n]
    note = f"{measure.meaning} Bands are 95% intervals."
    if measure is IMPACT_RATIO:
        if now.reference is None:
            return []
        ranked = [name for name in ranked if name != now.reference]
        note = f"Each group's selection rate over that of {now.reference}. Bands are 95% intervals."
    if len(ranked) > _LINES:
        note += f" These are the {_LINES} groups of most concern."
    banded = ranked if len(ranked) <= _BANDS else ranked[:1]
    drawn = [name for name in now.groups if name in ranked[:_LINES]]
    series = {name: _line(points, name, measure, name in banded, least) for name in drawn}
    form = ".2f" if measure is IMPACT_RATIO else measure.form
    if not order and len(now.groups) <= len(COLORS):
        order = list(now.groups)
    return lines(f"{measure.title}, {when}", note, series, form, limit, order=order, marks=marks)


def model_chart(
    models: Mapping[str, Points], limit: float | None, when: str, marks: Sequence[Mark]
) -> list[Chart]:
    series = {
        model: Line(
            [time for time, _ in points],
            [result[PARITY_RATIO] for _, result in points],
            [result.interval(PARITY_RATIO) for _, result in points],
        )
        for model, points in models.items()
    }
    note = "Each model's lowest selection rate over its highest. Both see the same events."
    return lines(
        f"Learner beside production, {when}", note, series, limit=limit, marks=marks, colors=_MODEL_COLORS
    )
