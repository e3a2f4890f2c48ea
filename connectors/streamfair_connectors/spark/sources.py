"""What Spark reads: topics as streams, and a Parquet folder in pieces."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql

from streamfair.errors import InputError
from streamfair.events import Records, Wanted
from streamfair.events.records import HEADERS, KEY
from streamfair_connectors.files.formats import find_column, read_parquet
from streamfair_connectors.kafka import KafkaSource
from streamfair_connectors.kafka.clients import Connection, UnavailableError
from streamfair_connectors.kafka.registry import Registry

_PIECE = 32 << 20  # bytes of Parquet for one task


class Topic(KafkaSource):
    """The driver's view of a topic: where to start, what is lost and what is left. It reads no record."""

    def refresh(self) -> None:
        try:
            self._assign(self._reader.partitions(1) or list(self.positions), 1)
        except UnavailableError:
            self._reachable = False  # Spark waits for the broker, or says that it cannot
        else:
            self._reachable = True

    def stream(self, spark: SparkSession, name: str, wanted: Wanted) -> DataFrame:
        options = self._options
        keyed, headed = (
            bool(options.schema_registry) or any(path.startswith(part) for path in wanted.paths)
            for part in (KEY, HEADERS)
        )
        settings = {
            "subscribe": options.topic,
            "startingOffsets": msgspec.json.encode({options.topic: self.positions}).decode(),
            "maxOffsetsPerTrigger": spark.conf.get("spark.streamfair.batchRecords", "1000000"),
            "failOnDataLoss": options.on_gap == "stop",
            "includeHeaders": headed,
            "groupIdPrefix": self._group,
        } | {f"kafka.{key}": value for key, value in client_settings(options).items()}
        columns = [f"{name == 'labels'} AS is_label", "unix_millis(timestamp) AS time", "partition", "offset"]
        columns += ["value"] + ["key"] * keyed + ["headers"] * headed
        return spark.readStream.format("kafka").options(**settings).load().selectExpr(*columns)


def together(streams: list[DataFrame]) -> DataFrame:
    records = reduce(lambda one, other: one.unionByName(other, allowMissingColumns=True), streams)
    if "headers" not in records.columns:
        return records
    # Spark 4.3 takes quadratic time to write a run of null lists as Arrow.
    return records.withColumn("headers", sql.coalesce("headers", sql.array()))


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
    return settings | ({"ssl.key.password": connection.ssl_password} if connection.ssl_password else {})


@dataclass(frozen=True)
class ReadTopics:
    """Turns the rows of `Topic.stream` into records, on an executor."""

    options: Mapping[str, KafkaSource.Options]

    def __call__(self, batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[str, Records]]:
        registries = {
            name: Registry(own.schema_registry, own.schema_registry_username, own.schema_registry_password)
            for name, own in self.options.items()
            if own.schema_registry
        }
        for batch in filter(len, batches):
            name = "labels" if batch["is_label"][0].as_py() else "source"  # a task reads one partition
            partitions, offsets, times = (np.asarray(batch[key]) for key in ("partition", "offset", "time"))
            names, headers = batch.schema.names, None
            keys = np.asarray(batch["key"]).tolist() if "key" in names else None
            if "headers" in names:
                headers = [[(h["key"], h["value"]) for h in row] for row in batch["headers"].to_pylist()]
            values = np.asarray(batch["value"]).tolist()
            records = Records(partitions, offsets, values, times / 1000, keys, headers)
            yield name, registries[name].to_json(records) if name in registries else records


@dataclass(frozen=True)
class ReadPieces:
    """Reads the pieces of a folder whose numbers it is given, on an executor."""

    pieces: Mapping[int, Any]  # Arrow datasets
    columns: dict[str, tuple[str, ...]]  # by wanted path, the way to it through nested fields

    def __call__(self, batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[str, Records]]:
        import pyarrow.compute as pc

        columns = {path: pc.field(*route) for path, route in self.columns.items()}
        for number in (number for batch in batches for number in batch["id"].to_pylist()):
            start = 0
            for batch in self.pieces[number].to_batches(columns=columns, use_threads=False):
                offsets, start = start + np.arange(len(batch)), start + len(batch)
                if len(batch):
                    yield "source", Records(np.full(len(batch), number), offsets, pa.table(batch))


def split_folder(path: Path, wanted: Wanted, tasks: int) -> ReadPieces:
    """Cut a folder or file of Parquet into pieces of whole row groups, in the single process's order."""
    from pyarrow import dataset

    try:
        next(read_parquet(path, wanted), None)  # it says what is wrong with the columns
        data = dataset.dataset(path, partitioning="hive")
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"With --spark, audit reads a Parquet file or folder, not {path}: {error}") from None
    sizes = [Path(file).stat().st_size for file in data.files]
    size, pieces = min(_PIECE, 1 + sum(sizes) // tasks), list[list[Any]]()
    filled = np.inf
    for file, length in zip(data.get_fragments(), sizes, strict=True):
        parts = file.split_by_row_group() if length > size else [file]
        for part in parts:
            if filled >= size:
                pieces, filled = [*pieces, []], 0
            pieces[-1].append(part)
            filled += length / len(parts)
    routes = {".".join(route): route for route in _routes(data.schema)}
    columns = {name: list(routes.values())[find_column(name, list(routes))] for name in wanted.paths}
    made = (dataset.FileSystemDataset(piece, data.schema, data.format, data.filesystem) for piece in pieces)
    return ReadPieces(dict(enumerate(made)), columns)


def _routes(fields: Any) -> Iterator[tuple[str, ...]]:
    for field in fields:
        below = _routes(field.type) if pa.types.is_struct(field.type) else [()]
        yield from ((field.name, *route) for route in below)
