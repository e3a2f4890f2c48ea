"""The moments that a chart over time marks."""

from collections.abc import Iterable

from streamfair.alerts import Blindness
from streamfair.report.charts import Mark
from streamfair.report.events import local
from streamfair.results.alerts import AlertChange
from streamfair.results.assessment import POOLED, in_slice
from streamfair.results.history import HistoryRange

_TO_THE_SECOND = "%Y-%m-%d %H:%M:%S"


def marks_of(period: HistoryRange, model: str, attribute: str, slice_name: str = POOLED) -> list[Mark]:
    """When an attribute's breaches and drifts began and ended, and when the config changed.

    The pool shows the alerts of every slice.
    """
    changes = (own for own in period.changes if own.model == model and slice_name in (POOLED, own.slice))
    timezone = period.config.timezone
    starts = (Mark("config", local(own.start, timezone, _TO_THE_SECOND), own.text) for own in period.periods)
    return [*_alert_marks(changes, attribute, timezone), *starts]


def _alert_marks(changes: Iterable[AlertChange], attribute: str, timezone: str) -> list[Mark]:
    marks = []
    for change in changes:
        alert = change.transition.alert
        time = change.transition.at.time
        if isinstance(alert, Blindness) or alert.attribute != attribute or time is None:
            continue
        when = local(time, timezone, _TO_THE_SECOND)
        subject = in_slice(f"{alert.group}, {alert.rule}", change.slice)
        detail = f"{alert.kind.title()} {change.transition.state}: {subject}"
        if change.transition.state != "firing":
            marks.append(Mark("ended", when, detail))
        elif alert.kind == "drift":
            marks.append(Mark("drift", when, detail))
        else:
            marks.append(
                Mark("breach", when, detail, local(alert.start.time or time, timezone, _TO_THE_SECOND))
            )
    return marks
