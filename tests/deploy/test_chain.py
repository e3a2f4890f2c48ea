"""Kafka, streamfair, Prometheus, Alertmanager and a webhook, all real, on the files that deploy/ ships."""

import json
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from string import Template

import yaml

from streamfair.demo import loan_events
from tests.support.servers import alertmanager, free_port, get, prometheus, query, wait_for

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
        lambda: process.poll() is not None or get(f"http://{address}/readyz"), 180, "streamfair to start"
    )
    return address


def check_dashboard(address):
    board = json.loads((DEPLOY / "grafana" / "dashboards" / "streamfair.json").read_text())
    targets = [target["expr"] for panel in board["panels"] for target in panel.get("targets", [])]
    assert len(targets) >= 20
    for target in targets:
        expression = Template(target).substitute(VARIABLES, __rate_interval="1m")
        assert query(address, expression), expression
    for variable in board["templating"]["list"][1:-1]:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        values = {labels[label] for labels, _ in query(address, Template(selector).substitute(VARIABLES))}
        assert VARIABLES[variable["name"]] in values


def test_a_breach_and_its_resolution_reach_a_webhook_and_every_panel_has_data(kafka, tmp_path):
    topic = kafka.topic(partitions=3)
    kafka.produce(topic, [b"{oops", *loans(0, 4_000)])
    with ExitStack() as stack:
        url, received = webhook(stack)
        routing = yaml.safe_load((DEPLOY / "alertmanager" / "alertmanager.yml").read_text())
        routing["route"] |= {"group_wait": "0s", "group_interval": "1s"}
        routing["receivers"][0]["webhook_configs"] = [{"url": url, "send_resolved": True}]
        notifier = stack.enter_context(alertmanager(routing))
        target = start_streamfair(stack, tmp_path, kafka, topic)
        address = stack.enter_context(prometheus([target], [DEPLOY / "prometheus" / "rules.yml"], notifier))

        def counted():
            return sum(n for _, n in query(address, 'streamfair_events_total{outcome="counted"}'))

        def delivered(status):
            wanted = {"alertname": "StreamfairParityBreach", "model": "production"}
            return [a for a in received if a["status"] == status and wanted.items() <= a["labels"].items()]

        wait_for(lambda: counted() == 4_000, 180, "the fair events to be counted")
        assert not query(address, 'streamfair_parity_breach{model="production"} == 1')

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
        wait_for(lambda: counted() == 18_000, what="all events to be counted")
        check_dashboard(address)
