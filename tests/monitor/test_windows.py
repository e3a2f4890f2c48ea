import time
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfair import Monitor
from streamfair.state import decode_state, encode_state

HOUR = 3_600
NOON = 1_700_006_400 + 12 * HOUR


def group(monitor, window=None, name="a"):
    return monitor.snapshot(window).attributes()["g"]["groups"][name]


def feed(monitor, times):
    for moment in times:
        monitor.update(decision=True, groups={"g": "a"}, time=moment)


@given(
    st.integers(0, 999),
    st.lists(st.integers(0, 700), max_size=5),
    st.sampled_from([list, np.array, pd.Series, pa.array]),
)
def test_batch_boundaries_containers_and_restarts_change_nothing(seed, cuts, container):
    rng, n = np.random.default_rng(seed), 700
    columns = {
        "decision": rng.random(n) < 0.4,
        "label": rng.random(n) < 0.5,
        "score": rng.normal(size=n),
        "time": NOON + np.arange(n) * 20.0 + rng.normal(0, 900, n) + (rng.random(n) < 0.01) * 1e6,
    }
    groups = {"g": rng.choice(["a", "A ", "b", ""], n), "h": rng.integers(3, size=n)}

    def make():
        return Monitor([("g", "h")], [100, "1h"], min_group_size=5)

    single, batched = make(), make()
    for i in range(n):
        event = {name: column[i] for name, column in columns.items()}
        single.update(**event, groups={name: column[i] for name, column in groups.items()})
    for start, end in pairwise([0, *sorted(cuts), n]):
        part = {name: container(column[start:end].tolist()) for name, column in (columns | groups).items()}
        batched.update_many(groups={name: part.pop(name) for name in groups}, **part)
        saved, batched = decode_state(*encode_state(batched.state())), make()
        batched.restore(saved)
    for window in single.windows:
        assert single.snapshot(window).to_dict() == batched.snapshot(window).to_dict()


def test_windows_equal_a_naive_selection():
    rng = np.random.default_rng(0)
    times, decision = NOON + np.sort(rng.uniform(0, 5 * HOUR, 3_000)), rng.random(3_000) < 0.3
    monitor = Monitor(["g"], [500, "1h"])
    monitor.update_many(decision=decision, time=times, groups={"g": ["a"] * 3_000})
    in_hour = times // 60 > times[-1] // 60 - 60
    for window, chosen in [(500, decision[-500:]), ("1h", decision[in_hour]), ("all", decision)]:
        assert (group(monitor, window)["n"], group(monitor, window)["selected"]) == (
            len(chosen),
            chosen.sum(),
        )


def test_equal_timestamps_are_both_counted_and_expire_together():
    monitor = Monitor(["g"], "1h")
    feed(monitor, [NOON, NOON])
    assert group(monitor)["n"] == 2
    feed(monitor, [NOON + 2 * HOUR])
    assert group(monitor)["n"] == 1


def test_one_future_timestamp_does_not_empty_the_window():
    monitor = Monitor(["g"], "1h")
    feed(monitor, [NOON, NOON + 24 * HOUR, NOON + 60])
    assert (group(monitor)["n"], group(monitor, "all")["n"]) == (2, 3)


def test_a_late_event_misses_only_a_closed_window():
    monitor = Monitor(["g"], "1h")
    feed(monitor, [NOON] * 3 + [NOON - 600, NOON - 5 * HOUR])
    assert (group(monitor)["n"], group(monitor, "all")["n"]) == (4, 5)


def test_a_huge_score_leaves_nothing_behind():
    monitor = Monitor(["g"], 6, min_group_size=1)
    for name, score in [("a", 1e9), *[("a", 0.1), ("b", 0.2)] * 3]:
        monitor.update(decision=True, groups={"g": name}, score=score)
    assert group(monitor)["mean_score"] == pytest.approx(0.1, rel=1e-15)
    assert monitor.snapshot().attributes()["g"]["standardized_mean_difference"] is None  # no spread at all


def test_late_labels_fill_the_windows_by_their_own_time():
    monitor = Monitor(["g"], [10, "1h"])
    feed(monitor, [NOON] * 20)
    for _ in range(4):
        monitor.update(decision=True, label=True, groups={"g": "a"}, time=NOON + 900 * HOUR, late=True)
    counts = [(group(monitor, w)["n"], group(monitor, w)["labeled"]) for w in monitor.windows]
    assert counts == [(10, 4), (20, 4), (20, 4)]


def test_events_from_a_clock_that_runs_ahead_leave_a_live_window_whole():
    now = time.time()
    monitor = Monitor(["g"], "24h")
    feed(monitor, [*np.linspace(now - 23 * HOUR, now, 2_300), *[now + 14 * HOUR] * 500, *[now] * 10])
    assert (group(monitor)["n"], group(monitor, "all")["n"]) == (2_310, 2_810)


def test_the_labels_of_a_dead_feed_leave_the_window_with_their_decisions():
    monitor = Monitor(["g"], "24h")
    for hour in range(200):
        feed(monitor, [NOON + hour * HOUR])
        if hour < 50:
            monitor.update(decision=True, label=True, groups={"g": "a"}, time=NOON + hour * HOUR, late=True)
    assert (group(monitor)["n"], group(monitor)["label_coverage"]) == (24, 0)


def test_a_few_events_after_a_burst_are_shown_at_once():
    monitor = Monitor(["g"], "24h")
    feed(monitor, [NOON] * 1_000 + [NOON + HOUR] * 3)
    assert group(monitor)["n"] == 1_003
