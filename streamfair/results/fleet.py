"""How each monitor of a process is doing, as the list of monitors and /metrics both show it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from streamfair.results.service_snapshot import ServiceSnapshot

STUCK = 300  # seconds without a checkpoint, after which a monitor is taken for down

Condition = Literal["starting", "running", "stuck", "failed"]


@dataclass(frozen=True)
class MemberSnapshot:
    """One config file's monitor at one moment."""

    name: str
    labels: Mapping[str, str]  # of its series, besides its name
    service: ServiceSnapshot | None  # its last checkpoint, unless it has failed since
    has_failed: bool  # since it last opened
    failures: int  # since the process started
    is_refused: bool  # whether the config in its file is not the one in force

    def condition(self, now: float) -> Condition:
        if self.service is None:
            return "failed" if self.has_failed else "starting"
        return "stuck" if now - self.service.saved_at > STUCK else "running"
