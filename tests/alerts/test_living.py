"""Breaches that get worse, and gaps that are accepted."""

from datetime import UTC, date, datetime

import numpy as np
import pytest

from streamfair import Monitor, Rule
from streamfair.alerts import Accepted, Breach
from streamfair.errors import InputError
from streamfair.metrics import EventBatch
from streamfair.monitor.spec import MonitorSpec
from streamfair.monitor.tracker import Tracker
from tests.alerts.streams import changes, feed, restarted

KNOWN = {"attribute": "g", "group": "B", "ratio": 0.7, "reason": "Case 114", "until": date(2999, 6, 30)}
EVEN = (0.5, 0.5)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def steps(monitor):
    return [(change.state, change.alert.step) for change in changes(monitor, Breach)]


@pytest.mark.parametrize(
    ("rule", "bad", "worse", "current"),
    [
        (Rule("r", ratio=0.8), 0.36, 0.21, 0.42),
        (Rule("r", difference=0.1), 0.36, 0.21, -0.29),
        (Rule("r", "unfavorable_rate", ratio=0.8), 0.33, 0.05, 1.9),
    ],
)
def test_a_breach_that_gets_worse_is_a_new_alert_with_its_present_gap(rng, rule, bad, worse, current):
    monitor = Monitor(["g"], rules=[rule])
    feed(monitor, rng, 100_000, [0.5, bad], EVEN)
    assert steps(monitor) == [("firing", 1)]
    feed(monitor, rng, 10_000, [0.5, worse], EVEN)
    assert steps(monitor) == [("firing", 2)]
    [breach] = monitor.breaches
    assert breach.step == 2 and "worse than before" in str(breach)
    assert breach.current == pytest.approx(current, rel=0.2)
    feed(monitor, rng, 10_000, [0.5, 0.5], EVEN)
    assert steps(monitor) == [("resolved", 2), ("resolved", 1)]


def test_an_alarm_that_overstates_the_gap_hides_no_worsening(rng):
    monitor = Monitor(["g"], rules=[Rule("r", ratio=0.8)])
    for n, rate in [(500, 0.1), (30_000, 0.36), (10_000, 0.21)]:
        feed(monitor, rng, n, [0.5, rate], EVEN)
    assert steps(monitor) == [("firing", 1), ("firing", 2)]


def test_an_accepted_gap_is_marked_until_it_passes_its_level_and_again_when_it_returns(rng):
    monitor = Monitor(["g"])
    feed(monitor, rng, 50_000, [0.5, 0.36], EVEN)
    monitor = restarted(monitor, Monitor(["g"], accepted=[Accepted(**KNOWN)]))
    [breach] = monitor.breaches
    assert "accepted to a ratio of 0.7 until 2999-06-30 (Case 114)" in str(breach)
    feed(monitor, rng, 3_000, [0.5, 0.21], EVEN)
    [breach] = monitor.breaches
    assert (breach.step, breach.limit, breach.accepted) == (2, 0.7, None)
    feed(monitor, rng, 40_000, [0.5, 0.38], EVEN)
    [breach] = monitor.breaches
    assert (breach.step, breach.accepted) == (1, Accepted(**KNOWN))


@pytest.mark.parametrize("levels", [(0.3, 0.7), (0.7, 0.3)])
def test_the_widest_of_two_entries_stands_in_any_order(rng, levels):
    monitor = Monitor(["g"], accepted=[Accepted(**KNOWN | {"ratio": level}) for level in levels])
    feed(monitor, rng, 5_000, [0.5, 0.25], EVEN)
    assert [breach.accepted.ratio for breach in monitor.breaches] == [0.3]


def test_a_breach_from_the_first_event_starts_at_a_time(rng):
    monitor = Monitor(["g"])
    feed(monitor, rng, 400, [0.9, 0], EVEN, time=1.7e9 + np.arange(400))
    assert all(str(breach).endswith("since about 2023-11-14 22:14 UTC") for breach in monitor.breaches)
    assert monitor.breaches


def test_an_accepted_gap_fires_again_after_its_last_day_even_with_no_events(rng):
    now = [datetime(2999, 6, 30, 23, 59, tzinfo=UTC).timestamp()]
    tracker = Tracker(MonitorSpec({"g": ("g",)}, accepted=(Accepted(**KNOWN),)), lambda: now[0])
    group = rng.choice(["a", "b"], 50_000)
    decision = rng.random(50_000) < np.where(group == "b", 0.36, 0.5)
    tracker.add(EventBatch(decision.view(np.int8), np.full(50_000, -1, np.int8)), {"g": group})
    [change] = tracker.drain_transitions()
    assert change.alert.accepted
    now[0] += 120
    [change] = tracker.drain_transitions()
    assert (change.state, change.alert.accepted, tracker.snapshot().breaches[0].accepted) == (
        "firing",
        None,
        None,
    )


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"ratio": None}, "either a ratio or a difference"),
        ({"ratio": 70}, "between 0 and 1"),
        ({"reason": " "}, "needs a reason"),
        ({"until": "soon"}, "needs a date"),
        ({"attribute": "h"}, "no attribute 'h'"),
        ({"ratio": 0.9}, "fits no rule"),
        ({"rule": "denial"}, "no rule named 'denial'"),
    ],
)
def test_an_accepted_gap_that_could_not_apply_is_refused(wrong, message):
    with pytest.raises(InputError, match=message):
        Monitor(["g"], accepted=[Accepted(**KNOWN | wrong)])


def test_a_stored_alert_lapses_when_its_group_is_a_non_answer_now(rng):
    group = rng.choice(["a", "b", "NA"], 5_000)
    monitor = Monitor(["g"], declared={"g": ["NA"]})
    monitor.update_many(decision=rng.random(5_000) < np.where(group == "a", 0.5, 0.2), groups={"g": group})
    monitor.drain_transitions()
    later = restarted(monitor, Monitor(["g"]))
    assert [(change.state, change.alert.group) for change in changes(later, Breach)] == [("lapsed", "NA")]
    assert [breach.group for breach in later.breaches] == ["b"]


@pytest.mark.parametrize("n_before", range(400, 2_000, 200))
def test_evidence_on_what_is_a_non_answer_now_raises_no_alert(rng, n_before):
    group = rng.choice(["a", "b", "NA"], n_before + 500)
    decision = rng.random(len(group)) < np.where(group == "NA", 0.2, 0.5)
    monitor = Monitor(["g"], declared={"g": ["NA"]})
    monitor.update_many(decision=decision[: n_before + 50], groups={"g": group[: n_before + 50]})
    later = restarted(monitor, Monitor(["g"]))
    later.update_many(decision=decision[n_before + 50 :], groups={"g": group[n_before + 50 :]})
    assert not later.breaches and set(later.snapshot().statuses("g")) == {"a", "b"}
