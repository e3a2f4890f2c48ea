"""One more rate is one more entry in one file."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import streamfair
from tests.report.pages import words
from tests.support.streams import config_file, lines, loans

ROOT = Path(streamfair.__file__).parent.parent
ENTRY = '    "false_omission_rate": Rate((FN,), (FN, TN), "How often an unfavorable decision was wrong."),\n'
SCRIPT = """
import json, sys
from pathlib import Path
from deploy.generate import grafana
from streamfair import metrics
from streamfair.cli.tables import show_report
from streamfair.config import load_config
from streamfair.engine import Service
from streamfair.report import LivePage, report_csv, report_page
from streamfair.results.history import read_history
from streamfair.results.record import make_report
from streamfair_connectors.prometheus import exposition

config = load_config(Path(sys.argv[1]))
with Service.open(config, follow=False) as service:
    last = service.run()
report = make_report(read_history(config), "loans")
show_report(report)
metrics.GroupMeasure("false_omission_rate", "female")
outputs = {
    "json": report.to_dict(), "frame": report.assessment.by_group["false_omission_rate"].to_dict(),
    "page": report_page(report), "csv": report_csv(report), "live": LivePage(last).html(),
    "series": exposition(last).decode(), "dashboard": grafana(),
}
Path("outputs.json").write_text(json.dumps(outputs))
"""


def test_one_more_rate_touches_one_source_file(tmp_path):
    shutil.copytree(
        ROOT / "streamfair", tmp_path / "streamfair", ignore=shutil.ignore_patterns("__pycache__")
    )
    rates = tmp_path / "streamfair" / "metrics" / "rates.py"
    rates.write_text(rates.read_text().replace("RATES = {\n", "RATES = {\n" + ENTRY))
    events = list(loans(1_000))
    events += [event | {"applicant": {"sex": "rare"}} for event in events[:40]]
    rule = {"name": "omissions", "measure": "false_omission_rate", "difference": 0.0}
    groups = {"sex": {"path": "applicant.sex"}}
    config = config_file(tmp_path, lines(tmp_path / "loans.jsonl", events), rules=[rule], groups=groups)
    path = os.pathsep.join(map(str, [tmp_path, ROOT, ROOT / "connectors"]))
    command = [sys.executable, "-c", SCRIPT, config]
    terminal = subprocess.check_output(
        command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, text=True
    )
    outputs = json.loads((tmp_path / "outputs.json").read_text())

    denied = [e for e in events if (e["applicant"]["sex"], e["outcome"]["status"]) == ("female", "denied")]
    expected = pytest.approx(sum(event["repaid"] for event in denied) / len(denied))
    assert outputs["json"]["attributes"]["sex"]["groups"]["female"]["false_omission_rate"] == expected
    assert outputs["frame"]["female"] == expected
    wanted = ("attributes", "female", "false_omission_rate")
    (row,) = (row for row in csv.reader(outputs["csv"].splitlines()) if (row[0], row[4], row[6]) == wanted)
    assert float(row[7]) == expected
    series = [
        line for line in outputs["series"].splitlines() if line.startswith("streamfair_false_omission_rate")
    ]
    assert [float(line.split()[-1]) for line in series if "female" in line and '"all"' in line] == [expected]
    assert not any("rare" in line for line in series)  # It has 40 decisions, but under 30 denials.
    assert any('group="rare"' in line for line in outputs["series"].splitlines())
    for text in (terminal, words(outputs["page"]), words(outputs["live"]), outputs["dashboard"]):
        assert "False omission rate" in text
    assert "the rule omissions asks for at most 0" in terminal
