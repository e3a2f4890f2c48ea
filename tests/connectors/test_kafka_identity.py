"""A topic that is replaced or cut short is noticed, while running and after a restart."""

import itertools
import os
import select
import shutil
import socket
import socketserver
import threading
from contextlib import ExitStack, closing, contextmanager, suppress

import numpy as np
import pytest
from confluent_kafka import Producer

from streamfair.errors import RunError
from streamfair.events import Records, Wanted
from streamfair_connectors.kafka import KafkaSource, Topic, clients
from streamfair_connectors.kafka.bookmarks import Bookmark, LogProbe, last_bookmarks
from streamfair_connectors.kafka.clients import Batch, Identity, Status
from tests.support.followers import Follower, numbered, options
from tests.support.servers import Kafka, wait_for
from tests.support.streams import cells, config_file, loans, naive, run


@pytest.fixture
def followers(kafka):
    """Makes a follower of a topic for each policy, with and without restarts."""
    with ExitStack() as stack:

        def make(topic, policies=("stop", "skip"), address=None):
            kinds = itertools.product(policies, [False, True])
            return [
                stack.enter_context(
                    closing(Follower(options(kafka, topic, address, on_gap=policy), restarts))
                )
                for policy, restarts in kinds
            ]

        yield make


def feed(kafka, topic, values, readers):
    kafka.produce(topic, values, partitions=itertools.repeat(0))
    for reader in readers:
        reader.read(values[-1])


def check_noticed(readers, old, new, cause):
    for reader in readers:
        if reader.options.on_gap == "stop":
            assert reader.values == old, reader
            assert cause in reader.error and "on_gap" in reader.error
        else:
            assert reader.values == old + new, reader
            assert [cause in gap for gap in reader.gaps] == [True], reader


@pytest.mark.parametrize(("partitions", "n"), [(3, 250), (1, 20)])
def test_a_topic_created_again(kafka, followers, monkeypatch, partitions, n):
    # As if the topic were replaced and filled between two routine looks at it.
    monkeypatch.setattr("streamfair_connectors.kafka.source._BUSY_REFRESH", 3_600)
    monkeypatch.setattr("streamfair_connectors.kafka.source._LIVELY", 3_600)
    topic = kafka.topic(2)
    readers = followers(topic)
    feed(kafka, topic, numbered("old", 100), readers)
    kafka.delete_topic(topic)
    kafka.topic(partitions, name=topic)
    feed(kafka, topic, numbered("new", n), readers)
    check_noticed(readers, numbered("old", 100), numbered("new", n), "deleted and created again")


def test_logs_that_lose_their_tails_and_grow_again(kafka, followers, tmp_path):
    """One test, since each loss takes a restart of the broker."""
    kept, lost, new = numbered("kept", 70), numbered("lost", 30), numbered("new", 250)
    longer, shorter, whole, restored = (kafka.topic() for _ in range(4))
    readers = {topic: followers(topic, ["skip"]) for topic in (longer, shorter, whole)}
    sizes = {}
    for topic in readers:
        kafka.produce(topic, kept)
        (segment,) = (kafka.data / f"{topic}-0").glob("*.log")
        sizes[segment] = segment.stat().st_size
        feed(kafka, topic, lost, readers[topic])
    # As under Spark, these are told how far reading has got, and see no record.
    unseen = {topic: Topic(options(kafka, topic, on_gap="skip"), None) for topic in readers}
    for topic in unseen.values():
        with closing(topic):
            topic.open({}, {}, follow=True)
            topic.advance({0: 100})
            topic.refresh()

    kafka.stop()
    for segment, size in list(sizes.items())[:2]:
        os.truncate(segment, size)
        for index in segment.parent.glob("*index"):
            index.unlink()
    backup = shutil.copytree(kafka.data, tmp_path / "backup", ignore=shutil.ignore_patterns("*index"))
    kafka.start()

    for topic, values in [(longer, new), (shorter, new[:10]), (whole, new)]:
        feed(kafka, topic, values, readers[topic])
    check_noticed(readers[longer], kept + lost, new, "cut short")
    check_noticed(readers[shorter], kept + lost, new[:10], "cut short")
    for reader in readers[whole]:
        assert (reader.values, reader.gaps, reader.error) == (kept + lost + new, [], None), reader
    for name, before in unseen.items():
        with closing(Topic(before.options, None)) as topic:
            topic.open(before.positions, before.memo, follow=True)
            assert (topic.positions, topic.rewound) == (
                ({0: 100}, False) if name == whole else ({0: 70}, True)
            )

    # A cluster that is restored whole has the same ids, and goes through the same leader epochs again.
    for reader in itertools.chain(*readers.values()):
        reader.close()
    readers = followers(restored, ["skip"])
    feed(kafka, restored, lost, readers)
    kafka.stop()
    shutil.rmtree(kafka.data)
    shutil.move(backup, kafka.data)
    kafka.start()
    feed(kafka, restored, new, readers)
    check_noticed(readers, lost, new, "cut short")


