from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamfair._columns.clock import MAX_STRAYS, Clock, confirmed_times, watermarks

WALL = 1e9


@given(st.integers(0, 999), st.lists(st.integers(0, 400), max_size=6))
def test_the_clock_is_the_highest_median_of_a_block_wherever_batches_are_cut(seed, cuts):
    rng = np.random.default_rng(seed)
    times = np.where(rng.random(400) < 0.1, np.nan, rng.uniform(0, 1.5 * WALL, 400))
    expected, block, settled = [], [], -np.inf
    for time in times:
        block += [] if np.isnan(time) else [min(time, WALL)]
        if len(block) == 41:
            settled, block = max(settled, np.median(block)), []
        expected.append(settled)

    readings, clock = [], Clock()
    for start, end in pairwise([0, *sorted(cuts), 400]):
        readings += clock.read_along(times[start:end], WALL).tolist()
        saved, clock = clock.state(), Clock()
        clock.restore(saved)
    assert readings == expected


@given(st.integers(100, 480), st.integers(1, MAX_STRAYS))
def test_a_run_of_strays_moves_neither_reading_nor_any_watermark(start, length):
    times = np.arange(500.0)
    times[start : start + length] = WALL
    clock = Clock()
    for place in range(500):
        clock.advance(times[place : place + 1], WALL)
        assert clock.settled <= clock.latest <= place
    assert watermarks(confirmed_times(times, np.array([500.0])), -np.inf).max() <= 500


def test_times_in_order_are_their_own_watermarks():
    times = np.sort(np.random.default_rng(0).uniform(0, WALL, 300))
    assert watermarks(confirmed_times(times[:200], times[200:]), -np.inf).tolist() == times[:200].tolist()
