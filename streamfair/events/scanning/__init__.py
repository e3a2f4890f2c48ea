"""Read large batches of JSON as columns, in compiled code. Importing this loads Numba."""

from streamfair.events.scanning.scanner import Scanner

__all__ = ["Scanner"]
