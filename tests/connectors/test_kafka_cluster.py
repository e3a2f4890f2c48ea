"""Three brokers: leaders that change, a replica in the reader's rack, and an election that loses records."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from itertools import cycle

from kafka import KafkaAdminClient
from kafka.errors import KafkaConnectionError

from tests.support.followers import Follower, numbered, options, ordinary_records
from tests.support.servers import Broker, Kafka, wait_for

SETTINGS = {
    "broker_session_timeout_ms": 6_000,  # A broker that is silent for so long counts as dead.
    "broker_heartbeat_interval_ms": 300,
    "replica_selector_class": "org.apache.kafka.common.replica.RackAwareReplicaSelector",
    "unclean_leader_election_interval_ms": 500,
}


def is_out_of_sync(kafka, topic, node):
    """The client may put its question to the broker that was killed, which means "not yet"."""
    with (
        suppress(KafkaConnectionError),
        closing(KafkaAdminClient(bootstrap_servers=kafka.bootstrap)) as admin,
    ):
        (described,) = admin.describe_topics([topic])
        return all(node not in partition["isr_nodes"] for partition in described["partitions"])


def read_all(readers, n):
    for reader in readers:
        if reader.source is None:
            reader.open()
        wait_for(lambda own=reader: (own.poll(), len(own.values) >= n)[1], what=f"{reader} to read {n}")
        if reader.restarts:
            reader.close()


def test_leaders_change_and_one_loses_its_tail():
    with ExitStack() as stack:
        first = stack.enter_context(Kafka(broker_rack="a", **SETTINGS))
        second, third = (
            Broker(first, 2, broker_rack="b", **SETTINGS),
            Broker(first, 3, broker_rack="c", **SETTINGS),
        )
        with ThreadPoolExecutor() as pool:
            list(pool.map(stack.enter_context, [second, third]))
        topic = first.topic(3, replicas=[[1, 2, 3], [2, 3, 1], [3, 1, 2]])
        fragile = first.topic(1, replicas=[[3, 2]], unclean_leader_election_enable="true")
        readers = [
            Follower(options(second, topic), restarts=False),  # It knows only a broker that will go away.
            Follower(options(first, topic), restarts=True),
            Follower(options(first, topic, client_settings={"client.rack": "c"}), restarts=False),
        ]
        loser = Follower(options(first, fragile, on_gap="skip"), restarts=False)
        for reader in [*readers, loser]:
            stack.callback(reader.close)
        sent = []

        def send(name):
            sent.extend(values := numbered(name, 300))
            first.produce(topic, values, partitions=cycle(range(3)), enable_idempotence=True)
            read_all(readers, len(sent))

        send("all")
        first.produce(fragile, kept := numbered("kept", 70))
        wait_for(lambda: send(f"near-{len(sent)}") or readers[2].source._topic.reader.fetcher._replicas)
        assert {replica.node for replica in readers[2].source._topic.reader.fetcher._replicas.values()} == {3}

        second.stop()
        send("without the second")
        first.produce(fragile, lost := numbered("lost", 30))
        read_all([loser], 100)

        third.kill()
        second.start()
        wait_for(lambda: is_out_of_sync(first, topic, 3))
        send("without the third")
        first.produce(fragile, new := numbered("new", 50))
        read_all([loser], 150)

        expected = sorted(record.value for record in ordinary_records(first, topic))
        assert expected == sorted(sent)
        for reader in readers:
            assert (sorted(reader.values), reader.gaps) == (expected, []), reader
        assert loser.values == kept + lost + new
        assert ["cut short" in gap for gap in loser.gaps] == [True]
