"""Tables of sums follow the counts through windows, merging, storage and the history."""

from collections import Counter
from datetime import date

import numpy as np
import pytest

from streamfair import Monitor
from streamfair.config import load_config
from streamfair.engine import Service
from streamfair.metrics import Counts
from streamfair.metrics.sums import OVERFLOWED, Sums
from streamfair.monitor.spec import MonitorSpec
from streamfair.results.history import read_history

N = 3_000
START = 1_700_000_000
CONFIG = """
name = "m"
source = { type = "file", path = "events.csv" }
fields = { time = "t", decision = { path = "d", favorable = [1] } }
groups.g.path = "g"
"""


class ByDecision:
    name = "by decision"
    windowed = True
    max_cells = 100

    def __call__(self, batch, rows, groups):
        keys = [(group, str(decision)) for group in groups for decision in (0, 1)]
        return Sums.gather(keys, 2 * rows + batch.decision, [batch.decision_amounts])


@pytest.fixture(autouse=True)
def summed_by_decision(monkeypatch):
    monkeypatch.setattr(MonitorSpec, "summers", lambda spec, attribute: [ByDecision()])


def stream(seed):
    rng = np.random.default_rng(seed)
    return rng.choice(["a", "b", "c", "n/a"], N), rng.integers(0, 2, N), START + 10.0 * np.arange(N)


def feed(monitor, group, decision, time, cuts=()):
    for rows in np.split(np.arange(len(group)), cuts):
        monitor.update_many(decision=decision[rows], groups={"g": group[rows]}, time=time[rows])
    return monitor


def summed(counts):
    sums = counts.sums[ByDecision.name]
    return dict(zip(sums.keys, sums.values[:, 0], strict=True))


def counted(counts):
    cells = {
        (name, str(decision)): row[decision]
        for name, row in zip(counts.groups, counts.cells, strict=True)
        for decision in (0, 1)
    }
    return {key: n for key, n in cells.items() if n}


@pytest.mark.parametrize("window", ["1h", 1_000, "all"])
@pytest.mark.parametrize("seed", range(3))
def test_sums_equal_the_counts_however_batches_are_cut(window, seed, tmp_path):
    group, decision, time = stream(seed)
    cuts = np.sort(np.random.default_rng(seed).integers(0, 2_000, 100))
    feed(Monitor(["g"], window=window), group[:2_000], decision[:2_000], time[:2_000], cuts).save(
        tmp_path / "m"
    )
    monitor = feed(Monitor.load(tmp_path / "m"), group[2_000:], decision[2_000:], time[2_000:])
    for tables in monitor.snapshot().counts.values():
        assert summed(tables["g"]) == counted(tables["g"])


def test_a_last_n_window_moves_in_twentieths():
    group, decision, time = (column[:2_030] for column in stream(0))
    counts = feed(Monitor(["g"], window=1_000), group, decision, time).snapshot().counts["1000"]["g"]
    names = np.where(group == "n/a", "(unknown)", group)
    assert summed(counts) == Counter(zip(names[1_000:], map(str, decision[1_000:]), strict=True))


@pytest.mark.parametrize("window", ["1h", 1_000])
def test_merging_joins_the_spellings_of_a_group(window):
    group, decision, time = stream(1)
    monitor = feed(Monitor(["g"], window=window), group, decision, time)
    monitor.merge(feed(Monitor(["g"], window=window), np.char.upper(group), 1 - decision, time))
    for tables in monitor.snapshot().counts.values():
        assert summed(tables["g"]) == counted(tables["g"])


def test_cells_past_the_limit_are_pooled(monkeypatch):
    monkeypatch.setattr(ByDecision, "max_cells", 3)
    cells = summed(feed(Monitor(["g"]), *stream(2)).snapshot().counts["all"]["g"])
    assert len(cells) == 4
    assert OVERFLOWED in cells
    assert sum(cells.values()) == N


def test_a_period_of_the_history_has_its_days_sums(tmp_path):
    group, decision, _ = stream(3)
    time = START + np.random.default_rng(3).uniform(0, 9 * 86_400, N)
    rows = [f"{g},{d},{t:.0f}" for g, d, t in zip(group, decision, time, strict=True)]
    config = tmp_path / "m.toml"
    config.write_text(CONFIG)
    for part in (rows[:1_000], rows):
        (tmp_path / "events.csv").write_text("\n".join(["g,d,t", *part, ""]))
        with Service.open(load_config(config), follow=False) as service:
            service.run()
    period = read_history(load_config(config), date(2023, 11, 16), date(2023, 11, 19))
    days = period.days["production", "g"]
    assert len(days) == 4
    for counts in [period.tables["production", ""]["g"], *days.values(), Counts.merge(days.values())]:
        assert summed(counts) == counted(counts)
