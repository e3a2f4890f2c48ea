"""Batches that are sorted by outcome first."""

from itertools import pairwise

import numpy as np
import pytest

from streamfair import Monitor


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def nights(rng, n, size, rates, then_by_group=True):
    group = rng.choice(len(rates), n, p=[0.8, 0.2] if len(rates) == 2 else None)
    decision = rng.random(n) < np.take(rates, group)
    order = np.lexsort((group * then_by_group, decision, np.arange(n) // size))
    return {"g": group[order], "decision": decision[order]}


def fed(monitor, columns, rows=slice(None)):
    own = {name: column[rows] for name, column in columns.items()}
    monitor.update_many(groups={"g": own.pop("g")}, **own)
    return monitor


@pytest.mark.parametrize("size", [230, 5_000, 50_000])
@pytest.mark.parametrize("n_groups", [2, 5])
@pytest.mark.parametrize("then_by_group", [True, False])
def test_they_breach_only_if_they_have_a_gap(rng, size, n_groups, then_by_group):
    rates = [0.3] * n_groups
    assert fed(Monitor(["g"]), nights(rng, 110_000, size, rates, then_by_group)).drain_transitions() == []
    rates[1] = 0.15
    breaches = fed(Monitor(["g"]), nights(rng, 110_000, size, rates, then_by_group)).breaches
    assert [(breach.group, breach.rule) for breach in breaches] == [("1", "four_fifths")]


def test_so_do_weighted_ones(rng):
    weights = {"weight": rng.uniform(1, 3, 40_000)}
    assert fed(Monitor(["g"]), nights(rng, 40_000, 5_000, [0.3, 0.3]) | weights).drain_transitions() == []
    breaches = fed(Monitor(["g"]), nights(rng, 40_000, 5_000, [0.3, 0.15]) | weights).breaches
    assert [breach.group for breach in breaches] == ["1"]


@pytest.mark.parametrize(("rate", "status", "overall"), [(0.25, "watch", "too_few"), (0.5, "ok", "ok")])
def test_a_gap_is_not_ok_while_the_window_shows_only_the_approvals_of_its_batch(rng, rate, status, overall):
    night = nights(rng, 50_000, 50_000, [0.5, rate], then_by_group=False)
    snapshot = fed(Monitor(["g"], window=10_000), night).snapshot()
    assert snapshot.results()["g"].groups["1"].selection_rate == 1
    assert (snapshot.statuses("g")["1"]["four_fifths"], snapshot.status) == (status, overall)


@pytest.mark.parametrize("size", [170, 2_530])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_they_do_not_depend_on_where_they_are_cut_or_on_restarts(rng, size, is_weighted, tmp_path):
    columns = nights(rng, 16_000, size, [0.5, 0.2])
    columns["decision"][6_000:8_000] = rng.random(2_000) < 0.02  # Some nights are not sorted.
    if is_weighted:
        columns["weight"] = rng.uniform(1, 3, 16_000)
    pieces = Monitor(["g"])
    for start, end in pairwise([0, *np.sort(rng.integers(16_000, size=20)), 16_000]):
        fed(pieces, columns, slice(start, end)).save(tmp_path / "monitor")
        pieces = Monitor.load(tmp_path / "monitor")
    whole = fed(Monitor(["g"]), columns)
    assert pieces.snapshot().evidence == whole.snapshot().evidence
    found, expected = ([(own.at, str(own)) for own in m.drain_transitions()] for m in (pieces, whole))
    assert found == expected != []


@pytest.mark.parametrize("size", [5_000, 20_000])
def test_a_round_of_persons_that_begins_inside_a_fair_batch_raises_no_breach(rng, size):
    group = (rng.random(size) < 0.2).astype(int)
    monitor = Monitor(["g"])
    for _ in range(8):
        decision = rng.random(size) < 0.3
        person = np.lexsort((group, decision))
        monitor.update_many(decision=decision[person], groups={"g": group[person]}, person=person)
    assert monitor.drain_transitions() == []


@pytest.mark.parametrize("first", [1_500, 2_700, 3_200])
def test_a_stream_that_begins_inside_a_fair_batch_raises_no_breach(rng, first):
    assert fed(Monitor(["g"]), nights(rng, 20_000, 5_000, [0.3, 0.3]), slice(first, None)).breaches == []


def test_a_gap_is_not_ok_after_the_first_batch_is_set_aside(rng):
    columns = nights(rng, 60_000, 20_000, [0.3, 0.15])
    monitor = fed(Monitor(["g"], window=10_000), columns, slice(20_000))
    for start in range(20_000, 60_000, 4_000):
        snapshot = fed(monitor, columns, slice(start, start + 4_000)).snapshot()
        assert snapshot.statuses("g")["1"]["four_fifths"] != "ok"
