"""Spark's tasks against the single process. Plain Arrow stands in for the cluster, so no JVM is needed."""

import json
import time
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from msgspec.structs import replace

from streamfair.config import load_config
from streamfair.engine import Service
from streamfair.engine.checkpoint import Checkpointer
from streamfair.engine.mappers import make_mappers
from streamfair.events import Records
from streamfair.joins.carried import carried_names
from streamfair.joins.entries import Retention
from streamfair.results.history import read_history
from streamfair.state import decode_state, encode_state
from streamfair.state.store import open_store
from streamfair_connectors.spark.counting import BucketCounter
from streamfair_connectors.spark.entry_rows import EntryRows
from streamfair_connectors.spark.join_task import JoinTask, SweepTask
from streamfair_connectors.spark.limits import for_spark
from streamfair_connectors.spark.map_task import MapTask
from streamfair_connectors.spark.ordering import Partition, Progress
from streamfair_connectors.spark.reports import Report
from streamfair_connectors.spark.rows import HASH, EventRows, fit
from streamfair_connectors.spark.timekeeping import MergedClock
from tests.connectors.spark_streams import CONFIG, DAY, assert_same, assert_same_windows, loans
from tests.support import feeds
from tests.support.streams import cells, config_file


def partitions_of(stream, n_partitions):
    """The (time, value) pairs of a topic, dealt out as the records of its partitions."""
    for number in range(n_partitions):
        stamps, values = zip(*stream[number::n_partitions], strict=True)
        events = [value if isinstance(value, dict) else {} for value in values]
        yield Records(
            partitions=np.full(len(values), number),
            offsets=np.arange(len(values)),
            values=[json.dumps(value).encode() if isinstance(value, dict) else value for value in values],
            times=np.array(stamps) / 1000,
            keys=[(event.get("id") or "").encode() for event in events],
            headers=[[("product", event.get("product", "").encode())] for event in events],
        )


class InMemory:
    """A source for the single process, which gives one whole partition at each poll."""

    def __init__(self, topics, table, name, wanted, group):
        self._unread = list(topics[name])
        self.positions = {}
        self.memo = {}
        self.gaps = []

    def poll(self, paused):
        return self._unread.pop() if self._unread else None

    def unread(self):
        return {int(records.partitions[0]): len(records) for records in self._unread}

    def open(self, *_):
        """There is nothing to open, commit or close."""

    commit = close = open


@pytest.fixture
def single(monkeypatch):
    def run(config, topics, audit=False):
        monkeypatch.setattr("streamfair.engine.service.make_source", partial(InMemory, topics))
        config = replace(config, state=replace(config.state, path=f"{config.state_path}-single"))
        with Service.open(config, follow=False, audit=audit) as service:
            return service.run(), read_history(config)

    return run


