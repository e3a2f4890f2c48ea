"""The names that `import streamfair` promises."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import streamfair

NAMES = {
    *("audit", "evaluate", "Assessment", "Evaluation"),
    *("Monitor", "OutcomeMonitor", "Rule", "Snapshot", "Breach", "Drift", "Blindness", "Accepted"),
    *("StreamfairError", "InputError", "RunError", "__version__"),
    *("anomaly", "datasets", "diagnosis", "lab", "learners", "metrics", "preprocessing"),
}


def loaded_by(code):
    program = f"import sys, streamfair\n{code}\nprint(*sys.modules)"
    return set(
        subprocess.run(
            [sys.executable, "-c", program], capture_output=True, text=True, check=True
        ).stdout.split()
    )


def test_every_name_is_listed_documented_and_exported_to_type_checkers():
    assert set(dir(streamfair)) == set(streamfair.__all__) == NAMES
    assert all(getattr(streamfair, name).__doc__ for name in NAMES)
    stub = Path(streamfair.__file__).with_suffix(".pyi").read_text()
    assert all(f'"{name}",' in stub.partition("__all__")[2] for name in NAMES)
    with pytest.raises(AttributeError):
        _ = streamfair.Monitr


def test_the_version_is_the_projects():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    assert streamfair.__version__ == project["version"]


def test_what_is_not_used_is_not_imported():
    assert not loaded_by("import streamfair.cli") & {"numpy", "pyarrow"}
    assert not loaded_by("streamfair.audit, streamfair.Monitor") & {
        "numba",
        "pandas",
        "streamfair_connectors",
    }
