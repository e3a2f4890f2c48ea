"""Many monitors in one process: failures stay apart, and configs come, change and go."""

import json
import re
import signal
import subprocess
import threading
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families
from werkzeug.test import Client

from streamfair.cli.serving import endpoints
from streamfair.config.finding import config_files, shared_address
from streamfair.engine import Service
from streamfair.engine.fleet import Fleet
from streamfair.engine.turns import Turns
from streamfair.errors import InputError
from streamfair_connectors.http import FleetSite
from streamfair_connectors.prometheus import text as rendering
from tests.report.pages import words
from tests.support.fleets import survive_together
from tests.support.servers import PATIENCE, free_port, get, program, wait_for
from tests.support.streams import COMMAND, cells, config_file, lines, loans, naive, streamfair


def series(text, name, **labels):
    """By monitor, the sum of a series' samples that have these labels."""
    found = {}
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            if sample.name == f"streamfair_{name}" and labels.items() <= sample.labels.items():
                found[sample.labels["monitor"]] = found.get(sample.labels["monitor"], 0) + sample.value
    return found


def add(folder, name, events, **tables):
    return config_file(folder, lines(folder / f"{name}.jsonl", events), name=name, **tables)


def biased(n):
    for i, event in enumerate(loans(n)):
        if i % 2 and event["applicant"]["sex"] == "female":
            event["outcome"]["status"] = "denied"
        yield event


class Running:
    """A fleet that the test tends by hand, on a clock of its own."""

    def __init__(self, *paths):
        self.now = 0.0
        self.ahead = 0  # seconds by which the site's clock leads
        self.fleet = Fleet(paths, self.watch, clock=lambda: self.now)
        self.site = FleetSite(self.fleet.snapshots, self.fleet.is_alone, lambda: time.time() + self.ahead)
        self.client = Client(self.site)
        self.opened = []

    def watch(self, service):
        app, publish = endpoints(service, "127.0.0.1:9464")
        self.site.mount(service.config.name, app)
        self.opened.append(service.config.name)
        return publish

    def series(self, name, **labels):
        return series(self.client.get("/metrics").text, name, **labels)

    def until(self, name, expected, **labels):
        wait_for(
            lambda: self.fleet.tend() or self.series(name, **labels) == expected, what=f"{name} {expected}"
        )

    def until_counted(self, **expected):
        self.until("events_total", expected, outcome="counted")


@pytest.fixture
def start():
    started = []
    yield lambda *paths: started.append(Running(*paths)) or started[-1]
    for running in started:
        running.fleet.close()


def test_failures_stay_apart_are_listed_and_are_retried(tmp_path, start, caplog):
    add(tmp_path, "a fair é", loans(2_000))
    add(tmp_path, "unfair", biased(2_000))
    config_file(tmp_path, {"type": "file", "path": "late.jsonl"}, name="late")
    (tmp_path / "late.state").write_text("no state")
    (tmp_path / "broken.toml").write_text('name = "typo"\nwindos = []')
    (tmp_path / ".hidden.toml").write_text("[")
    running = start(tmp_path)
    running.until("monitor_failures_total", {"a fair é": 0, "unfair": 0, "late": 1, "typo": 1})
    running.until_counted(**{"a fair é": 2_000, "unfair": 2_000})
    assert running.series("monitor_up") == {"a fair é": 1, "unfair": 1, "late": 0, "typo": 0}
    assert f"[late] The monitor of {tmp_path / 'late.toml'} is down: The state" in caplog.text
    client = running.client
    subprocess.run([program("promtool"), "check", "metrics"], input=client.get("/metrics").data, check=True)

    page = client.get("/").text
    assert "1 in breach, 2 down, 1 inside the limits" in words(page)
    assert re.findall("unfair|late|typo|a fair é", words(page)) == ["unfair", "late", "typo", "a fair é"]
    links = re.findall(r'href="(monitors/[^"]*)"', page)
    assert [client.get(f"/{link}").status_code for link in links] == [200, 200]
    assert series(client.get("/monitors/unfair/metrics").text, "stale") == {"unfair": 0}
    paths = ("/healthz", "/readyz", "/monitors/late/", "/monitors/late/readyz", "/monitors/none/")
    assert [client.get(path).status_code for path in paths] == [200, 200, 503, 503, 404]

    (tmp_path / "late.state").unlink()
    lines(tmp_path / "late.jsonl", loans(50))
    running.now = 1
    running.until_counted(**{"a fair é": 2_000, "unfair": 2_000, "late": 50})
    assert running.series("monitor_failures_total")["typo"] == 2
    for running.now, failures in ((2.9, 2), (3, 3), (6.9, 3), (7, 4)):
        running.fleet.tend()
        assert running.series("monitor_failures_total")["typo"] == failures


