"""Gaps that the breach test cannot see."""

from datetime import date
from itertools import pairwise

import numpy as np
import pytest

from streamfair import Monitor
from streamfair.alerts import Accepted, Blindness
from tests.alerts.streams import changes, feed, restarted


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def sorted_batches(rng, n, rates, size=1_000):
    """Batches that are sorted by outcome but for some strays, which keep the sorting from being undone."""
    group = rng.choice(3, n, p=[0.6, 0.2, 0.2])
    decision = rng.random(n) < np.take(rates, group)
    order = np.lexsort((decision ^ (np.arange(n) % 50 == 0), np.arange(n) // size))
    return group[order], decision[order]


def send(monitor, group, decision, person=None):
    monitor.update_many(decision=decision, groups={"g": group}, person=person)
    return monitor


def found(monitor):
    return [(spot.reason, spot.subject) for spot in monitor.blind_spots]


@pytest.mark.parametrize("size", [500, 1_000])
def test_a_gap_in_batches_that_are_sorted_by_outcome_is_an_alert_until_it_closes(rng, size):
    monitor = send(Monitor(["g"]), *sorted_batches(rng, 80_000, [0.3, 0.3, 0.12], size))
    assert found(monitor) == [("unconfirmed_gap", "2 under four_fifths")]
    send(monitor, *sorted_batches(rng, 60_000, [0.3, 0.3, 0.3], size))
    assert [change.state for change in changes(monitor, Blindness)] == ["firing", "resolved"]


def test_it_gives_way_to_the_breach_whatever_the_batches_and_restarts(rng):
    group, decision = sorted_batches(rng, 60_000, [0.3, 0.3, 0.06])
    shuffled = np.append(np.arange(30_000), 30_000 + rng.permutation(30_000))
    group, decision = group[shuffled], decision[shuffled]
    pieces = Monitor(["g"])
    for start, end in pairwise([0, 2_500, *np.sort(rng.integers(2_500, 60_000, size=12)), 60_000]):
        pieces = restarted(send(pieces, group[start:end], decision[start:end]), Monitor(["g"]))
    expected = send(Monitor(["g"]), group, decision).drain_transitions()
    assert pieces.drain_transitions() == expected
    assert [change.state for change in expected if change.alert.kind == "blindness"] == ["firing", "resolved"]
    assert [breach.group for breach in pieces.breaches] == ["2"]


def test_a_gap_in_later_decisions_is_an_alert(rng):
    group = rng.integers(2, size=15_000)
    later = rng.random(15_000) < np.where(group, 0.1, 0.9)
    decision = np.column_stack([np.ones(15_000, bool), later]).ravel()
    monitor = send(Monitor(["g"]), group.repeat(2), decision, np.arange(15_000).repeat(2))
    assert [subject for _, subject in found(monitor)] == ["1 under denials", "1 under four_fifths"]


def test_an_id_that_stands_for_many_hides_no_gap(rng):
    monitor = Monitor(["g"])
    feed(monitor, rng, 30_000, [0.3, 0.06], person=np.zeros(30_000, int))
    assert found(monitor) == [("unconfirmed_gap", "b under four_fifths")]


def test_sorted_batches_at_the_limit_or_inside_an_accepted_level_raise_nothing(rng):
    assert send(Monitor(["g"]), *sorted_batches(rng, 300_000, [0.3, 0.24, 0.24])).drain_transitions() == []
    gap = Accepted(attribute="g", group=2, ratio=0.35, reason="Reviewed", until=date.max)
    assert found(send(Monitor(["g"], accepted=[gap]), *sorted_batches(rng, 80_000, [0.3, 0.3, 0.12]))) == []


def test_it_lapses_with_its_rule(rng):
    monitor = send(Monitor(["g"]), *sorted_batches(rng, 30_000, [0.3, 0.3, 0.06]))
    later = restarted(monitor, Monitor(["g"], rules=[]))
    assert [change.state for change in changes(later, Blindness)] == ["firing", "lapsed"]
