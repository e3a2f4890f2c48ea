"""Each kind of feed through a real broker: from `init` to the counts of pandas, and under `kill -9`."""

import contextlib
import secrets
import subprocess
import time
from typing import NamedTuple

import pytest
import urllib3

from streamfair.config import load_config
from streamfair.errors import InputError
from streamfair.offline.check import check
from streamfair.offline.draft import draft_config
from streamfair.results.history import read_history
from tests.support import feeds
from tests.support.crashes import counters
from tests.support.servers import free_port, wait_for
from tests.support.streams import COMMAND, cells, config_file, run

FRAME = feeds.applications(900)
KINDS = ["rows", "kserve_v1", "kserve_v2", "seldon", "debezium", "registry", "descriptor"]


class Feed(NamedTuple):
    source: dict  # what `init` is told
    topics: dict  # the records of each
    truth: object


@pytest.fixture
def make_feed(kafka, request, tmp_path):
    def make(kind, frame=FRAME):
        name = f"seldon.{secrets.token_hex(4)}.model.loans" if kind == "seldon" else secrets.token_hex(4)
        topic = kafka.topic(3, f"{name}.outputs" if kind == "seldon" else name)
        source = {"type": "kafka", "bootstrap_servers": kafka.bootstrap, "topic": topic}
        if kind == "seldon":
            requests = {kafka.topic(3, f"{name}.inputs"): feeds.seldon(frame, is_request=True)}
            return Feed(source, requests | {topic: feeds.seldon(frame, is_request=False)}, frame)
        if kind == "debezium":
            return Feed(source, {topic: feeds.debezium(frame)}, feeds.appealed(frame))
        if kind == "registry":
            url = source["schema_registry"] = request.getfixturevalue("registry")
            schema = {"schema": feeds.LOANS, "schemaType": "PROTOBUF"}
            answer = urllib3.request(
                "POST", f"{url}/subjects/{topic}-value/versions", json=schema, timeout=60
            )
            records = feeds.protobuf(frame, b"\0" + answer.json()["id"].to_bytes(4) + feeds.SECOND_MESSAGE)
        elif kind == "descriptor":
            (tmp_path / "loans.desc").write_bytes(feeds.descriptor_set(feeds.LOANS))
            source |= {"protobuf_file": str(tmp_path / "loans.desc"), "protobuf_message": "bank.Loan"}
            records = feeds.protobuf(frame)
        else:
            records = feeds.rows(frame) if kind == "rows" else feeds.kserve(frame, getattr(feeds, kind))
        return Feed(source, {topic: records}, frame)

    return make


def produced(kafka, feed):
    for topic, records in feed.topics.items():
        feeds.produce(kafka, topic, records)
    return feed


def drafted(folder, source):
    """The draft of `init`, with one line edited."""
    draft = draft_config("loans", source)
    (folder / "loans.toml").write_text(
        draft.replace("favorable = [], unfavorable = []", "favorable = true", 1)
    )
    return folder / "loans.toml"


@pytest.mark.parametrize("kind", KINDS)
def test_one_edited_line_of_a_draft_gives_the_counts_of_pandas(kafka, make_feed, tmp_path, kind):
    feed = produced(kafka, make_feed(kind))
    path = drafted(tmp_path, feed.source)
    assert load_config(path).fields.score is None  # No feed has one, though some have parameters.
    checked = check(load_config(path), 5_000)
    checked.raise_on_mistakes()
    assert checked.verdict == "The config works."
    result = run(path).to_dict()
    assert cells(result) == feeds.oracle(feed.truth)
    assert (result["events"]["counted"], result["events"]["rejected"]) == (len(FRAME), 0)
    assert result.get("halves_waiting", 0) == 0


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("kserve_v2", 'format = "kserve"'),
        ("seldon", 'format = "seldon"'),
        ("registry", "Set schema_registry"),
        ("descriptor", "set protobuf_file"),
    ],
)
def test_check_names_the_key_that_a_feed_needs(kafka, make_feed, tmp_path, kind, cause):
    feed = produced(kafka, make_feed(kind, FRAME[:60]))
    source = {key: feed.source[key] for key in ("type", "bootstrap_servers", "topic")}
    with pytest.raises(InputError, match=cause):
        check(load_config(config_file(tmp_path, source)), 100).raise_on_mistakes()


@pytest.mark.parametrize("kind", ["rows", "kserve_v2", "seldon", "debezium", "registry"])
def test_kills_change_no_count_and_lower_no_counter(kafka, make_feed, tmp_path, kind, kills=1):
    """Each life is sent a part of the records while it runs, and is killed once it has saved some of them."""
    path = drafted(tmp_path, produced(kafka, sample := make_feed(kind)).source)
    feed = make_feed(kind)
    path.write_text(path.read_text().replace(sample.source["topic"], feed.source["topic"]))
    address = f"127.0.0.1:{free_port()}"
    highest = {}

    def scrape():
        now = counters(address)
        assert not [key for key, value in highest.items() if now.get(key, 0) < value]
        highest.update(now)
        return sum(now.values())

    def send(part):
        for topic, records in feed.topics.items():
            start, end = (len(records) * own // (2 * kills) for own in (part, part + 1))
            feeds.produce(kafka, topic, records[start:end])

    for life in range(kills):
        with subprocess.Popen(
            [*COMMAND, "run", path, "--listen", address], stderr=subprocess.DEVNULL
        ) as service:
            try:
                before = sum(highest.values())
                send(2 * life)
                wait_for(lambda before=before: service.poll() is not None or scrape() > before)
                assert service.poll() is None
                send(2 * life + 1)
                time.sleep(0.1 + 0.2 * life % 0.5)
                with contextlib.suppress(OSError):
                    scrape()
            finally:
                service.kill()
    result = run(path).to_dict()
    assert cells(result) == cells(read_history(load_config(path)).to_dict()) == feeds.oracle(feed.truth)
    assert (result["events"]["counted"], result["events"]["rejected"]) == (len(FRAME), 0)


def test_a_service_gives_up_on_halves_by_the_log_s_own_time(kafka, tmp_path):
    log = feeds.kserve(FRAME, binary_share=0)
    events = {(int(own.value["id"][5:]), own.value["type"].rpartition(".")[2]): own.value for own in log}
    last = FRAME.call.max()
    for lost in [(0, "response"), (1, "request"), (last, "response")]:
        del events[lost]
    order = sorted(events)
    times = [1_700_000_000_000 + 60_000 * call for call, _ in order]
    kafka.produce(topic := kafka.topic(), [events[key] for key in order], timestamps=times)
    source = {"type": "kafka", "bootstrap_servers": kafka.bootstrap, "topic": topic}
    result = run(drafted(tmp_path, source)).to_dict()
    sizes = FRAME.call.value_counts()
    assert result["reasons"] == {"no_response": sizes[0], "no_request": sizes[1]}
    assert result["halves_waiting"] == 1
    assert cells(result) == feeds.oracle(FRAME[~FRAME.call.isin([0, 1, last])])