def test_a_monitor_that_fails_later_shows_no_old_figures(tmp_path, start):
    add(tmp_path, "one", loans(100))
    add(tmp_path, "two", loans(100))
    running = start(tmp_path)
    running.until_counted(one=100, two=100)
    lines(tmp_path / "two.jsonl", loans(100, seed=1))  # It is written over.
    running.until("monitor_up", {"one": 1, "two": 0})
    lines(tmp_path / "one.jsonl", loans(10), "a")
    running.until_counted(one=110)


def test_a_monitor_that_opens_again_is_down_until_it_has_counted(tmp_path, start, monkeypatch):
    add(tmp_path, "one", loans(100))
    running = start(tmp_path)
    running.until_counted(one=100)
    may_end = threading.Event()
    may_end.set()

    def step(_):
        may_end.wait(PATIENCE)
        raise OSError("The sink cannot be written.")

    with monkeypatch.context() as patched:
        patched.setattr(Service, "step", step)
        running.until("monitor_failures_total", {"one": 1})
        may_end.clear()
        running.now = 1
        wait_for(lambda: running.fleet.tend() or len(running.opened) == 2)
        is_up = running.series("monitor_up")
        may_end.set()
        running.until("monitor_failures_total", {"one": 2})
    assert is_up == {"one": 0}
    running.now = 10
    running.until_counted(one=100)


def test_a_monitor_that_has_stopped_saving_is_down_on_every_path(tmp_path, start):
    add(tmp_path, "one", loans(100))
    running = start(tmp_path)
    running.until_counted(one=100)
    running.ahead = 400
    paths = ("/healthz", "/readyz", "/monitors/one/", "/monitors/one/metrics")
    assert {running.client.get(path).status_code for path in paths} == {503}
    assert (running.series("monitor_up"), running.series("parity_status")) == ({"one": 0}, {})


def test_monitors_that_wait_for_their_turn_stop_without_reading_on(tmp_path, start, monkeypatch):
    monkeypatch.setattr(Turns, "take", lambda _, stop: stop.wait(PATIENCE))
    add(tmp_path, "one", loans(100))
    running = start(tmp_path)
    running.until_counted(one=0)
    running.fleet.close()
    assert running.series("events_total", outcome="counted") == {"one": 0}


def test_a_reload_adds_removes_changes_and_keeps_what_it_must_refuse(tmp_path, start):
    names = ("same", "changed", "broken", "refused", "removed", "renamed")
    paths = {name: add(tmp_path, name, loans(100), fields={"id": "id"}) for name in names}
    running = start(tmp_path)
    running.until_counted(**dict.fromkeys(names, 100))
    running.opened.clear()
    good = paths["broken"].read_text()
    add(tmp_path, "added", loans(100))
    paths["changed"].write_text(paths["changed"].read_text() + "windows = [777]\n")
    paths["broken"].write_text("[")
    paths["refused"].write_text(paths["refused"].read_text().replace('"id" = "id"', '"id" = "job"'))
    paths["removed"].unlink()
    paths["renamed"].rename(tmp_path / "other.toml")
    running.fleet.reload()
    left = dict.fromkeys({*names, "added"} - {"removed"}, 0)
    wait_for(lambda: running.fleet.tend() or len(running.opened) == 4)
    assert sorted(running.opened) == ["added", "changed", "refused", "renamed"]
    running.until("config_refused", left | {"broken": 1, "refused": 1})
    for name in left:
        lines(tmp_path / f"{name}.jsonl", list(loans(300))[100:], "a")
    running.until_counted(**dict.fromkeys(left, 300))
    assert running.series("window_decisions", window="777") == {"changed": 200}
    assert running.series("monitor_failures_total") == left
    assert running.client.get("/monitors/removed/").status_code == 404

    paths["broken"].write_text(good)
    running.fleet.reload()
    running.until("config_refused", left | {"refused": 1})
    assert "broken" not in running.opened


@pytest.mark.parametrize("clash", ['name = "one"', 'name = "two"\nstate = { path = "./one.state" }'])
def test_a_copied_config_takes_neither_a_name_nor_a_state(tmp_path, start, clash):
    original = add(tmp_path, "one", loans(100))
    copy = tmp_path / "one2.toml"
    copy.write_text(original.read_text().replace('name = "one"', clash))
    running = start(tmp_path)
    running.until_counted(one=100)
    assert running.series("monitor_up") == {"one": 1, "two" if "two" in clash else str(copy): 0}


