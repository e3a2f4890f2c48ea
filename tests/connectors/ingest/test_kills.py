"""No acknowledged POST is lost or counted twice, however often the real process is killed.

The config maps no id, so only the spool stands between a retry and a second count. For the full size, run
`python -m tests.connectors.ingest.test_kills`.
"""

import gzip
import http.client
import json
import random
import subprocess
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count, islice
from pathlib import Path

from streamfair.config import load_config
from streamfair.engine import Service
from streamfair_connectors.http import create_app
from streamfair_connectors.ingest import add_event_routes
from tests.support.servers import free_port, wait_for
from tests.support.streams import COMMAND, cells, config_file, loans, messy, naive, run

TOKEN = "correct-horse-battery"


def make_post(name, events, rng):
    """The body and the headers of a POST in any of the modes that can be retried, and the events in it."""
    mode = rng.choice(["binary", "structured", "batch", "lines"])
    sent = list(islice(events, 1 if mode in ("binary", "structured") else rng.randint(1, 60)))
    attributes = {"specversion": "1.0", "source": "test", "type": "decision"}
    envelopes = [attributes | {"id": f"{name}-{n}", "data": event} for n, event in enumerate(sent)]
    if mode == "binary":
        return (
            json.dumps(sent[0]),
            {f"Ce-{key}": own for key, own in (attributes | {"id": name}).items()},
            sent,
        )
    if mode == "structured":
        return json.dumps(envelopes[0]), {"Content-Type": "application/cloudevents+json"}, sent
    if mode == "batch":
        return json.dumps(envelopes), {"Content-Type": "application/cloudevents-batch+json"}, sent
    body = gzip.compress("\n".join(map(json.dumps, sent)).encode())
    return body, {"Idempotency-Key": name, "Content-Encoding": "gzip"}, sent


class Sender:
    """Posts without a pause, and tries each POST until it is acknowledged."""

    def __init__(self, number, port, abandon):
        self.truth = Counter()
        self.tally = Counter()
        self._number = number
        self._port = port
        self._abandon = abandon

    def send(self, stop):
        rng, events = random.Random(self._number), loans(10**9, self._number, step=0)
        with closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=60)) as connection:
            for n in count():
                if stop.is_set():
                    return
                body, headers, sent = make_post(f"{self._number}-{n}", events, rng)
                receipt = self._deliver(connection, body, headers | {"Authorization": f"Bearer {TOKEN}"})
                assert receipt["accepted"] + receipt["repeated"] == len(sent)
                self.truth += naive(sent)
                self.tally.update(posts=1, events=len(sent), stored_before_a_kill=bool(receipt["repeated"]))

    def _deliver(self, connection, body, headers):
        while not self._abandon.is_set():
            with suppress(OSError, http.client.HTTPException):
                connection.request("POST", "/events", body, headers)
                answer = connection.getresponse()
                assert answer.status == 200
                return json.loads(answer.read())
            connection.close()
            time.sleep(0.05)
        raise TimeoutError


def survive(folder, kills, longest_life, n_senders):
    """The counts after `kills` kills, those of what was acknowledged, and a tally of the POSTs."""
    rng, port = random.Random(0), free_port()
    path = config_file(folder, {"type": "http", "token": TOKEN}, http={"listen": f"127.0.0.1:{port}"})
    stop, abandon = threading.Event(), threading.Event()
    senders = [Sender(number, port, abandon) for number in range(n_senders)]

    def tally():
        return sum((sender.tally.copy() for sender in senders), Counter())

    with ThreadPoolExecutor(n_senders) as pool:
        sending = [pool.submit(sender.send, stop) for sender in senders]
        try:
            for life in range(1, kills + 2):
                before = tally()["posts"]
                with subprocess.Popen([*COMMAND, "run", path], stderr=subprocess.DEVNULL) as service:
                    try:
                        wait_for(lambda before=before: tally()["posts"] > before + n_senders)
                        time.sleep(rng.uniform(0, longest_life))
                        if life > kills:
                            stop.set()
                            for future in sending:
                                future.result(120)
                    finally:
                        service.kill()
        finally:
            abandon.set()
    result = run(path).to_dict()
    assert result["events"]["read"] == tally()["events"]
    return cells(result), sum((sender.truth for sender in senders), Counter()), tally()


def test_no_acknowledged_post_is_lost_or_counted_twice_across_kills(tmp_path):
    counted, acknowledged, _ = survive(tmp_path, kills=8, longest_life=0.6, n_senders=4)
    assert counted == acknowledged
    assert not any(b"loan-" in path.read_bytes() for path in tmp_path.iterdir())


def test_labels_and_people_have_routes_of_their_own(tmp_path):
    decisions, labels = messy(300)
    sexes = {event["id"]: event["applicant"]["sex"] for event in decisions}
    http = {"type": "http"}
    path = config_file(
        tmp_path,
        http,
        {"id": "id", "person": "id"},
        groups={"sex": {"path": "sex", "source": "people"}},
        labels=http,
        people=http,
    )
    with Service.open(load_config(path)) as service:
        app = create_app()
        add_event_routes(app, service.sources, "127.0.0.1:9464")
        people = [{"id": key, "sex": sex} for key, sex in sexes.items()]
        for route, events in {"/people": people, "/events": decisions, "/labels": labels}.items():
            assert app.test_client().post(route, json=events).json["accepted"] == len(events)
    assert cells(run(path).to_dict()) == naive(decisions, labels)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        counted, acknowledged, tally = survive(Path(folder), kills=20, longest_life=10, n_senders=16)
    print(dict(tally), "The counts are exact." if counted == acknowledged else (counted, acknowledged))
