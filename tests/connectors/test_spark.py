"""The driver's parts that need no JVM: refusals, merged counts, looks and stored formats."""

import sys
import tarfile
from contextlib import contextmanager
from importlib import reload
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from msgspec.structs import asdict, replace

import streamfair_connectors.spark
from streamfair.config import Config, load_config
from streamfair.engine import Service, upkeep
from streamfair.engine.checkpoint import Checkpointer
from streamfair.engine.mappers import make_mappers
from streamfair.errors import InputError, RunError
from streamfair.events import DropReason, Events, FieldFault, Records, Wanted
from streamfair.state.migrations import spark as migration
from streamfair.state.store import open_store
from streamfair_connectors.spark import SparkService
from streamfair_connectors.spark.counting import BucketCounter
from streamfair_connectors.spark.internals import parse_offsets
from streamfair_connectors.spark.limits import for_spark
from streamfair_connectors.spark.merging import Merger
from streamfair_connectors.spark.pieces import ReadPieces, split_folder
from streamfair_connectors.spark.reports import Counts, Report
from streamfair_connectors.spark.rows import to_bytes
from streamfair_connectors.spark.session import explain, session
from tests.connectors.spark_streams import assert_same_windows
from tests.golden.recorded import FORMAT_1

START = 1_700_000_000
FILE, TOPIC = 'type = "file"\npath = "loans.csv"', 'type = "kafka"\nbootstrap_servers = "unused"\ntopic = "t"'


