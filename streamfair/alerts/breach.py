"""The sequential test of a rule: an e-detector (Shin, Ramdas and Rinaldo 2024) for each group.

Every rule is a line, `rate >= slope * opponent's rate - offset`. In each look a group bets against that line,
with stakes, centres and an opponent fixed by earlier looks and by the sizes of the groups. While the rule
holds for every pair a bet returns at most 1 on average, whatever the base rate. Each look puts its share of
the false-alarm budget into a purse, and the whole purse is bet again; an alarm is a purse that reaches 1.
So the chance of a false alarm is at most the budget paid in. A group in breach bets the other way,
against the opponent that the breach names.

Each running sum starts from its carried value and goes in look order, so not even rounding depends on how
many looks come at once.
"""

import msgspec
import numpy as np

from streamfair._columns.arrays import Array
from streamfair.alerts import opponents
from streamfair.alerts.looks import LOOK, Marks
from streamfair.alerts.opponents import EMPTY
from streamfair.alerts.records import Breach, Moment, Subject, Transition
from streamfair.metrics import Rule
from streamfair.metrics.rates import RATES
from streamfair.state import State

# Each stake suits a shift of about that size in log odds, so they serve low and high rates alike.
STAKES = np.array([0.04, 0.1, 0.2, 0.4, 0.85])
# Events. A breach that lasts is resolved by mistake at most once in this many, so alerts do not flap whatever
# the budget. It lapses when its group has not been compared for as long.
PATIENCE = 1_000_000

_GROUP = np.dtype(
    [
        ("recent", "f8", opponents.FADED),
        ("growth", "f8", len(STAKES)),  # the logarithm of the product of all returns
        ("paid", "f8", len(STAKES)),  # the logarithm of the purse, less `growth`
        ("against", "i8"),  # the opponent that a breach names, or -1 outside a breach
        ("changed", "f8"),  # the event at which the last breach began or ended
        ("compared", "f8"),  # the event at which the group last met an opponent
    ]
)
_NEW = np.array([(EMPTY, 0, EMPTY, -1, 0, 0)], _GROUP)


def _line(rule: Rule) -> tuple[float, float]:
    """The rule's slope and offset, for rates turned so that low is worse."""
    if rule.ratio is None:
        return 1, rule.difference or 0
    return (rule.ratio, 0) if RATES[rule.measure].low_is_worse else (1 / rule.ratio, 1 / rule.ratio - 1)


def _turned(counts: Array, rule: Rule) -> tuple[Array, Array]:
    hits, n = counts[..., 0], counts[..., 1]
    return hits if RATES[rule.measure].low_is_worse else n - hits, n


