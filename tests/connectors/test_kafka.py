"""Sources and sinks, against the real broker."""

import json
import threading
import time
from contextlib import closing, contextmanager

import confluent_kafka
import pytest
from kafka import KafkaProducer

from streamfair.config import load_config
from streamfair.engine import Service
from streamfair.errors import InputError, RunError
from streamfair.events import Wanted
from streamfair.results.history import read_history
from streamfair_connectors.kafka import KafkaSink, KafkaSource, clients
from tests.support.servers import PATIENCE, free_port, wait_for
from tests.support.streams import cells, config_file, loans, messy, naive, run, streamfair

EVENTS = list(loans(400))


@pytest.fixture
def topic(kafka):
    """Makes a topic, and gives the config's table for it."""

    def make(events=(), partitions=1, **extras):
        name = kafka.topic(partitions)
        kafka.produce(name, events, **extras)
        return {"type": "kafka", "bootstrap_servers": kafka.bootstrap, "topic": name}

    return make


@contextmanager
def following(path):
    with Service.open(load_config(path)) as service:
        thread = threading.Thread(target=service.run, args=[stop := threading.Event()])
        thread.start()
        try:
            yield service
        finally:
            stop.set()
            thread.join()


def consumer(table, group="test"):
    return confluent_kafka.Consumer({"bootstrap.servers": table["bootstrap_servers"], "group.id": group})


def committed(table, group):
    reader = consumer(table, group)
    (position,) = reader.committed([confluent_kafka.TopicPartition(table["topic"], 0)], PATIENCE)
    reader.close()
    return position.offset


def contents(table, n):
    reader = consumer(table)
    reader.assign([confluent_kafka.TopicPartition(table["topic"], 0, 0)])
    messages = reader.consume(n, PATIENCE)
    reader.close()
    return messages


def test_all_codecs_tombstones_keys_headers_and_a_filter(kafka, topic, tmp_path):
    table = topic([None, b"{oops"], partitions=3)
    for i, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        events = EVENTS[i::4]
        headers = [[("sex", e["applicant"]["sex"]), ("kind", kind)] for kind in ("in", "out") for e in events]
        kafka.produce(
            table["topic"], events * 2, [e["id"] for e in events] * 2, headers, compression_type=codec
        )
    fields = {"id": "@key", "where": {"@headers.kind": "out"}}
    result = run(config_file(tmp_path, table, fields, groups={"sex": {"path": "@headers.sex"}})).to_dict()
    assert cells(result) == naive(EVENTS)
    assert result["reasons"] == {"tombstone": 1, "filtered": 400, "malformed": 1}


def test_only_committed_records_count(kafka, topic, tmp_path):
    table = topic()
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": kafka.bootstrap, "transactional.id": table["topic"]}
    )
    producer.init_transactions()
    for i, end in enumerate(
        [producer.abort_transaction, producer.commit_transaction, producer.abort_transaction, None]
    ):
        producer.begin_transaction()
        for event in EVENTS[i::4]:
            producer.produce(table["topic"], json.dumps(event))
        producer.flush()
        end and end()
    assert cells(run(config_file(tmp_path, table)).to_dict()) == naive(EVENTS[1::4])
    producer.abort_transaction()


def test_a_start_at_the_latest_offset_or_a_time(kafka, topic, tmp_path):
    table = topic(EVENTS[:300], 2, timestamps=[event["at"] * 1000 for event in EVENTS])
    latest = config_file(tmp_path, table | {"start": "latest"}, name="latest")
    assert run(latest).events["read"] == 0
    kafka.produce(table["topic"], EVENTS[300:], timestamps=[event["at"] * 1000 for event in EVENTS[300:]])
    assert cells(run(latest).to_dict()) == naive(EVENTS[300:])
    moment = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(EVENTS[100]["at"]))
    view = run(config_file(tmp_path, table | {"start": moment}, {"time": None}))
    assert (cells(view.to_dict()), view.last_event_time) == (naive(EVENTS[100:]), EVENTS[-1]["at"])


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_sasl_over_tls_with_a_secret_from_the_environment(kafka, topic, tmp_path, monkeypatch, mechanism):
    monkeypatch.setenv("SECRET", kafka.password)
    login = {"sasl_mechanism": mechanism, "sasl_username": kafka.username, "sasl_password": "${SECRET}"}
    table = topic(EVENTS) | login | {"bootstrap_servers": kafka.secure_bootstrap, "ssl_cafile": kafka.ca_file}
    assert cells(run(config_file(tmp_path, table)).to_dict()) == naive(EVENTS)
    assert kafka.password.encode() not in (tmp_path / "loans.state").read_bytes()


