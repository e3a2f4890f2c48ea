"""All that is used of Spark beyond its public API. Check this module when the `spark` extra's range moves."""

import sys
from collections.abc import Sequence
from typing import Any

import msgspec
from pyspark import SparkConf, SparkContext
from pyspark.java_gateway import launch_gateway
from pyspark.sql import DataFrameReader, SparkSession

from streamfair.errors import RunError

_OFFSET_LOG_VERSION = "v1"


def launch_java(conf: SparkConf) -> None:
    """Start Spark's JVM with its standard output sent to standard error, since ours is for results."""
    gateway = SparkContext._gateway or launch_gateway(conf, {"stdout": sys.__stderr__})
    SparkContext._ensure_initialized(gateway=gateway)


def literal_reader(spark: SparkSession) -> DataFrameReader:
    """A reader that takes a path with `[` or `*` in it as a name, and not as a pattern."""
    return spark.read.option("__globPaths__", "false")


class Folder:
    """A folder that only its owner can read, on any file system that Spark reaches."""

    def __init__(self, spark: SparkSession, address: str) -> None:
        java: Any = spark._jvm
        self._hadoop = java.org.apache.hadoop.fs
        self._read_text = java.org.apache.commons.io.IOUtils.toString
        self._root = self._hadoop.Path(address)
        self._files = self._root.getFileSystem(spark._jsparkSession.sessionState().newHadoopConf())
        self._files.mkdirs(self._root)
        self._files.setPermission(self._root, self._hadoop.permission.FsPermission("700"))

    def _path(self, name: str) -> Any:
        return self._hadoop.Path(self._root, name)

    def address(self, name: str) -> str:
        return str(self._path(name).toString())

    def names(self, within: str) -> list[str]:
        path = self._path(within)
        found = self._files.listStatus(path) if self._files.exists(path) else ()
        return [entry.getPath().getName() for entry in found]

    def read(self, name: str) -> str:
        stream = self._files.open(self._path(name))
        try:
            return str(self._read_text(stream, "UTF-8"))
        finally:
            stream.close()

    def delete(self, name: str) -> None:
        self._files.delete(self._path(name), True)


class OffsetLog:
    """Where a streaming query notes each micro-batch before it runs.

    No public call gives a running batch's end offsets, and its records do not show them, since the markers
    and aborted records of transactions take up offsets too.
    """

    def __init__(self, folder: Folder, query: str) -> None:
        self._folder = folder
        self._name = f"{query}/offsets"

    def last_planned(self) -> int:
        """The number of the last batch that was planned, or -1."""
        return max((int(name) for name in self._folder.names(self._name) if name.isdecimal()), default=-1)

    def ends(self, batch: int, topics: Sequence[str]) -> list[dict[int, int]]:
        """For each of the query's topics, by partition, the offset after the batch's last."""
        return parse_offsets(self._folder.read(f"{self._name}/{batch}"), topics)


def parse_offsets(entry: str, topics: Sequence[str]) -> list[dict[int, int]]:
    r"""An entry of the log has a line for its version, one for settings, and then one for each source.

    >>> parse_offsets('v1\n{"conf": {}}\n{"loans": {"0": 250}}', ["loans"])
    [{0: 250}]
    """
    try:
        version, _, *lines = entry.splitlines()
        sources = [msgspec.json.decode(line, type=dict[str, dict[int, int]]) for line in lines]
        ends = [source[topic] for source, topic in zip(sources, topics, strict=True)]
    except (ValueError, KeyError, msgspec.DecodeError):
        version = None
    if version != _OFFSET_LOG_VERSION:
        raise RunError(
            "Spark's offset log is not laid out as streamfair knows it. Use the version of Spark that the "
            "`spark` extra installs, with its default log format. The last checkpoint stands."
        )
    return ends
