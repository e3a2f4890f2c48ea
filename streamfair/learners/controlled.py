"""What the learners that hold a selection rate and a limit between groups share."""

import logging

from streamfair._columns.arrays import Array
from streamfair.learners._kernels import budget, tally
from streamfair.learners._kernels.feedback import Controller
from streamfair.learners.deployable import DeployableLearner
from streamfair.learners.goal import Aim
from streamfair.learners.status import Status, read_status

log = logging.getLogger(__name__)

SETTLING = 2 * tally.WINDOW  # decisions before a limit that is not met is logged


class ControlledLearner(DeployableLearner):
    """A learner steered by the feedback controller. Its constructor calls `_start_controller`."""

    def _start_controller(self, aim: Aim, usual_source: int) -> None:
        self._aim = aim
        self._controller: Controller = aim.new_controller(usual_source)
        self._was_short = False
        self._next_review = SETTLING  # in decisions

    @property
    def mitigates(self) -> bool:
        return self._aim.fairness is not None

    @property
    def weighs_decisions(self) -> bool:
        return self.mitigates or bool(self._controller.budget["source"][0] != budget.FREE)

    def status(self) -> Status:
        """The rate and the ratio that recent decisions have reached, and whether the limit is met."""
        return read_status(self._aim, self._controller, list(self._groups))

    def _review(self) -> None:
        """Log a warning each time that the learner, having had time to settle, comes to fall short."""
        decisions = int(self._controller.progress["decisions"][0])
        if not self.mitigates or decisions < self._next_review:
            return
        self._next_review = decisions + tally.WINDOW
        status = self.status()
        if status.limit_met is False and not self._was_short:
            log.warning("%s falls short. %s", type(self).__name__, status)
        if status.limit_met is not None:
            self._was_short = not status.limit_met

    def _stored_arrays(self) -> dict[str, Array]:
        controller = self._controller
        n_groups = len(self._groups)
        return super()._stored_arrays() | {
            "goal": controller.goal,
            "budget": controller.budget,
            "pools": controller.pools,
            "accounts": controller.accounts[:n_groups],
            "progress": controller.progress,
            "tallies": controller.tallies[: tally.FIRST_GROUP + n_groups],
        }
