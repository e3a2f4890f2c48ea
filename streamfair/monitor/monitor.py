"""The monitor that Python programs use: it checks their input, and is safe in threads."""

import copy
import os
import threading
import time as system_time
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import numpy as np

from streamfair._columns.arguments import by_attribute, listed
from streamfair._columns.shares import probable_groups
from streamfair.alerts import Accepted, Blindness, Breach, Drift, Transition
from streamfair.errors import InputError
from streamfair.metrics import DEFAULT_RULES, Policy, Rule, inputs
from streamfair.metrics.batch import NO_PERSON
from streamfair.metrics.rules import AmountPolicy
from streamfair.metrics.windows import ALL
from streamfair.monitor import amounts
from streamfair.monitor.buffer import CAPACITY, OUTCOME_NUMBERS, EventBuffer
from streamfair.monitor.columns import read_batch
from streamfair.monitor.covariates import covariate_columns, covariate_values
from streamfair.monitor.naming import WindowSize, attribute_parts, window_extents, window_name, window_size
from streamfair.monitor.persons import person_hash
from streamfair.monitor.snapshot import Snapshot
from streamfair.monitor.spec import MonitorSpec
from streamfair.monitor.tracker import Tracker
from streamfair.state import FORMAT, State
from streamfair.state.archive import read_archive, write_archive

_NOT_GIVEN = float("nan")  # An amount of None is given: it says that this event has none.


