"""Kafka as a source and a sink, on kafka-python."""

from streamfair_connectors.kafka.sink import KafkaSink
from streamfair_connectors.kafka.source import KafkaSource
from streamfair_connectors.kafka.topic import Topic

__all__ = ["KafkaSink", "KafkaSource", "Topic"]
