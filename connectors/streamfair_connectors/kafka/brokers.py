"""Requests to a cluster's brokers, over kafka-python's connections, which also log in and encrypt."""

import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import ExitStack
from typing import Any

from kafka import errors
from kafka.future import Future
from kafka.net.connection import KafkaConnection
from kafka.net.selector import NetworkSelector

from streamfair_connectors.kafka import clients
from streamfair_connectors.kafka.client_settings import creating_client, settings_of, translating_errors
from streamfair_connectors.kafka.clients import UnavailableError
from streamfair_connectors.kafka.options import Connection
from streamfair_connectors.kafka.receiving import Connections

Message = Any  # a request or a response, or a part of one. kafka-python makes their classes when it loads.
Node = int | str  # a broker's id, or kafka-python's name for a further connection to one

_MAX_RESPONSE_BYTES = 1 << 28
_TURNS_TO_SEND = 4  # of the event loop, from starting a request to its bytes being written
_TURN_SECONDS = 0.05
_LOOK_SECONDS = 2
_MAX_IN_FLIGHT = 20  # whatever `client_settings` says for a producer, since questions queue behind fetches
_THROTTLED = "throttle"  # among the reasons why a connection is paused


class Brokers:
    """One connection to each broker that is asked, and no thread: the event loop turns only within a call.

    In between, the operating system receives what was asked for.

    Attributes
    ----------
    settings
        All of kafka-python's that are set.
    has_reconnected
        Whether a connection has had to be made anew, as after a broker's restart. The caller resets it.
    """

    def __init__(self, connection: Connection) -> None:
        self.settings = settings_of(connection, receive_message_max_bytes=_MAX_RESPONSE_BYTES)
        self.settings["max_in_flight_requests_per_connection"] = _MAX_IN_FLIGHT
        self.has_reconnected = False
        self._connections: dict[Node, KafkaConnection] = {}
        self._loop = NetworkSelector(slow_task_threshold_secs=0)
        with ExitStack() as stack, creating_client():
            stack.callback(self._loop.close)
            self._manager = Connections(self._loop, **self.settings)
            stack.callback(self._manager.close)
            self._manager.bootstrap(clients.CONNECT_SECONDS * 1000)
            self._closing = stack.pop_all()

    @property
    def directory(self) -> Any:
        """kafka-python's list of the brokers' addresses."""
        return self._manager.cluster

    def start(self, work: Callable[..., Awaitable[Any]], *arguments: object) -> Future:
        """Begin a coroutine that calls `send`."""
        self._loop.poll(0)  # What came due since the last call goes first, such as renewing a login.
        return self._manager.call_soon(work, *arguments)

    async def send(self, request: Message, node: Node | None = None) -> Message:
        """The response of one broker, or of any. It waits while the broker holds this client to a quota."""
        node = self._any_node() if node is None else node
        connection = self._manager.get_connection(node)
        if isinstance(node, int) and self._connections.get(node, connection) is not connection:
            self.has_reconnected = True
        self._connections[node] = connection
        while _THROTTLED in connection.paused and not connection.closed:
            await self._loop.sleep(_TURN_SECONDS)
        return await connection.send_request(request)

    def _any_node(self) -> Node:
        """kafka-python names none while all are throttled."""
        node: Node | None = self._manager.least_loaded_node()
        if node is None:
            node = next(filter(self.is_connected, self._connections), None)
        if node is None:
            raise errors.NodeNotReadyError("no broker can be reached")
        return node

    def is_connected(self, node: Node | None) -> bool:
        return node in self._connections and self._connections[node].connected

    def flush(self) -> None:
        """Send what has been started, without waiting for answers."""
        for _ in range(_TURNS_TO_SEND):
            self._loop.poll(0)

    def wait_for_any(self, futures: Collection[Future], timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while not any(future.is_done for future in futures) and (left := deadline - time.monotonic()) > 0:
            self._loop.poll(left * 1000)

    def answer(self, future: Future, timeout: float) -> Any:
        """Raises UnavailableError on a failure, or once the brokers have been silent for `timeout` seconds.

        An answer may have to queue behind a large fetch on a slow line, or wait for a quota.
        """
        silent_since = time.monotonic()
        while not future.is_done:
            self.wait_for_any([future], _TURN_SECONDS)
            silent_since = max(silent_since, self._heard_at())
            if not future.is_done and time.monotonic() > silent_since + timeout:
                raise UnavailableError("no broker answered in time")
        with translating_errors():
            if future.failed():
                raise future.exception
        return future.value

    def _heard_at(self) -> float:
        busy = [own for node, own in self._connections.items() if isinstance(node, int) and own.connected]
        if any(_THROTTLED in own.paused for own in busy):
            return time.monotonic()
        return max((own.transport.last_read for own in busy if own.in_flight_requests), default=0.0)

    def look_for_others(self) -> None:
        """Ask the config's addresses again, behind which other brokers may have come to stand."""
        self.wait_for_any([self._manager.bootstrap_async(clients.CONNECT_SECONDS * 1000)], _LOOK_SECONDS)

    def close(self) -> None:
        self._closing.close()


def raise_for(code: int) -> None:
    """Raise UnavailableError for any of Kafka's error codes."""
    if code:
        raise UnavailableError(errors.for_code(code).__name__)
