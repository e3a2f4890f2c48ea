import json
import os
import re
import signal
import socket
import subprocess
import threading
from contextlib import closing

import pandas as pd
import pytest
from msgspec.structs import replace

from streamfair import demo
from streamfair.cli.demo import _monitor
from streamfair.config.tables import ConnectorConfig, HttpConfig
from streamfair.offline.sampling import sample
from tests.report.pages import words
from tests.support.servers import PATIENCE, get
from tests.support.streams import COMMAND, streamfair


def test_only_the_decisions_turn_against_women_and_only_from_midway():
    frame = pd.json_normalize(list(map(json.loads, demo.loan_events(30_001))))
    frame["approved"] = frame["outcome.status"] == "approved"
    assert frame["application_id"].nunique() == 30_001
    for half, ratio in ((frame[:15_000], 1), (frame[17_000:], 0.6)):
        rates = half.groupby("applicant.sex")[["approved", "repaid"]].mean()
        assert list(rates.loc["female"] / rates.loc["male"]) == pytest.approx([ratio, 1], abs=0.04)


def test_with_its_port_busy_it_finds_the_breach_and_the_learner_has_none(tmp_path, monkeypatch, capfd):
    with closing(socket.create_server(("127.0.0.1", 0))) as busy:
        config = replace(
            demo.loan_config(tmp_path), http=HttpConfig(listen=f"127.0.0.1:{busy.getsockname()[1]}")
        )
        monkeypatch.setattr(demo, "loan_config", lambda _: config)
        _monitor(tmp_path, None, paced=False, json=True, stop=threading.Event())
    result = json.loads(capfd.readouterr().out)
    (breach,) = result["breaches"]
    assert (breach["model"], breach["group"], result["events"]["counted"]) == ("production", "female", 40_000)
    assert 20_000 < breach["raised"]["event"] < 25_000
    assert result["models"]["fair-boosting"]["attributes"]["sex"]["demographic_parity_ratio"] > 0.9


def test_off_a_terminal_it_tells_the_story_exits_and_leaves_nothing(tmp_path):
    done = streamfair(
        "demo", "--listen", "127.0.0.1:0", cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)}
    )
    assert re.search(r"bias sets in.*breach in production.*Women approved", done.stdout, re.DOTALL), (
        done.stderr
    )
    assert (done.returncode, list(tmp_path.iterdir())) == (0, [])


@pytest.mark.parametrize("ending", ["SIGINT", "SIGHUP"])
def test_on_a_terminal_it_serves_until_stopped(tmp_path, ending):
    ours, theirs = pytest.importorskip("pty").openpty()
    command, env = [*COMMAND, "demo", "--listen", "127.0.0.1:0"], os.environ | {"TMPDIR": str(tmp_path)}
    with (
        subprocess.Popen(command, stdout=theirs, stderr=theirs, env=env) as process,
        os.fdopen(ours) as terminal,
    ):
        os.close(theirs)
        try:
            address = next(found[0] for line in terminal if (found := re.search(r"http://[\d.:]+/", line)))
            next(line for line in terminal if "the impact ratio of sex is" in line)
            assert "sex, by fair-boosting" in words(get(address).decode())
            assert b'model="fair-boosting"' in get(f"{address}metrics")
        finally:
            process.send_signal(getattr(signal, ending))
        assert (process.wait(PATIENCE), list(tmp_path.iterdir())) == (0, [])


def test_it_produces_the_events_to_a_topic(kafka):
    topic = kafka.topic()
    done = streamfair("demo", "--bootstrap-servers", kafka.bootstrap, "--topic", topic, "--until-end")
    assert "Produced 40,000 events" in done.stderr
    columns = sample(
        ConnectorConfig(type="kafka", options={"bootstrap_servers": kafka.bootstrap, "topic": topic})
    )
    expected = [json.loads(event)["score"] for event in demo.loan_events(1_000, bias_from=20_000)]
    assert columns["score"] == expected
