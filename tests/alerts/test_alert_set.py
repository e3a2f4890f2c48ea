from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamfair import Monitor, Rule
from streamfair.alerts import Breach, Drift
from streamfair.errors import InputError
from streamfair.metrics import DEFAULT_RULES, FOUR_FIFTHS, EventBatch
from tests.alerts.streams import changes, feed, restarted

OPPORTUNITY = Rule("opportunity", "true_positive_rate", difference=0.05)
MISSES = Rule("misses", "false_negative_rate", ratio=0.8)
N = 45_050


def eventful():
    """Breaches, resolutions and drifts, with unknown groups and an attribute whose groups keep appearing."""
    rng = np.random.default_rng(0)
    group, step = rng.choice(["a", "b", "unknown"], N, p=[0.6, 0.3, 0.1]), np.arange(N)
    decision = rng.random(N) < np.where((group == "b") & (step > 15_000) & (step < 28_000), 0.15, 0.5)
    many = rng.integers(2 + step // 400)
    return decision, rng.random(N) < 0.4, step + 1e9, group, many


def eventful_monitor():
    return Monitor(["g", "many"], rules=[FOUR_FIFTHS, OPPORTUNITY])


def outcome(cuts, restart=False):
    monitor, columns = eventful_monitor(), eventful()
    for start, end in pairwise([0, *sorted(cuts), N]):
        decision, label, time, group, many = (column[start:end] for column in columns)
        monitor.update_many(decision=decision, label=label, time=time, groups={"g": group, "many": many})
        monitor = restarted(monitor, eventful_monitor()) if restart else monitor
        monitor.breaches  # noqa: B018
    return monitor.drain_transitions(), monitor.snapshot().evidence


@pytest.fixture(scope="module")
def uncut():
    transitions, evidence = outcome([])
    assert {(type(t.alert), t.state) for t in transitions} >= {(Breach, "resolved"), (Drift, "firing")}
    return transitions, evidence


@settings(max_examples=15)
@given(cuts=st.lists(st.integers(0, N), min_size=1, max_size=8), restart=st.booleans())
def test_batch_cuts_and_restarts_change_nothing(uncut, cuts, restart):
    assert outcome(cuts, restart) == uncut


def test_reading_after_every_update_changes_nothing(uncut):
    monitor, seen = eventful_monitor(), []
    for decision, label, time, group, many in zip(*(column.tolist() for column in eventful()), strict=True):
        monitor.update(decision=decision, label=label, time=time, groups={"g": group, "many": many})
        for change in monitor.drain_transitions():
            assert 0 <= time - change.at.time < 100
            seen.append(change)
    assert (seen, monitor.snapshot().evidence) == uncut


def unequal_opportunity(n):
    rng = np.random.default_rng(0)
    group, label = rng.choice(["a", "b"], n), rng.random(n) < 0.5
    return rng.random(n) < np.where(label == (group == "a"), 0.7, 0.3), label, {"g": group}


def test_labels_later_than_the_window_still_raise_a_breach():
    monitor = Monitor(["g"], window=100, rules=[FOUR_FIFTHS, OPPORTUNITY])
    decision, label, groups = unequal_opportunity(5_000)
    monitor.update_many(decision=decision, groups=groups)
    assert monitor.breaches == []
    monitor.update_many(decision=decision, label=label, groups=groups, late=True)
    assert [(breach.rule, breach.group) for breach in monitor.breaches] == [("opportunity", "b")]


def test_corrections_are_no_evidence():
    monitor = Monitor(["g"], rules=[OPPORTUNITY])
    decision, label, groups = unequal_opportunity(5_000)
    monitor.update_many(decision=decision, label=np.zeros(5_000, bool), groups=groups)
    monitor._tracker.add(
        EventBatch(decision.astype(np.int8), label.astype(np.int8), previous_label=np.zeros(5_000, np.int8)),
        groups,
    )
    assert monitor.snapshot().to_dict()["attributes"]["g"]["status"] == "breach"
    assert monitor.breaches == []


def test_error_rates_raise_nothing_when_next_to_no_denial_has_a_label():
    rng, n = np.random.default_rng(0), 100_000
    group, decision = rng.choice(["a", "b"], n), rng.random(n) < 0.5
    overridden = (group == "b") & (rng.random(n) < 0.04)
    monitor = Monitor(["g"], rules=[MISSES])
    monitor.update_many(
        decision=decision, label=np.where(decision | overridden, True, None), groups={"g": group}
    )
    assert monitor.snapshot().selective
    assert monitor.drain_transitions() == []


@pytest.mark.parametrize(("rate", "expected"), [(0.24, []), (0.18, ["b"])])
def test_each_bucket_of_merged_counts_is_one_look(rate, expected):
    rng, monitor = np.random.default_rng(0), Monitor(["g"])
    for bucket in range(40):
        a, b = rng.binomial([4_000, 1_000], [0.3, rate])
        weight, time = np.array([a, 4_000 - a, b, 1_000 - b]), np.full(4, 1e9 + 60 * bucket)
        rows = EventBatch(
            np.int8([1, 0, 1, 0]), np.full(4, -1, np.int8), time=time, multiplicity=weight, ordered=False
        )
        monitor._tracker.add(rows, {"g": ["a", "a", "b", "b"]})
    assert [breach.group for breach in monitor.breaches] == expected
    assert all(breach.raised.event % 5_000 == 0 for breach in monitor.breaches)


def test_a_restored_monitor_takes_new_rules_and_attributes_and_lets_old_alerts_lapse():
    rng, first = np.random.default_rng(0), Monitor(["g"])
    feed(first, rng, 5_050, [0.5, 0.1])
    [breach] = first.breaches
    second = restarted(first, Monitor(["h", "g"], rules=[Rule("gap", difference=0.1), FOUR_FIFTHS]))
    assert second.breaches == [breach]
    group = rng.choice(["a", "b"], 3_000)
    second.update_many(decision=group == "a", groups={"g": group, "h": group})
    assert len({(breach.attribute, breach.rule) for breach in second.breaches}) == 4
    assert all(new.start.event >= 5_000 for new in second.breaches if new != breach)
    second.drain_transitions()
    third = restarted(second, Monitor(["g"], rules=[Rule("gap", difference=0.2), FOUR_FIFTHS]))
    assert third.breaches == [
        own for own in second.breaches if (own.attribute, own.rule) == ("g", "four_fifths")
    ]
    assert {change.state for change in changes(third, Breach)} == {"lapsed"}


def test_the_live_status_is_breach_only_on_sequential_evidence():
    monitor = Monitor(["g"], window=1_000, declared={"g": ["c"]})

    def statuses():
        return {group: rules["four_fifths"] for group, rules in monitor.snapshot().statuses("g").items()}

    monitor.update_many(decision=[True, False] * 40, groups={"g": ["a", "b"] * 40})
    assert statuses() == {"a": "ok", "b": "watch", "c": "too_few"}
    monitor.update_many(decision=[True, False] * 200, groups={"g": ["a", "b"] * 200})
    assert statuses() == {"a": "ok", "b": "breach", "c": "too_few"}
    assert monitor.snapshot().evidence["g", "b", "four_fifths"] == 1


def test_the_budget_is_the_users():
    def raised(**budget):
        monitor = Monitor(["g"], **budget)
        feed(monitor, np.random.default_rng(0), 30_000, [0.3, 0.18])
        return [breach.raised.event for breach in monitor.breaches]

    assert raised(per_events=1_000) < raised() < raised(false_alarm_chance=1e-6)
    assert raised(false_alarm_chance=0) == []
    for budget in ({"false_alarm_chance": 5}, {"false_alarm_chance": np.nan}, {"per_events": 0}):
        with pytest.raises(InputError, match="must lie between 0 and 1"):
            Monitor(["g"], **budget)


def test_a_refused_update_leaves_no_trace():
    monitor = Monitor(["g", "h"])
    for bad in ({"groups": {"g": "a", "hh": "b"}}, {"groups": {"g": "a", "h": "b"}, "score": np.inf}):
        with pytest.raises(InputError):
            monitor.update(decision=False, **bad)
        monitor.update(decision=True, groups={"g": "a"}, score=0.5)
    attributes = monitor.snapshot().to_dict()["attributes"]
    group = attributes["g"]["groups"]["a"]
    assert (group["n"], group["selected"], group["mean_score"], attributes["h"]["unknown"]) == (2, 2, 0.5, 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(12))
def test_odd_streams_and_rules_give_the_same_alerts_in_any_pieces(seed):
    """Stretches with their own groups and extreme rates, under limits at the ends of their ranges."""
    rng = np.random.default_rng(seed)
    rules = [
        *DEFAULT_RULES,
        Rule("equal", difference=0),
        Rule("same", "false_negative_rate", ratio=1),
        Rule("to_b", "precision", difference=0.9, attribute="g", reference="b"),
    ]
    names = np.array(["a", "b", "NA", *map(str, range(rng.choice([1, 60])))])
    parts = []
    for n in rng.choice([7, 150, 3_000], 10):
        present = rng.choice(len(names), rng.choice([1, 2, len(names)]), replace=False)
        group = rng.choice(present, n)
        parts.append((group, rng.random(n) < rng.choice([0, 0.05, 0.5, 1], len(names))[group]))
    group, decision = map(np.concatenate, zip(*parts, strict=True))
    label = np.where(rng.random(len(group)) < 0.7, rng.random(len(group)) < 0.5, np.nan)

    def make():
        return Monitor(["g"], rules=rules, declared={"g": ["b", "never"]}, min_group_size=[0, 30][seed % 2])

    def result(cuts):
        monitor = make()
        for start, end in pairwise([0, *sorted(cuts), len(group)]):
            part = slice(start, end)
            monitor.update_many(decision=decision[part], label=label[part], groups={"g": names[group[part]]})
            monitor = restarted(monitor, make())
        return monitor.drain_transitions(), monitor.breaches, monitor.snapshot().evidence

    assert result(rng.integers(len(group), size=5)) == result([])
