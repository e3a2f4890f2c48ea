import copy
import pickle
import stat
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfair import Monitor
from streamfair.errors import InputError

DECISIONS, GROUPS = np.array([True, False] * 40), ["a", "b"] * 40


def figures(monitor, window=None):
    return monitor.snapshot(window).to_dict()["attributes"]["g"]


def sizes(monitor):
    return {name: group["n"] for name, group in figures(monitor, "all")["groups"].items()}


def stream(seed, n=600):
    rng = np.random.default_rng(seed)
    return {
        "decision": rng.random(n) < 0.4,
        "label": rng.random(n) < 0.5,
        "time": 1.7e9 + 20.0 * np.arange(n),
        "g": rng.choice(["a", "b", "c", "NA"], n),
        "h": rng.integers(2, size=n),
    }


def fed(columns, rows, monitor=None):
    monitor = monitor or Monitor([("g", "h")], [100, "1h"], min_group_size=5)
    part = {name: column[rows] for name, column in columns.items()}
    monitor.update_many(groups={name: part.pop(name) for name in "gh"}, **part)
    return monitor


def everything(monitor):
    return [monitor.snapshot(window).to_dict()["attributes"] for window in monitor.windows]


@given(st.integers(0, 999), st.integers(0, 500))
def test_merged_monitors_equal_one_that_saw_both_streams(seed, cut):
    columns = stream(seed)
    merged = fed(columns, slice(cut)).merge(fed(columns, slice(cut, None)))
    assert everything(merged) == everything(fed(columns, slice(None)))


def test_monitors_of_other_windows_do_not_merge():
    with pytest.raises(InputError, match="same windows"):
        Monitor(["g"], 10).merge(Monitor(["g"], 20))


@pytest.mark.parametrize("way", ["file", "pickle", "deepcopy", "state"])
def test_a_copy_goes_on_as_the_original_would_and_shares_nothing_with_it(tmp_path, way):
    columns = stream(0)
    original = fed(columns, slice(250))
    before = everything(original)
    if way == "file":
        original.save(tmp_path / "saved")
        assert stat.S_IMODE((tmp_path / "saved").stat().st_mode) == 0o600
        copied = Monitor.load(tmp_path / "saved")
    elif way == "state":
        copied = fed(columns, slice(0))
        copied.restore(original.state())
    else:
        copied = copy.deepcopy(original) if way == "deepcopy" else pickle.loads(pickle.dumps(original))
    unbroken = fed(columns, slice(None))
    assert fed(columns, slice(250, None), copied).snapshot().to_dict() == unbroken.snapshot().to_dict()
    copied.update(decision=True, groups={"g": "new", "h": 0})
    assert sizes(copied)["new"] == 1 and everything(original) == before


def test_a_file_that_is_no_monitor_is_refused(tmp_path):
    (tmp_path / "junk").write_text("junk")
    with pytest.raises(InputError, match="damaged"):
        Monitor.load(tmp_path / "junk")


def test_threads_lose_no_event():
    monitor, done = Monitor(["g"], 1_000), threading.Event()

    def write(writer):
        for i in range(15_000):
            monitor.update(decision=i % 2 == 0, groups={"g": f"{writer}-{i % 2}"}, score=i % 2 or None)

    def read():
        while not done.is_set():
            assert len(monitor.breaches) <= monitor.snapshot().counted

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            reader = pool.submit(read)
            try:
                list(pool.map(write, range(3)))
            finally:
                done.set()
            reader.result()
    finally:
        sys.setswitchinterval(interval)
    counts = {name: (g["n"], g["selected"]) for name, g in figures(monitor, "all")["groups"].items()}
    assert counts == {
        f"{writer}-{odd}": (7_500, 0 if odd else 7_500) for writer in range(3) for odd in (0, 1)
    }


def test_windows_may_be_timedeltas_and_numpy_numbers():
    monitor = Monitor("g", [timedelta(hours=1), np.int64(100), "24h"])
    assert monitor.windows == ["1h", "100", "24h", "all"]
    assert monitor.snapshot(timedelta(days=1)).window == "24h"


@pytest.mark.parametrize("reference", [0, False, "0", 0.0])
def test_a_reference_of_zero_is_a_reference(reference):
    monitor = Monitor(["g"], reference={"g": reference})
    monitor.update_many(decision=[False] * 30 + [True] * 70, groups={"g": [0] * 50 + [1] * 50})
    assert (figures(monitor)["reference"], figures(monitor)["groups"]["1"]["impact_ratio"]) == ("0", 2.5)


def test_a_null_score_is_absent_in_one_event_and_in_a_batch():
    single, batched = Monitor(["g"]), Monitor(["g"])
    scores = [0.5, None, np.nan, pd.NA]
    for score in scores:
        single.update(decision=True, groups={"g": "a"}, score=score)
    batched.update_many(decision=[True] * 4, groups={"g": ["a"] * 4}, score=scores)
    assert figures(single) == figures(batched) and figures(single)["groups"]["a"]["mean_score"] == 0.5


def test_one_declared_name_is_one_group_even_if_it_looks_like_a_non_answer():
    monitor = Monitor(["g"], declared={"g": "Nan"})
    monitor.update_many(decision=[True] * 3, groups={"g": ["nan", "NA", np.nan]})
    assert (sizes(monitor), figures(monitor)["unknown"]) == ({"Nan": 1}, 2)


