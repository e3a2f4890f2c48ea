"""Sequential alerts on counted rows, weights and probabilities."""

import pickle

import numpy as np
import pytest

from streamfair import Monitor, Rule
from tests.support.populations import hourly_tables, population


def transitions(monitor):
    return [(own.state, own.at.event, own.alert.group) for own in monitor.drain_transitions()]


def feed(monitor, rows):
    monitor.update_many(decision=rows.decision, groups=rows, count=rows.people, time=rows.time)


def test_tables_are_weighed_whole_however_they_are_batched_or_saved():
    rng = np.random.default_rng(0)
    rows = hourly_tables(rng, 20_000, [0.6, np.repeat([0.485, 0.4], 15)], n_tables=30)
    whole, cut = Monitor(["race"]), Monitor(["race"])
    feed(whole, rows)
    for start in range(0, len(rows), 7):
        feed(cut, rows[start : start + 7])
        cut = pickle.loads(pickle.dumps(cut))
    found = transitions(whole)
    assert found[0] in [("firing", table * 20_000, "black") for table in (16, 17)]
    assert transitions(cut) == found


def test_a_call_with_no_times_is_a_table():
    monitor = Monitor(["race"], "24h")
    rows = hourly_tables(np.random.default_rng(0), 20_000, [0.6, 0.3], n_tables=1)
    monitor.update_many(decision=rows.decision, groups=rows, count=rows.people)
    assert {breach.group for breach in monitor.breaches} == {"black"}


@pytest.mark.parametrize("design", [{"spread": 0.5, "kept_favorable": 0.3}, {"vagueness": 1}])
def test_a_gap_alerts_and_one_inside_the_limit_does_not(design):
    for rate, in_breach in [(0.5, set()), (0.3, {"black"})]:
        people = population(np.random.default_rng(0), 30_000, [0.6, rate], **design)
        monitor = Monitor(["race"], probabilities=people.chances and {"race": list(people.chances)})
        monitor.update_many(**people.columns())
        assert {breach.group for breach in monitor.breaches} == in_breach


@pytest.mark.parametrize("approval", [[0.2, 0.9], [0.9, 0.2]])
def test_a_price_gap_is_estimated_rightly_whichever_group_is_approved_more(approval):
    """The probabilities are not calibrated among the approved. Taken as they are, they give 1.3 and 0.4."""
    rng = np.random.default_rng(0)
    people = population(rng, 40_000, approval, vagueness=4)
    price = np.where(people.decision, rng.normal(people.group == "black", 0.3), np.nan)
    rules = [Rule(name="price", measure="mean_amount", difference=0.1)]
    whole, cut = (
        Monitor(["race"], probabilities={"race": list(people.chances)}, rules=rules) for _ in range(2)
    )
    whole.update_many(**people.columns(), amount=-price)
    for start in range(0, len(price), 9_001):
        rows = slice(start, start + 9_001)
        cut.update_many(**people.columns(rows), amount=-price[rows])
        cut = pickle.loads(pickle.dumps(cut))
    (breach,) = whole.breaches
    assert abs(breach.current) == pytest.approx(1, abs=0.15)
    assert transitions(cut) == transitions(whole)
