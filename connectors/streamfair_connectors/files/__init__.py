"""Files as a source: delimited text, JSON, ARFF, workbooks, Parquet and Delta tables, or standard input."""

from streamfair_connectors.files.source import FileSource

__all__ = ["FileSource"]
