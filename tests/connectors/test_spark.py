"""The parts of the Spark mode that need no JVM: refusals, merged counts and the driver's buckets."""

import sys
from contextlib import closing, contextmanager
from importlib import reload
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

import streamfair_connectors.spark
from streamfair.config import load_config
from streamfair.engine import Service
from streamfair.engine.monitor_set import MonitorSet, rows_of
from streamfair.errors import InputError
from streamfair.events import Records, Wanted
from streamfair.joins import erasure
from streamfair.state.store import Store
from streamfair_connectors.spark import SparkService, counting
from streamfair_connectors.spark.counting import Buckets
from streamfair_connectors.spark.merging import bucket_width, merge_events, merge_faults, to_bytes
from streamfair_connectors.spark.service import for_spark
from streamfair_connectors.spark.session import _explain, session
from streamfair_connectors.spark.sources import split_folder
from streamfair_connectors.spark.tasks import Report

START = 1_700_000_000
FILE, TOPIC = 'type = "file"\npath = "loans.csv"', 'type = "kafka"\nbootstrap_servers = "unused"\ntopic = "t"'


@pytest.fixture
def configure(tmp_path):
    def configure(top="", more="", source=TOPIC):
        (tmp_path / "loans.csv").write_text("id,at,ok,score,paid,sex\n1,1700000000,1,0.5,1,female\n")
        (tmp_path / "loans.toml").write_text(f"""{top}
            [source]
            {source}
            [fields]
            id = "id"
            person = "id"
            time = "at"
            score = "score"
            decision = {{ path = "ok", favorable = true }}
            label = {{ path = "paid", favorable = true }}
            [groups.sex]
            path = "sex"
            {more}""")
        return load_config(tmp_path / "loans.toml")

    return configure


@contextmanager
def ledger_of(config, name):
    with closing(Store(config.state_path.with_name(name), owner=True)) as store:
        yield MonitorSet(config, store)


def mapped(config, times, rng, women=0.3, men=0.3):
    n = len(times)
    female = rng.random(n) < 0.3
    columns = {"id": np.arange(n), "at": times, "ok": rng.random(n) < np.where(female, women, men)}
    columns |= {"score": rng.integers(0, 3, n) / 3, "paid": rng.random(n) < 0.5}
    table = pa.table(columns | {"sex": pa.array(["male", "female"]).take(female.astype(int))})
    return make_mappers(config)["source"](Records(np.zeros(n, int), np.arange(n), table))


def reports(config, events):
    return [Report(counts=to_bytes(merge_events(events, config)))]


def looks_of(ledger):
    """A list that gets the times and the number of events of each look."""
    looks, count = [], ledger.count

    def spy(model, rows, events):
        looks.append((rows.time.min(), rows.time.max(), rows.weight.sum()))
        count(model, rows, events)

    ledger.count = spy
    return looks


@pytest.mark.parametrize(
    ("named", "settings"),
    [
        ("last 500 events", {"top": 'windows = [500, "24h"]'}),
        ("last 10,000 events", {"top": 'windows = [10_000, "24h", "30d"]'}),
        (r"\[learner\]", {"more": '[learner]\ngroup = "sex"\nfeatures = ["amount"]'}),
        (r"\[people\]", {"more": f'source = "people"\n[people]\n{TOPIC}'}),
        (r"\[dead_letters\]", {"more": f"[dead_letters]\n{TOPIC}"}),
        (r"\[labels\]", {"more": f"[labels]\n{FILE}"}),
        (r"\[source\]", {"source": FILE}),
    ],
)
def test_what_merged_counts_cannot_honour_is_refused_by_name(configure, named, settings):
    config = configure(**settings)
    with pytest.raises(InputError, match=named), SparkService.open(config, "local"):
        pass
    assert not config.state_path.exists()


def test_the_default_windows_lose_only_the_last_events(configure):
    assert for_spark(configure(), "kafka").windows == ("24h", "30d")


def test_each_mode_refuses_the_state_of_the_other(configure):
    config = configure(source=FILE)
    with Service.open(config, follow=False):
        pass
    with pytest.raises(InputError, match="without --spark"), SparkService.open(config, "local", kind="file"):
        pass
    config.state_path.unlink()
    with ledger_of(config, config.state_path.name) as ledger:
        ledger.checkpoint(lambda: {"spark": {}}, {})
    with pytest.raises(InputError, match="with --spark"), Service.open(config):
        pass
    with pytest.raises(InputError, match="--spark"):
        erasure.forget(config, "1")


def test_a_missing_extra_and_a_wrong_master_are_named(monkeypatch):
    with pytest.raises(InputError, match="not a Spark master"), session("cluster:7077", "loans", False):
        pass
    monkeypatch.setitem(sys.modules, "pyspark", None)
    with pytest.raises(InputError, match="`spark` extra"):
        reload(streamfair_connectors.spark)


def test_a_failure_shows_its_root_cause_and_no_password():
    trace = (
        "An error occurred.\n: a.SparkException: Job aborted\n\tat x\nCaused by: b.LoginException: bad s3cret"
    )
    message = str(_explain(trace, "local", True, ["s3cret"]))
    assert "b.LoginException: bad ***" in message and "aborted" not in message


