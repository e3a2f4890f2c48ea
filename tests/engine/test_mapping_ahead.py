"""Mapping on another thread changes no result, wherever a run is stopped."""

import json

import numpy as np
import pytest

from streamfair.config import load_config
from streamfair.engine import ordering
from streamfair.engine.mappers import make_mappers
from streamfair.engine.ordering import OrderedSource, release
from streamfair.events import Records
from tests.support.streams import config_file, loans


class Log:
    """Two partitions, which give turns of a few records. With `rewinds_at`, the first begins afresh then."""

    def __init__(self, positions, size, rewinds_at=None):
        self.values = [json.dumps(event).encode() for event in loans(600)]
        self.positions = {0: 0, 1: 0} | positions
        self.memo = {}
        self.gaps = []
        self.size = size
        self.rewinds_at = rewinds_at
        self.n_polls = 0

    def unread(self):
        return {partition: 300 - offset for partition, offset in self.positions.items()}

    def poll(self, paused):
        self.n_polls += 1
        if self.n_polls == self.rewinds_at:
            self.positions = self.positions | {0: 0}
            return None
        partition = min(self.positions, key=self.positions.get)
        offsets = np.arange(self.positions[partition], min(self.positions[partition] + self.size, 300))
        self.positions = self.positions | {partition: self.positions[partition] + len(offsets)}
        values = [self.values[2 * offset + partition] for offset in offsets]
        return Records(np.full(len(offsets), partition), offsets, values)


@pytest.fixture
def merged(tmp_path):
    config = load_config(config_file(tmp_path, {"type": "file", "path": "unused.jsonl"}))

    def run(log, n_steps=1_000):
        """The places of the events that were released, and the positions that a checkpoint would save."""
        source = OrderedSource("source", log, make_mappers(config)["source"], None)
        places = []
        for _ in range(n_steps):
            source.read()
            for events in release([source]).values():
                places += zip(events.partition.tolist(), events.offset.tolist(), strict=True)
            if source.at_end:
                break
        source.settle()
        return places, source.positions()

    return run


@pytest.mark.parametrize("size", [40, 110, 300])
def test_a_run_that_is_stopped_at_any_step_resumes_in_the_same_order(merged, size, monkeypatch):
    expected, _ = merged(Log({}, size))
    assert len(set(expected)) == 600
    monkeypatch.setattr(ordering, "_MIN_AHEAD", 1)
    for n_steps in range(1, 18):
        before, positions = merged(Log({}, size), n_steps)
        assert before + merged(Log(positions, size))[0] == expected


def test_a_log_that_begins_afresh_leaves_no_batch_of_the_old_one_behind(merged, monkeypatch):
    monkeypatch.setattr(ordering, "_MIN_AHEAD", 1)
    places, positions = merged(Log({}, 100, rewinds_at=4), n_steps=4)
    assert sorted(places) == [(0, n) for n in range(200)] + [(1, n) for n in range(100)]
    assert positions == {0: 0, 1: 100}
