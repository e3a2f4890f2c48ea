"""From the parameters that say what a learner is to hold, to the arrays that hold it."""

import math
from typing import NamedTuple

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.groups import MAX_GROUPS
from streamfair.base.validation import check_choice, check_range
from streamfair.errors import InputError
from streamfair.learners._kernels import budget, feedback, tally
from streamfair.learners._kernels.feedback import FALSE_POSITIVE, N_RATES, SELECTION, TRUE_POSITIVE

RATES = {
    "demographic_parity": [SELECTION],
    "equal_opportunity": [TRUE_POSITIVE],
    "predictive_equality": [FALSE_POSITIVE],
    "equalized_odds": [FALSE_POSITIVE, TRUE_POSITIVE],
    None: [],
}
OBJECTIVES = ("balanced_accuracy", "accuracy", None)
# The controller lags a little behind a model that is still learning, so it aims this much above the limit.
RATIO_MARGIN = 0.01


def new_goal(fairness: str | None, tolerance: float) -> Array:
    check_choice("fairness", fairness, RATES)
    check_range("tolerance", tolerance, 0.0, 1.0)
    goal = np.zeros(1, feedback.GOAL)
    goal["compares"][0, RATES[fairness]] = 1
    goal["tolerance"] = tolerance
    goal["base_rate"] = 0.5
    return goal


class Aim(NamedTuple):
    """The parameters that `FairBoosting` and `BoundaryShift` share."""

    fairness: str | None
    objective: str | None
    tolerance: float | None
    selection_rate: float | None
    min_ratio: float

    def new_controller(self, usual_source: int) -> feedback.Controller:
        """`usual_source` is where the target comes from if no `selection_rate` or `objective` is named."""
        check_choice("objective", self.objective, OBJECTIVES)
        check_range("min_ratio", self.min_ratio, 0.0, 1.0)
        goal = new_goal(self.fairness, 0.0 if self.tolerance is None else self.tolerance)
        goal["balanced"] = self.objective == "balanced_accuracy"
        if self.tolerance is None:
            ratio = min(self.min_ratio + RATIO_MARGIN, 1.0)
            goal["ratio_slack"] = (1 - ratio) / (1 + ratio)

        plan = np.zeros(1, budget.BUDGET)
        plan["source"] = usual_source if self.objective is None else budget.FREE
        if self.selection_rate is not None:
            check_range("selection_rate", self.selection_rate, 0.0, 1.0)
            if self.selection_rate in (0, 1):
                raise InputError(f"selection_rate is {self.selection_rate}. Choose a share between 0 and 1.")
            plan["source"] = budget.GIVEN
            plan["target"] = self.selection_rate

        progress = np.zeros(1, tally.PROGRESS)
        progress["best_ratio"] = math.nan
        return feedback.Controller(
            goal=goal,
            budget=plan,
            pools=np.zeros(N_RATES, feedback.POOL),
            accounts=np.zeros((MAX_GROUPS, N_RATES), feedback.ACCOUNT),
            progress=progress,
            tallies=np.zeros((tally.FIRST_GROUP + MAX_GROUPS, N_RATES, 2), tally.TALLY),
        )