def test_events_are_posted_to_a_monitor_by_its_name(tmp_path, start):
    running = start(*(config_file(tmp_path, {"type": "http"}, name=name) for name in ("one", "two")))
    wait_for(lambda: running.fleet.tend() or len(running.opened) == 2)
    running.until_counted(one=0, two=0)
    assert running.client.post("/monitors/two/events", json=list(loans(7))).json["accepted"] == 7
    running.until_counted(one=0, two=7)


def test_a_checkpoint_is_rendered_once_for_all_scrapers(tmp_path, start, monkeypatch):
    running = start(add(tmp_path, "one", loans(100)))
    running.until_counted(one=100)
    running.fleet.close()
    renderings = []
    samples = rendering.service_samples
    monkeypatch.setattr(rendering, "service_samples", lambda own: renderings.append(own) or samples(own))
    assert len({running.client.get("/metrics").data for _ in range(3)}) == 1
    assert len(renderings) <= 1


def test_the_configs_must_agree_on_an_address(tmp_path):
    with pytest.raises(InputError, match=r"no \.toml file"):
        Fleet([tmp_path], print)
    add(tmp_path, "silent", [], http={})
    add(tmp_path, "one", [], http={"listen": "127.0.0.1:9001"})
    assert shared_address(config_files([tmp_path])) == "127.0.0.1:9001"
    add(tmp_path, "two", [], http={"listen": "127.0.0.1:9002"})
    with pytest.raises(InputError, match="Choose with --listen"):
        shared_address(config_files([tmp_path]))


def test_a_run_to_the_end_gives_each_result_and_fails_if_one_monitor_did(tmp_path):
    streams = {"one": list(loans(300)), "two": list(loans(200, seed=1))}
    paths = [add(tmp_path, name, events) for name, events in streams.items()]
    done = streamfair("run", *paths, tmp_path / "absent.toml", "--until-end", "--json")
    results = {name: cells(result) for name, result in json.loads(done.stdout).items()}
    assert results == {name: naive(events) for name, events in streams.items()}
    assert (done.returncode, "1 of 3 monitors failed" in done.stderr) == (2, True)
    assert "[two] Caught up at 200 events." in done.stderr


def test_one_config_reloads_on_sighup_at_the_same_urls(tmp_path):
    path = add(tmp_path, "loans", loans(100))
    address = f"127.0.0.1:{free_port()}"

    def scraped(name, **labels):
        return series(get(f"http://{address}/metrics").decode(), name, **labels).get("loans")

    with subprocess.Popen([*COMMAND, "run", path, "--listen", address], stderr=subprocess.DEVNULL) as service:
        try:
            wait_for(lambda: scraped("events_total") == 100)
            path.write_text(path.read_text() + "windows = [77]\n")
            service.send_signal(signal.SIGHUP)
            wait_for(lambda: scraped("window_decisions", window="77") == 0)
            wait_for(lambda: b"last 77 decisions" in get(f"http://{address}/"))
            path.write_text("[")
            service.send_signal(signal.SIGHUP)
            wait_for(lambda: scraped("config_refused") == 1)
            lines(tmp_path / "loans.jsonl", loans(100, seed=1))  # It is written over.
            assert service.wait(PATIENCE) == 1
        finally:
            service.kill()


def test_monitors_that_are_killed_together_count_each_event_once(tmp_path, kafka):
    wrong, fallen, _ = survive_together(kafka, tmp_path, n_monitors=3, events=600, kills=2)
    assert (wrong, fallen) == ([], set())


def test_a_dead_broker_holds_up_no_other_monitor(tmp_path, start, monkeypatch):
    monkeypatch.setattr("streamfair_connectors.kafka.clients.CONNECT_SECONDS", 1)
    dead = {"type": "kafka", "bootstrap_servers": f"127.0.0.1:{free_port()}", "topic": "decisions"}
    running = start(config_file(tmp_path, dead, name="dead"), add(tmp_path, "live", loans(100)))
    running.until_counted(live=100)
    running.until("monitor_failures_total", {"dead": 1, "live": 0})


def test_backlogs_take_turns_and_a_blocked_one_loses_its_own():
    now = [0.0]
    turns = Turns(lambda: now[0])
    first, second = threading.Event(), threading.Event()
    turns.take(first)
    waiting = threading.Thread(target=turns.take, args=[second])
    waiting.start()
    waiting.join(0.1)
    assert waiting.is_alive()
    now[0] = 11
    waiting.join(PATIENCE)
    assert not waiting.is_alive()
    first.set()
    turns.take(first)  # It is told to stop, so it does not wait.
