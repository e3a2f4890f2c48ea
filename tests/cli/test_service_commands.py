"""`check`, `run` and `backup`, and the process when its output goes nowhere."""

import json
import stat
import subprocess
from pathlib import Path

import pytest

from tests.support.servers import wait_for
from tests.support.streams import COMMAND, config_file, lines, loans, run, streamfair

EVENTS = list(loans(300))
AUDIT = ["--group", "applicant.sex", "--decision", "outcome.status", "--favorable", "approved"]
MISSPELT = [
    {"groups": {"sex": {"path": "applicant.sex", "reference": "mael"}}},
    {"rules": [{"name": "r", "ratio": 0.8, "attribute": "sex", "reference": "mael"}]},
]


@pytest.fixture
def source(tmp_path):
    return lines(tmp_path / "d.jsonl", EVENTS)


@pytest.mark.parametrize("tables", MISSPELT, ids=["of a group", "of a rule"])
def test_a_misspelt_reference_is_noticed(cli, tmp_path, source, tables):
    config = config_file(tmp_path, source, **tables)
    for command in (["check", config], ["audit", source["path"], "--config", config]):
        status, _, errors = cli(*command)
        assert status == 2 and "Did you mean 'male'" in errors and "works" not in errors
    done = streamfair("run", config, "--until-end", "--json")
    assert "'mael' never occurs" in done.stderr
    assert not json.loads(done.stdout)["conclusive"]


def test_check_knows_a_declared_group_and_lists_non_answers(cli, tmp_path):
    events = [
        event | {"applicant": {"sex": ["NA", "EU", "Unknown"][i % 3]}} for i, event in enumerate(EVENTS)
    ]
    groups = {"sex": {"path": "applicant.sex", "values": ["NA"], "reference": "na"}}
    status, out, _ = cli(
        "check", config_file(tmp_path, lines(tmp_path / "d.jsonl", events), groups=groups), "--json"
    )
    found = json.loads(out)["source"]
    assert (status, found["groups"]["sex"]) == (0, {"NA": 100, "EU": 100, "(unknown)": 100})
    assert found["non_answers"]["sex"] == {"Unknown": 100}


def test_check_shows_rejected_records_and_reads_no_more_than_asked(cli, tmp_path):
    events = [*EVENTS[:10], *["{"] * 5, *EVENTS[10:]]
    config = config_file(tmp_path, lines(tmp_path / "d.jsonl", events))
    found = json.loads(cli("check", config, "--records", 100, "--json")[1])["source"]
    assert (found["events"]["read"], found["reasons"]) == (100, {"malformed": 5})
    assert [record["offset"] for record in found["rejected"]] == [11, 12, 13]
    assert "Rejected as malformed at partition 0, offset 11" in cli("check", config)[1]


def test_check_refuses_a_feature_that_restates_the_group(cli, tmp_path):
    events = [event | {"title": event["applicant"]["sex"] == "male"} for event in EVENTS]
    learner = {"group": "sex", "features": ["applicant.income", "title"]}
    status, _, errors = cli(
        "check", config_file(tmp_path, lines(tmp_path / "d.jsonl", events), learner=learner)
    )
    assert status == 2 and "'title' restates 'sex'" in errors


def test_a_run_that_rejects_every_record_fails(tmp_path):
    path = tmp_path / "d.jsonl"
    config = config_file(tmp_path, lines(path, ["junk"] * 20))
    steps = [([], 2), ([], 2), ([*EVENTS, "junk"], 0), (["junk"] * 20, 2), ([], 0)]
    for appended, status in steps:
        lines(path, appended, "a")
        done = streamfair("run", config, "--until-end")
        assert (done.returncode, "most as malformed" in done.stderr) == (status, status == 2)


def test_a_backup_is_private_and_opens_as_the_state_did(cli, tmp_path, source):
    config, copy = config_file(tmp_path, source), tmp_path / "copy.state"
    assert cli("backup", config, "--out", copy)[0] == 2 and not copy.exists()
    run(config)
    assert cli("backup", config, "--out", copy)[0] == 0
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600
    assert cli("backup", config, "--out", copy)[0] == 2
    restored = config_file(tmp_path, source, name="restored", state={"path": str(copy)})
    assert json.loads(cli("report", restored, "--json")[1])["events"]["counted"] == len(EVENTS)


@pytest.mark.parametrize("log", ["a closed pipe", "a full disk"])
def test_a_service_outlives_its_log(cli, tmp_path, source, log):
    config = config_file(tmp_path, source)

    def n_read():
        status, out, _ = cli("report", config, "--json")
        return status == 0 and json.loads(out)["events"]["read"]

    with Path("/dev/full").open("w") as full:
        stderr = full if log == "a full disk" else subprocess.PIPE
        with subprocess.Popen([*COMMAND, "run", config], stderr=stderr) as service:
            try:
                if service.stderr:
                    service.stderr.close()
                wait_for(lambda: n_read() == len(EVENTS))
                lines(Path(source["path"]), ["junk, which is logged"], "a")
                wait_for(lambda: n_read() == len(EVENTS) + 1)
                assert service.poll() is None
            finally:
                service.terminate()
    assert service.returncode == 0


@pytest.mark.parametrize("options", [[], ["--json"]], ids=["tables", "json"])
def test_results_that_cannot_be_written_give_no_traceback(source, options):
    command = [*COMMAND, "audit", source["path"], *AUDIT, *options]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: No space left") and done.stderr.count("\n") == 1
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 1


def test_a_report_that_cannot_be_written_is_an_error(cli, tmp_path, source):
    (tmp_path / "full.json").symlink_to("/dev/full")
    status, _, errors = cli("audit", source["path"], *AUDIT, "--out", tmp_path / "full.json")
    assert status == 1 and "No space left" in errors
    status, _, errors = cli("audit", source["path"], *AUDIT, "--out", tmp_path / "absent" / "a.json")
    assert status == 2 and "no such folder" in errors