def test_what_cannot_be_reached_or_trusted_is_named(kafka, topic, tmp_path, monkeypatch):
    monkeypatch.setattr(clients, "CONNECT_SECONDS", 1)
    table = topic()
    secure = {"bootstrap_servers": kafka.secure_bootstrap, "sasl_username": kafka.username}
    for change in [
        {"bootstrap_servers": f"127.0.0.1:{free_port()}"},
        secure | {"ssl_cafile": kafka.ca_file, "sasl_password": "wrong-secret"},
        secure | {"sasl_password": kafka.password},  # a certificate that no known authority signed
    ]:
        with pytest.raises(RunError, match="Cannot reach Kafka") as error:
            run(config_file(tmp_path, table | change))
        assert "wrong-secret" not in str(error.value) and kafka.password not in str(error.value)
    monkeypatch.undo()
    with pytest.raises(InputError, match="no topic 'misspelt'"):
        run(config_file(tmp_path, table | {"topic": "misspelt"}))


def test_offsets_that_left_the_log_stop_the_run_or_are_recorded(kafka, topic, tmp_path):
    table = topic(EVENTS[:100])
    run(path := config_file(tmp_path, table))
    kafka.produce(table["topic"], EVENTS[100:])
    kafka.delete_records(table["topic"], 0, before=250)
    with pytest.raises(RunError, match=r"offset 100.*250 to 400.*on_gap"):
        run(path)
    config_file(tmp_path, table | {"on_gap": "skip"})
    assert cells(run(path).to_dict()) == naive(EVENTS[:100] + EVENTS[250:])
    assert ["offset 100" in gap["text"] for gap in read_history(load_config(path)).gaps] == [True]


def test_late_labels_across_partitions_that_get_paused(topic, tmp_path, monkeypatch):
    monkeypatch.setattr(clients, "BATCH", 300)
    monkeypatch.setattr("streamfair.engine.ordering._MAX_HELD", 100)
    decisions, labels = messy(3_000)
    first, second = (
        topic(events, n, keys=[e["id"] for e in events], timestamps=[e["at"] * 1000 for e in events])
        for events, n in [(decisions, 3), (labels, 2)]
    )
    result = run(config_file(tmp_path, first, {"id": "id"}, labels=second)).to_dict()
    assert cells(result) == naive(decisions, labels)
    assert (result["events"]["read"], result["labels"]["read"]) == (len(decisions), len(labels))


def test_people_come_from_a_compacted_topic_and_tombstones_delete(topic, tmp_path):
    people = topic([{"sex": "F"}, {"sex": "F"}, {"sex": "M"}, None], keys=["person-0", "person-1"] * 2) | {
        "id": "@key"
    }
    groups = {"sex": {"path": "sex", "source": "people"}}
    result = run(
        config_file(tmp_path, topic(EVENTS[:4]), {"person": "applicant.person"}, people=people, groups=groups)
    ).to_dict()
    sex = result["attributes"]["sex"]
    assert ({name: group["n"] for name, group in sex["groups"].items()}, sex["unknown"]) == ({"M": 2}, 2)


def test_dead_letters_and_the_learners_decisions_go_out(topic, tmp_path):
    bad = [b"{oops", json.dumps(EVENTS[0] | {"outcome": {"status": "refer"}}).encode()]
    sinks = {"dead_letters": topic(), "output": topic()}
    learner = {"group": "sex", "features": ["applicant.income"]}
    result = run(config_file(tmp_path, topic(bad + EVENTS), {"id": "id"}, learner=learner, **sinks)).to_dict()
    letters = [
        (m.value(), dict(m.headers())["streamfair.reason"]) for m in contents(sinks["dead_letters"], 2)
    ]
    assert letters == list(zip(bad, [b"malformed", b"unknown_decision"], strict=True))
    sent = {m.key().decode(): json.loads(m.value())["favorable"] for m in contents(sinks["output"], 400)}
    shadowed = [e | {"outcome": {"status": "approved" if sent[e["id"]] else "denied"}} for e in EVENTS]
    assert cells(result["models"]["fair-boosting"]) == naive(shadowed)


def test_added_partitions_are_read_and_offsets_are_committed_for_dashboards(kafka, topic, tmp_path):
    table = topic(EVENTS[:100])
    with following(config_file(tmp_path, table)) as service:
        wait_for(lambda: committed(table, "streamfair-loans") == 100)
        kafka.add_partitions(table["topic"], 2)
        kafka.produce(table["topic"], EVENTS[100:], partitions=[0, 1] * 150)
        wait_for(lambda: service.snapshot.events["read"] >= 400)
    assert cells(service.snapshot.to_dict()) == naive(EVENTS)