def test_a_refused_event_leaves_nothing_behind():
    monitor = Monitor(["g", "h"])
    for bad in (
        {"groups": {"g": "a", "h": {"x": 1}}},
        {"score": np.inf},
        {"time": "noon"},
        {"groups": {"i": 1}},
    ):
        with pytest.raises(InputError):
            monitor.update(**{"decision": True, "groups": {"g": "a", "h": "x"}} | bad)
    monitor.update(decision=True, groups={"g": "a"})
    assert sizes(monitor) == {"a": 1}


@pytest.mark.parametrize(
    "change",
    [
        {"decision": DECISIONS[:, None]},
        {"label": DECISIONS[:, None]},
        {"decision": pd.DataFrame({"d": DECISIONS})},
        {"groups": {"g": pd.DataFrame({"g": GROUPS})}},
        {"groups": {"g": pa.table({"g": GROUPS})}},
        {"groups": pa.table({"g": GROUPS})},
        {"groups": pd.DataFrame({"g": GROUPS, "other": 1})},
        {"groups": {"g": pd.cut(pd.Series([20, 50] * 40), [0, 40, 99])}},
        {"groups": {"g": pd.cut([20, 50] * 40, [0, 40, 99])}},
        {"groups": {"g": np.array(GROUPS, bytes)}},
        {"decision": pd.Series(DECISIONS, range(100, 180)), "groups": {"g": pd.Series(GROUPS)}},
    ],
)
def test_columns_in_other_shapes_count_the_same(change):
    monitor = Monitor(["g"])
    monitor.update_many(**{"decision": DECISIONS, "label": DECISIONS, "groups": {"g": GROUPS}} | change)
    counts = [(g["n"], g["selected"], g["labeled"]) for g in figures(monitor)["groups"].values()]
    assert counts == [(40, 40, 40), (40, 0, 40)]


@pytest.mark.parametrize(
    ("decision", "cause"),
    [
        (pd.Series(DECISIONS)[::-1], "different orders"),
        (np.stack([DECISIONS, DECISIONS], 1), "shape"),
        (DECISIONS[1:], "79"),
        (True, "must be a column"),
    ],
)
def test_columns_that_cannot_be_paired_are_refused(decision, cause):
    with pytest.raises(InputError, match=cause):
        Monitor(["g"]).update_many(decision=decision, groups={"g": pd.Series(GROUPS)})


def test_a_value_declared_for_one_attribute_is_no_group_of_the_other():
    monitor = Monitor([("sex", "region")], declared={"region": "NA"})
    for sex, region in [("NA", "EU"), ("f", "NA"), ("NA", "NA"), ("f & m", "NA")]:
        monitor.update(decision=True, groups={"sex": sex, "region": region})
    assert set(monitor.snapshot().results()["sex & region"].groups) == {"f & NA", "f & m & NA"}


def test_monitors_merge_whatever_unit_their_spans_are_in():
    east, west = Monitor(["g"], "24h"), Monitor(["g"], timedelta(days=1))
    west.update(decision=True, groups={"g": "a"})
    assert east.merge(west).snapshot().results()["g"].groups["a"].selection_rate == 1


@pytest.mark.parametrize("wrong", [{"reference": 0}, {"declared": ["NA"]}, {"min_group_size": -3}])
def test_a_setting_of_the_wrong_form_is_refused(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        Monitor(["g"], **wrong)


def test_a_result_can_be_copied_and_pickled_before_any_group_is_read():
    result = fed(stream(0), slice(None)).snapshot().results()["g"]
    for copied in (pickle.loads(pickle.dumps(result)), copy.deepcopy(result)):
        assert copied == result
        assert copied.to_dict() == result.to_dict()


@pytest.mark.parametrize("n_attributes", [4, 7])
def test_single_events_keep_their_groups_in_any_number_of_attributes(n_attributes):
    rng = np.random.default_rng(0)
    groups = {f"a{place}": rng.integers(3 + place, size=200).tolist() for place in range(n_attributes)}
    decisions = (rng.random(200) < 0.5).tolist()
    monitor = Monitor(list(groups), false_alarm_chance=0)
    for row, decision in enumerate(decisions):
        own = {name: column[row] for name, column in groups.items()}
        monitor.update(decision=decision, groups=own, score=0.5 if row % 2 else None)
    for name, figures in monitor.snapshot().to_dict()["attributes"].items():
        selected = [str(group) for group, decision in zip(groups[name], decisions, strict=True) if decision]
        assert {group: own["selected"] for group, own in figures["groups"].items()} == Counter(selected)


@pytest.mark.parametrize("extra", [None, "weight", "count", "amount", "person", "time"])
def test_a_long_batch_counts_and_alerts_alike_in_pieces_of_any_size(monkeypatch, extra):
    rng = np.random.default_rng(0)
    n = 12_000
    group = rng.choice(["a", "b"], n)
    decision = rng.random(n) < np.where(group == "a", 0.2, 0.6)
    extras = {
        "weight": rng.integers(1, 4, n),
        "count": rng.integers(0, 4, n),
        "amount": rng.integers(100, size=n),
        "person": rng.integers(1, 9_000, n),
        "time": 1.7e9 + 60 * np.arange(n),
    }
    outcomes = []
    for piece in (n, 1_777):
        monkeypatch.setattr("streamfair.monitor.tracker._PIECE", piece)
        monitor = Monitor(["g"], "2d" if extra == "time" else 5_000)
        monitor.update_many(decision=decision, groups={"g": group}, **{extra: extras[extra]} if extra else {})
        alerts = [(own.at.event, str(own)) for own in monitor.drain_transitions()]
        outcomes.append((figures(monitor), figures(monitor, "all"), alerts))
    assert outcomes[0] == outcomes[1]
    assert alerts
