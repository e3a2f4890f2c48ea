"""`audit`, `run`, reports, Prometheus and Spark give the same adjusted figures, and hide small cells."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from streamfair import audit
from streamfair.cli import app
from streamfair.config import load_config
from streamfair.report import LivePage
from streamfair_connectors.prometheus import exposition
from streamfair_connectors.spark.limits import for_spark
from tests.connectors.test_collector import by_series
from tests.connectors.test_spark_tasks import driver_of, partitions_of
from tests.controls.applicants import adjusted, applicants
from tests.controls.test_adjusted_figures import pooled_ratio
from tests.report.pages import HOSTILE, words
from tests.support.streams import START, config_file, lines, run
from tests.worlds.world import make_world

FIELDS = {"decision": {"path": "approved", "favorable": 1}, "label": None, "controls": ["band"]}
GROUPS = {"sex": {"path": "sex", "reference": "male"}}


def events_of(frame):
    return frame.assign(at=START + 60 * np.arange(len(frame))).to_dict("records")


def served(folder, events, fields=(), **tables):
    source = lines(folder / "loans.jsonl", events)
    return run(config_file(folder, source, FIELDS | dict(fields), groups=GROUPS, **tables))


def series(view, name, **labels):
    found = by_series(exposition(view)).items()
    return [
        value for key, value in found if key[0] == f"streamfair_{name}" and labels.items() <= set(key[1:])
    ]


def test_every_output_has_the_same_figure(tmp_path):
    frame = applicants(4_000, ratio=0.5)
    view = served(tmp_path, events_of(frame))
    ratio = pytest.approx(pooled_ratio(frame, "band"))
    assert view.to_dict()["attributes"]["sex"]["adjusted"]["groups"]["female"]["impact_ratio"] == ratio
    assert series(view, "adjusted_impact_ratio", group="female", window="all") == [ratio]
    assert series(view, "parity_breach", group="female", rule="four_fifths") == [1]
    assert "adjusted for band" in words(LivePage(view, lambda: view.saved_at).html())
    for name in ("report.csv", "report.html"):
        arguments = ["report", str(tmp_path / "loans.toml"), "--out", str(tmp_path / name)]
        CliRunner().invoke(app, arguments, catch_exceptions=False)
    rows = csv.DictReader((tmp_path / "report.csv").read_text("utf-8-sig").splitlines())
    cells = {(row["table"], row["group"], row["measure"]): row["value"] for row in rows}
    assert float(cells["adjusted", "female", "impact_ratio"]) == ratio
    page = words((tmp_path / "report.html").read_text())
    assert f"{ratio.expected:.3f}" in page and "Impact ratio, like with like, by day" in page
    result = audit(frame, groups="sex", decision="approved", favorable=1, controls="band")
    assert result.by_group.adjusted_impact_ratio["female"] == ratio


def test_a_gap_that_the_controls_explain_is_shown_and_pages_no_one(tmp_path):
    view = served(tmp_path, events_of(applicants(6_000)))
    assert set(series(view, "parity_breach")) == {0} and set(series(view, "parity_status")) == {1}
    page = words(LivePage(view, lambda: view.saved_at).html())
    assert "The raw figure is outside a limit, and the adjusted one is not." in page


@pytest.mark.parametrize(("ratio", "control", "code"), [(1, "band", 0), (0.5, "band", 1), (1, "female", 1)])
def test_fail_on_follows_the_adjusted_status(tmp_path, ratio, control, code):
    applicants(ratio=ratio).to_csv(tmp_path / "loans.csv")
    options = f"--group sex --decision approved --favorable 1 --control {control} --fail-on breach --json"
    result = CliRunner().invoke(app, ["audit", str(tmp_path / "loans.csv"), *options.split()])
    assert result.exit_code == code and json.loads(result.stdout)["attributes"]["sex"]["status"] == "breach"


def test_few_likes_and_small_groups_stay_hidden(tmp_path):
    frame = applicants()
    frame.loc[:19, "sex"] = "secret"
    frame.loc[20:59, "sex"] = "apart"
    frame.loc[20:34, "band"] = HOSTILE[0]
    view = served(tmp_path, events_of(frame))
    assert view.to_dict()["attributes"]["sex"]["adjusted"]["groups"]["apart"]["impact_ratio"] is not None
    for name in ("adjusted_impact_ratio", "adjusted_difference", "adjusted_bound", "unmatched_decisions"):
        assert series(view, name, group="female") and not series(view, name, group="apart")
    shown = exposition(view).decode() + LivePage(view, lambda: view.saved_at).html()
    assert "secret" not in shown and "alert(1)" not in shown


def test_revisions_and_late_labels_leave_each_decision_in_its_last_stratum(tmp_path):
    final = applicants(1_500).assign(id=np.arange(1_500))
    first = final[::3].assign(band="a", approved=1 - final.approved)
    first.loc[first.index[::2], "approved"] = final.approved  # so that only the control is revised
    labels = lines(
        tmp_path / "labels.jsonl", [{"id": n, "at": START + 9e5, "repaid": True} for n in range(900)]
    )
    fields = {"id": "id", "repeats": "latest", "label": {"path": "repaid", "favorable": True}}
    view = served(tmp_path, events_of(pd.concat([first, final])), fields, labels=labels | {"time": "at"})
    found = view.assessment().attributes["sex"].adjusted.groups["female"]
    assert found.values == pytest.approx(adjusted(final, ["band"]).groups["female"].values)


@pytest.mark.parametrize("controls", [["band"], ["band", "score", "debt", "age"]])
def test_spark_agrees_and_alerts(tmp_path, controls):
    frame = applicants(5_000, ratio=0.4)
    events = [
        (1_000 * (START + row // 50), own | {"at": START + row // 50})
        for row, own in enumerate(events_of(frame))
    ]
    path = config_file(
        tmp_path,
        {"type": "kafka", "topic": "loans", "bootstrap_servers": "unused"},
        FIELDS | {"controls": controls},
        groups=GROUPS,
    )
    with driver_of(for_spark(load_config(path))) as driver:
        driver.stream({"source": list(partitions_of(events, 2))}, 3)
        view, history = driver.results()
    expected = adjusted(frame, controls).groups["female"].values
    for assessment in (view.assessment(), history.assessment()):
        assert assessment.attributes["sex"].adjusted.groups["female"].values == pytest.approx(
            expected, abs=1e-7
        )
    assert ("four_fifths", tuple(controls)) in [
        (own.alert.rule, own.alert.adjusted_for) for own in view.assessment().firing
    ]


@pytest.mark.parametrize("seed", range(6))
def test_an_untidy_world_gives_the_ratio_of_its_tidy_rows(seed):
    counted = make_world(seed).counted(by_time=False)
    counted = counted.assign(band=counted.repaid.str.strip().str.lower())
    result = audit(
        counted[["sex", "status", "repaid"]],
        groups="sex",
        decision="status",
        favorable="approved",
        controls="repaid",
    )
    figures = result.attributes["sex"]
    reference = figures.reference.lower()
    for name, group in figures.adjusted.groups.items():
        if name.lower() != reference:
            pair = counted[counted.group.isin([name.lower(), reference])]
            pair = pair.assign(
                sex=np.where(pair.group == reference, "male", ""), approved=pair.favorable.astype(int)
            )
            assert group["impact_ratio"] == pytest.approx(pooled_ratio(pair, "band"))
