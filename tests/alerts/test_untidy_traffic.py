"""Groups in runs, persons with many events, and young streams."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from streamfair import Monitor
from streamfair.alerts import Breach
from streamfair.metrics import EventBatch
from streamfair.metrics.batch import FIRST_VISIT
from streamfair.monitor import persons
from tests.alerts.streams import changes, feed, restarted


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def watched(group, decision, person=None, **settings):
    monitor = Monitor(["g"], **settings)
    monitor.update_many(decision=decision, groups={"g": group}, person=person)
    return monitor


def decide(rng, group, rates):
    return rng.random(len(group)) < np.take(rates, group)


@pytest.mark.parametrize(("length", "offset"), [(100, 0), (100, 1), (100, 90), (333, 0), (5_000, 0)])
@pytest.mark.parametrize("rates", [[0.3, 0.06], [0.06, 0.3]])
def test_groups_in_runs_breach_within_three_runs(rng, length, offset, rates):
    group = (offset + np.arange(max(3 * length, 1_000))) // length % 2
    [breach] = watched(group, decide(rng, group, rates)).breaches
    assert breach.group == str(np.argmin(rates))


def test_every_group_of_a_sorted_stream_meets_the_reference(rng):
    group = np.repeat(np.arange(4), 6_050)
    monitor = watched(group, decide(rng, group, [0.5, 0.5, 0.5, 0.1]), reference={"g": 0})
    [breach] = monitor.breaches
    assert (breach.group, breach.against) == ("3", "0")
    assert breach.raised.event <= 3 * 6_050 + 1_000


def test_fair_runs_stay_inside_a_loose_budget(rng):
    group = np.arange(20_000) // 537 % 2
    loose = {"false_alarm_chance": 0.2, "per_events": 20_000}
    runs = [watched(group, decide(rng, group, [0.3, 0.24]), **loose) for _ in range(60)]
    assert sum(bool(monitor.drain_transitions()) for monitor in runs) <= 6  # the part of one group


def sorted_nights(rng, n, size, shares, rates):
    """Batches that are sorted by group and then by outcome."""
    group = rng.choice(len(shares), n, p=shares)
    decision = decide(rng, group, rates)
    order = np.lexsort((decision, group, np.arange(n) // size))
    return group[order], decision[order]


@pytest.mark.parametrize(
    ("size", "shares", "rate"),
    [(1_000, [0.8, 0.2], 0.3), (1_037, [0.94, 0.06], 0.2), (10_000, [0.7, 0.3], 0.4)],
)
def test_batches_sorted_by_group_and_outcome_breach_only_if_they_have_a_gap(rng, size, shares, rate):
    assert watched(*sorted_nights(rng, 60_000, size, shares, [rate, rate])).drain_transitions() == []
    breaches = watched(*sorted_nights(rng, 60_000, size, shares, [rate, rate / 2])).breaches
    assert [(breach.group, breach.rule) for breach in breaches] == [("1", "four_fifths")]


@pytest.mark.parametrize("size", [170, 2_500])
def test_sorted_batches_do_not_depend_on_where_they_are_cut_or_on_restarts(rng, size):
    group, decision = sorted_nights(rng, 20_000, size, [0.5, 0.3, 0.2], [0.5, 0.5, 0.2])
    whole = watched(group, decision)
    pieces = Monitor(["g"])
    for start, end in pairwise([0, *np.sort(rng.integers(20_000, size=25)), 20_000]):
        pieces.update_many(decision=decision[start:end], groups={"g": group[start:end]})
        pieces = restarted(pieces, Monitor(["g"]))
    assert pieces.snapshot().evidence == whole.snapshot().evidence
    assert pieces.drain_transitions() == whole.drain_transitions() != []


def nights_by_score(rng, n, size, gap, kind):
    """The columns of batches that are sorted by group and then by a score, which decides only in part."""
    group = (rng.random(n) < 0.2).astype(int)
    score = rng.normal(size=n) - gap * group
    order = np.lexsort((score, group, np.arange(n) // size))
    decision = score[order] + rng.normal(0, 0.5, n) > 0.5
    outcomes = {
        "plain": {"decision": decision},
        "weighted": {"decision": decision, "weight": rng.uniform(1, 3, n)},
        "amount": {"amount": 100 + 10 * score[order]},
    }
    return outcomes[kind] | {"g": group[order]}


def fed(monitor, columns, rows=slice(None)):
    own = {name: column[rows] for name, column in columns.items()}
    monitor.update_many(groups={"g": own.pop("g")}, **own)
    return monitor


@pytest.mark.parametrize("size", [300, 5_000])
@pytest.mark.parametrize("kind", ["plain", "weighted", "amount"])
def test_batches_sorted_by_group_and_score_breach_only_if_they_have_a_gap(rng, kind, size):
    assert fed(Monitor(["g"]), nights_by_score(rng, 60_000, size, 0, kind)).drain_transitions() == []
    breaches = fed(Monitor(["g"]), nights_by_score(rng, 60_000, size, 1.2, kind)).breaches
    assert {breach.group for breach in breaches} == {"1"}


@pytest.mark.parametrize("kind", ["plain", "weighted"])
def test_batches_sorted_by_score_do_not_depend_on_where_they_are_cut_or_on_restarts(rng, kind, tmp_path):
    columns = nights_by_score(rng, 12_000, 730, 1.2, kind)
    columns["time"] = 1.7e9 + np.arange(12_000)
    columns["decision"][5_110:7_300] = rng.random(2_190) < 0.3  # Three nights are not sorted.
    pieces = Monitor(["g"])
    for start, end in pairwise([0, *np.sort(rng.integers(12_000, size=20)), 12_000]):
        fed(pieces, columns, slice(start, end)).save(tmp_path / "monitor")
        pieces = Monitor.load(tmp_path / "monitor")
    found, expected = (own.drain_transitions() for own in (pieces, fed(Monitor(["g"]), columns)))
    assert list(map(str, found)) == list(map(str, expected)) != []
    assert [own.at for own in found] == [own.at for own in expected]


def test_a_run_that_is_not_sorted_is_not_held(rng):
    group = np.repeat([0, 1], [8_000, 1_000])
    (breach,) = watched(group, decide(rng, group, [0.5, 0.3])).breaches
    assert breach.raised.event < 9_000


def test_blocks_that_cut_through_fair_sorted_batches_are_no_blind_spot(rng):
    assert watched(*sorted_nights(rng, 60_000, 5_000, [0.8, 0.2], [0.3, 0.3])).drain_transitions() == []


def test_looks_that_hold_one_group_by_chance_are_not_compared_across_time(rng):
    monitor = Monitor(["g"])
    for base, small in [(0.6, 0.02), (0.1, 0.98)] * 5:
        feed(monitor, rng, 5_000, [base, base], (1 - small, small))
    assert changes(monitor, Breach) == []


def test_runs_and_persons_do_not_depend_on_batches_or_restarts(rng):
    person = rng.integers(3_000, size=30_000)
    group = np.arange(30_000) // 737 % 3
    decision = decide(rng, group, [0.5, 0.45, 0.15])
    whole = watched(group, decision, person)
    pieces = Monitor(["g"])
    for start, end in pairwise([0, *np.sort(rng.integers(30_000, size=12)), 30_000]):
        part = slice(start, end)
        pieces.update_many(decision=decision[part], groups={"g": group[part]}, person=person[part])
        pieces = restarted(pieces, Monitor(["g"]))
    assert pieces.snapshot().to_dict() == whole.snapshot().to_dict()
    assert pieces.drain_transitions() == whole.drain_transitions() != []


@pytest.mark.parametrize("repeats", [2, 5, 20])
def test_repeats_back_to_back_raise_nothing_even_without_persons(rng, repeats):
    for _ in range(10):
        group = (rng.random(20_000 // repeats) < 0.2).astype(int)
        decision = decide(rng, group, [0.3, 0.24])
        assert watched(group.repeat(repeats), decision.repeat(repeats)).drain_transitions() == []


def test_repeats_delay_a_breach_but_do_not_hide_it(rng):
    group = (rng.random(10_000) < 0.2).astype(int)
    assert watched(group.repeat(5), decide(rng, group, [0.3, 0.12]).repeat(5)).breaches


def test_merged_counts_of_repeats_are_tempered(rng):
    tracker = Monitor(["g"])._tracker
    for _ in range(400):
        a, b = rng.binomial([40, 10], [0.3, 0.3])
        counts = 20 * np.array([a, 40 - a, b, 10 - b])
        batch = EventBatch(np.int8([1, 0, 1, 0]), np.full(4, -1, np.int8), multiplicity=counts, ordered=False)
        tracker.add(batch, {"g": ["a", "a", "b", "b"]})
    # Merged counts have no neighbors, so it takes some looks to see that they vary too much.
    assert [t for t in tracker.drain_transitions() if t.state == "firing" and t.at.event > 20_000] == []


def test_a_persons_events_weigh_as_one_in_alerts_intervals_and_p_values(rng):
    group = (rng.random(1_500) < 0.4).astype(int)
    decision = decide(rng, group, [0.5, 0.2])
    once = watched(group, decision, window=10_000)
    person = np.arange(1_500).repeat(5)
    repeated = watched(group[person], decision[person], person, window=10_000)
    for window in repeated.windows:
        own, expected = (m.snapshot(window).attributes()["g"]["groups"]["1"] for m in (repeated, once))
        assert own["n"] == 5 * expected["n"]
        assert own["p_value"] == pytest.approx(expected["p_value"], rel=1e-6, abs=0)
        for measure in ("selection_rate", "impact_ratio"):
            assert own["intervals"][measure] == pytest.approx(expected["intervals"][measure])
    assert (
        [(b.hits, b.n, b.interval) for b in repeated.breaches]
        == [(b.hits, b.n, b.interval) for b in once.breaches]
        != []
    )


def test_update_and_update_many_know_a_person_by_any_spelling():
    monitor = Monitor(["g"])
    monitor.update(decision=True, groups={"g": "a"}, person=7)
    monitor.update(decision=True, groups={"g": "a"})
    monitor.update_many(decision=[True] * 4, groups={"g": ["a"] * 4}, person=["7", "7", None, "8"])
    total = monitor.state()["attributes"]["g"]
    assert total["total"]["cells"][2, total["columns"].index("decision_pairs")] == 3


def test_a_fixed_set_of_customers_is_still_watched_when_the_model_changes(rng):
    group = (rng.random(2_000) < 0.5).astype(int)
    monitor = Monitor(["g"])
    for rates in ([0.5, 0.5], [0.5, 0.2]):
        assert monitor.breaches == []
        person = rng.integers(2_000, size=30_000)
        monitor.update_many(
            decision=decide(rng, group, rates)[person], groups={"g": group[person]}, person=person
        )
    assert "1" in {breach.group for breach in monitor.breaches}


def test_the_log_of_visits_agrees_with_a_counter_and_forgets_the_oldest(rng, monkeypatch):
    monkeypatch.setattr(persons, "_MAX_NEWER", 300)
    monkeypatch.setattr(persons, "REMEMBERED", 900)
    ids = rng.integers(1, 700, size=1_990)
    log = persons.VisitLog()
    earlier, visits = map(np.concatenate, zip(*map(log.add, np.array_split(ids, 17)), strict=True))
    seen = Counter()
    for position, person in enumerate(ids):
        if position == 1_800:
            seen = Counter(ids[900:1_800])
        assert (earlier[position], visits[position] == FIRST_VISIT) == (seen[person], not seen[person])
        seen[person] += 1
    log.forget(ids[-1:])
    assert ids[-1] not in log.state()["log"]


def test_a_stream_that_is_unfair_from_its_first_day_alarms_soon(rng):
    def first_alarm():
        monitor = Monitor(["g"])
        feed(monitor, rng, 8_000, [0.3, 0.18])
        return min((change.at.event for change in changes(monitor, Breach)), default=np.inf)

    assert np.median([first_alarm() for _ in range(31)]) <= 4_500
