"""What a sender is told, and what the engine is handed, for each kind of POST."""

import base64
import gzip
import json
import random
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamfair.config import load_config
from streamfair.errors import InputError, RunError
from streamfair.events import Wanted
from streamfair.offline.check import check
from streamfair_connectors.http import create_app
from streamfair_connectors.ingest import HttpSource, add_event_routes, check_tokens, messages
from tests.support.streams import config_file, lines, loans

TOKEN = "correct-horse-battery"
BATCH = {"Content-Type": "application/cloudevents-batch+json"}
STRUCTURED = {"Content-Type": "application/cloudevents+json; charset=utf-8"}


class Monitor:
    """An HTTP source and its route, with a clock that the test moves on."""

    def __init__(self, path, saved=({}, {}), follow=True, keyed=False, **options):
        self.path = path
        self.now = 1_000.0
        wanted = Wanted(["n", "@headers.ce_id"], keyed=keyed)
        self.source = HttpSource(HttpSource.Options(**options), wanted, "monitor", lambda: self.now)
        self.source.keep_at(path)
        try:
            self.source.open(*saved, follow)
        except RunError:
            self.source.close()
            raise
        self.app = create_app()
        add_event_routes(self.app, {"source": self.source}, "127.0.0.1:9464")

    def post(self, body, headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body)
        return self.app.test_client().post("/events", data=data, headers=headers)

    def read(self):
        """The new documents, with None for each that the engine will count as malformed."""
        values = []
        while records := self.source.poll(()):
            values += [json.loads(value or "null") for value in records.values.to_pylist()]
        return values

    def save(self):
        self.source.commit(self.source.positions)
        return dict(self.source.positions), self.source.memo

    def stop(self):
        self.source.close()


@pytest.fixture
def start(tmp_path):
    """Starts a monitor on one spool, after stopping the last."""
    started = []

    def start(*arguments, **options):
        if started:
            started.pop().stop()
        started.append(Monitor(tmp_path / "spool", *arguments, **options))
        return started[0]

    yield start
    for monitor in started:
        monitor.stop()


def envelope(n, **attributes):
    return {"specversion": "1.0", "id": str(n), "source": "pod", "type": "t", "data": {"n": n}} | attributes


def binary(n, **attributes):
    return {
        f"Ce-{name.title()}": value for name, value in envelope(n, **attributes).items() if name != "data"
    }


def nested(depth):
    return b'{"n":' * depth + b"1" + b"}" * depth


@pytest.mark.parametrize(
    ("body", "content_type", "numbers"),
    [
        (b'{"n": 1}', "application/json", [1]),
        (b'\xef\xbb\xbf{\n "n": 1,\n "items": [\n{"n": 2}\n]}\n', "application/json", [1]),
        (b'[{"n": 1, "x": NaN}, {"n": 2}]', "application/json", [1, 2]),
        (b'{"n": 1}\r\n\r\n{"n": 2}', "application/x-ndjson", [1, 2]),
        (b'{"n": 1}\n{"n": 2}\n', "application/x-www-form-urlencoded", [1, 2]),  # curl's default
        (b"[]", "application/json", []),
    ],
)
@pytest.mark.parametrize("zipped", [False, True])
def test_each_document_is_one_record(start, body, content_type, numbers, zipped):
    monitor = start()
    headers = {"Content-Type": content_type, "Content-Encoding": "gzip" if zipped else "identity"}
    answer = monitor.post(gzip.compress(body) if zipped else body, headers)
    assert (answer.status_code, answer.json["accepted"]) == (200, len(numbers))
    assert [document["n"] for document in monitor.read()] == numbers


def test_the_three_modes_of_cloud_events_give_the_same_records_and_no_other_header(start):
    monitor = start(token=TOKEN)
    others = {"Authorization": f"Bearer {TOKEN}", "Cookie": "a=b", "X-User": "ann"}
    encoded = {"data": None, "data_base64": base64.b64encode(b'{"n": 3}').decode()}
    monitor.post({"n": 1}, binary(1, subject='"caf%C3%A9 %2541"') | others)
    monitor.now += 5
    monitor.post(envelope(2, subject="café %41"), STRUCTURED | others)
    batch = [envelope(3, subject="café %41", **encoded), envelope(4, subject="café %41", data='{"n": 4}')]
    monitor.post(batch, BATCH | others)
    records = monitor.source.poll(())
    assert [json.loads(value) for value in records.values.to_pylist()] == [{"n": n} for n in (1, 2, 3, 4)]
    assert records.times.tolist() == [1_000, 1_005, 1_005, 1_005]
    shared = {
        "ce_specversion": b"1.0",
        "ce_source": b"pod",
        "ce_type": b"t",
        "ce_subject": "café %41".encode(),
    }
    assert [dict(pairs) for pairs in records.headers.to_pylist()] == [
        shared | {"ce_id": b"%d" % n} for n in (1, 2, 3, 4)
    ]