def test_init_and_check_leave_no_trace(topic, tmp_path):
    table, path = topic([*EVENTS, b"{oops"]), tmp_path / "loans.toml"
    arguments = ["--bootstrap-servers", table["bootstrap_servers"], "--topic", table["topic"]]
    draft = streamfair("init", *arguments).stdout
    for favorable, unfavorable in [('"approved"', '"denied"'), ("true", "false")]:
        draft = draft.replace(
            "favorable = [], unfavorable = []", f"favorable = [{favorable}], unfavorable = [{unfavorable}]", 1
        )
    path.write_text(draft)
    report = json.loads(streamfair("check", path, "--json", check=True).stdout)["source"]
    assert report["groups"]["sex"]["female"] == naive(EVENTS)["female", "n"]
    assert [(row["reason"], row["offset"]) for row in report["rejected"]] == [("malformed", 400)]
    assert list(tmp_path.iterdir()) == [path] and committed(table, f"streamfair-{load_config(path).name}") < 0
    assert cells(run(path).to_dict()) == naive(EVENTS)


def test_addresses_as_consoles_print_them(kafka, topic, tmp_path):
    table = topic(EVENTS) | {"bootstrap_servers": f" PLAINTEXT://{kafka.bootstrap}, {kafka.bootstrap},"}
    assert cells(run(config_file(tmp_path, table)).to_dict()) == naive(EVENTS)


def options_of(connector, table):
    return connector.Options(**{key: value for key, value in table.items() if key != "type"})


def test_keys_and_headers_come_only_when_wanted(topic):
    options = options_of(KafkaSource, topic([b"{}"], keys=[b"key"], headers=[[("kind", None)]]))
    for wanted, expected in [
        (Wanted(["id"]), (False, False)),
        (Wanted(["@key.id"]), (True, False)),
        (Wanted(["id"], forwarded=True), (True, False)),
        (Wanted(["@headers.kind"]), (False, True)),
    ]:
        with closing(KafkaSource(options, wanted, None)) as source:
            source.open({}, {}, follow=False)
            records = wait_for(lambda: source.poll(()))
        assert (records.keys is not None, records.headers is not None) == expected


def test_a_header_whose_name_is_not_text_costs_nothing(kafka, topic, tmp_path):
    class Latin1(str):
        def encode(self, *_):
            return super().encode("latin-1")

    table = topic()
    with closing(KafkaProducer(bootstrap_servers=kafka.bootstrap)) as producer:
        for i, event in enumerate(EVENTS):
            headers = [("sex", event["applicant"]["sex"].encode())]
            if i in (7, 8):
                headers.insert(i - 7, (Latin1("caf\xe9"), b""))
            producer.send(table["topic"], json.dumps(event).encode(), headers=headers)
    path = config_file(tmp_path, table, groups={"sex": {"path": "@headers.sex"}})
    assert cells(run(path).to_dict()) == naive(EVENTS)


@pytest.mark.parametrize("config", [{"max_message_bytes": 60_000}, {"cleanup_policy": "compact"}], ids=str)
def test_a_sink_makes_records_fit_its_topic(kafka, topic, config):
    table = topic() | {"topic": kafka.topic(**config)}
    sent = [(None, b"x" * 200)] * 1_500 + [(b"large", b"y" * 300_000), (b"k" * 2_000_000, b"z" * 2_000_000)]
    sent += [(b"small", b"after")]
    with closing(KafkaSink(options_of(KafkaSink, table))) as sink:
        for number, (key, value) in enumerate(sent):
            sink.send(key, value, [("number", b"%d" % number)])
        sink.flush()
    messages = contents(table, len(sent))
    assert sorted(int(dict(m.headers())["number"]) for m in messages) == list(range(len(sent)))
    for message in messages:
        headers = dict(message.headers())
        key, value = sent[int(headers["number"])]
        if "streamfair.cut_from" in headers:
            assert int(headers["streamfair.cut_from"]) == len(key) + len(value) > 60_000
            assert value.startswith(message.value()) and key.startswith(message.key())
            assert len(message.value()) > 25_000
        else:
            assert message.value() == value and key in (None, message.key())


def test_a_sink_whose_topic_takes_nothing_says_so(kafka, topic):
    table = topic() | {"topic": kafka.topic(max_message_bytes=20)}
    with closing(KafkaSink(options_of(KafkaSink, table))) as sink:
        sink.send(None, b"x" * 500, ())
        with pytest.raises(RunError, match=r"max\.message\.bytes"):
            sink.flush()


@pytest.mark.parametrize("name", ["source", "dead_letters"])
def test_the_removed_key_for_a_client_gets_its_upgrade_step(name, tmp_path):
    table = {"type": "kafka", "bootstrap_servers": f"127.0.0.1:{free_port()}", "topic": "decisions"}
    tables = {"source": table, name: table | {"client": "confluent", "topic": "other"}}
    with pytest.raises(InputError, match=f"'{name}.client', which was removed.*Delete the key"):
        run(config_file(tmp_path, **tables))
