import json
import re
import subprocess
import sys

import pandas as pd
import pytest

from streamfair import learners
from tests.support.servers import free_port, get, moment_when, prometheus, query, wait_for
from tests.support.streams import COMMAND, cells, config_file, lines, loans, messy, naive, streamfair

EVENTS = list(loans(600))
DECISION = ["--decision", "outcome.status", "--favorable", "approved"]
AUDIT = ["--group", "applicant.sex", *DECISION]


@pytest.fixture
def file(tmp_path):
    return lines(tmp_path / "loans.jsonl", EVENTS)["path"]


def test_audit_gives_propublicas_table(cli, data):
    options = (
        "--group race --score decile_score --favorable-below 5 --label two_year_recid --label-favorable 0"
    )
    status, out, _ = cli("audit", data / "compas.parquet", *options.split(), "--json", "--fail-on", "breach")
    groups = json.loads(out)["attributes"]["race"]["groups"]
    table = {
        race: (
            g["false_negatives"],
            g["false_negatives"] + g["true_positives"],
            g["false_positives"],
            g["false_positives"] + g["true_negatives"],
        )
        for race, g in groups.items()
    }
    assert (table["African-American"], table["Caucasian"]) == (
        (805, 1_795, 532, 1_901),
        (349, 1_488, 461, 966),
    )
    assert (status, groups["African-American"]["status"]) == (1, "breach")
    assert re.search(
        r"African-American .* 44\.85% +27\.99%", cli("audit", data / "compas.parquet", *options.split())[1]
    )


def test_the_favorable_class_is_the_one_declared(cli, tmp_path):
    path = tmp_path / "risk.csv"
    path.write_text("g,will_default\n" + "A,1\n" + "A,0\n" * 9 + "B,1\n" * 3 + "B,0\n" * 7)
    options = "--group g --decision will_default --favorable 0 --min-group-size 1 --json --fail-on breach"
    status, out, _ = cli("audit", path, *options.split())
    group = json.loads(out)["attributes"]["g"]["groups"]["B"]
    assert (status, group["impact_ratio"], group["status"]) == (0, pytest.approx(7 / 9), "watch")


def test_row_order_changes_nothing_in_an_audit(cli, file, tmp_path):
    ordered = lines(tmp_path / "sorted.jsonl", sorted(EVENTS, key=lambda event: event["score"]))["path"]
    options = [
        *AUDIT,
        "--group",
        "version",
        "--intersect",
        "--label",
        "repaid",
        "--label-favorable",
        "true",
        "--json",
    ]
    first, second = (json.loads(cli("audit", path, *options)[1]) for path in (file, ordered))
    assert first == second and "male & 1.10" in first["attributes"]["applicant.sex & version"]["groups"]


def test_a_third_value_is_never_a_denial(cli, tmp_path):
    path = lines(tmp_path / "d.jsonl", [*EVENTS, EVENTS[0] | {"outcome": {"status": "Refer"}}])["path"]
    status, _, errors = cli("audit", path, *AUDIT)
    assert status == 2 and "'Refer' (1)" in errors and "--unfavorable" in errors
    _, out, errors = cli("audit", path, *AUDIT, "--unfavorable", "denied", "--json")
    assert json.loads(out)["reasons"] == {"unknown_decision": 1} and "'Refer'" in errors


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            ["--group", "applicant.sex", "--decision", "outcome.status", "--favorable", "yes"],
            "'yes' never occurs.*'approved'",
        ),
        (["--group", "applicant.sex", "--decision", "outcome.status"], "never guessed"),
        (["--group", "applicant.sex"], "--favorable-below.*--amount"),
        (["--group", "applicant.sex", "--score", "job", "--favorable-above", "1"], "bad_score"),
        (["--group", "applicant.sexx", *DECISION], "No event has a group"),
        (DECISION, "--group"),
        ([*AUDIT, "--reference", "applicant.sex=mail"], "Did you mean 'male'"),
        ([*AUDIT, "--reference", "male"], "NAME=VALUE"),
        ([*AUDIT, "--bins", "applicant.sex=a"], "bins"),
        ([*AUDIT, "--from", "2024-01-01"], "--time"),
        ([*AUDIT, "--time", "at", "--from", "2025-01-01"], "no events"),
    ],
    ids=range(11),
)
def test_a_mistake_in_an_audit_is_named(cli, file, options, message):
    status, out, errors = cli("audit", file, *options)
    assert (status, out) == (2, "") and re.search(message, errors)