class Monitor:
    """Counts decisions by group and assesses their fairness. Any number of threads may share one.

    Parameters
    ----------
    groups
        The protected attributes. A tuple of them is their intersection.
    window
        A number of events, a span of event time such as `"24h"` or a `timedelta`, or a list of these.
        The totals since the start are always kept, as the window `"all"`.
    rules
        The parity rules. By default, on every attribute: the four-fifths rule, and that a group's
        unfavorable rate is at most twice another's.
    false_alarm_chance, per_events
        The budget of all alerts together: at most this chance of any false alarm in this many events.
        A chance of 0 turns the alerts off.
    reference
        By attribute, the group that the others are compared with. By default every pair is compared,
        and impact ratios divide by the highest rate.
    min_group_size
        A group is compared on a rate once that rate rests on this many events.
    declared
        By attribute, groups that are listed even before they are seen. Declaring a value such as `"NA"`
        makes it a group, where it would otherwise be a non-answer.
    high_scores_favor
        False when a score is a risk, so that calibration compares it with unfavorable labels.
    high_amounts_favor
        False when an amount is a price or a rate of interest, of which less is better for the person.
    accepted
        Known gaps, each a `streamfair.alerts.Accepted`. Their breaches are marked as accepted.
    probabilities
        By attribute, the groups of which only each person's probabilities are known. Such an attribute is
        then given as a dict by group: of numbers to `update`, and of columns to `update_many`.
    controls
        Columns within which groups are also compared, like with like. Rules then bear on the adjusted
        figures.
    context
        Columns by which counts are kept, to explain alerts.
    categories
        Those of the controls and the context whose numbers are codes, such as a branch's, and no quantities.

    Examples
    --------
    >>> monitor = Monitor(groups=["sex"], window=10_000)
    >>> for sex, approved, refused in [("female", 20, 80), ("male", 50, 50)]:
    ...     for decision in [True] * approved + [False] * refused:
    ...         monitor.update(decision=decision, groups={"sex": sex})
    >>> figures = monitor.snapshot().to_dict()["attributes"]["sex"]
    >>> figures["groups"]["female"]["impact_ratio"], figures["status"]
    (0.4, 'breach')
    >>> monitor
    Monitor(attributes=['sex'], windows=['10000', 'all'], counted=200)
    """

    def __init__(
        self,
        groups: Iterable[str | Sequence[str]],
        window: WindowSize | Sequence[WindowSize] = (),
        *,
        rules: Sequence[Rule] = DEFAULT_RULES,
        false_alarm_chance: float = 0.05,
        per_events: int = 1_000_000,
        reference: Mapping[str, Any] | None = None,
        min_group_size: int = 30,
        declared: Mapping[str, Any] | None = None,
        high_scores_favor: bool = True,
        high_amounts_favor: bool = True,
        accepted: Sequence[Accepted] = (),
        controls: str | Sequence[str] = (),
        context: str | Sequence[str] = (),
        categories: str | Sequence[str] = (),
        probabilities: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        rules = listed(rules)
        spec = MonitorSpec(
            attributes=attribute_parts(listed(groups)),
            windows=tuple(dict.fromkeys(size for size in map(window_size, listed(window)) if size != ALL)),
            policy=Policy(
                rules,
                min_group_size,
                by_attribute(reference, "reference"),
                high_scores_favor,
                amount=AmountPolicy(high_amounts_favor) if any(rule.is_on_amount for rule in rules) else None,
            ),
            high_amounts_favor=high_amounts_favor,
            declared={name: listed(values) for name, values in by_attribute(declared, "declared").items()},
            false_alarm_chance=false_alarm_chance,
            per_events=per_events,
            accepted=listed(accepted),
            controls=listed(controls),
            context=listed(context),
            categories=listed(categories),
            probable={
                name: probable_groups(listed(names))
                for name, names in by_attribute(probabilities, "probabilities").items()
            },
        )
        self._lock = threading.RLock()
        self._start(Tracker(spec))

    def _start(self, tracker: Tracker) -> None:
        self._buffer = EventBuffer(tracker)
        self._count_in(tracker)

    def _count_in(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._buffer.count_in(tracker)
        spec = tracker.spec
        self._is_plain = spec.policy.has_decisions and not (
            spec.has_spans or spec.covariates or spec.probable
        )

    def _fit(self, has_decision: bool, has_amount: bool) -> None:
        """Begin to watch amounts when the first one comes. Call it with the lock."""
        policy = self._tracker.spec.policy
        if has_decision != policy.has_decisions or (has_amount and not policy.amount):
            self._buffer.flush()
            tracker = Tracker(
                amounts.fitted_spec(self._tracker.spec, self._tracker.counted, has_decision, has_amount)
            )
            tracker.restore(self._tracker.state())
            self._count_in(tracker)

    @property
    def windows(self) -> list[str]:
        """The names that `snapshot` takes."""
        return self._tracker.spec.window_names

    def update(
        self,
        *,
        decision: bool | None = None,
        groups: Mapping[str, Any],
        label: bool | None = None,
        score: float | None = None,
        amount: float | None = _NOT_GIVEN,
        amount_label: float | None = None,
        time: datetime | float | None = None,
        late: bool = False,
        person: Any = None,
        count: int | None = None,
        weight: float | None = None,
        controls: Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> None:
        """Count one decision. True is favorable, for the decision and for its label.

        `time` defaults to now. With `late=True` only the label is counted, against a decision that an
        earlier call counted. An attribute that `groups` lacks is unknown. `person` is an id: all of one
        person's events weigh as one in the alerts, intervals and p-values. `controls` and `context`
        give the values of those columns by name, and one that they lack is missing. `count` makes it that
        many people with the same values, and `weight` is a sampling weight.

        `amount` is a price, a limit or pay, which needs no decision. `amount_label` is its true value.
        """
        # This runs once an event, so for the usual one it calls nothing and takes no lock.
        buffer = self._buffer
        try:
            event = OUTCOME_NUMBERS[late][decision][label]
            for name, rows in buffer.known_rows:
                event += rows[groups[name]]
        except (KeyError, TypeError):
            with self._lock:
                event = buffer.encode(late, decision, label, groups)
        if (
            score is None
            and time is None
            and person is None
            and count is None
            and weight is None
            and amount is _NOT_GIVEN
            and amount_label is None
            and controls is None
            and decision is not None
            and self._is_plain
        ):
            buffer.numbers.append(event)
        else:
            has_amount = amount is not _NOT_GIVEN
            amounts.check_labels(label, has_amount, amount_label)
            measures = _measures(score, time, amount, amount_label)
            hashed = NO_PERSON if person is None else person_hash(person)
            described = covariate_values(self._tracker.spec, controls, context)
            with self._lock:
                self._fit(decision is not None, has_amount)
                buffer.sizes.append(buffer.n_measured, count, weight, person, groups)
                buffer.describe(described)
                buffer.append_measured(event, measures, hashed)
        if len(buffer.numbers) >= CAPACITY:
            with self._lock:
                buffer.flush()

    def update_many(
        self,
        *,
        decision: Any = None,
        groups: Mapping[str, Any],
        label: Any = None,
        score: Any = None,
        amount: Any = None,
        amount_label: Any = None,
        time: Any = None,
        late: bool = False,
        person: Any = None,
        count: Any = None,
        weight: Any = None,
        controls: Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> None:
        """Count a batch, as `update` would.

        Columns are lists or NumPy, pandas, polars or Arrow arrays, and their rows are paired by position.
        `groups`, `controls` and `context` are each a dict of columns, or a frame.
        """
        spec = self._tracker.spec
        given = {"decision": decision, "label": label, "score": score, "time": time, "person": person}
        given |= {"count": count, "weight": weight, "amount": amount, "amount_label": amount_label}
        amounts.check_labels(label, amount is not None, amount_label)
        batch, members = read_batch(spec, given, groups, covariate_columns(spec, controls, context), late)
        with self._lock:
            self._fit(decision is not None, amount is not None)
            self._buffer.flush()
            self._tracker.add_in_pieces(batch, members)
            if count is not None and time is None:  # Nothing else can tell where the table ends.
                self._tracker.alerts.end_table()

    def _update_alerts(self) -> None:
        if self._buffer.sizes.has_counts or self._tracker.alerts.is_due(len(self._buffer)):
            self._buffer.flush()
        self._tracker.alerts.update()

    @property
    def breaches(self) -> list[Breach]:
        """The breaches now firing. Reading them often changes nothing, their false-alarm rate included."""
        with self._lock:
            self._update_alerts()
            return self._tracker.alerts.breaches

    @property
    def drifts(self) -> list[Drift]:
        """The gaps that have moved lately, inside their limit or not."""
        with self._lock:
            self._update_alerts()
            return self._tracker.alerts.drifts

    @property
    def blind_spots(self) -> list[Blindness]:
        """What the monitor has lost sight of, such as a reference group that does not appear."""
        with self._lock:
            self._update_alerts()
            return self._tracker.alerts.blind_spots

    def drain_transitions(self) -> list[Transition]:
        """The alerts that began or ended since the last call, in stream order."""
        with self._lock:
            self._update_alerts()
            return self._tracker.drain_transitions()

    def snapshot(self, window: WindowSize | None = None) -> Snapshot:
        """The counts as they stand. Its figures are those of `window`, by default the monitor's first."""
        with self._lock:
            self._buffer.flush()
            return self._tracker.snapshot(None if window is None else window_name(self._tracker.spec, window))

    def merge(self, other: "Monitor") -> Self:
        """Add the counts of another monitor, which has the same attributes and windows, and return this one.

        Totals and spans of time come out as if one monitor had seen both streams. In a window of the last N
        events, the other's are taken to be the later ones. The alerts stay this monitor's own, since their
        evidence depends on the order of the events.

        Examples
        --------
        >>> east, west = Monitor(["sex"]), Monitor(["sex"])
        >>> east.update(decision=True, groups={"sex": "female"})
        >>> west.update(decision=False, groups={"sex": "Female"})
        >>> east.merge(west).snapshot().to_dict()["attributes"]["sex"]["groups"]["female"]["selection_rate"]
        0.5
        """
        own = self._tracker.spec
        theirs = copy.copy(other)._tracker  # so that only one lock is held at a time
        same_attributes = (own.attributes, own.probable) == (theirs.spec.attributes, theirs.spec.probable)
        if not same_attributes or window_extents(own) != window_extents(theirs.spec):
            raise InputError(
                "Only monitors with the same attributes, and the same windows in the same order, merge: "
                f"{self}, {other}."
            )
        if own.controls != theirs.spec.controls:
            raise InputError("Only monitors with the same controls, in the same order, merge.")
        with self._lock:
            if theirs.counted:
                self._fit(theirs.spec.policy.has_decisions, theirs.spec.policy.amount is not None)
            self._buffer.flush()
            self._tracker.merge(theirs)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the settings, counts and alerts to a file that only its owner can read, whole or not at all.

        Examples
        --------
        >>> import tempfile
        >>> monitor = Monitor(["sex"], window="1h")
        >>> monitor.update(decision=True, groups={"sex": "female"})
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     monitor.save(f"{folder}/loans.monitor")
        ...     Monitor.load(f"{folder}/loans.monitor")
        Monitor(attributes=['sex'], windows=['1h', 'all'], counted=1)
        """
        write_archive(Path(path), {"format": FORMAT, "monitor": self.__getstate__()})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a monitor that `save` wrote. It goes on exactly as the saved one would have."""
        saved = read_archive(Path(path))
        if "monitor" not in saved:
            raise InputError(f"{path} is not a saved monitor. For a learner, use `learners.load`.")
        monitor = cls.__new__(cls)
        monitor.__setstate__(saved["monitor"])
        return monitor

    def __getstate__(self) -> State:
        with self._lock:
            self._buffer.flush()
            return copy.deepcopy({"spec": self._tracker.spec.state(), "tracker": self._tracker.state()})

    def __setstate__(self, state: State) -> None:
        tracker = Tracker(MonitorSpec.from_state(state["spec"]))
        tracker.restore(state["tracker"])
        self._lock = threading.RLock()
        self._start(tracker)

    def state(self) -> State:
        """A copy of the counts and the alerts' evidence, without the settings."""
        saved = self.__getstate__()
        state: State = saved["tracker"]
        if saved["spec"]["amount"]:  # The events, and not the settings, have told the monitor this.
            state["amounts"] = {"has_decisions": saved["spec"]["has_decisions"]}
        return state

    def restore(self, state: State) -> None:
        """Continue from a `state()`. Attributes, windows and rules that it lacks start afresh."""
        spec = self._tracker.spec
        if "amounts" in state:
            spec = amounts.fitted_spec(spec, 0, state["amounts"]["has_decisions"], has_amount=True)
        tracker = Tracker(spec)
        tracker.restore(copy.deepcopy(state))
        with self._lock:
            self._start(tracker)

    def __repr__(self) -> str:
        with self._lock:
            self._buffer.flush()
            attributes = list(self._tracker.attributes)
            return f"Monitor({attributes=}, windows={self.windows}, counted={self._tracker.counted})"


def _measures(score: Any, time: Any, amount: Any, amount_label: Any) -> tuple[float, float, float, float]:
    """One event's values, checked. NaN is none, and the time is by default now."""
    return (
        np.nan if score is None else inputs.score(score),
        system_time.time() if time is None else inputs.time(time),
        np.nan if amount is None or amount is _NOT_GIVEN else amounts.checked_amount(amount),
        np.nan if amount_label is None else amounts.checked_amount(amount_label),
    )
