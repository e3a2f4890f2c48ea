"""A config's topics as one Spark stream, and the driver's place in them."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql

from streamfair.config import Config
from streamfair.engine.connectors import connector_options
from streamfair.errors import RunError
from streamfair.events import EventMapper, Records, Wanted
from streamfair.state import State
from streamfair_connectors.kafka import Topic
from streamfair_connectors.kafka.clients import UnavailableError
from streamfair_connectors.kafka.options import Connection
from streamfair_connectors.registry import Codec
from streamfair_connectors.spark.internals import OffsetLog
from streamfair_connectors.spark.ordering import Partition

_BATCH_RECORDS = "1000000"  # of one topic, unless `spark.streamfair.batchRecords` is set
_SECRET_KEYS = (
    *("sasl_password", "ssl_password"),
    *("schema_registry_password", "schema_registry_token", "schema_registry_key_password"),
)


class Topics:
    """Spark's own client reads the records. These say where to start, what is lost and what is left."""

    def __init__(self, config: Config, mappers: Mapping[str, EventMapper]) -> None:
        self.by_source = {
            name: Topic(connector_options("sources", table, name), f"streamfair-{config.name}")
            for name, table in config.sources.items()
        }
        self._wanted = {name: mapper.wanted for name, mapper in mappers.items()}
        self.read = ReadTopics(
            {name: topic.options.codec(self._wanted[name]) for name, topic in self.by_source.items()}
        )

    def open(self, saved: State, follow: bool, stack: ExitStack) -> None:
        for name, topic in self.by_source.items():
            own = saved.get(name, {})
            stack.enter_context(closing(topic))
            topic.open(own.get("positions", {}), own.get("memo", {}), follow)
            _refuse_rewound(topic)

    @property
    def secrets(self) -> list[str]:
        """The passwords that Spark is given, and that its errors could quote."""
        options = [topic.options for topic in self.by_source.values()]
        return [secret for own in options for key in _SECRET_KEYS if (secret := getattr(own, key))]

    def stream(self, spark: SparkSession) -> DataFrame:
        streams = [_stream(spark, name, topic, self._wanted[name]) for name, topic in self.by_source.items()]
        records = reduce(lambda one, other: one.unionByName(other, allowMissingColumns=True), streams)
        if "headers" not in records.columns:
            return records
        # Spark 4.3 takes quadratic time to write a run of null lists as Arrow.
        return records.withColumn("headers", sql.coalesce("headers", sql.array()))

    def move_past(self, batch: int, log: OffsetLog) -> None:
        topics = list(self.by_source.values())
        for topic, ends in zip(
            topics, log.ends(batch, [topic.options.topic for topic in topics]), strict=True
        ):
            topic.advance(ends)

    def refresh(self) -> None:
        for topic in self.by_source.values():
            with suppress(UnavailableError):  # Spark waits for the broker, or says that it cannot.
                topic.refresh()
            _refuse_rewound(topic)

    def unread(self) -> dict[Partition, int]:
        return {
            Partition(name, number): n
            for name, topic in self.by_source.items()
            for number, n in topic.unread().items()
        }

    def state(self) -> State:
        return {name: {"positions": own.positions, "memo": own.memo} for name, own in self.by_source.items()}

    def commit(self) -> None:
        for topic in self.by_source.values():
            topic.commit(topic.positions)


def _refuse_rewound(topic: Topic) -> None:
    if topic.rewound:
        raise RunError(
            f'{topic.gaps[-1]} With --spark, on_gap = "skip" cannot go back to earlier offsets. Set another '
            "[state] path to count afresh."
        )


def _stream(spark: SparkSession, source: str, topic: Topic, wanted: Wanted) -> DataFrame:
    options = topic.options
    settings = {
        "subscribe": options.topic,
        "startingOffsets": msgspec.json.encode({options.topic: topic.positions}).decode(),
        "maxOffsetsPerTrigger": spark.conf.get("spark.streamfair.batchRecords", _BATCH_RECORDS),
        "failOnDataLoss": options.on_gap == "stop",
        "includeHeaders": options.needs_headers(wanted),
        "groupIdPrefix": topic.group,
    } | {f"kafka.{key}": value for key, value in client_settings(options).items()}
    columns = [f"'{source}' AS source", "unix_millis(timestamp) AS time", "partition", "offset", "value"]
    if options.needs_keys(wanted):
        columns.append("key")
    if options.needs_headers(wanted):
        columns.append("headers")
    return spark.readStream.format("kafka").options(**settings).load().selectExpr(*columns)


def client_settings(connection: Connection) -> dict[str, str]:
    """For Kafka's Java client. Certificates go as text, so that executors need no copy of their files."""
    settings = {
        "bootstrap.servers": connection.servers,
        "security.protocol": connection.protocol,
        "isolation.level": "read_committed",
        "allow.auto.create.topics": "false",
        "max.poll.records": "20000",
    }
    if connection.protocol.startswith("SASL"):
        module = "plain.Plain" if connection.sasl_mechanism == "PLAIN" else "scram.Scram"
        user, password = (
            str(text).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
            for text in (connection.sasl_username, connection.sasl_password)
        )
        settings["sasl.mechanism"] = connection.sasl_mechanism
        settings["sasl.jaas.config"] = (
            f'org.apache.kafka.common.security.{module}LoginModule required username="{user}" '
            f'password="{password}";'
        )
    if connection.ssl_cafile:
        settings["ssl.truststore.type"] = "PEM"
        settings["ssl.truststore.certificates"] = Path(connection.ssl_cafile).read_text()
    if connection.ssl_certfile:
        settings["ssl.keystore.type"] = "PEM"
        settings["ssl.keystore.certificate.chain"] = Path(connection.ssl_certfile).read_text()
        settings["ssl.keystore.key"] = Path(connection.ssl_keyfile or connection.ssl_certfile).read_text()
    if connection.ssl_password:
        settings["ssl.key.password"] = connection.ssl_password
    return settings


@dataclass(frozen=True)
class ReadTopics:
    """Turns the rows of `Topics.stream` into records, on an executor."""

    codecs: Mapping[str, Codec | None]  # by source

    def __call__(self, batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[str, Records]]:
        for batch in filter(len, batches):
            source = batch["source"][0].as_py()  # A task reads one partition.
            columns = dict(zip(batch.schema.names, batch.columns, strict=True))
            records = Records(
                partitions=np.asarray(columns["partition"]),
                offsets=np.asarray(columns["offset"]),
                values=columns["value"],
                times=np.asarray(columns["time"]) / 1000,
                keys=columns.get("key"),
                headers=_as_map(columns["headers"]) if "headers" in columns else None,
            )
            codec = self.codecs[source]
            yield source, codec.decode_waiting(records) if codec else records


def _as_map(headers: pa.ListArray) -> pa.MapArray:
    pairs = headers.values
    return pa.MapArray.from_arrays(headers.offsets, pairs.field("key"), pairs.field("value"))
