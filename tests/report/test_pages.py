"""The pages of audit, evaluate and diagnose, made by their commands and opened in a browser."""

import json

import numpy as np
import pandas as pd
import pytest

from streamfair import diagnosis
from streamfair.report import diagnosis_page
from tests.report.pages import HOSTILE, charts, words
from tests.support.streams import START, streamfair

LABEL = ["--label", "y", "--label-favorable", "yes", "--group", "group"]
FEATURE = "<i>x</i>"


@pytest.fixture(scope="module")
def frame():
    """Labels follow one feature, but those of the first group are noisy."""
    rng, n = np.random.default_rng(0), 4_000
    x, group = rng.normal(size=n).round(3), rng.choice(HOSTILE, n)
    good = (x > 0) ^ ((group == HOSTILE[0]) & (rng.random(n) < 0.3))
    columns = {FEATURE: x, "other": rng.integers(9, size=n), "group": group, "y": np.where(good, "yes", "no")}
    return pd.DataFrame(columns | {"at": START + 300 * np.arange(n)})


@pytest.fixture(scope="module")
def file(frame, tmp_path_factory):
    path = tmp_path_factory.mktemp("pages") / "rows.csv"
    frame.to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def made(file):
    """By command, its JSON and its page."""
    commands = {
        "audit": ["--score", FEATURE, "--favorable-above", 0, "--time", "at"],
        "evaluate": ["--ignore", "at", "--tolerance", 0, "--tolerance", 0.2],
        "diagnose": ["--ignore", "at"],
    }
    results = {}
    for command, options in commands.items():
        out = file.with_name(f"{command}.html")
        done = streamfair(command, file, *LABEL, *options, "--out", out, "--json")
        assert done.returncode == 0, done.stderr
        results[command] = json.loads(done.stdout), out
    return results


@pytest.mark.parametrize("command", ["audit", "evaluate", "diagnose"])
def test_a_page_stands_alone_keeps_names_as_text_and_fits_on_paper(made, tab, command):
    tab.goto(address := made[command][1].as_uri())
    text = tab.inner_text("main")
    assert all(name in text for name in HOSTILE)
    assert tab.locator(".chart:has(.trace)").count() == tab.locator(".chart").count() > 0
    assert tab.requests_made == [address]
    if command == "diagnose":
        assert set(HOSTILE) <= set(tab.locator(".ytick").all_text_contents())
    tab.emulate_media(media="print")
    tab.evaluate("document.body.style.width = '182mm'")
    assert tab.evaluate("document.body.scrollWidth <= document.body.clientWidth")


def test_the_frontier_has_a_point_for_each_run(made):
    result, out = made["evaluate"]
    drawn = charts(out.read_text("utf-8"))[0]["data"]
    assert [point for line in drawn for point in zip(line["x"], line["y"], strict=True)] == [
        (own["demographic_parity_difference"], own["accuracy"]) for own in result["learners"].values()
    ]
    assert drawn[-1]["text"] == ["0", "0.2"]


def test_the_command_diagnoses_as_python_does(made, frame, file):
    result, out = made["diagnose"]
    expected = diagnosis.diagnose(frame[[FEATURE, "other"]], frame["y"] == "yes", group=frame["group"])
    assert (result["cause"], result["gap"]["worse"]) == ("noise", HOSTILE[0])
    assert result["gap"] == pytest.approx(expected.to_dict()["gap"])
    assert "predicts whether y is yes" in words(out.read_text())
    for shown in (streamfair("diagnose", file, *LABEL, "--ignore", "at").stdout, words(out.read_text())):
        assert result["advice"][0]["text"] in shown


def test_a_diagnosis_with_no_gap_says_so(frame):
    found = diagnosis.diagnose(frame[[FEATURE]], frame["y"] == "yes", group=frame.index % 2)
    page = words(diagnosis_page(found.to_dict(), "rows"))
    assert "No error gap was found" in page
    assert "The causes of the gap" not in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--group", "group"], "Name the true outcome"),
        (["--label", "y", "--label-favorable", "yep", "--group", "group"], "yep"),
        ([*LABEL, "--out", "FILE"], "is an input"),
    ],
)
def test_diagnose_explains_a_mistake(file, options, message):
    done = streamfair("diagnose", file, *(file if option == "FILE" else option for option in options))
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
