"""Turn signals into requests to stop and to reload."""

import signal
import sys
import threading


def stop_on_signals(unwinds: bool = False) -> threading.Event:
    """An event that Ctrl-C and SIGTERM set. A second signal ends the process at once.

    That is safe for a service. A command with temporary files asks for `unwinds`: it then leaves its `with`
    blocks on a second signal too, and stops when its terminal is closed.
    """
    stop = threading.Event()

    def handle(number: int, _: object) -> None:
        if not unwinds:
            signal.signal(number, signal.SIG_DFL)
        elif stop.is_set():
            sys.exit(1)
        threading.Thread(target=stop.set).start()  # the interrupted thread may hold the event's lock

    numbers = [signal.SIGINT, signal.SIGTERM]
    if unwinds and sys.platform != "win32":
        numbers.append(signal.SIGHUP)
    for number in numbers:
        signal.signal(number, handle)
    return stop


def reload_on_signal() -> threading.Event:
    """An event that SIGHUP sets."""
    reload = threading.Event()
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, lambda *_: threading.Thread(target=reload.set).start())
    return reload