def test_a_retry_is_known_after_its_events_were_erased_and_across_a_restart(start):
    monitor = start()
    posts = [
        ({"n": 1}, binary(1)),
        ({"n": 1}, binary(1, type="response")),
        ({"n": 1}, binary(1, source="another pod")),
        ([envelope(2), envelope(3)], BATCH),
        ([{"n": 4}, {"n": 4}], {"Idempotency-Key": "a"}),
    ]
    for post in posts:
        assert monitor.post(*post).json["repeated"] == 0
    assert len(monitor.read()) == 7
    monitor = start(monitor.save())
    assert [monitor.post(*post).json["repeated"] for post in posts] == [1, 1, 1, 2, 2]
    answer = monitor.post([envelope(3), envelope(5), envelope(5)], BATCH)
    assert (answer.json, monitor.read()) == ({"accepted": 1, "repeated": 2, "rejected": 0}, [{"n": 5}])
    monitor.now += 86_401
    monitor.save()
    assert monitor.post(*posts[0]).json["accepted"] == 1


def test_an_identity_that_comes_back_with_other_content_is_not_dropped_in_silence(start):
    monitor = start()
    for headers in (binary(1), {"Idempotency-Key": "a"}):
        assert [monitor.post({"n": n}, headers).status_code for n in (1, 2)] == [200, 422]
        assert monitor.read() == [{"n": 1}, None]


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b"", {}, 400),
        (b"sex,status\nf,denied\n", {}, 400),
        (b'{\n"items": [\n{"n": 1}\n', {}, 400),
        (b'[{"n": 1},\n{"n": 2}', {}, 400),
        (b'{"n": "\xe9"}', {}, 400),
        (b"7", {}, 400),
        (nested(65), {}, 400),
        (b"[" * 100_000, {}, 400),
        (gzip.compress(nested(65)), {"Content-Encoding": "gzip"}, 400),
        (gzip.compress(b"{}")[:-4], {"Content-Encoding": "gzip"}, 400),
        (b"{}", {"Content-Encoding": "br"}, 415),
        (b'{"n": "%s"}' % (b"x" * 2**20), {}, 413),
        (b"{}\n" * 100_001, {}, 413),
        (b"{}" + b" " * messages.MAX_BODY, {}, 413),
        (gzip.compress(b"{}" + b" " * messages.MAX_BODY), {"Content-Encoding": "gzip"}, 413),
        (b"{}", {"Ce-Id": "1"}, 400),
        (envelope(1, data_base64="A"), STRUCTURED, 400),
        ([envelope(1)], STRUCTURED, 400),
        (envelope(1), BATCH, 400),
    ],
    ids=lambda value: "body" if isinstance(value, bytes) else None,
)
def test_a_refused_post_is_counted_as_one_malformed_record(start, body, headers, status):
    monitor = start()
    assert (monitor.post(body, headers).status_code, monitor.read()) == (status, [None])


def test_among_several_events_a_bad_one_costs_only_itself(start):
    monitor = start()
    answer = monitor.post(b"\n".join([nested(64), nested(65), b'{"n": 2}']))
    assert answer.json == {"accepted": 2, "repeated": 0, "rejected": 1}
    assert monitor.read()[1:] == [None, {"n": 2}]
    assert monitor.post([7, envelope(1, id=None), envelope(2)], BATCH).status_code == 200
    assert monitor.read() == [None, None, {"n": 2}]


def test_a_broken_first_line_costs_only_itself(start):
    monitor = start()
    assert monitor.post(b'{"n": 0, "cut\n{"n": 1}\n{"n": 2}').status_code == 200
    assert monitor.source.poll(()).values.to_pylist()[1:] == [b'{"n": 1}', b'{"n": 2}']


