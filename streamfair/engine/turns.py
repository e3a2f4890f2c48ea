"""Let the monitors of a process work off their backlogs one at a time.

They share one core, so working at once would be no sooner done, and would hold all their batches in memory.
"""

import threading
import time
from collections import deque
from collections.abc import Callable

# All in seconds.
_TURN = 1.0
_PATIENCE = 10.0  # after which a monitor that is blocked, as by a broker or a sink, loses its turn
_LOOK_EVERY = 0.5


class Turns:
    """A queue, whose first has the turn. Each monitor is known by the event that stops it."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._changed = threading.Condition()
        self._queue: deque[threading.Event] = deque()
        self._began = 0.0

    def take(self, stop: threading.Event) -> None:
        """Return when the monitor has the turn, or must stop. One that has had a whole turn queues again."""
        with self._changed:
            if self._queue and self._queue[0] is stop and self._clock() > self._began + _TURN:
                self.leave(stop)
            if not self._queue:
                self._began = self._clock()
            if stop not in self._queue:
                self._queue.append(stop)
            while stop in self._queue and self._queue[0] is not stop and not stop.is_set():
                if self._clock() > self._began + _PATIENCE:
                    self.leave(self._queue[0])
                else:
                    self._changed.wait(_LOOK_EVERY)

    def leave(self, stop: threading.Event) -> None:
        with self._changed:
            if stop not in self._queue:
                return
            if self._queue[0] is stop:
                self._began = self._clock()
            self._queue.remove(stop)
            self._changed.notify_all()