class BreachTest:
    """Finds the groups of one attribute that break one rule.

    `chance` is this test's part of the budget for `horizon` events.
    """

    def __init__(self, chance: float, horizon: int) -> None:
        self.firing: dict[int, Breach] = {}
        self._chance, self._horizon = chance, horizon
        self._groups = np.zeros(0, _GROUP)
        self._marks = Marks(2)

    def weigh(self, subject: Subject, counts: Array, places: Array) -> list[Transition]:
        known = len(self._groups)
        if not known:  # A rule may be added to a running monitor, so its first mark need not be event 0.
            self._marks.places[0] = places[0] - [counts[0, :, 1].sum(), 0]
        groups = self._groups = np.concatenate([self._groups, _NEW.repeat(counts.shape[1] - known)])
        self._marks.add(counts, places)
        hits, n = _turned(counts, subject.rule)
        looks, event = np.arange(len(n))[:, None], places[:, :1]
        totals, numbers = self._marks.totals[-len(n) - 1 :, :, 1], self._marks.numbers[-len(n) - 1 :]
        rate, behind, size = opponents.recent(groups["recent"], hits, n, totals, numbers)
        large, which = totals >= subject.min_size, np.arange(len(groups))
        allowed = large[:-1] if subject.reference is None else large[:-1] & (which == subject.reference)
        chosen = opponents.choose(rate, behind, size, allowed, *_line(subject.rule))

        # The budget of a look goes to the groups in it, so the parts shrink as groups appear.
        events, present = n.sum(1, keepdims=True), np.count_nonzero(n, 1, keepdims=True)
        to_fire = np.log(self._chance * np.minimum(events / self._horizon, 1) / present / len(STAKES))
        to_resolve = np.log(np.minimum(events / PATIENCE, 0.05) / len(STAKES))

        transitions = []
        while len(which):  # A group that changes state weighs the remaining looks again, the other way.
            breached, due = groups["against"][which] >= 0, event > groups["changed"][which]
            opponent = np.where(breached, groups["against"][which], chosen[:, which])
            other = looks, opponent
            met = due & (opponent >= 0) & (n[:, which] > 0) & (n[other] > 0)
            sides = np.stack([hits[:, which], n[:, which], hits[other], n[other], rate[other]])[..., None]
            returns = _log_returns(subject.rule, (met * (1 - 2 * breached))[..., None] * STAKES, sides)
            won = self._bet(which, returns, np.where(met, np.where(breached, to_resolve, to_fire), EMPTY))
            compared = np.maximum.accumulate(np.maximum(met * event, groups["compared"][which]))
            groups["compared"][which] = compared[-1]
            changes = (won & met & large[1:, which]) | (breached & (event - compared >= PATIENCE))
            changed = np.flatnonzero(changes.any(0))
            which = which[changed]
            for group, column, look in zip(which.tolist(), changed, changes.argmax(0)[changed], strict=True):
                at, against = Moment.at(places[look]), -1
                if breached[column]:
                    ending = self.firing.pop(group)
                    transitions.append(Transition("resolved" if met[look, column] else "lapsed", at, ending))
                else:
                    against = opponent[look, column]
                    self.firing[group] = self._describe(subject, group, against, look - len(n))
                    transitions.append(Transition("firing", at, self.firing[group]))
                groups[group] = groups["recent"][group], 0, EMPTY, against, at.event, at.event
        return transitions

    def _bet(self, which: Array, log_returns: Array, payments: Array) -> Array:
        """Run purse = (purse + payment) * return over the looks. Returns where the purses add up to 1."""
        groups = self._groups
        growth = np.concatenate([groups["growth"][None, which], log_returns]).cumsum(0)
        paid = np.concatenate([groups["paid"][None, which], payments[..., None] - growth[:-1]])
        paid = np.logaddexp.accumulate(paid)
        groups["growth"][which], groups["paid"][which] = growth[-1], paid[-1]
        won: Array = np.exp(np.clip(growth[1:] + paid[1:], -40, 1)).sum(-1) >= 1
        return won

    def _describe(self, subject: Subject, group: int, opponent: int, row: int) -> Breach:
        """The start is the mark since which the pair stands the most standard errors past the limit."""
        marks, rule = self._marks, subject.rule
        starts = marks.kept(row)[:-1]
        pair = marks.totals[:, [group, opponent]]
        starts = starts[(pair[row, :, 1] - pair[starts, :, 1]).min(1) >= subject.min_size]
        begun = marks.places[starts, 0]
        starts = starts[begun >= min(self._groups["changed"][group], begun[-1])]
        since = pair[row] - pair[starts]
        hits, n = _turned(since, rule)
        slope, offset = _line(rule)
        weights, rate = np.array([-1, slope]), (hits + 0.5) / (n + 1)
        pooled = (hits.sum(1) + 0.5) / (n.sum(1) + 1)
        error = np.sqrt(pooled * (1 - pooled) * (weights**2 / (n + 1)).sum(1))
        score = ((rate * weights).sum(1) - offset) / error
        best = score.argmax()
        own, other = since[best]
        fields = subject.fields(group, opponent, own, other, marks.places[[starts[best], row]])
        counts = zip(("hits", "n", "against_hits", "against_n"), map(int, since[best].flat), strict=True)
        fields.update(counts)
        return Breach(**fields, limit=rule.ratio or offset)

    def evidence(self) -> Array:
        """How far each group has come toward an alarm, from 0 to 1 on a logarithmic scale."""
        purse = np.logaddexp.reduce(self._groups["growth"] + self._groups["paid"], axis=1)
        payment = np.log(self._chance * min(LOOK / self._horizon, 1))
        return np.where(self._groups["against"] >= 0, 1, np.clip(1 - purse / payment, 0, 1))

    def state(self) -> State:
        return {
            "groups": self._groups,
            "marks": self._marks.state(),
            "firing": msgspec.to_builtins(self.firing),
        }

    def restore(self, state: State) -> None:
        self._groups, self.firing = state["groups"], msgspec.convert(state["firing"], dict[int, Breach])
        self._marks.restore(state["marks"])


def _log_returns(rule: Rule, stakes: Array, sides: Array) -> Array:
    """The logarithm of each bet's return, of shape (looks, groups, stakes).

    An event x returns 1 + up * (x - centre) for the opponent and 1 - down * (x - centre) for the group.
    The centres lie on the rule's line and up * other_n = slope * down * n, so the mean of the product is at
    most exp(down * n * (slope * other_rate - offset - rate)), which is at most 1 where the rule holds.
    """
    hits, n, other_hits, other_n, other_centre = sides
    slope, offset = _line(rule)
    other_centre = np.maximum(other_centre, offset / slope)
    centre = slope * other_centre - offset
    up = stakes * (slope * n / np.maximum(slope * n + other_n, slope))
    down = stakes - up
    returns: Array = (
        other_hits * np.log(1 + up * (1 - other_centre))
        + (other_n - other_hits) * np.log(1 - up * other_centre)
        + hits * np.log(1 - down * (1 - centre))
        + (n - hits) * np.log(1 + down * centre)
    )
    return returns