@pytest.mark.parametrize("windows", [("24h", "30d"), ("90s", "7m")])
def test_merged_counts_fill_the_same_windows(configure, windows):
    config, rng = replace(configure(), windows=windows), np.random.default_rng(0)
    events = mapped(
        config, START + rng.exponential(rng.choice([0.05, 300], 20_000, p=[0.98, 0.02])).cumsum(), rng
    )
    with ledger_of(config, "one") as single, ledger_of(config, "other") as merged:
        single.count("production", rows_of(events), events)
        buckets = Buckets(merged, {}, None)
        buckets.add(reports(config, events[9_000:]) + reports(config, events[:9_000]))
        buckets.release(np.inf)
        expected, found = (side.checkpoint(dict, {}).snapshots["production", ""] for side in (single, merged))
    assert len(merge_events(events, config)) < len(events)
    assert expected.counts[windows[0]]["sex"].cells.sum() < expected.counts["all"]["sex"].cells.sum()
    for window, tables in expected.counts.items():
        assert found.counts[window]["sex"].groups == tables["sex"].groups
        assert found.counts[window]["sex"].cells == pytest.approx(tables["sex"].cells)


def test_looks_are_whole_buckets_wherever_batches_and_restarts_fall(configure):
    config, rng = for_spark(configure(), "kafka"), np.random.default_rng(0)
    times = np.sort(START + rng.random(30_000) * 300)
    events, outcomes = mapped(config, times, rng, women=0.1), []
    for cuts in ([], [7, 999, 1_000, 1_001, 12_345], np.sort(rng.integers(1, 30_000, 40))):
        with ledger_of(config, f"state-{len(cuts)}") as ledger:
            looks, saved = looks_of(ledger), None
            for start, end in pairwise([0, *cuts, 30_000]):
                buckets = Buckets(ledger, {}, saved)
                buckets.add(reports(config, events[start:end]))
                buckets.release(times[end] if end < 30_000 else np.inf)
                saved = buckets.state()
            outcomes.append((looks, ledger.checkpoint(dict, {}).to_dict()["breaches"]))
    looks, breaches = outcomes[0]
    assert outcomes[1] == outcomes[2] == outcomes[0]
    assert all(before[1] // 5 < after[0] // 5 for before, after in pairwise(looks))
    assert sum(n for _, _, n in looks) == 30_000 and len(looks) > 15
    assert [breach["group"] for breach in breaches] == ["female"]


def test_once_caught_up_a_bucket_waits_a_little_and_then_counts_however_late(configure, monkeypatch):
    config, rng, now = for_spark(configure(), "kafka"), np.random.default_rng(0), [0.0]
    batches = [mapped(config, np.full(3, float(time)), rng) for time in (START, START, START - 10**8)]
    monkeypatch.setattr(counting.time, "time", lambda: now[0])
    with ledger_of(config, "state") as ledger:
        buckets, looks = Buckets(ledger, {}, None), looks_of(ledger)
        for now[0], arrived in zip([0.0, 9.0, 10.0, 11.0, 21.0], [0, 1, None, 2, None], strict=True):
            buckets.add([] if arrived is None else reports(config, batches[arrived]))
            buckets.release(None)
        assert [n for _, _, n in looks] == [6, 3]
        assert ledger.tally["counted"] == 9


def test_the_false_alarm_budget_holds_at_the_limit(configure):
    """With a budget of 20% a run, 13 or more alarms in 30 runs would have a chance of 0.3%."""
    config = for_spark(configure(more="[alerts]\nfalse_alarm_chance = 0.2\nper_events = 20_000"), "kafka")
    alarms = {0.24: 0, 0.18: 0}
    for seed, women in enumerate([0.24] * 30 + [0.18] * 3):
        rng = np.random.default_rng(seed)
        with ledger_of(config, f"state-{seed}") as ledger:
            buckets = Buckets(ledger, {}, None)
            buckets.add(reports(config, mapped(config, START + rng.random(20_000) * 60, rng, women)))
            buckets.release(np.inf)
            alarms[women] += bool(ledger.checkpoint(dict, {}).to_dict()["breaches"])
    assert alarms[0.24] < 13 and alarms[0.18] == 3


@pytest.mark.parametrize(("rejected", "rejecting"), [(300, False), (70_000, True)])
def test_readiness_weighs_merged_faults(configure, rejected, rejecting):
    config = for_spark(configure(), "kafka")
    faults = np.where(np.arange(100_000) < rejected, 7 + np.arange(100_000) % 4, 0).astype(np.int8)
    table = merge_faults(pa.table({"fault": faults, "time": np.full(100_000, float(START))}), "UTC")
    with ledger_of(config, "state") as ledger:
        Buckets(ledger, make_mappers(config), None).add([Report(faults={"source": to_bytes(table)})])
        view = ledger.checkpoint(dict, {})
    assert (view.rejecting, view.events["rejected"]) == (rejecting, rejected)


def test_a_bucket_never_straddles_a_step_of_a_window(configure):
    widths = [bucket_width(replace(configure(), windows=spans)) for spans in [(), ("24h",), ("90s", "24h")]]
    assert widths == [5, 5, 0.5]


def test_a_folder_is_cut_into_pieces_that_hold_each_row_once(tmp_path):
    for part in range(3):
        rows = pa.table({"Row Number": np.arange(part * 1_000, (part + 1) * 1_000)})
        pq.write_table(rows, tmp_path / f"{part}.parquet", row_group_size=100)
    read = split_folder(tmp_path, Wanted(["row_number"]), tasks=8)
    found = [records.values for _, records in read(pa.table({"id": list(read.pieces)}).to_batches())]
    assert len(read.pieces) > 3
    assert pa.concat_tables(found)["row_number"].to_pylist() == list(range(3_000))
    with pytest.raises(InputError, match="no column 'sex'"):
        split_folder(tmp_path, Wanted(["sex"]), tasks=8)
    (tmp_path / "loans.csv").write_text("sex\nfemale\n")
    with pytest.raises(InputError, match="Parquet file or folder"):
        split_folder(tmp_path / "loans.csv", Wanted(["sex"]), tasks=8)
