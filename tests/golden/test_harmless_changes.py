"""A change to the code that means nothing to a stored state leaves it opening, with its alerts."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import streamfair
from streamfair.state.store import open_store
from tests.golden.monitors import Monitor
from tests.golden.recorded import FORMAT_1

ROOT = Path(__file__).parents[2]
LABELS = '    "tn",\n    "fp",\n    "fn",\n    "tp",\n'
# Each is a file, a text in it, and what takes the text's place.
CHANGES = [
    (
        "events/fields.py",
        "    high_is_favorable: bool = True\n",
        "    high_is_favorable: bool = True\n    digits: int = 4\n",
    ),
    ("metrics/counts.py", "_PLAIN_COLUMNS = (\n", '_PLAIN_COLUMNS = (\n    "another",\n'),
    ("metrics/counts.py", LABELS, ""),
    ("metrics/counts.py", '    "sum_score_sq",\n', '    "sum_score_sq",\n' + LABELS),
    (
        "metrics/rules.py",
        "    reference: str | None = None\n",
        "    reference: str | None = None\n    adjusted: bool = False\n",
    ),
    ("metrics/windows.py", '"code": ("i2", 0),', '"person": ("i8", 0), "code": ("i4", 0),'),
    ("alerts/looks.py", "self._size", "self._length"),
    ("alerts/trackers.py", '"reference": self.reference,', '"reference": self.reference, "controls": None,'),
    ("monitor/tracker.py", "self._dormant", "self._asleep"),
]
CHECK = """
import sys, pathlib, streamfair
from tests.golden.monitors import Monitor
from tests.golden.recorded import FORMAT_1
folder = pathlib.Path(sys.argv[1])
assert folder in pathlib.Path(streamfair.__file__).parents
for name in ("alerts", "ids"):
    (folder / name).mkdir()
    Monitor(FORMAT_1 / "states" / name, folder / name).check()
"""


def test_golden_states_open_after_new_fields_new_and_moved_columns_and_renames(tmp_path):
    package = tmp_path / "streamfair"
    shutil.copytree(Path(streamfair.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for name, old, new in CHANGES:
        source = (package / name).read_text()
        assert old in source, name
        (package / name).write_text(source.replace(old, new))
    path = os.pathsep.join(map(str, [tmp_path, ROOT, ROOT / "connectors"]))
    command = [sys.executable, "-c", CHECK, tmp_path]
    check = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, capture_output=True)
    assert check.returncode == 0, check.stderr.decode()


def test_a_report_leaves_an_old_state_as_it_is(tmp_path):
    monitor = Monitor(FORMAT_1 / "states" / "joins", tmp_path)
    monitor.unpack()
    before = (tmp_path / "monitor.state").read_bytes()
    assert monitor.report()["events"]["counted"] > 0
    assert (tmp_path / "monitor.state").read_bytes() == before


def test_an_upgrade_that_fails_leaves_the_old_state_whole(tmp_path, monkeypatch):
    monitor = Monitor(FORMAT_1 / "states" / "joins", tmp_path)
    monitor.unpack()
    before = monitor.report()["attributes"]
    monkeypatch.setattr("streamfair.state.migrations.monitor.from_format_1", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError), open_store(tmp_path / "monitor.state", owner=True):
        pass
    monkeypatch.undo()
    assert monitor.report()["attributes"] == before
