"""Kafka, streamfair, Prometheus, Alertmanager and a webhook, all real, on the files that deploy/ ships."""

import json
import os
import re
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from string import Template

import numpy as np
import yaml

from streamfair.demo import loan_events
from streamfair.metrics.amounts.measures import AMOUNT_MEASURES
from tests.support.servers import (
    PATIENCE,
    alertmanager,
    free_port,
    get,
    moment_when,
    prometheus,
    query,
    wait_for,
)
from tests.support.streams import COMMAND, config_file, lines

DEPLOY = Path(__file__).parents[2] / "deploy"
VARIABLES = {"monitor": "loans", "model": "production", "attribute": "sex", "window": "10000", "slice": ".*"}


def loans(seed, n, biased=False):
    start = time.time() - 1_000 + 100 * seed  # Ids hold the start, so each call's are new.
    return loan_events(n, bias_from=-n if biased else n, start=start, interval=0.001, seed=seed)


def webhook(stack):
    """Start a receiver. Returns its URL and the list that it fills with alerts."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.extend(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"])
            self.send_response(200)
            self.end_headers()

    server = stack.enter_context(HTTPServer(("127.0.0.1", 0), Handler))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    stack.callback(server.shutdown)
    return f"http://127.0.0.1:{server.server_port}", received


def start_alertmanager(stack):
    """On the shipped routes. Returns its address and the list of what the fairness receiver is sent."""
    url, received = webhook(stack)
    routing = yaml.safe_load((DEPLOY / "alertmanager" / "alertmanager.yml").read_text())
    routing["route"] |= {"group_wait": "0s", "group_interval": "1s"}
    routing["receivers"][0]["webhook_configs"] = [{"url": url, "send_resolved": True}]
    return stack.enter_context(alertmanager(routing)), received


def start_streamfair(stack, folder, kafka, topic):
    address, config = f"127.0.0.1:{free_port()}", (DEPLOY / "monitor.toml").read_text()
    for shipped, ours in {
        "/var/lib/streamfair": str(folder),
        "0.0.0.0:9464": address,
        "decisions": topic,
    }.items():
        config = config.replace(f'"{shipped}', f'"{ours}')
    (folder / "monitor.toml").write_text(config)
    process = subprocess.Popen(
        [Path(sys.executable).with_name("streamfair"), "run", folder / "monitor.toml"],
        env=os.environ | {"KAFKA_BOOTSTRAP_SERVERS": kafka.bootstrap},
    )
    stack.enter_context(process)
    stack.callback(process.kill)
    wait_for(
        lambda: process.poll() is not None or get(f"http://{address}/readyz"), what="streamfair to start"
    )
    return address


def check_dashboard(address, moment):
    board = json.loads((DEPLOY / "grafana" / "dashboards" / "streamfair.json").read_text())
    targets = [target["expr"] for panel in board["panels"] for target in panel.get("targets", [])]
    assert len(targets) >= 20
    for target in targets:
        expression = Template(target).substitute(VARIABLES, __rate_interval="1m")
        needs_controls = "streamfair_adjusted_" in expression or "streamfair_unmatched_" in expression
        # What keeps the monitor from seeing has a series only while it does.
        needs_amounts = any(f"streamfair_{name}{{" in expression for name in AMOUNT_MEASURES)
        is_optional = needs_controls or needs_amounts or "streamfair_obstacle" in expression
        assert query(address, expression, moment) or is_optional, expression
    for variable in board["templating"]["list"][1:-1]:
        if variable["query"].startswith("query_result"):
            continue  # test_fleet_view runs these.
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        series = query(address, Template(selector).substitute(VARIABLES), moment)
        assert VARIABLES[variable["name"]] in {labels[label] for labels, _ in series}


def test_a_breach_and_its_resolution_reach_a_webhook_and_every_panel_has_data(kafka, tmp_path):
    topic = kafka.topic(partitions=3)
    kafka.produce(topic, [b"{oops", *loans(0, 4_000)])
    with ExitStack() as stack:
        notifier, received = start_alertmanager(stack)
        target = start_streamfair(stack, tmp_path, kafka, topic)
        address = stack.enter_context(prometheus([target], [DEPLOY / "prometheus" / "rules.yml"], notifier))

        def moment_with(n_events):
            counted = f'sum(streamfair_events_total{{outcome="counted"}}) == {n_events}'
            return moment_when(address, f"{counted} and on () streamfair_catching_up == 0")

        def delivered(status):
            """Each alert once, though Alertmanager may send it again."""
            wanted = {"alertname": "StreamfairParityBreach", "model": "production"}
            found = [a for a in received if a["status"] == status and wanted.items() <= a["labels"].items()]
            return list({alert["fingerprint"]: alert for alert in found}.values())

        breaches = query(address, 'streamfair_parity_breach{model="production"}', moment_with(4_000))
        assert {value for _, value in breaches} == {0}

        kafka.produce(topic, loans(1, 4_000, biased=True))
        [alert] = wait_for(lambda: delivered("firing"), what="the breach")
        assert {"severity": "critical", "attribute": "sex", "group": "female"}.items() <= alert[
            "labels"
        ].items()
        assert re.search(
            r"female against male.* [\d,]+ of [\d,]+ .*since about", alert["annotations"]["description"]
        )
        assert not delivered("resolved")

        kafka.produce(topic, loans(2, 10_000))
        [ended] = wait_for(lambda: delivered("resolved"), what="the resolution")
        assert ended["fingerprint"] == alert["fingerprint"]
        check_dashboard(address, moment_with(18_000))


def silence(notifier, labels):
    matchers = [{"name": name, "value": value, "isRegex": False} for name, value in labels.items()]
    period = {"startsAt": "2020-01-01T00:00:00Z", "endsAt": "2999-01-01T00:00:00Z"}
    body = json.dumps({"matchers": matchers, "createdBy": "test", "comment": "known"} | period).encode()
    request = urllib.request.Request(
        f"http://{notifier}/api/v2/silences", body, {"Content-Type": "application/json"}
    )
    urllib.request.urlopen(request, timeout=PATIENCE).close()


def test_an_accepted_gap_is_quiet_and_notifies_past_a_silence_when_it_falls(tmp_path):
    rng = np.random.default_rng(0)

    def decisions(n, ratio):
        sexes = rng.choice(["female", "male"], n)
        approved = rng.random(n) < np.where(sexes == "female", 0.5 * ratio, 0.5)
        for sex, status in zip(sexes, np.where(approved, "approved", "denied"), strict=True):
            yield {"at": time.time(), "applicant": {"sex": sex}, "outcome": {"status": status}}

    target = f"127.0.0.1:{free_port()}"
    known = {"attribute": "sex", "group": "female", "ratio": 0.7, "reason": "Case 114", "until": "2999-06-30"}
    tables = {"accepted": [known], "prometheus": {"labels": {"team": "credit"}}, "http": {"listen": target}}
    path = config_file(tmp_path, lines(tmp_path / "d.jsonl", decisions(40_000, 0.72)), **tables)
    with ExitStack() as stack:
        notifier, received = start_alertmanager(stack)
        process = stack.enter_context(subprocess.Popen([*COMMAND, "run", path]))
        stack.callback(process.kill)
        address = stack.enter_context(prometheus([target], [DEPLOY / "prometheus" / "rules.yml"], notifier))
        evaluated = "count_over_time((group:streamfair_parity_accepted:max == 1)[1m:1s]) >= 4"
        wait_for(lambda: query(address, evaluated), what="the rules to have seen the accepted gap")
        assert not received and not query(address, 'ALERTS{alertname=~"StreamfairParity.*"}')

        silence(notifier, {"alertname": "StreamfairParityBreach", "monitor": "loans", "group": "female"})
        lines(tmp_path / "d.jsonl", decisions(4_000, 0.42), "a")
        alert, *_ = wait_for(lambda: received, what="the worse breach")
        expected = {"alertname": "StreamfairParityWorse", "group": "female", "step": "2", "team": "credit"}
        assert expected.items() <= alert["labels"].items()
        assert re.search(r"past 0\.7, .* It is now 0\.[345]", alert["annotations"]["description"])
