"""Scale-out on Apache Spark: executors map, join and merge events, and one driver keeps the monitor."""

from importlib.util import find_spec

from streamfair.errors import InputError

if not find_spec("pyspark"):
    raise InputError("--spark needs the `spark` extra. Install streamfair[spark].")

from streamfair_connectors.spark.service import SparkService

__all__ = ["SparkService"]
