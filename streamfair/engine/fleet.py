"""Keep the monitors of many config files running in one process."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from logging import getLogger
from pathlib import Path

from streamfair.config import Config, load_config
from streamfair.config.finding import config_files, likely_name
from streamfair.engine.life import Life, Watch
from streamfair.engine.member import Member
from streamfair.engine.memory import share_memory
from streamfair.engine.preloading import preload
from streamfair.engine.turns import Turns
from streamfair.errors import InputError
from streamfair.results.fleet import MemberSnapshot

log = getLogger(__name__)

# All in seconds.
_TEND_EVERY = 0.2
_REST_PER_MONITOR = 0.75  # so that quiet monitors together cost the same, however many they are
_LONGEST_REST = 30.0


class Fleet:
    """Each monitor has a thread and a state of its own. One that fails is tried again, and the others go on.

    Parameters
    ----------
    paths
        Config files, and folders of them. The failure of a monitor that is named alone is raised.
    watch
        Is called on a monitor's thread each time that it has opened.
    follow
        Without it, each monitor is run once, to the present end of its sources.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        watch: Watch,
        follow: bool = True,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.is_alone = len(paths) == 1 and not paths[0].is_dir()
        self.members: list[Member] = []  # never changed in place, so that any thread may read it
        self._paths = paths
        self._watch = watch
        self._follow = follow
        self._clock = clock
        self._turns = Turns()
        self._leaving: list[Member] = []  # removed, and not yet stopped
        if not self.is_alone:
            share_memory()
        self._enroll(config_files(paths))
        if not self.members:
            raise InputError(f"There is no .toml file in {', '.join(map(str, paths))}. Put a config there.")

    def snapshots(self) -> list[MemberSnapshot]:
        """Each under a name of its own."""
        snapshots: dict[str, MemberSnapshot] = {}
        # Of two that want one name, it goes to the one that was accepted, and the other goes by its file.
        for member in sorted(self.members, key=lambda member: member.config is None):
            own = member.snapshot()
            if own.name in snapshots:
                own = replace(own, name=str(member.path))
            snapshots[own.name] = own
        return list(snapshots.values())

    def run(self, stop: threading.Event, reload: threading.Event) -> None:
        """Work until `stop` is set, and read the configs again whenever `reload` is."""
        try:
            self.tend()
            while (self._follow or self._is_busy) and not stop.wait(_TEND_EVERY):
                if reload.is_set():
                    reload.clear()
                    self.reload()
                self.tend()
        finally:
            self.close()

    @property
    def _is_busy(self) -> bool:
        return any(member.is_running for member in self.members)

    def tend(self) -> None:
        """Take note of the monitors that have ended, and start those that are due."""
        now = self._clock()
        for member in self._leaving:
            member.reap(now, may_fall_back=False)
        self._leaving = [member for member in self._leaving if member.is_running]
        for member in self.members:
            member.reap(now, may_fall_back=True)
            has_run = member.life is not None or member.error is not None
            is_due = now >= member.retry_at if self._follow else not has_run
            if is_due and not member.is_running and not self._waits_for_one_to_leave(member):
                member.start(now)

    def _waits_for_one_to_leave(self, member: Member) -> bool:
        """A file that was renamed brings the same monitor as the one that is leaving."""
        return any(other.name == member.name for other in self._leaving)

    def reload(self) -> None:
        """Start the monitors of new files, stop those of removed ones, and restart those that changed."""
        log.info("Reading the configs again.")
        try:
            self._enroll(config_files(self._paths))
        except InputError as error:
            log.error("%s The monitors stay as they are.", error)
        for member in self.members:
            member.reload(self._clock())

    def close(self) -> None:
        """Have every monitor save and stop."""
        everyone = [*self.members, *self._leaving]
        for member in everyone:
            member.stop()
        for member in everyone:
            if member.life is not None:
                member.life.thread.join()
            member.reap(self._clock(), may_fall_back=False)

    def _enroll(self, files: Sequence[Path]) -> None:
        known = {member.path: member for member in self.members}
        self.members = [
            known.pop(file)
            if file in known
            else Member(file, likely_name(file), self._read, self._start, self.is_alone)
            for file in files
        ]
        for member in known.values():
            log.info("[%s] Stopping, since %s is gone. The state stays.", member.name, member.path)
            member.stop()
            self._leaving.append(member)

    def _read(self, member: Member) -> Config:
        config = load_config(member.path)
        taken = ((other, own) for other in self.members if other is not member for own in other.configs)
        for other, own in taken:
            if own.name == config.name:
                raise InputError(f"{other.path} has the name {config.name!r} too. Give each its own name.")
            if own.state_path.resolve() == config.state_path.resolve():
                raise InputError(
                    f"{other.path} has the state {config.state_path} too. Give each its own [state] path."
                )
        if not self.is_alone:
            preload(config)
        return config

    def _start(self, config: Config) -> Life:
        return Life(config, self._follow, self._watch, self._rest, self._turns)

    def _rest(self) -> float:
        if self.is_alone:
            return 0
        return min(_REST_PER_MONITOR * len(self.members), _LONGEST_REST)
