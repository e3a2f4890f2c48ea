"""A real Prometheus scrapes two replicas of a few monitors, and is asked the dashboards' queries."""

import json
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path
from string import Template

from tests.support.servers import free_port, moment_when, prometheus, query
from tests.support.streams import COMMAND, config_file, lines, loans

DASHBOARDS = Path(__file__).parents[2] / "deploy" / "grafana" / "dashboards"
VARIABLES = {"monitor": "unfair", "model": "production", "attribute": "sex", "window": "all", "slice": ".*"}
N_EVENTS = 2_000


def replica(stack, folder, n_events):
    folder.mkdir()
    events = list(loans(n_events))
    groups = {"sex": {"path": "applicant.sex"}, "a_version": {"path": "version"}}
    config_file(folder, lines(folder / "fair.jsonl", events), name="fair", groups=groups)
    for event in events[::2]:
        if event["applicant"]["sex"] == "female":
            event["outcome"]["status"] = "denied"
    config_file(folder, lines(folder / "unfair.jsonl", events), name="unfair", groups=groups)
    (folder / "broken.toml").write_text("[")
    address = f"127.0.0.1:{free_port()}"
    process = subprocess.Popen([*COMMAND, "run", folder, "--listen", address], stderr=subprocess.DEVNULL)
    stack.enter_context(process)
    stack.callback(process.kill)
    return address


def test_the_dashboards_open_on_the_breach_and_count_one_replica(tmp_path):
    one, fleet = (json.loads((DASHBOARDS / name).read_text()) for name in ("streamfair.json", "fleet.json"))
    with ExitStack() as stack:
        targets = [replica(stack, tmp_path / "ahead", N_EVENTS), replica(stack, tmp_path / "behind", 1_500)]
        address = stack.enter_context(prometheus(targets))
        breached = 'count(streamfair_parity_breach{rule="four_fifths"} == 1) == 2'
        moment = moment_when(address, f"{breached} and count(streamfair_catching_up == 0) == 4")

        def asked(expression):
            return query(address, Template(expression).substitute(VARIABLES, __rate_interval="1m"), moment)

        def shown(board, title):
            [panel] = (panel for panel in board["panels"] if panel["title"] == title)
            return asked(panel["targets"][0]["expr"])

        for variable in one["templating"]["list"]:
            if variable["name"] in ("monitor", "attribute"):
                values = asked(re.fullmatch(r"query_result\((.*)\)", variable["query"])[1])
                names = [labels[variable["name"]] for labels, _ in values]
                assert names in (["unfair", "fair", "broken"], ["sex", "a_version"])
        assert sum(n for _, n in shown(one, "Decisions in the window")) == N_EVENTS
        assert len(shown(one, "Impact ratio")) == 2
        assert asked(one["annotations"]["list"][0]["expr"]) == []

        tiles = {title: shown(fleet, title)[0][1] for title in ("Monitors", "In breach", "Down", "Stale")}
        assert tiles == {"Monitors": 3, "In breach": 1, "Down": 1, "Stale": 0}
        listed = [
            (own["monitor"], own["attribute"], own["group"]) for own, _ in shown(fleet, "In breach now")
        ]
        assert set(listed) == {("unfair", "sex", "female")}
        assert len(listed) == shown(one, "Breaches")[0][1]
        standings = [(labels["monitor"], value) for labels, value in shown(fleet, "All monitors")]
        assert standings == [("unfair", 5), ("broken", 4), ("fair", 0)]
