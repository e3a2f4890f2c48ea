"""A source gives the records that kafka-python's ordinary consumer does, on a real broker."""

import random
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest
from confluent_kafka import Producer
from kafka import KafkaProducer
from kafka.future import Future
from kafka.protocol.admin import AlterClientQuotasRequest
from kafka.protocol.metadata import MetadataRequest

from streamfair.base.compiling import Patience
from streamfair.events import Wanted
from streamfair_connectors.kafka import KafkaSource, clients, compression, walk
from streamfair_connectors.kafka.brokers import Brokers
from tests.support.followers import Follower, numbered, options, ordinary_records
from tests.support.servers import wait_for
from tests.support.streams import cells, config_file, loans, naive, run

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]


def ours(kafka, topic, positions=None):
    rows = []
    with closing(KafkaSource(options(kafka, topic), Wanted(["@key", "@headers.a"]), None)) as source:
        source.open(positions or {}, {}, follow=False)
        while any(source.unread().values()):
            if records := source.poll(()):
                numbers = (records.partitions.tolist(), records.offsets.tolist(), records.times.tolist())
                contents = (records.keys, records.values, records.headers)
                rows += zip(*numbers, *(column.to_pylist() for column in contents), strict=True)
    return sorted(rows, key=lambda row: row[:2])


def theirs(kafka, topic):
    return [
        (own.partition, own.offset, own.timestamp / 1000, own.key, own.value, own.headers)
        for own in ordinary_records(kafka, topic)
    ]


def send(producer, topic, rng, n):
    for _ in range(n):
        producer.produce(
            topic,
            rng.choice([None, b"", rng.randbytes(3), b"ab" * rng.randrange(400)]),
            b"key-%d" % rng.randrange(150),
            partition=rng.randrange(2),
            timestamp=rng.choice([1, 1_700_000_000_000 + rng.randrange(10**6)]),
            headers=[(rng.choice("aé"), rng.choice([None, b"", b"\xff"])) for _ in range(rng.randrange(3))],
        )
    producer.flush()


@pytest.mark.parametrize("config", [{}, {"message_timestamp_type": "LogAppendTime"}], ids=["own", "appended"])
def test_interleaved_transactions_in_every_codec_from_any_offset(kafka, config, monkeypatch):
    rng = random.Random(0)
    topic = kafka.topic(2, **config)
    settings = {"bootstrap.servers": kafka.bootstrap, "retry.backoff.ms": 10}
    producers = [
        Producer(settings | {"transactional.id": f"{topic}-{codec}", "compression.type": codec})
        for codec in CODECS
    ]
    for producer in producers:
        producer.init_transactions()
        producer.begin_transaction()
    for turn in range(30):
        producer = producers[turn % len(producers)] if turn < 10 else rng.choice(producers)
        send(producer, topic, rng, rng.choice([1, 60]))
        if rng.random() < 0.6:
            rng.choice([producer.commit_transaction, producer.abort_transaction])()
            producer.begin_transaction()
    for producer in producers:
        producer.commit_transaction()
    # This producer frames Snappy as Java does.
    with closing(KafkaProducer(bootstrap_servers=kafka.bootstrap, compression_type="snappy")) as producer:
        for value in numbered("x" * 50_000, 6):
            producer.send(topic, value)
    expected = wait_for(lambda: (rows := theirs(kafka, topic)) and b"x-5" in repr(rows).encode() and rows)
    assert len(expected) > 200 and ours(kafka, topic) == expected

    monkeypatch.setattr(clients, "BATCH", 20)
    monkeypatch.setattr(walk, "PATIENCE", Patience(0))
    for _ in range(5):
        starts = {p: rng.choice([row[1] for row in expected if row[0] == p]) + 1 for p in range(2)}
        assert ours(kafka, topic, starts) == [row for row in expected if row[1] >= starts[row[0]]]


