"""Everything that a report says about a period. The page, the terminal, the CSV and the JSON show this."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any

import msgspec

from streamfair.config.tables import Config
from streamfair.metrics import GroupResult
from streamfair.metrics.measures import overall
from streamfair.results.alerts import AlertChange, Firing
from streamfair.results.assessment import POOLED, Assessment, pool
from streamfair.results.history import HistoryRange
from streamfair.results.local_law import LawTable, local_law_144
from streamfair.results.trend import Trend


@dataclass(frozen=True)
class Report:
    title: str
    written_at: datetime
    start: date | None
    end: date | None
    assessment: Assessment  # its `firing` holds the alerts that were firing when the period ended
    overall: Mapping[str, GroupResult]  # by model, the figures of everyone together
    local_law: Mapping[str, Mapping[str, LawTable]]  # by slice, the pooled first, and by attribute
    trend: Trend | None
    changes: Sequence[AlertChange] | None  # None where no sequential test was run
    firing_at_start: Sequence[Firing]
    period: HistoryRange
    shows_local_law: bool = False  # on the page; the JSON and the CSV always hold those tables

    @property
    def config(self) -> Config:
        return self.period.config

    @property
    def lost(self) -> list[str]:
        """A sentence for each stretch of records that was lost and skipped, whenever that was."""
        return [gap["text"] for gap in self.period.gaps]

    def to_dict(self) -> dict[str, Any]:
        """What `audit --json` prints for the period, and the rest of the report beside it."""
        record = self.assessment.to_dict()
        for slice_name, tables in self.local_law.items():
            own = record if slice_name == POOLED else record["slices"][slice_name]
            own["local_law_144"] = {name: table.to_dict() for name, table in tables.items()}
        return {
            "title": self.title,
            "written_at": self.written_at.isoformat(timespec="seconds"),
            "period": {
                "from": self.start and str(self.start),
                "to": self.end and str(self.end),
                "timezone": self.config.timezone,
            },
            **record,
            "overall": {model: figures.to_dict() for model, figures in self.overall.items()},
            "trend": self.trend and self.trend.to_dict(),
            "alerts": None if self.changes is None else self.period.alerts,
            "firing_at_start": [firing.to_dict() for firing in self.firing_at_start],
            "accepted": msgspec.to_builtins(self.config.accepted),
            "periods": [period.to_dict() for period in self.period.periods],
            "lost": self.period.gaps,
            "offsets": self.period.offsets,
            "config_hash": self.period.fingerprint,
        }


def make_report(
    period: HistoryRange,
    title: str,
    exclude_small: bool = False,
    wall_clock: Callable[[], float] = time.time,
    local_law: bool = False,
) -> Report:
    """`local_law` puts the tables of Local Law 144 on the page.

    So does `exclude_small`, which leaves categories under 2% out of their ratios.
    """
    config = period.config
    assessment = period.assessment()
    selective = any(result.selective for result in assessment.attributes.values())
    any_attribute = next(iter(config.attributes))  # Each of them counts everyone.
    days = period.active_days
    return Report(
        title=title,
        written_at=datetime.fromtimestamp(wall_clock(), UTC),
        start=period.start or min(days, default=None),
        end=period.end or max(days, default=None),
        assessment=assessment,
        overall={
            model: overall(pool(config, period.tables, model)[any_attribute], selective, config.policy(model))
            for model in config.models
        },
        local_law={name: local_law_144(period, name, exclude_small) for name in (POOLED, *assessment.slices)},
        trend=Trend.of(period, selective),
        changes=period.changes if config.alerts.false_alarm_chance else None,
        firing_at_start=period.firing_at_start,
        period=period,
        shows_local_law=local_law or exclude_small,
    )
