"""Files as a source: CSV, JSON Lines and Parquet, gzipped or not, or standard input."""

from streamfair_connectors.files.source import FileSource

__all__ = ["FileSource"]
