"""One run of a service, on a thread of its own, from opening its state to its end."""

import threading
from collections.abc import Callable

from streamfair.config import Config
from streamfair.engine.memory import release_memory
from streamfair.engine.service import Service, Show
from streamfair.engine.turns import Turns
from streamfair.results.service_snapshot import ServiceSnapshot

Watch = Callable[[Service], Show]  # is told of an opened service, and gives what to call with each checkpoint

_LIGHT = 1_000  # records; a monitor rests after no more, and waits for its turn with a greater backlog


class Life:
    """It starts when it is made. Its thread bears the monitor's name, for the log.

    `rest` gives the seconds for which a monitor with light traffic sleeps after each checkpoint.
    """

    def __init__(
        self, config: Config, follow: bool, watch: Watch, rest: Callable[[], float], turns: Turns
    ) -> None:
        self.config = config
        self.first: ServiceSnapshot | None = None  # once it has opened, and `watch` has accepted it
        self.latest: ServiceSnapshot | None = None
        self.error: Exception | None = None
        self.stop = threading.Event()
        self._follow = follow
        self._watch = watch
        self._rest = rest
        self._turns = turns
        self._has_spent_memory = True
        self.thread = threading.Thread(target=self._live, name=f"[{config.name}]")
        self.thread.start()

    def _live(self) -> None:
        try:
            with Service.open(self.config, follow=self._follow) as service:
                self.latest = service.snapshot
                show = self._watch(service)
                self.first = service.snapshot
                self._turns.take(self.stop)
                if not self.stop.is_set():
                    service.run(self.stop, show, self._rest_if_quiet)
                self.latest = service.snapshot
        except Exception as error:  # Even a bug must end this monitor alone.
            self.error = error
        finally:
            self._turns.leave(self.stop)

    def _rest_if_quiet(self, snapshot: ServiceSnapshot) -> bool:
        assert self.latest is not None
        is_light = _records(snapshot) - _records(self.latest) <= _LIGHT
        self.latest = snapshot
        if not is_light:
            self._has_spent_memory = True
        if sum(snapshot.lag.values()) > _LIGHT:
            self._turns.take(self.stop)
            return False
        self._turns.leave(self.stop)
        is_quiet = self._follow and is_light and not snapshot.catching_up and not any(snapshot.lag.values())
        seconds = self._rest() if is_quiet else 0
        if seconds and self._has_spent_memory:
            self._has_spent_memory = False
            release_memory()
        self.stop.wait(seconds)
        return seconds > 0


def _records(snapshot: ServiceSnapshot) -> int:
    return snapshot.events["read"] + snapshot.labels.get("read", 0)