def test_the_output_never_overwrites_the_input(cli, tmp_path):
    path = tmp_path / "loans.csv"
    pd.json_normalize(EVENTS).to_csv(path)
    before = path.read_bytes()
    label = ["--group", "applicant.sex", "--label", "repaid", "--label-favorable", "true"]
    for command in (["audit", path, *AUDIT], ["evaluate", path, *label]):
        assert cli(*command, "--out", path)[0] == 2 and path.read_bytes() == before


def test_audit_refuses_too_many_groups(cli, tmp_path):
    status, _, errors = cli(
        "audit", lines(tmp_path / "d.jsonl", loans(1_001))["path"], "--group", "id", *DECISION
    )
    assert status == 2 and "over 1,000 groups" in errors


def test_a_groups_name_cannot_steer_the_terminal(cli, tmp_path):
    events = [event | {"job": "a\x1b[2J[bold]x"} for event in EVENTS]
    _, out, _ = cli("audit", lines(tmp_path / "d.jsonl", events)["path"], "--group", "job", *DECISION)
    assert r"a\x1b[2J[bold]x" in out


def test_audit_and_run_agree_under_one_config(cli, tmp_path):
    decisions, labels = messy(2_000)
    # Of two decisions with one id and one time, an audit takes the unfavorable and a service the first.
    decisions = [event | {"at": event["at"] + row / 1_000} for row, event in enumerate(decisions)]
    source, late = (
        lines(tmp_path / "d.jsonl", decisions),
        lines(tmp_path / "l.jsonl", labels) | {"time": "at"},
    )
    config = config_file(tmp_path, source, {"id": "id"}, labels=late)
    audited = json.loads(cli("audit", source["path"], "--config", config, "--json")[1])
    assert not list(tmp_path.glob("*.state*"))
    assert audited == json.loads(streamfair("run", config, "--until-end", "--json").stdout)
    assert cells(audited) == naive(decisions, labels)