def test_a_compacted_topic(kafka):
    rng = random.Random(1)
    topic = kafka.topic(2, cleanup_policy="compact", segment_ms=1, min_cleanable_dirty_ratio=0)
    for codec in CODECS:
        send(Producer({"bootstrap.servers": kafka.bootstrap, "compression.type": codec}), topic, rng, 400)
    kafka.produce(topic, [b"last"] * 2, [b"last"] * 2, partitions=[0, 1])
    # Once each key is left once in a partition, the cleaner is done.
    wait_for(lambda: len(rows := theirs(kafka, topic)) == len({(row[0], row[3]) for row in rows}))
    assert ours(kafka, topic) == theirs(kafka, topic)


def test_a_record_that_expands_too_far_is_rejected_and_the_stream_goes_on(
    kafka, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(compression, "MAX_EXPANDED", 500_000)
    events = list(loans(100))
    topic = kafka.topic()
    kafka.produce(topic, events[:50], compression_type="zstd")
    kafka.produce(topic, [b" " * 600_000], compression_type="zstd")
    kafka.produce(topic, events[50:])
    table = {"type": "kafka", "bootstrap_servers": kafka.bootstrap, "topic": topic}
    result = run(config_file(tmp_path, table)).to_dict()
    assert (cells(result), result["reasons"]) == (naive(events), {"malformed": 1})
    assert "offset 50" in caplog.text


def test_a_batch_that_expands_too_far_is_read_in_parts_from_any_offset(kafka, monkeypatch):
    monkeypatch.setattr(compression, "MAX_EXPANDED", 500_000)
    monkeypatch.setattr(clients, "BATCH", 100)
    topic = kafka.topic()
    one_batch = {"batch_size": 10**7, "message_max_bytes": 10**7, "linger_ms": 1_000}
    kafka.produce(topic, numbered("x" * 5_000, 800), compression_type="zstd", **one_batch)
    expected = theirs(kafka, topic)
    assert ours(kafka, topic) == expected
    assert ours(kafka, topic, {0: 700}) == expected[700:]


def test_a_source_starts_no_thread_and_a_slow_caller_costs_no_second_check(kafka):
    topic = kafka.topic()
    threads = set(threading.enumerate())
    with closing(Follower(options(kafka, topic), restarts=False)) as reader:
        kafka.produce(topic, [b"first"])
        reader.read(b"first")
        kafka.produce(topic, [b"second"])
        reader.source._refreshed_at = reader.source._lively_until = 0
        assert reader.poll() is None and reader.source.unread() == {0: 1}
        assert reader.poll() and reader.values == [b"first", b"second"]
        assert set(threading.enumerate()) <= threads


def test_a_quota_slows_a_source_and_is_no_outage(kafka, caplog):
    topic = kafka.topic()
    kafka.produce(topic, values := numbered("x" * 1_000, 2_600), batch_size=100_000)
    quota = AlterClientQuotasRequest(
        entries=[([("client-id", "slow")], [("consumer_byte_rate", 200_000.0, False)])], validate_only=False
    )
    with closing(Brokers(options(kafka, topic))) as brokers:
        assert not brokers.answer(brokers.start(brokers.send, quota), 10).entries[0].error_code
    settings = {"client.id": "slow", "fetch.max.bytes": 300_000, "max.in.flight.requests.per.connection": 1}
    with closing(Follower(options(kafka, topic, client_settings=settings), restarts=False)) as reader:
        reader.read(values[-1])
    assert reader.values == values
    assert "throttled" in caplog.text and "Waiting" not in caplog.text


def test_silence_is_timed_from_the_end_of_a_quotas_pause(kafka, monkeypatch):
    """The pause lasts five seconds, and no answer ever comes."""
    with closing(Brokers(options(kafka, kafka.topic()))) as brokers, monkeypatch.context() as patch:
        brokers.answer(brokers.start(brokers.send, MetadataRequest(topics=[]), 1), 10)
        connection = brokers._connections[1]
        clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)

        def pass_a_second(*_):
            clock.now += 1
            if clock.now > 5:
                connection.unpause("throttle")

        patch.setattr("streamfair_connectors.kafka.brokers.time", clock)
        patch.setattr(brokers, "wait_for_any", pass_a_second)
        connection.pause("throttle")
        with pytest.raises(clients.UnavailableError):
            brokers.answer(Future(), timeout=2)
    assert clock.now == 8