@pytest.fixture
def configure(tmp_path):
    def configure(top="", more="", source=TOPIC, fields=""):
        (tmp_path / "loans.csv").write_text("id,at,ok,score,paid,sex\n1,1700000000,1,0.5,1,female\n")
        (tmp_path / "loans.toml").write_text(f"""{top}
            [source]
            {source}
            [fields]
            id = "id"
            {fields}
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
def checkpointer_of(config, name):
    with open_store(config.state_path.with_name(name), owner=True) as store:
        yield Checkpointer(config, store, runner="spark")


def mapped(config, times, rng, women=0.3, men=0.3):
    n = len(times)
    female = rng.random(n) < 0.3
    columns = {"id": np.arange(n), "at": times, "ok": rng.random(n) < np.where(female, women, men)}
    columns |= {"score": rng.integers(0, 3, n) / 3, "paid": rng.random(n) < 0.5}
    table = pa.table(columns | {"sex": pa.array(["male", "female"]).take(female.astype(int))})
    return make_mappers(config)["source"](Records(np.zeros(n, int), np.arange(n), table))


def reports(config, events):
    counts = Counts(Merger(config))
    counts.add(events)
    return [counts.take_report()]


def looks_of(checkpointer):
    """A list that gets the times and the number of events of each look."""
    looks = []
    count = checkpointer.count

    def spy(model, batch, events):
        looks.append((batch.time.min(), batch.time.max(), batch.multiplicity.sum()))
        count(model, batch, events)

    checkpointer.count = spy
    return looks


@pytest.mark.parametrize(
    ("named", "settings"),
    [
        ("last 500 events", {"top": 'windows = [500, "24h"]'}),
        ("last 10,000 events", {"top": 'windows = [10_000, "24h", "30d"]'}),
        (r"\[learner\]", {"more": '[learner]\ngroup = "sex"\nfeatures = ["amount"]'}),
        (r"\[people\]", {"fields": 'person = "id"', "more": f'source = "people"\n[people]\n{TOPIC}'}),
        ("fields.person", {"fields": 'person = "id"'}),
        (r"\[dead_letters\]", {"more": f"[dead_letters]\n{TOPIC}"}),
        (r"\[labels\]", {"more": f"[labels]\n{FILE}"}),
        (r"\[source\]", {"source": FILE}),
        ('format = "debezium"', {"source": f'{TOPIC}\nformat = "debezium"'}),
        ("fields.repeats", {"fields": 'repeats = "latest"'}),
        ("OAUTHBEARER", {"source": f'{TOPIC}\nsasl_mechanism = "OAUTHBEARER"'}),
        ("source.client_settings", {"source": f'{TOPIC}\nclient_settings.client.rack = "a"'}),
    ],
)
def test_what_merged_counts_cannot_honour_is_refused_by_name(configure, named, settings):
    config = configure(**settings)
    with pytest.raises(InputError, match=named), SparkService.open(config, "local"):
        pass
    assert not config.state_path.exists()


def test_a_table_that_spark_does_not_know_is_refused_by_name(configure):
    class LaterConfig(Config, frozen=True):
        strata: dict[str, str] = {}

    config = LaterConfig(**asdict(configure()))
    assert for_spark(config).name == "loans"
    with pytest.raises(InputError, match=r"\[strata\]"):
        for_spark(replace(config, strata={"region": "region"}))


def test_an_audit_refuses_the_options_of_other_file_formats(configure):
    with pytest.raises(InputError, match=r"source\.skip_rows"):
        for_spark(configure(source=f"{FILE}\nskip_rows = 2"), audit=True)


def test_the_default_windows_lose_only_the_last_events(configure):
    assert for_spark(configure()).windows == ("24h", "30d")


def test_each_mode_refuses_the_state_of_the_other(configure):
    config = configure(source=FILE)
    with Service.open(config, follow=False):
        pass
    with pytest.raises(InputError, match="without --spark"), SparkService.open(config, "local", audit=True):
        pass
    config.state_path.unlink()
    with checkpointer_of(config, config.state_path.name) as checkpointer:
        checkpointer.checkpoint(dict, {})
    with pytest.raises(InputError, match="with --spark"), Service.open(config):
        pass
    with pytest.raises(InputError, match="--spark"):
        upkeep.forget(config, "1")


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
    message = str(explain(trace, "local", True, ["s3cret"]))
    assert "b.LoginException: bad ***" in message and "aborted" not in message


@pytest.mark.parametrize("windows", [("24h", "30d"), ("90s", "7m")])
def test_merged_counts_fill_the_same_windows(configure, windows):
    config, rng = replace(configure(), windows=windows), np.random.default_rng(0)
    events = mapped(
        config, START + rng.exponential(rng.choice([0.05, 300], 20_000, p=[0.98, 0.02])).cumsum(), rng
    )
    with checkpointer_of(config, "one") as single, checkpointer_of(config, "other") as merged:
        single.count("production", events.to_batch(), events)
        counter = BucketCounter(config, merged, {}, {})
        counter.add(reports(config, events[:9_000]) + reports(config, events[9_000:]))
        counter.release(np.inf)
        expected, found = (side.checkpoint(dict, {}) for side in (single, merged))
    assert len(Merger(config).events(events)) < len(events)
    counts = expected.snapshots["production", ""].counts
    assert counts[windows[0]]["sex"].cells.sum() < counts["all"]["sex"].cells.sum()
    assert_same_windows(found, expected)


def test_looks_are_whole_buckets_wherever_batches_and_restarts_fall(configure):
    config, rng = for_spark(configure()), np.random.default_rng(0)
    times = np.sort(START + rng.random(30_000) * 300)
    events, outcomes = mapped(config, times, rng, women=0.1), []
    for cuts in ([], [7, 999, 1_000, 1_001, 12_345], np.sort(rng.integers(1, 30_000, 40))):
        with checkpointer_of(config, f"state-{len(cuts)}") as checkpointer:
            looks, saved = looks_of(checkpointer), {}
            for start, end in pairwise([0, *cuts, 30_000]):
                counter = BucketCounter(config, checkpointer, {}, saved)
                counter.add(reports(config, events[start:end]))
                counter.release(times[end] if end < 30_000 else np.inf)
                saved = counter.state()
            outcomes.append((looks, checkpointer.checkpoint(dict, {}).to_dict()["breaches"]))
    looks, breaches = outcomes[0]
    assert outcomes[1] == outcomes[2] == outcomes[0]
    assert all(before[1] // 5 < after[0] // 5 for before, after in pairwise(looks))
    assert sum(n for _, _, n in looks) == 30_000 and len(looks) > 15
    assert [breach["group"] for breach in breaches] == ["female"]


def test_once_caught_up_a_bucket_waits_a_little_and_then_counts_however_late(configure):
    config, rng, now = for_spark(configure()), np.random.default_rng(0), [0.0]
    batches = [mapped(config, np.full(3, float(time)), rng) for time in (START, START, START - 10**8)]
    with checkpointer_of(config, "state") as checkpointer:
        counter = BucketCounter(config, checkpointer, {}, {}, wall_clock=lambda: now[0])
        looks = looks_of(checkpointer)
        for now[0], arrived in zip([0.0, 9.0, 10.0, 11.0, 21.0], [0, 1, None, 2, None], strict=True):
            counter.add([] if arrived is None else reports(config, batches[arrived]))
            counter.release(None)
        assert [n for _, _, n in looks] == [6, 3]
        assert checkpointer.accounts.tally["counted"] == 9


def test_the_false_alarm_budget_holds_at_the_limit(configure):
    """With a budget of 20% a run, 13 or more alarms in 30 runs would have a chance of 0.3%."""
    config = for_spark(configure(more="[alerts]\nfalse_alarm_chance = 0.2\nper_events = 20_000"))
    alarms = {0.24: 0, 0.18: 0}
    for seed, women in enumerate([0.24] * 30 + [0.18] * 3):
        rng = np.random.default_rng(seed)
        with checkpointer_of(config, f"state-{seed}") as checkpointer:
            counter = BucketCounter(config, checkpointer, {}, {})
            counter.add(reports(config, mapped(config, START + rng.random(20_000) * 60, rng, women)))
            counter.release(np.inf)
            alarms[women] += bool(checkpointer.checkpoint(dict, {}).to_dict()["breaches"])
    assert alarms[0.24] < 13 and alarms[0.18] == 3


@pytest.mark.parametrize(("rejected", "rejecting"), [(300, False), (70_000, True)])
def test_readiness_weighs_merged_faults(configure, rejected, rejecting):
    config = for_spark(configure())
    reasons = np.zeros(100_000, np.int8)
    reasons[:rejected] = np.resize([DropReason.malformed, DropReason.missing_decision], rejected)
    records = Merger(config).records([Events.of({"drop_reason": reasons, "time": np.full(100_000, START)})])
    with checkpointer_of(config, "state") as checkpointer:
        BucketCounter(config, checkpointer, {}, {}).add([Report(records={"source": to_bytes(records)})])
        view = checkpointer.checkpoint(dict, {})
    assert (view.rejecting, view.events["rejected"]) == (rejecting, rejected)


def test_a_bucket_never_straddles_a_step_of_a_window(configure):
    widths = [Merger(replace(configure(), windows=spans)).width for spans in [(), ("24h",), ("90s", "24h")]]
    assert widths == [5, 5, 0.5]


def test_a_folder_is_cut_into_pieces_that_hold_each_row_once(tmp_path):
    for part in range(3):
        rows = pa.table({"Row Number": np.arange(part * 1_000, (part + 1) * 1_000)})
        pq.write_table(rows, tmp_path / f"{part}.parquet", row_group_size=100)
    wanted = Wanted(["row_number"])
    pieces = split_folder(tmp_path, wanted, n_tasks=8)
    read = ReadPieces(dict(enumerate(pieces)), wanted)
    found = [records.values for _, records in read(pa.table({"id": range(len(pieces))}).to_batches())]
    assert len(pieces) == 8
    assert pa.concat_tables(found)["row_number"].to_pylist() == list(range(3_000))
    with pytest.raises(InputError, match="no column 'sex'"):
        split_folder(tmp_path, Wanted(["sex"]), n_tasks=8)
    (tmp_path / "loans.csv").write_text("sex\nfemale\n")
    with pytest.raises(InputError, match="Parquet file or folder"):
        split_folder(tmp_path / "loans.csv", Wanted(["sex"]), n_tasks=8)


@pytest.mark.parametrize(
    "entry",
    [
        'v2\n{}\n{"t": {"0": 5}}',
        'v1\n{}\n{"other": {"0": 5}}',
        "v1\n{}",
        'v1\n{}\n{"t": [5]}',
        "v1\n{}\n-",
        "",
    ],
)
def test_an_offset_log_of_another_layout_is_refused(entry):
    with pytest.raises(RunError, match="offset log"):
        parse_offsets(entry, ["t"])


def test_the_stored_numbers_of_field_faults_stay():
    stored = ["missing_id", "bad_time", "future_time", "unknown_label", "bad_score", "wrong_type"]
    assert [FieldFault[name] for name in stored] == [1, 2, 4, 8, 16, 32]


def test_the_counts_that_format_1_held_back_are_counted(tmp_path, monkeypatch):
    """Each of its 1,000 decision records was left out, counted or held, but for those not joined yet."""
    monkeypatch.setenv("BOOTSTRAP_SERVERS", "unused")
    with tarfile.open(FORMAT_1 / "spark" / "state.tar.gz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # since Python 3.11.4
        archive.extractall(tmp_path)
    (tmp_path / "monitor.toml").write_text((FORMAT_1 / "spark" / "monitor.toml").read_text())
    config = load_config(tmp_path / "monitor.toml")
    with checkpointer_of(config, "monitor.state") as checkpointer:
        saved = checkpointer.saved["spark"]
        BucketCounter(config, checkpointer, {}, saved["counter"]).release(np.inf)
        n_read = checkpointer.checkpoint(dict, {}).events["read"]
    ((name, folder),) = saved["jobs"]["folders"]["events"].items()
    rows = pq.read_table(next(tmp_path.glob(f"*-spark/*/{name}"))).to_pylist()
    waiting = [row for row in rows if row["is_label"] is False and row["turn"] >= folder["joined_before"]]
    assert n_read + len(waiting) == 1_000
    names = migration.event_columns(list(rows[0]), saved["jobs"]["format_1"])
    assert {row[old] for row in waiting for old in names if names[old] == "group:sex"} <= {"female", "male"}
    assert (names["group0"], names["group1"]) == ("group:sex", "group:age")


@pytest.mark.parametrize("today", [7.0, 30.0, 90.0])
def test_no_entry_of_format_1_ends_sooner_than_it_would_have(today):
    seen_at = 130 - migration.former_retention(130, {"now": 100}, today)
    assert seen_at + today == max(130, 100 + today)