def test_components_that_share_a_source_and_an_id_are_no_retries(start):
    monitor = start()
    for n, component in enumerate(["transformer", "predictor"]):
        assert monitor.post({"n": n}, binary(1, component=component)).json["accepted"] == 1
    assert monitor.read() == [{"n": 0}, {"n": 1}]


def test_depth_is_that_of_the_parsed_document():
    rng = random.Random(0)

    def make(depth):
        text = "".join(rng.choices('[]{}"\\x', k=rng.randrange(6)))
        if not depth:
            return text
        items = [make(depth - 1), make(rng.randrange(depth) // 2)]
        return items if rng.random() < 0.5 else {text: items[0], f"{text}+": items[1]}

    for depth in [*range(12)] * 20:
        assert messages._depth(json.dumps(make(depth)).encode()) == depth


def test_a_full_spool_pushes_back_until_it_is_counted_and_says_so(start):
    monitor = start(spool_mib=0.001)
    answers = [monitor.post({"n": n, "pad": "x" * 600}) for n in range(3)]
    assert [answer.status_code for answer in answers] == [200, 200, 503]
    assert answers[2].headers["Retry-After"] == "1"
    assert len(monitor.read()) == 2
    assert monitor.post({"n": 2}).status_code == 503
    monitor.save()
    assert (monitor.post({"n": 2}).status_code, monitor.read()) == (200, [{"n": 2}])
    assert ["turned away" in gap for gap in monitor.source.gaps] == [True]


def test_a_full_disk_acknowledges_nothing_and_the_retry_counts(start):
    monitor = start()
    db = monitor.source._spool._db
    post = {"n": "x" * 100_000}, binary(1)
    db.execute("PRAGMA max_page_count = 1")
    assert (monitor.post(*post).status_code, monitor.read()) == (503, [])
    db.execute("PRAGMA max_page_count = 10000")
    assert (monitor.post(*post).json["accepted"], monitor.read()) == (1, [post[0]])


def test_a_run_to_the_end_counts_what_waits_and_takes_no_more(start):
    monitor = start()
    monitor.post({"n": 1})
    monitor = start(monitor.save(), follow=False)
    assert (monitor.post({"n": 2}).status_code, monitor.read()) == (503, [{"n": 1}])


def test_senders_that_wait_together_share_one_transaction_and_racing_retries_count_once(start):
    monitor = start()
    spool = monitor.source._spool
    with ThreadPoolExecutor(8) as pool:
        with spool._lock:
            answers = [pool.submit(monitor.post, {"n": n // 2}, binary(n // 2)) for n in range(8)]
            while len(spool._waiting) < 8:
                threading.Event().wait(0.01)
        assert sum(answer.result().json["accepted"] for answer in answers) == 4
    assert [len(batch.events) for batch in spool.read(0, spool.end)] == [4]


def test_no_file_holds_an_event_or_its_id_once_it_is_counted(start, tmp_path):
    def on_disk():
        return b"".join(path.read_bytes() for path in tmp_path.iterdir())

    monitor = start()
    for n in range(30):
        monitor.post({"n": "Annabel" * 40 * n}, binary(f"case-{n}"))
    assert b"Annabel" in on_disk()
    assert {path.stat().st_mode & 0o077 for path in tmp_path.iterdir()} == {0}
    monitor.read()
    monitor.post({"n": "Bertrand"})
    monitor.save()
    assert [text in on_disk() for text in (b"Annabel", b"case-", b"Bertrand")] == [False, False, True]


def test_a_restart_goes_on_from_the_saved_position_even_inside_a_post(start):
    monitor = start()
    monitor.post([{"n": n} for n in range(5)])
    monitor.read()
    monitor.source.commit({0: 3})
    assert start(({0: 3}, monitor.source.memo)).read() == [{"n": 3}, {"n": 4}]


@pytest.mark.parametrize("fault", ["the spool is gone", "the state is older", "the spool is older"])
def test_a_spool_and_a_state_that_do_not_belong_together_are_a_gap(start, tmp_path, fault):
    monitor = start()
    early = monitor.save()
    monitor.stop()
    empty = monitor.path.read_bytes()
    monitor = start(early)
    monitor.post({"n": 1}, binary(1))
    monitor.read()
    saved = monitor.save()
    monitor.stop()
    if fault == "the spool is gone":
        monitor.path.unlink()
    elif fault == "the spool is older":
        monitor.path.write_bytes(empty)
    else:
        saved = early
    with pytest.raises(RunError, match='on_gap = "skip"'):
        start(saved)
    monitor = start(saved, on_gap="skip")
    monitor.post({"n": 1}, binary(1))
    assert (monitor.read(), len(monitor.source.gaps)) == ([{"n": 1}], 1)


def test_a_new_state_takes_again_what_only_the_old_one_counted(start):
    monitor = start()
    monitor.post({"n": 1}, binary(1))
    monitor.read()
    monitor.save()
    monitor.post({"n": 2}, binary(2))
    monitor = start(keyed=True)
    assert [monitor.post({"n": n}, binary(n)).json["accepted"] for n in (1, 2)] == [1, 0]
    assert monitor.read() == [{"n": 2}, {"n": 1}]
    assert "Post them anew" in monitor.source.gaps[0]


def test_a_damaged_or_newer_spool_is_left_as_it_is(start, tmp_path):
    (tmp_path / "spool").write_bytes(b"not a database" * 100)
    with pytest.raises(RunError, match="damaged"):
        start()
    (tmp_path / "spool").unlink()
    db = sqlite3.connect(tmp_path / "spool")
    db.execute("PRAGMA user_version = 99")
    db.close()
    with pytest.raises(RunError, match="newer"):
        start()


def test_only_the_token_lets_a_sender_in(start, caplog):
    monitor = start(token=f"{TOKEN}\n")  # as from a file

    def basic(password):
        return f"Basic {base64.b64encode(f'kserve:{password}'.encode()).decode()}"

    for wrong in ("", "Bearer", f"Bearer {TOKEN}x", "Bearer é", TOKEN, basic("other"), "Basic ?"):
        assert monitor.post({"n": 0}, {"Authorization": wrong}).status_code == 401
    for right in (f"Bearer {TOKEN}", basic(TOKEN)):
        assert monitor.post({"n": 1}, {"Authorization": right}).status_code == 200
    assert monitor.read() == [{"n": 1}] * 2
    assert (caplog.text.count("refused with 401"), TOKEN in caplog.text + repr(monitor.source.options)) == (
        1,
        False,
    )


def test_a_web_page_cannot_post_to_loopback_without_a_token(start):
    monitor = start()
    assert (monitor.post({"n": 1}, {"Origin": "null"}).status_code, monitor.read()) == (403, [])


def test_beyond_loopback_every_table_needs_a_token(tmp_path):
    def config(listen, **labels):
        source, late = {"type": "http", "token": TOKEN}, {"type": "http"} | labels
        return load_config(config_file(tmp_path, source, {"id": "id"}, labels=late, http={"listen": listen}))

    for listen in ("127.0.0.1:1", "localhost:1", "[::1]:1"):
        check_tokens(config(listen))
    for listen in ("0.0.0.0:1", "[::]:1", "127.0.0.1.example:1"):
        check_tokens(config(listen, token=TOKEN))
        with pytest.raises(InputError, match=r"token under \[labels\]"):
            check_tokens(config(listen))
    with pytest.raises(InputError, match="at least 16"):
        check_tokens(config("0.0.0.0:1", token=""))
    with pytest.raises(InputError, match="token"):
        add_event_routes(
            create_app(), {"source": HttpSource(HttpSource.Options(), Wanted(), "m")}, "0.0.0.0:1"
        )


@pytest.mark.parametrize("enveloped", [False, True])
def test_check_reads_the_sample_and_leaves_no_trace(tmp_path, caplog, enveloped):
    events = [envelope(n, data=event) if enveloped else event for n, event in enumerate(loans(20))]
    lines(tmp_path / "sample", events)
    path = config_file(tmp_path, {"type": "http", "sample_file": "sample"})
    assert sum(check(load_config(path), 100).sources["source"].groups("sex").values()) == 20
    assert not check(load_config(config_file(tmp_path, {"type": "http"})), 100).sources["source"].tally
    assert "sample_file" in caplog.text
    assert {path.name for path in tmp_path.iterdir()} == {"sample", "loans.toml"}
