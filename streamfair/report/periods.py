"""The changes to the config, on pages and in the terminal."""

from collections.abc import Sequence

from streamfair.report.page import Block, Cell, Table, Text
from streamfair.results.history import HistoryRange
from streamfair.results.periods import Period

_NOTE = "Decisions stay as they were counted at the time, and so do their labels."


def period_table(periods: Sequence[Period]) -> list[Block]:
    """The latest first."""
    rows: list[list[Cell]] = [
        [str(period.day), period.text, ", ".join(period.restarted) or "nothing"]
        for period in reversed(periods)
    ]
    header = ["From", "What changed", "Alerts and windows start afresh for"]
    return [Table("Changes to the config", _NOTE, header, rows)] if rows else []


def period_notices(history: HistoryRange) -> list[Block]:
    """What a reader must know of the changes before trusting a report's figures and settings."""
    notices = []
    if history.periods:
        days = ", ".join(dict.fromkeys(str(period.day) for period in history.periods))
        notices.append(
            f"The config changed on {days}. These figures add up what was counted before and after. Where "
            "their meaning changed, the verdict also goes by the whole days after the change. For one config "
            "alone, use `--from` and `--to`."
        )
    notices += [
        f"These figures were counted before a change to the config on {period.day}: {period.text}"
        for period in history.later_periods
    ]
    if history.untried_changes:
        notices.append(
            f"Nothing has been counted yet with these changes: {'; '.join(history.untried_changes)}."
        )
    return [Text(notice, "info") for notice in notices]
