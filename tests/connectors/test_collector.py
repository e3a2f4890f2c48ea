"""A `Monitor` in a registry gives the series that a service gives for the same decisions."""

import subprocess

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from streamfair import Monitor
from streamfair.errors import InputError
from streamfair_connectors.prometheus import Collector, exposition
from tests.support.servers import program
from tests.support.streams import config_file, lines, loans, run


def by_series(text):
    samples = (
        sample for family in text_string_to_metric_families(text.decode()) for sample in family.samples
    )
    return {(sample.name, *sorted(sample.labels.items())): sample.value for sample in samples}


def registry_of(*collectors):
    registry = CollectorRegistry(auto_describe=True)
    for collector in collectors:
        registry.register(collector)
    return registry


def fed(events):
    monitor = Monitor(["sex"], window=[500])
    monitor.update_many(
        decision=[event["outcome"]["status"] == "approved" for event in events],
        label=[event["repaid"] for event in events],
        groups={"sex": [event["applicant"]["sex"] for event in events]},
        time=[event["at"] for event in events],
    )
    return monitor


def test_it_agrees_with_the_service_on_a_breach(tmp_path):
    events = list(loans(3_000))
    for event in events[::2]:
        if event["applicant"]["sex"] == "female":
            event["outcome"]["status"] = "denied"
    labels = {"team": "credit"}
    source = lines(tmp_path / "loans.jsonl", events)
    served = by_series(
        exposition(run(config_file(tmp_path, source, windows=[500], prometheus={"labels": labels})))
    )
    collected = by_series(generate_latest(registry_of(Collector(fed(events), name="loans", labels=labels))))

    def of_attributes(series):
        return {key: value for key, value in series.items() if ("attribute", "sex") in key}

    assert of_attributes(collected) == of_attributes(served)
    assert collected.keys() <= served.keys()
    assert any(value for key, value in collected.items() if key[0] == "streamfair_parity_breach")


def test_several_monitors_share_their_families():
    collector = Collector(fed(list(loans(300))), name="loans").add(Monitor(["age"]), name='new "cards"')
    text = generate_latest(registry_of(collector))
    assert {dict(key[1:])["monitor"] for key in by_series(text)} == {"loans", 'new "cards"'}
    subprocess.run([program("promtool"), "check", "metrics"], input=text, check=True)


def test_a_consumer_that_stops_goes_stale():
    now = [0.0]
    monitor = Monitor(["sex"])
    registry = registry_of(Collector(monitor, name="loans", stale_after="1m", wall_clock=lambda: now[0]))
    seen = []
    for now[0], counts in ((50, True), (100, False), (111, False), (120, True)):
        if counts:
            monitor.update(decision=True, groups={"sex": "female"})
        seen.append(registry.get_sample_value("streamfair_stale", {"monitor": "loans"}))
    assert seen == [0, 0, 1, 0]


def test_what_would_spoil_the_series_is_refused():
    monitor = Monitor(["sex"])
    with pytest.raises(InputError, match="in use already"):
        Collector(monitor, name="loans", labels={"group": "risk"})
    with pytest.raises(InputError, match="a name of its own"):
        Collector(monitor, name="loans").add(monitor, name="loans")
    with pytest.raises(InputError, match="not a Snapshot"):
        Collector(monitor.snapshot(), name="loans")
