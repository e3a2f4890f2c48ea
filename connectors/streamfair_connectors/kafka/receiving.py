"""Receive each response into one buffer. It is all that uses kafka-python's private parts.

kafka-python 3.0.13 reads 4 kB at a time and copies a response six times before it decodes it, which for a
fetch takes longer than all else that is done to the records.
"""

import ssl
from typing import Any

import pyarrow as pa
from kafka import errors
from kafka.net.connection import KafkaConnection
from kafka.net.manager import KafkaConnectionManager

_SIZE_BYTES = 4  # before each response


class Connections(KafkaConnectionManager):  # type: ignore[misc]
    """Its connections change their way of receiving once they have logged in."""

    def get_connection(self, node_id: int | str, **options: Any) -> KafkaConnection:
        is_new = node_id not in self._conns
        connection = super().get_connection(node_id, **options)
        if is_new:
            connection.init_future.add_callback(lambda _: _Receiver(connection).take_over())
        return connection


class _Response:
    """As much of a file as the parser needs. It reads a header in parts, and then the rest with no copy."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._at = 0

    def read(self, size: int | None = None) -> bytes | memoryview:
        if size is None:
            return self._data[self._at :]
        self._at += size
        return bytes(self._data[self._at - size : self._at])

    def seek(self, at: int) -> None:
        self._at = at


class _Receiver:
    """Stands between a connection's socket and its parser, and passes on whole responses."""

    def __init__(self, connection: KafkaConnection) -> None:
        self._transport = connection.transport
        self._parser = connection.parser
        self._size = memoryview(bytearray(_SIZE_BYTES))
        self._buffer = self._size  # the one that is being filled
        self._filled = 0

    def take_over(self) -> None:
        self._transport._sock_recv = self._receive
        self._parser.receive_bytes = self._parse

    def _receive(self) -> tuple[list[_Response], Exception | None]:
        responses = []
        try:
            while n_bytes := self._transport._sock.recv_into(self._buffer[self._filled :]):
                self._filled += n_bytes
                if self._filled < len(self._buffer):
                    continue
                self._filled = 0
                if self._buffer is self._size:
                    self._buffer = self._allocate(int.from_bytes(self._size, signed=True))
                else:
                    responses.append(_Response(self._buffer))
                    self._buffer = self._size
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            return responses, None
        except (OSError, errors.InvalidReceiveError) as error:
            return [], errors.KafkaConnectionError(error)
        return [], errors.KafkaConnectionError("the broker closed the connection")

    def _allocate(self, size: int) -> memoryview:
        """Arrow's pool uses its pages again, where `malloc` would get fresh ones for a buffer this large."""
        self._parser._validate_frame_size(size)
        return memoryview(pa.allocate_buffer(size)).cast("B")

    def _parse(self, responses: list[_Response]) -> list[object]:
        return list(map(self._parser._process_response, responses))
