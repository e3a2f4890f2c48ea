"""Read a topic as the engine does, and keep all that came."""

from contextlib import closing

from kafka import KafkaConsumer, TopicPartition

from streamfair.errors import RunError
from streamfair.events import Wanted
from streamfair_connectors.kafka import KafkaSource
from tests.support.servers import wait_for


def numbered(name, n):
    return [f"{name}-{i}".encode() for i in range(n)]


def options(kafka, topic, address=None, **more):
    return KafkaSource.Options(bootstrap_servers=address or kafka.bootstrap, topic=topic, **more)


def ordinary_records(kafka, topic):
    """All committed records, as kafka-python's own consumer reads them."""
    consumer = KafkaConsumer(
        bootstrap_servers=kafka.bootstrap, isolation_level="read_committed", auto_offset_reset="earliest"
    )
    with closing(consumer):
        consumer.assign([TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)])
        ends = consumer.end_offsets(consumer.assignment())
        records = []
        while any(consumer.position(partition) < end for partition, end in ends.items()):
            records += [record for own in consumer.poll(100).values() for record in own]
    return sorted(records, key=lambda record: (record.partition, record.offset))


class Follower:
    """Reads as the engine does. With `restarts`, each `read` is a new run from what the last one saved."""

    def __init__(self, options, restarts, wanted=None):
        self.options = options
        self.restarts = restarts
        self.wanted = wanted or Wanted()
        self.source = None
        self.saved = ({}, {})
        self.values = []
        self.gaps = []
        self.error = None

    def __repr__(self):
        return f"{self.options.on_gap}, restarts={self.restarts}: {self.error}"

    def open(self):
        self.source = KafkaSource(self.options, self.wanted, None)
        self.source.open(*self.saved, follow=True)

    def read(self, last):
        """Read up to the value `last`, or to an error."""
        try:
            if self.source is None:
                self.open()
            wait_for(lambda: self.poll() and self.values[-1] == last, what=f"{self} to read {last}")
        except RunError as error:
            self.error = str(error)
        if self.restarts or self.error:
            self.close()

    def poll(self):
        records = self.source.poll(())
        self.values += records.values.to_pylist() if records else []
        self.gaps += self.source.gaps
        self.source.gaps.clear()
        self.saved = (self.source.positions, self.source.memo)
        return records

    def close(self):
        if self.source is not None:
            self.source.close()
            self.source = None
