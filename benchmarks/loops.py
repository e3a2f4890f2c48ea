"""Hand-written peers of `streamfair run`: python -m benchmarks.loops NAME BROKER TOPIC N"""

import sys
from collections import defaultdict
from itertools import islice

PARTITIONS = 6


def kafka_python(servers, topic):
    from kafka import KafkaConsumer, TopicPartition

    consumer = KafkaConsumer(bootstrap_servers=servers, auto_offset_reset="earliest", max_poll_records=5_000)
    consumer.assign([TopicPartition(topic, partition) for partition in range(PARTITIONS)])
    while True:
        for records in consumer.poll(100).values():
            for record in records:
                yield record.value


def confluent(servers, topic):
    from confluent_kafka import Consumer, TopicPartition

    consumer = Consumer({"bootstrap.servers": servers, "group.id": "peer", "fetch.queue.backoff.ms": 5})
    consumer.assign([TopicPartition(topic, partition, 0) for partition in range(PARTITIONS)])
    while True:
        for message in consumer.consume(5_000, 0.1):
            yield message.value()


def bare(servers, topic, n):
    for _ in islice(kafka_python(servers, topic), n):
        pass


def rolling(servers, topic, n):
    import orjson
    from river import metrics, utils

    matrices = defaultdict(lambda: utils.Rolling(metrics.ConfusionMatrix, window_size=10_000))
    for value in islice(confluent(servers, topic), n):
        event = orjson.loads(value)
        matrices[event["applicant"]["sex"]].update(event["repaid"], event["outcome"]["status"] == "approved")


def learning(servers, topic, n):
    import orjson
    from river import tree

    model = tree.HoeffdingTreeClassifier(nominal_attributes=["job", "purpose", "region"])
    for value in islice(kafka_python(servers, topic), n):
        event = orjson.loads(value)
        model.predict_one(event["features"])
        model.learn_one(event["features"], event["repaid"])


if __name__ == "__main__":
    name, servers, topic, n = sys.argv[1:]
    globals()[name](servers, topic, int(n))
