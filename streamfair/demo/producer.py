"""Send the demo's events to a topic."""

import threading
import time

from streamfair.demo.loans import EVENTS, loan_events
from streamfair.engine.connectors import Sink

_RATE = 100  # events a second: slow enough for Prometheus to draw the drift


def produce(sink: Sink, stop: threading.Event, at_once: bool) -> int:
    """Send each event when its time comes, or `at_once` with times in the past. Returns how many went."""
    start = time.time() - EVENTS / _RATE if at_once else time.time()
    sent = 0
    for event in loan_events(start=start, interval=1 / _RATE):
        if stop.wait(start + sent / _RATE - time.time()):
            break
        sink.send(None, event, ())
        sent += 1
        if not at_once and sent % _RATE == 0:
            sink.flush()
    sink.flush()
    return sent
