"""The monitor of one config file, through failures and changes to the file."""

import gc
from collections.abc import Callable
from logging import getLogger
from pathlib import Path

from streamfair.config import Config
from streamfair.engine.life import Life
from streamfair.errors import StreamfairError
from streamfair.results.fleet import MemberSnapshot

log = getLogger(__name__)

# All in seconds. The wait before a retry doubles each time, and is the first again after a healthy run.
_FIRST_WAIT = 1.0
_LONGEST_WAIT = 60.0
_HEALTHY_RUN = 300.0


class Member:
    """Only the fleet's own thread changes it. Any thread may take its `snapshot`.

    A config that cannot be read or opened is *refused*, and the last one that did open stays in force.

    Parameters
    ----------
    read
        Gives the config in the file, or raises if the fleet cannot take it.
    start
        Starts a service.
    is_alone
        Whether the process has no other monitor, and so ends with this one's failure.
    """

    def __init__(
        self,
        path: Path,
        name: str,
        read: Callable[["Member"], Config],
        start: Callable[[Config], Life],
        is_alone: bool,
    ) -> None:
        self.path = path
        self.name = name
        self.config: Config | None = None  # the one that it runs, or last tried to
        self.life: Life | None = None  # the latest, which may have ended
        self.error: Exception | None = None  # why it is not running
        self.is_running = False
        self.retry_at = 0.0
        self._read = read
        self._start = start
        self._is_alone = is_alone
        self._opened: Life | None = None  # the latest life that opened, of those that have ended
        self._is_refused = False
        self._failures = 0
        self._wait = _FIRST_WAIT

    @property
    def configs(self) -> list[Config]:
        """Those whose name and state it holds: the latest, and the one that it would fall back on."""
        earlier = self._opened.config if self._opened and not (self.life and self.life.first) else None
        return [config for config in (self.config, earlier) if config is not None]

    def start(self, now: float) -> None:
        """Read the file and run it."""
        config = self._read_or_refuse(now, has_fallback=self._opened is not None)
        if config is None and self._opened is not None:
            config = self._opened.config
        if config is not None:
            self._run(config)

    def reload(self, now: float) -> None:
        """Have it start again, unless it runs the config that the file now holds."""
        self.retry_at = now
        self._wait = _FIRST_WAIT
        if not self.is_running:
            return
        config = self._read_or_refuse(now, has_fallback=True)
        if config is not None and config != self.config:
            log.info("[%s] Starting again, since %s has changed.", self.name, self.path)
            self.stop()

    def stop(self) -> None:
        if self.life is not None:
            self.life.stop.set()

    def reap(self, now: float, may_fall_back: bool) -> None:
        """Take note if its service has ended."""
        life = self.life
        if life is None or not self.is_running or life.thread.is_alive():
            return
        self.is_running = False
        if life.first and life.latest:
            self._opened = life
            self.error = None
            if life.latest.saved_at - life.first.saved_at > _HEALTHY_RUN:
                self._wait = _FIRST_WAIT
            gc.collect()  # A closed service holds much memory in few objects, so no collection would be due.
        if life.error is None:
            return
        if may_fall_back and self._opened is not None and self._opened.config != life.config:
            self._refuse(life.error)
            self._run(self._opened.config)
        else:
            self._fail(life.error, now)

    def _read_or_refuse(self, now: float, has_fallback: bool) -> Config | None:
        try:
            config = self._read(self)
        except Exception as error:  # Even a bug must cost this monitor alone.
            self._is_refused = True
            if has_fallback:
                self._refuse(error)
            else:
                self._fail(error, now)
            return None
        self._is_refused = False
        return config

    def _run(self, config: Config) -> None:
        self.config = config
        self.name = config.name
        self.life = self._start(config)
        self.is_running = True

    def _refuse(self, error: Exception) -> None:
        self._is_refused = True
        self._tell(f"{self.path} is refused, and the config before it stays in force", error)

    def _fail(self, error: Exception, now: float) -> None:
        self.error = error
        self._failures += 1
        self.retry_at = now + self._wait
        self._wait = min(2 * self._wait, _LONGEST_WAIT)
        if self._is_alone:
            raise error
        self._tell(f"The monitor of {self.path} is down", error)

    def _tell(self, what: str, error: Exception) -> None:
        is_bug = not isinstance(error, StreamfairError | OSError)
        log.error("[%s] %s: %s", self.name, what, error, exc_info=error if is_bug else None)

    def snapshot(self) -> MemberSnapshot:
        life = self.life
        service = life.latest if life and life.error is None else None
        if life and self.error is not None and (life.first is None or life.first is service):
            service = None  # After a failure, opening is not enough: it may fail at the same record again.
        if service is None and life and life.first is None and self.error is None and self._opened:
            service = self._opened.latest  # It is between two configs.
        if service is not None and service.config.name != self.name:
            service = None
        return MemberSnapshot(
            name=self.name,
            labels=self.config.prometheus.labels if self.config else {},
            service=service,
            has_failed=self.error is not None,
            failures=self._failures,
            is_refused=self._is_refused,
        )