@contextmanager
def front_door(backend):
    """An address that passes each connection on to `backend()`, as a load balancer or a name in DNS does."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            host, port = backend().split(":")
            with suppress(OSError), socket.create_connection((host, int(port))) as broker:
                other = {self.request: broker, broker: self.request}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                    other[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def test_other_brokers_behind_the_same_address(kafka, followers):
    topic = kafka.topic()
    with front_door(lambda: cluster.bootstrap) as address:
        readers = followers(topic, address=address)
        with Kafka() as cluster:
            feed(cluster, cluster.topic(name=topic), numbered("old", 100), readers)
        cluster = kafka
        feed(cluster, topic, numbered("new", 250), readers)
    check_noticed(readers, numbered("old", 100), numbered("new", 250), "not the cluster")


def test_a_state_with_no_memo_resumes(kafka):
    topic = kafka.topic()
    values = numbered("value", 90)
    reader = Follower(options(kafka, topic), restarts=True)
    kafka.produce(topic, values[:30])
    reader.saved = ({0: 20}, {})
    feed(kafka, topic, values[30:], [reader])
    assert reader.saved[1]["topic_id"] and reader.saved[1]["cluster_id"]
    assert (reader.values, reader.gaps, reader.error) == (values[20:], [], None)


def test_transactions_leave_holes_that_are_no_loss(kafka):
    topic = kafka.topic()
    producer = Producer({"bootstrap.servers": kafka.bootstrap, "transactional.id": topic})
    producer.init_transactions()
    for value, finish in [(b"kept", producer.commit_transaction), (b"aborted", producer.abort_transaction)]:
        producer.begin_transaction()
        producer.produce(topic, value)
        producer.flush()
        finish()
    reader = Follower(options(kafka, topic), restarts=False)
    with closing(reader):
        reader.read(b"kept")
        wait_for(lambda: reader.poll() or reader.saved[0] == {0: 4})
    with closing(reader):
        feed(kafka, topic, [b"next"], [reader])
    assert (reader.values, reader.error) == ([b"kept", b"next"], None)


def test_a_table_by_key_is_read_again_and_never_stops(kafka, caplog):
    topic = kafka.topic()
    reader = Follower(options(kafka, topic), restarts=True, wanted=Wanted(keyed=True))
    feed(kafka, topic, numbered("old", 5), [reader])
    kafka.delete_topic(topic)
    kafka.topic(name=topic)
    feed(kafka, topic, numbered("new", 9), [reader])
    assert (reader.values, reader.gaps) == (numbered("old", 5) + numbered("new", 9), [])
    assert "created again" in caplog.text


def test_a_run_to_the_end_of_a_deleted_topic_stops(kafka, monkeypatch):
    topic = kafka.topic()
    with closing(KafkaSource(options(kafka, topic), Wanted(), None)) as source:
        source.open({}, {}, follow=False)
        kafka.delete_topic(topic)
        monkeypatch.setattr(clients, "CONNECT_SECONDS", 0)
        with pytest.raises(RunError, match="went away"):
            wait_for(lambda: source.poll(()))


def test_a_monitor_counts_both_topics_once_it_may_skip(kafka, tmp_path):
    events = list(loans(350))
    topic = kafka.topic()
    table = {"type": "kafka", "bootstrap_servers": kafka.bootstrap, "topic": topic}
    kafka.produce(topic, events[:100])
    run(path := config_file(tmp_path, table))
    kafka.delete_topic(topic)
    kafka.topic(name=topic)
    kafka.produce(topic, events[100:])
    with pytest.raises(RunError, match="created again"):
        run(path)
    config_file(tmp_path, table | {"on_gap": "skip"})
    assert cells(run(path).to_dict()) == naive(events)
    config_file(tmp_path, table)
    assert cells(run(path).to_dict()) == naive(events)


class ListFetcher:
    """One partition, as a dict from offsets to the epochs of their records."""

    def __init__(self, epochs, end):
        self.epochs = epochs
        self.end = end

    def assign(self, positions):
        self.position = positions.get(0)

    def drop(self, partitions):
        self.position = None

    def read(self, timeout, limit, parts):
        offset = min((offset for offset in self.epochs if offset >= self.position), default=None)
        if offset is None:
            return Batch(passed={0: self.end})
        records = Records(np.array([0]), np.array([offset]), [b"{}"], np.array([1.0]))
        return Batch(records, np.array([self.epochs[offset]]))


@pytest.mark.parametrize("seed", range(3))
def test_the_probe_finds_the_first_unread_record_in_logs_with_holes(seed):
    rng = np.random.default_rng(seed)
    for _ in range(200):
        length = int(rng.integers(1, 60))
        reader = ListFetcher(dict(enumerate(np.sort(rng.integers(3, size=length)).tolist())), length)
        reader.assign({0: length - 1})
        mark = last_bookmarks(reader.read(0, 1, None))[0]
        position = length + int(rng.integers(3))  # past some transactions' markers
        if rng.random() < 0.5:
            mark = Bookmark(position - 1, epoch=2)
        cut = min(position, int(rng.integers(2 * position)))
        end = cut + int(rng.integers(60))
        epochs = {offset: epoch for offset, epoch in reader.epochs.items() if offset < cut}
        epochs |= dict.fromkeys(range(cut, end), 3)
        density = rng.random() + 0.3
        epochs = {offset: epoch for offset, epoch in epochs.items() if rng.random() < density}
        status = Status(Identity("cluster", "topic"), {0: 3}, {0: end})
        first_unread = min((offset for offset in epochs if offset >= cut), default=end)
        found = LogProbe(ListFetcher(epochs, end), status, {0: 0}).rewrites({0: mark}, {0: position})
        assert found == ({0: first_unread} if first_unread < position else {})