def test_audit_reads_standard_input_and_imports_nothing_heavy():
    text = pd.json_normalize(EVENTS).to_csv(sep=";")
    words = [sys.executable, "-X", "importtime", *COMMAND[1:], "audit", "-", *AUDIT, "--json"]
    done = subprocess.run(words, input=text, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["events"]["counted"] == 600
    assert (
        not re.search(r"\| +(numba|scipy|river|kafka)\b", done.stderr) and "| streamfair.cli" in done.stderr
    )


def test_evaluate_equals_the_python_loop_and_names_its_features(cli, tmp_path):
    frame = pd.json_normalize(loans(3_000))[["id", "applicant.sex", "applicant.income", "job", "repaid"]]
    frame.to_csv(path := tmp_path / "loans.csv", index=False)
    options = ["--label", "repaid", "--label-favorable", "true", "--group", "applicant.sex", "--ignore", "id"]
    result = json.loads(
        cli("evaluate", path, *options, "--learner", "fair-tree", "--learner", "fair-od", "--json")[1]
    )
    assert (result["features"], result["categorical"]) == (["applicant.income", "job"], ["job"])
    decisions = learners.FairHoeffdingTree().predict_learn_many(
        frame[result["features"]], frame.repaid, group=frame["applicant.sex"]
    )
    tree = result["learners"]["fair-tree"]
    assert tree["accuracy"] == pytest.approx((decisions == frame.repaid).mean())
    assert (
        tree["trend"][-1]["event"] == 3_000
        and tree["trend"][0]["accuracy"] == (decisions == frame.repaid)[:250].mean()
    )
    assert 0 < result["learners"]["fair-od"]["outliers"]["flag_rate_ratio"] <= 1
    _, out, _ = cli("evaluate", path, *options, "--sweep")
    assert all(text in out for text in ("job*", "unmitigated", "tolerance=0.05", "Equal opportunity"))
    dials = ["--selection-rate", 0.3, "--min-ratio", 0.8, "--monotone", "applicant.income=1"]
    result = json.loads(cli("evaluate", path, *options, *dials, "--json")[1])
    settings = result["learners"]["fair-boosting"]["settings"]
    assert (settings["selection_rate"], settings["min_ratio"]) == (0.3, 0.8)
    assert settings["monotone"] == {"applicant.income": 1}
    assert cli("evaluate", path, *options, *dials)[1].endswith(f"{result['conclusion']}\n")
    assert cli("evaluate", path, *options, "--learner", "fair-tree", "--sweep")[0] == 2


def test_a_draft_guesses_no_favorable_value_and_keeps_text_as_text(cli, tmp_path):
    rows = [
        {"Loan ID": i, "Gender": 'f"\n[x', "age": 20 + i, "Decision": "yes" if i % 2 else "no"}
        for i in range(40)
    ]
    pd.DataFrame(rows).to_csv(tmp_path / "d.csv", index=False)
    config = tmp_path / "c.toml"
    assert cli("init", tmp_path / "d.csv", "--out", config)[0] == 0
    status, _, errors = cli("check", config)
    assert status == 2 and "favorable" in errors
    config.write_text(config.read_text().replace("[], unfavorable = []", '["Yes"], unfavorable = ["no"]', 1))
    status, out, _ = cli("check", config)
    assert status == 0 and "under 25 (5)" in out and "40 counted" in out
    assert cli("init", tmp_path / "d.csv", "--out", config)[0] == 2


def test_readiness_fails_while_most_recent_events_are_rejected_and_logs_hold_no_ids(tmp_path):
    path, address = tmp_path / "d.jsonl", f"127.0.0.1:{free_port()}"
    config = config_file(tmp_path, lines(path, EVENTS[:20]), {"id": "id"})

    def ready():
        try:
            return get(f"http://{address}/readyz") and "yes"
        except OSError as error:
            return "no" if getattr(error, "code", 0) == 503 else None

    with subprocess.Popen(
        [*COMMAND, "run", config, "--listen", address], stderr=subprocess.PIPE, text=True
    ) as service:
        try:
            wait_for(lambda: ready() == "yes")
            lines(path, [event | {"outcome": {"status": event["id"]}} for event in EVENTS[20:80]], "a")
            wait_for(lambda: ready() == "no")
            assert get(f"http://{address}/healthz")
            lines(path, EVENTS[80:], "a")
            wait_for(lambda: ready() == "yes")
        finally:
            service.terminate()
        log = service.stderr.read()
    assert service.returncode == 0 and "unknown_decision" in log and "loan-" not in log


@pytest.mark.parametrize("partitions", [1, 6])
def test_adult_through_kafka_and_prometheus_equals_evaluate(cli, data, kafka, tmp_path, partitions):
    options = ["--label", "income", "--label-favorable", ">50K", "--group", "sex", "--learner", "fair-tree"]
    result = json.loads(cli("evaluate", data / "adult.parquet", *options, "--json")[1])
    frame = pd.read_parquet(data / "adult.parquet").assign(offer=lambda frame: frame.education_num > 12)
    kafka.produce(
        topic := kafka.topic(partitions), frame.to_json(orient="records", lines=True).encode().splitlines()
    )
    fields = {
        "time": None,
        "decision": {"path": "offer", "favorable": [True]},
        "label": {"path": "income", "favorable": [">50K"], "unfavorable": ["<=50K"]},
    }
    learner = {"type": "fair-tree", "group": "sex", "features": result["features"]}
    source = {"type": "kafka", "bootstrap_servers": kafka.bootstrap, "topic": topic}
    config = config_file(tmp_path, source, fields, groups={"sex": {"path": "sex"}}, learner=learner)
    address = f"127.0.0.1:{free_port()}"
    with (
        subprocess.Popen([*COMMAND, "run", config, "--listen", address]) as service,
        prometheus([address]) as server,
    ):
        try:
            moment = moment_when(server, 'streamfair_events_total{outcome="counted"} == 48842')
            favorable = 'streamfair_decisions_total{decision="favorable",group=~"Female|Male"}'
            series = query(server, favorable, moment)
            windows = query(server, 'sum by (model) (streamfair_window_decisions{window="10000"})', moment)
        finally:
            service.terminate()
    selected = {(labels["model"], labels["group"]): value for labels, value in series}
    assert [value for _, value in windows] == [10_000, 10_000]
    for sex, group in result["learners"]["fair-tree"]["attributes"]["sex"]["groups"].items():
        assert selected["production", sex] == frame.offer[frame.sex == sex].sum()
        assert selected["fair-tree", sex] == group["selected"] or partitions > 1
