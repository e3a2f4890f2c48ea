import gzip
import socket
import struct
import threading
from dataclasses import replace
from urllib.request import urlopen

import pytest
from waitress.trigger import trigger

from streamfair.errors import InputError, RunError
from streamfair.report import LivePage
from streamfair_connectors.http import create_app, monitor_app, serve
from tests.report.pages import words
from tests.support.servers import PATIENCE, free_port
from tests.support.streams import config_file, lines, loans, run


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("http")
    source = lines(folder / "loans.jsonl", loans(1_000))
    return run(config_file(folder, source, {"slice": "version"}, windows=[500]))


def app_of(service, **settings):
    return monitor_app(lambda: service, LivePage(service), **settings)


def test_the_query_string_chooses_the_view_and_an_outdated_one_still_gives_a_page(service):
    client = app_of(service).test_client()
    chosen = client.get("/", query_string={"slice": "1.10", "attribute": "sex", "window": "all"})
    assert "Selection rates by sex, slice 1.10, since the start" in words(chosen.text)
    assert 'href="?slice=1.10&amp;attribute=sex&amp;window=500"' in chosen.text
    outdated = client.get("/?slice=1.10&attribute=gone&window=7d")
    assert "Selection rates by sex, slice 1.10, last 500 decisions" in words(outdated.text)


def test_head_and_gzip(service):
    client = app_of(service).test_client()
    plain = client.get("/metrics")
    head = client.head("/metrics")
    packed = client.get("/metrics", headers={"Accept-Encoding": "gzip"})
    assert (head.status_code, head.data, head.content_length) == (200, b"", len(plain.data))
    assert gzip.decompress(packed.data) == plain.data
    assert client.get("/metrics", headers={"Accept-Encoding": "gzip;q=0"}).data == plain.data
    assert client.post("/metrics").status_code == 405


def test_health_and_readiness(service):
    assert app_of(service).test_client().get("/readyz").text == "ok\n"
    assert app_of(replace(service, rejecting=True)).test_client().get("/readyz").status_code == 503
    for age, status in ((299, 200), (301, 503)):
        app = app_of(service, wall_clock=lambda age=age: service.saved_at + age)
        assert app.test_client().get("/healthz").status_code == status


def test_a_failure_is_a_500_whose_cause_only_the_log_has(caplog):
    app = create_app()
    app.add_url_rule("/", "broken", lambda: {}["cause"])
    answer = app.test_client().get("/")
    assert (answer.status_code, answer.text) == (500, "Internal Server Error. The log has the cause.\n")
    assert "KeyError: 'cause'" in caplog.text


def test_resets_and_stalled_clients_leave_no_trace_and_block_no_one(service, caplog, capfd):
    with serve(app_of(service), "127.0.0.1:0") as address:
        host, port = address.split(":")
        for request in (b"", b"GET /metr", b"GET /plotly.min.js HTTP/1.1\r\nHost: a\r\n\r\n"):
            with socket.create_connection((host, port)) as client:
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                client.send(request)
        stalled = [socket.create_connection((host, port)) for _ in range(40)]
        for client in stalled:
            client.send(b"GET /metr")
        with urlopen(f"http://{address}/healthz", timeout=PATIENCE) as answer:
            assert answer.read() == b"ok\n"
    for client in stalled:
        client.close()
    assert "Traceback" not in caplog.text + capfd.readouterr().err


def test_a_busy_or_malformed_address_is_refused_and_a_closed_one_is_free_again():
    before = set(threading.enumerate())
    with serve(create_app(), f"127.0.0.1:{free_port()}") as address:
        with pytest.raises(RunError, match="--listen"), serve(create_app(), address):
            pass
        started = set(threading.enumerate()) - before
    with serve(create_app(), address) as again:
        assert again == address
    for thread in started:
        thread.join(PATIENCE)
        assert not thread.is_alive()
    with pytest.raises(InputError, match="host and a port"), serve(create_app(), "9464"):
        pass


def test_a_server_that_another_thread_wakes_as_it_closes_ends_cleanly(monkeypatch):
    pull = trigger._physical_pull

    def pull_second(self):
        pull(self)
        loop.join(PATIENCE)
        pull(self)

    before = set(threading.enumerate())
    with serve(create_app(), "127.0.0.1:0"):
        (loop,) = (thread for thread in set(threading.enumerate()) - before if thread.name == "http")
        monkeypatch.setattr(trigger, "_physical_pull", pull_second)
    assert not loop.is_alive()
