"""Everything that a report says about a period, as JSON-ready data. The page and the CSV show this."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, timedelta
from typing import Any

from streamfair.metrics import Counts, assess
from streamfair.metrics.measures import overall
from streamfair.report.groups import trend_point
from streamfair.results.figures import label_outcomes, pool
from streamfair.results.history import HistoryRange
from streamfair.results.local_law import local_law_144

_POINTS = 62  # in a trend, past which its unit grows
_UNITS: dict[str, Callable[[date], date]] = {
    "day": lambda day: day,
    "week": lambda day: day - timedelta(day.weekday()),
    "month": lambda day: day.replace(day=1),
    "year": lambda day: day.replace(month=1, day=1),
}


def report_record(period: HistoryRange, title: str) -> dict[str, Any]:
    """What `audit --json` prints for the period, and the rest of the report beside it."""
    config, record = period.config, period.to_dict()
    selective = any(figures["error_rates_undefined"] for figures in record["attributes"].values())
    days = active_days(period)
    start, end = period.start or min(days, default=None), period.end or max(days, default=None)
    record["overall"] = {
        model: overall(next(iter(pool(config, period.tables, model).values())), selective)
        for model in config.models
    }
    record["local_law_144"] = local_law_144(period)
    for part, own in record.get("slices", {}).items():
        own["local_law_144"] = local_law_144(period, part)
    if config.labels is not None:
        record["labels"] = label_outcomes(period.joins)
    return {
        "title": title,
        "written_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "period": {"from": start and str(start), "to": end and str(end), "timezone": config.timezone},
        **record,
        "trend": _trend(period, days, selective),
        "alerts": period.alerts if config.alerts.false_alarm_chance else None,
        "lost": period.gaps,
        "offsets": period.offsets,
        "config_hash": period.fingerprint,
    }


def active_days(period: HistoryRange) -> list[date]:
    """The days with events. A file with no time has none: it only knows when it was read."""
    timeless = not period.config.fields.time and period.config.source.type == "file"
    return [] if timeless else sorted({day for counts in period.days.values() for day in counts})


def _trend(period: HistoryRange, days: list[date], selective: bool) -> dict[str, Any] | None:
    """By model and attribute, the figures of each day, week, month or year, under its first date."""
    if len(days) < 2:
        return None
    unit = next((unit for unit, first in _UNITS.items() if len(set(map(first, days))) <= _POINTS), "year")

    def merged(counts: Mapping[date, Counts]) -> dict[date, Counts]:
        parts = defaultdict(list)
        for day in sorted(counts):
            parts[_UNITS[unit](day)].append(counts[day])
        return {first: Counts.merge(own) for first, own in parts.items()}

    models = {}
    for model in period.config.models:
        policy = period.config.policy(model)
        models[model] = {
            name: {
                str(first): trend_point(assess(name, counts, policy, selective))
                for first, counts in merged(period.days.get((model, name), {})).items()
            }
            for name in period.config.attributes
        }
    return {"unit": unit, "models": models}
