import numpy as np
import pytest

from streamfair import Monitor, Rule
from streamfair.alerts import Blindness
from tests.alerts.streams import changes, feed, restarted


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def send(monitor, rng, n, shares, **columns):
    """Fair decisions for the groups a and b, and for no group."""
    group = rng.choice(["a", "b", "NA"], n, p=shares)
    monitor.update_many(decision=rng.random(n) < 0.3, groups={"g": group}, **columns)


def found(monitor):
    return [(spot.reason, spot.attribute, spot.subject) for spot in monitor.blind_spots]


@pytest.mark.parametrize("before", [0, 10, 20_010])
def test_a_renamed_field_is_found_within_1000_events_and_survives_a_restart(rng, before):
    monitor = Monitor(["g"])
    send(monitor, rng, before, [0.5, 0.2, 0.3])
    send(monitor, rng, 1_000, [0, 0, 1])
    monitor = restarted(monitor, Monitor(["g"]))
    assert found(monitor) == [("unknown_groups", "g", "")]
    assert monitor.snapshot().to_dict()["blind_spots"] == [monitor.blind_spots[0].to_dict()]
    send(monitor, rng, 2_000, [0.5, 0.2, 0.3])
    assert [change.state for change in changes(monitor, Blindness)] == ["firing", "resolved"]


def test_steady_unknowns_raise_nothing_and_a_partial_rise_does(rng):
    monitor = Monitor(["g"])
    send(monitor, rng, 300_000, [0.5, 0.2, 0.3])
    assert changes(monitor, Blindness) == []
    send(monitor, rng, 20_000, [0.3, 0.2, 0.5])
    [change] = changes(monitor, Blindness)
    assert "against 30% before" in str(change)


def test_a_small_group_that_turns_unknown_is_found_and_nothing_is_ok_meanwhile(rng):
    monitor = Monitor(["g"])
    send(monitor, rng, 5_000, [0.95, 0.05, 0])
    assert monitor.snapshot().statuses("g")["a"]["four_fifths"] in ("ok", "watch")
    send(monitor, rng, 4_000, [0.95, 0, 0.05])
    assert found(monitor) == [("unknown_groups", "g", "")]
    assert monitor.snapshot().statuses("g")["a"]["denials"] == "too_few"


def test_small_bursts_of_unknowns_are_learned(rng):
    monitor = Monitor(["g"])
    send(monitor, rng, 2_000, [0.5, 0.5, 0])
    group = rng.choice(["a", "b", "NA"], 20_000, p=[0.5, 0.48, 0.02]).repeat(10)
    monitor.update_many(decision=rng.random(len(group)) < 0.3, groups={"g": group})
    assert changes(monitor, Blindness) == []


@pytest.mark.parametrize(
    "settings",
    [{"reference": {"g": "mael"}}, {"rules": [Rule("r", ratio=0.8, attribute="g", reference="mael")]}],
)
def test_a_misspelt_reference_is_an_alert_which_lapses_once_it_is_mended(rng, settings):
    monitor = Monitor(["g"], **settings)
    feed(monitor, rng, 500, [0.6, 0.1])
    assert found(monitor) == [("missing_group", "g", "mael")]
    mended = restarted(monitor, Monitor(["g"], reference={"g": "a"}))
    feed(mended, rng, 2_000, [0.6, 0.1])
    assert [change.state for change in changes(mended, Blindness)] == ["firing", "lapsed"]
    assert {breach.group for breach in mended.breaches} == {"b"}


def test_a_reference_of_0_is_a_reference(rng):
    group = rng.integers(2, size=3_000)
    monitor = Monitor(["g"], reference={"g": 0})
    monitor.update_many(decision=rng.random(3_000) < np.where(group, 0.6, 0.1), groups={"g": group})
    assert monitor.drain_transitions() == []  # Only the reference itself is selected less.


def test_a_declared_group_is_missed_only_once_it_has_appeared(rng):
    monitor = Monitor(["g"], declared={"g": ["b", "never"]})
    send(monitor, rng, 10_000, [0.8, 0.2, 0])
    assert found(monitor) == []
    send(monitor, rng, 1_500, [1, 0, 0])
    assert found(monitor) == [("missing_group", "g", "b")]


def test_a_rare_declared_group_is_not_missed_between_its_events(rng):
    monitor = Monitor(["g"], declared={"g": ["b"]})
    send(monitor, rng, 300_000, [0.999, 0.001, 0])
    assert changes(monitor, Blindness) == []


def test_labels_that_stop_are_an_alert_and_their_usual_pauses_are_learned(rng):
    monitor = Monitor(["g"])
    for _ in range(5):
        send(monitor, rng, 1_000, [0.5, 0.5, 0], label=rng.random(1_000) < 0.5, late=True)
        send(monitor, rng, 3_000, [0.5, 0.5, 0])
    assert [change.state for change in changes(monitor, Blindness)] == ["firing", "resolved"]
    send(monitor, rng, 4_000, [0.5, 0.5, 0])
    assert found(monitor) == [("silent_labels", "", "")]
