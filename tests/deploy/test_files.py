"""What can be checked of deploy/ without a container engine or a cluster."""

import re
import subprocess
from pathlib import Path

import pytest
import yaml

from streamfair.config import load_config
from streamfair_connectors.prometheus import SERIES
from tests.support.servers import program

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def load(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def tool(name, *arguments):
    done = subprocess.run([program(name), *arguments], cwd=DEPLOY, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def test_the_rules_pass_their_cases():
    tool("promtool", "check", "config", "prometheus/prometheus.yml")
    tool("promtool", "test", "rules", "prometheus/rules.test.yml")


def test_every_alert_has_a_firing_case_and_a_runbook_entry():
    rules = [rule for rule in load("prometheus/rules.yml")["groups"][0]["rules"] if "alert" in rule]
    cases = [case for test in load("prometheus/rules.test.yml")["tests"] for case in test["alert_rule_test"]]
    assert {rule["alert"] for rule in rules} == {case["alertname"] for case in cases if "exp_alerts" in case}
    for rule in rules:
        assert rule["annotations"]["runbook"] == f"docs/alerts-runbook.md#{rule['alert'].lower()}"
        assert f"\n## {rule['alert']}\n" in (ROOT / "docs" / "alerts-runbook.md").read_text()


def test_the_rules_use_and_the_docs_list_the_series_that_exist():
    def named(path):
        return set(re.findall(r"(?<![:\w])streamfair_(?!connectors)(\w+)", (ROOT / path).read_text()))

    assert named("deploy/prometheus/rules.yml") <= set(SERIES)
    assert named("docs/prometheus.md") == set(SERIES)


@pytest.mark.parametrize(
    ("alert", "severity", "receiver"),
    [
        ("StreamfairParityBreach", "critical", "fairness"),
        ("StreamfairParityDrift", "warning", "fairness"),
        ("StreamfairParityWorse", "critical", "fairness"),
        ("StreamfairBlindSpot", "warning", "fairness"),
        ("StreamfairDown", "critical", "pipeline"),
        ("StreamfairLowLabelCoverage", "info", "silent"),
    ],
)
def test_alertmanager_routes(alert, severity, receiver):
    route = "config routes test --config.file=alertmanager/alertmanager.yml"
    assert tool("amtool", *route.split(), f"alertname={alert}", f"severity={severity}") == receiver


@pytest.mark.filterwarnings("ignore:Prefer using dashboardv2")  # File provisioning takes the classic schema.
def test_the_generated_files_are_current():
    from deploy.generate import FILES

    for name, make in FILES.items():
        assert (DEPLOY / name).read_text() == make(), "Run python -m deploy.generate"
    assert load("kubernetes/prometheusrule.yaml")["spec"] == load("prometheus/rules.yml")


def test_compose_stays_on_loopback_and_mounts_what_exists():
    compose = load("compose.yaml")
    for service in compose["services"].values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        for source in (volume.split(":")[0] for volume in service.get("volumes", [])):
            assert source in compose["volumes"] or (DEPLOY / source).exists()


def test_the_image_the_pod_and_the_config_agree(monkeypatch):
    monkeypatch.setenv("KAFKA_BOOTSTRAP_SERVERS", "kafka:9092")
    config, image = load_config(DEPLOY / "monitor.toml"), (DEPLOY / "Dockerfile").read_text()
    template = load("kubernetes/statefulset.yaml")["spec"]["template"]
    [container] = template["spec"]["containers"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    assert f"\nUSER {template['spec']['securityContext']['runAsUser']}\n" in image
    assert f'"{mounts["config"]}/monitor.toml"' in image
    assert config.state_path.parent == Path(mounts["state"])
    assert config.http.listen == f"0.0.0.0:{container['ports'][0]['containerPort']}"
    service, monitor = load("kubernetes/service.yaml"), load("kubernetes/servicemonitor.yaml")
    assert service["spec"]["selector"] == template["metadata"]["labels"]
    assert monitor["spec"]["selector"]["matchLabels"] == service["metadata"]["labels"]
    assert all((DEPLOY / name).exists() for name in load("kustomization.yaml")["resources"])
