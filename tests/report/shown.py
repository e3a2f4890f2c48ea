"""Small streams, and all that the interfaces show of one."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

from streamfair.report import report_csv
from streamfair.results.record import Report
from tests.report.pages import words
from tests.support.streams import START

DAY = 86_400
EXAMPLES = Path(__file__).parents[2] / "examples"


def decisions(sex, approved, n, day=0, **more):
    """Evenly mixed, and a second apart."""
    statuses = ["approved" if (i + 1) * approved // n > i * approved // n else "denied" for i in range(n)]
    return [
        {"at": START + day * DAY + 600 * i / n, "applicant": {"sex": sex}, "outcome": {"status": status}}
        | more
        for i, status in enumerate(statuses)
    ]


FAIR = decisions("female", 100, 200) + decisions("male", 100, 200)


@dataclass
class Shown:
    report: Report
    page: str
    live: str
    terminal: str
    series: list[str]

    @property
    def texts(self):
        return [words(self.page), words(self.live), self.terminal]

    def rows(self, table):
        rows = csv.DictReader(io.StringIO(report_csv(self.report).lstrip("\N{BYTE ORDER MARK}")))
        return [row for row in rows if row["table"] == table]

    def values(self, name, *labels):
        own = (line for line in self.series if line.startswith(f"streamfair_{name}{{"))
        return [float(line.split()[-1]) for line in own if all(label in line for label in labels)]