class Driver:
    """Passes rows between the tasks, as `Jobs` has Spark do."""

    def __init__(self, config, store, audit):
        self.config = config
        self.salt = store.salt
        self.audit = audit
        self.checkpointer = Checkpointer(config, store, runner="spark")
        self.counter = BucketCounter(config, self.checkpointer, make_mappers(config), {})
        self.progress = {}
        self.waiting = []
        self.entry_rows = EntryRows(carried_names(EventRows(config).names))
        self.entries = self.entry_rows.schema.empty_table()
        self.join_state = {}
        self.time = MergedClock({})
        self.version = 0

    def _run(self, task, rows, schema):
        table = pa.Table.from_batches(task(iter(rows.to_batches(300))), schema)
        return table.filter(table["report"].is_null()), Report.from_rows(table)

    def map(self, pieces, unfinished=()):
        """Each piece is a source's name and records of one partition, and has a task of its own."""
        reports = []
        for name, records in pieces:
            batches = [(name, records[start : start + 170]) for start in range(0, len(records), 170)]
            progress = None if self.audit else self.progress
            task = MapTask(self.config, lambda _, own=batches: own, self.salt, progress, unfinished)
            rows, own = self._run(task, pa.table({}), task.schema)
            self.waiting += [rows] if len(rows) else []
            reports += own
        for report in reports:
            self.progress |= report.progress
        self.counter.add(reports)

    def join(self, limit, n_tasks=1):
        if not self.waiting:
            return
        events = pa.concat_tables(self.waiting)
        is_due = pc.less(events["watermark"], limit)
        self.waiting = [events.filter(pc.invert(is_due))]
        rows = pa.concat_tables([events.filter(is_due), self.entries], promote_options="default")
        self.version += 1
        task = JoinTask(
            self.config, self.entry_rows, self.join_state, self.time.clock.state(), self.version, self.audit
        )
        reports = []
        for number in range(n_tasks):
            entries, own = self._run(
                task, rows.filter(rows["prefix"].to_numpy() % n_tasks == number), self.entry_rows.schema
            )
            self.entries = pa.concat_tables([self.entries, entries])
            reports += own
        self.time.advance([report.join_state.times for report in reports], time.time())
        self.join_state = decode_state(*reports[0].join_state.encoded)
        self.counter.add(reports)

    def expire(self):
        versions = self.entries.select([HASH, "version"]).to_pandas()
        is_newest = versions.version == versions.groupby(HASH).version.transform("max")
        retention = Retention.of(self.config)
        now = self.time.clock.settled
        task = SweepTask(self.entry_rows, now - retention.ids, now - retention.labels)
        self.entries, reports = self._run(
            task, self.entries.filter(is_newest.to_numpy()), self.entry_rows.schema
        )
        self.counter.add(reports)

    def restart(self):
        saved = decode_state(*encode_state(self.counter.state()))
        self.counter = BucketCounter(self.config, self.checkpointer, make_mappers(self.config), saved)

    def stream(self, topics, n_batches, n_tasks=1):
        partitions = {Partition(name, n): own for name in topics for n, own in enumerate(topics[name])}
        for batch in range(n_batches):
            unfinished = list(partitions) if batch < n_batches - 1 else []
            pieces = [
                (key.source, own[len(own) * batch // n_batches : len(own) * (batch + 1) // n_batches])
                for key, own in partitions.items()
            ]
            self.map(pieces, unfinished)
            behind = [self.progress[key] for key in unfinished] or [Progress(np.inf, np.inf)]
            self.join(min(own.watermark for own in behind), n_tasks)
            self.counter.release(min(own.event_time for own in behind))
            self.restart()
        if self.config.fields.id:
            self.expire()

    def results(self):
        self.counter.release(np.inf)
        return self.checkpointer.checkpoint(dict, {}), read_history(self.config)


@contextmanager
def driver_of(config, audit=False):
    with open_store(config.state_path, owner=True) as store:
        yield Driver(config, store, audit)


@pytest.fixture
def config(tmp_path):
    text = CONFIG.format(source="loans", labels="repayments", servers='bootstrap_servers = "unused"')
    (tmp_path / "loans.toml").write_text(text)
    return for_spark(load_config(tmp_path / "loans.toml"))


def assert_agree(found, expected):
    assert_same(found[0].to_dict(), expected[0].to_dict())
    assert_same_windows(found[0], expected[0])
    assert_same(found[1].to_dict(), expected[1].to_dict())
    assert found[0].last_event_time == expected[0].last_event_time


@pytest.mark.parametrize(("seed", "n_batches", "n_tasks"), [(0, 1, 1), (1, 4, 2), (2, 12, 1)])
def test_an_untidy_stream_gives_the_figures_of_one_process(config, single, seed, n_batches, n_tasks):
    decisions, labels = loans(2_500, seed)
    topics = {"source": list(partitions_of(decisions, 3)), "labels": list(partitions_of(labels, 2))}
    expected = single(config, topics)
    result = expected[0].to_dict()
    assert {"missing_id", "bad_time", "future_time", "bad_score"} <= result["set_aside"].keys()
    assert min(result["labels"].values()) > 0 and result["expired"] and result["conflicts"]
    with driver_of(config) as driver:
        driver.stream(topics, n_batches, n_tasks)
        assert_agree(driver.results(), expected)
    has_groups = np.asarray(driver.entry_rows.to_entries(driver.entries).text("carried group:sex").is_valid())
    is_over = driver.entries["seen_at"].to_numpy() < driver.time.clock.settled - 2 * DAY / 1000
    assert is_over.any() and has_groups.any() and not (has_groups & is_over).any()


@pytest.mark.parametrize("n_batches", [1, 7])
def test_without_ids_scattered_stray_times_move_no_window(config, single, n_batches):
    config = replace(config, labels=None, fields=replace(config.fields, id=None, label=None))
    decisions, _ = loans(2_500)
    for _, event in decisions[::37]:
        if isinstance(event, dict):
            event["at"] = decisions[-1][0] + 400 * DAY
    topics = {"source": list(partitions_of(decisions, 3))}
    with driver_of(config) as driver:
        driver.stream(topics, n_batches)
        found = driver.results()
    assert_agree(found, single(config, topics))
    last_day = found[0].snapshots["production", "card"].counts["24h"]["sex"]
    assert last_day.cells[:, :2].sum() > 300


def test_an_audit_with_ids_does_not_depend_on_the_order_of_rows(config, single, tmp_path):
    fields = replace(config.fields, slice=(), label=None)
    config = replace(config, labels=None, fields=fields, windows=())
    events = [event for _, event in loans(2_000)[0] if isinstance(event, dict)]
    values = np.array([json.dumps(event).encode() for event in events], object)

    def shuffled(seed):
        pieces = np.array_split(np.random.default_rng(seed).permutation(values), 3)
        return [Records(np.full(len(own), n), np.arange(len(own)), list(own)) for n, own in enumerate(pieces)]

    expected, history = single(config, {"source": shuffled(0)}, audit=True)
    assert expected.joins["conflicts"] > 20 and expected.tally["set_aside:bad_time"]
    for seed in (1, 2):
        own = replace(config, state=replace(config.state, path=str(tmp_path / f"{seed}.state")))
        with driver_of(own, audit=True) as driver:
            driver.map([("source", records) for records in shuffled(seed)])
            driver.join(np.inf, n_tasks=seed)
            found, found_history = driver.results()
        assert_same(found.to_dict(), expected.to_dict())
        assert_same(found_history.to_dict(), history.to_dict())
        assert not len(driver.entries)


def test_waiting_events_keep_their_groups_when_the_config_changes(config):
    topics = {"source": list(partitions_of(loans(300)[0], 1))}
    with driver_of(config) as driver:
        driver.map([("source", topics["source"][0])])
        (stored,) = driver.waiting
    before = EventRows(config).to_events(stored)
    groups = {"age": config.groups["age"], "Sex.new": config.groups["sex"], "sex": config.groups["sex"]}
    layout = EventRows(replace(config, groups=groups))
    after = layout.to_events(pa.Table.from_batches(fit(stored.to_pydict(), layout.schema)))
    assert after.group("sex").to_pylist() == before.group("sex").to_pylist()
    assert set(after.group("sex").to_pylist()) >= {"female", "male"}
    assert after.group("Sex.new").null_count == len(after)


def test_lists_of_rows_count_as_in_one_process(tmp_path, single):
    """An id may come twice in one record, where its first row wins however the rows are shuffled."""
    frame = feeds.applications(1_500)
    repeats = frame[::7].assign(approved=lambda own: ~own.approved)
    records = feeds.rows(pd.concat([frame, repeats]))
    stream = [(1_700_000_000_000 + 1_000 * i, record.value) for i, record in enumerate(records)]
    topics = {"source": list(partitions_of([*stream, (stream[-1][0], {"applications": []})], 2))}
    source = {"type": "kafka", "bootstrap_servers": "unused", "topic": "t"}
    fields = {"rows": "applications", "id": "id", "time": None, "label": None}
    fields["decision"] = {"path": "approved", "favorable": True}
    config = for_spark(load_config(config_file(tmp_path, source, fields, groups={"sex": {"path": "sex"}})))
    with driver_of(config) as driver:
        mapped = driver.map

        def map_and_reverse(*arguments):
            mapped(*arguments)
            driver.waiting = [rows.take(np.arange(len(rows))[::-1]) for rows in driver.waiting]

        driver.map = map_and_reverse
        driver.stream(topics, n_batches=5, n_tasks=2)
        found, _ = driver.results()
    assert cells(found.to_dict()) == feeds.oracle(frame)
    assert_same(found.to_dict(), single(config, topics)[0].to_dict())


def test_the_driver_hears_of_a_list_that_executors_take_one_item_of(tmp_path, caplog):
    stream = [(1_700_000_000_000, record.value) for record in feeds.rows(feeds.applications(200))]
    source = {"type": "kafka", "bootstrap_servers": "unused", "topic": "t"}
    fields = {"time": None, "label": None, "decision": {"path": "applications.0.approved", "favorable": True}}
    with driver_of(for_spark(load_config(config_file(tmp_path, source, fields)))) as driver:
        driver.stream({"source": list(partitions_of(stream, 2))}, n_batches=1)
    assert caplog.text.count("'applications' holds up to") == 1


def test_rejections_that_fall_on_one_group_and_mixed_units_are_no_ok(tmp_path, single):
    stream = []
    for i in range(1_200):
        sex, status = ["female", "male"][i % 2], ["approved", "denied", "approved"][i % 3]
        event = {"applicant": {"sex": sex}, "rate": "4%" if i % 7 else 0.05}
        event["outcome"] = {"status": "refer" if i % 10 in (0, 2) else status}
        stream.append((1_700_000_000_000 + 1_000 * i, event))
    source = {"type": "kafka", "bootstrap_servers": "unused", "topic": "t"}
    config = for_spark(load_config(config_file(tmp_path, source, {"time": None, "amount": "rate"})))
    topics = {"source": list(partitions_of(stream, 2))}
    with driver_of(config) as driver:
        driver.stream(topics, n_batches=3)
        found, history = driver.results()
    assert found.tally == single(config, topics)[0].tally
    for result in (
        found.assessment().attributes,
        history.assessment().attributes,
        found.snapshots["production", ""].results(),
    ):
        assert {own.reason for own in result["sex"].obstacles} == {"rejected", "mixed_units"}
