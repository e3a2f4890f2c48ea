"""The hand-written peer of `streamfair run`: python -m benchmarks.loops BROKER TOPIC N"""

import sys
from collections import defaultdict

PARTITIONS = 6


def monitor(servers, topic, n):
    import orjson
    from confluent_kafka import Consumer, TopicPartition
    from river import metrics, utils

    consumer = Consumer({"bootstrap.servers": servers, "group.id": "peer", "fetch.queue.backoff.ms": 5})
    consumer.assign([TopicPartition(topic, partition, 0) for partition in range(PARTITIONS)])
    matrices = defaultdict(lambda: utils.Rolling(metrics.ConfusionMatrix, window_size=10_000))
    while n > 0:
        messages = consumer.consume(min(n, 5_000), 0.1)
        n -= len(messages)
        for message in messages:
            event = orjson.loads(message.value())
            is_approved = event["outcome"]["status"] == "approved"
            matrices[event["applicant"]["sex"]].update(event["repaid"], is_approved)


if __name__ == "__main__":
    servers, topic, n = sys.argv[1:]
    monitor(servers, topic, int(n))
