"""The join by the batch, against one that takes a record at a time and keeps its ids in a dict."""

import hashlib
import math
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from streamfair.base.compiling import PATIENCE
from streamfair.config import load_config
from streamfair.events import Events
from streamfair.joins import kernel
from streamfair.joins.batch import Keyed
from streamfair.joins.entries import Entries
from streamfair.joins.hashing import IdHasher
from streamfair.joins.matching import LabelJoin
from streamfair.joins.store import SqliteJoinStore
from streamfair.state.store import open_store
from tests.support.streams import config_file

HASHER = IdHasher(b"sixteen bytes...")


@pytest.fixture(params=["plain", "compiled"])
def kernels(request, monkeypatch):
    monkeypatch.setattr(PATIENCE, "seconds", math.inf if request.param == "plain" else 0)


def test_keys_are_salted_blake2b(kernels):
    rng = random.Random(0)
    ids = [None, *("".join(rng.choices("ab\0é", k=size)) for size in range(300)), None, "x" * 128, "x" * 129]
    column = pa.chunked_array([pa.array(["cut off", *ids[:200]])[1:], ids[200:]])
    for own in (column, column.chunk(0)):
        for kind, keys in ((b"id", HASHER.decision_keys(own)), (b"person", HASHER.person_keys(own))):
            settings = {"digest_size": 16, "salt": b"sixteen bytes...", "person": kind}
            assert keys.tolist() == [
                bytes(16) if text is None else hashlib.blake2b(text.encode(), **settings).digest()
                for text in own.to_pylist()
            ]


class Joiner:
    """A join on a state file, which is saved and opened again at random."""

    def __init__(self, store, folder, fields, seed=0):
        self.store = store
        self.folder = folder
        self.rng = random.Random(seed)
        self.tally = Counter()
        self.counts = Counter()
        self.join = None
        self.configure(fields)

    def configure(self, fields):
        source = {"type": "file", "path": "unused"}
        self.config = load_config(config_file(self.folder, source, {"id": "id"} | fields, labels=source))
        self.restart()

    def restart(self):
        if self.join:
            with self.store.transaction():
                self.join.flush()
                self.entries.save()
        self.entries = SqliteJoinStore(self.store.db, self.tally, {})
        self.join = LabelJoin(self.config, self.entries, self.tally, self.join.state() if self.join else {})

    def __call__(self, records):
        """Each record is a dict of an event's columns. Those with no decision are labels."""
        sides = []
        for is_decision in (True, False):
            own = [record for record in records if ("decision" in record) == is_decision]
            events = Events.of({name: [record[name] for record in own] for name in own[0]}) if own else None
            sides.append(events and Keyed(events, HASHER.decision_keys(events.id)))
        events = self.join(*sides).events
        if self.rng.random() < 0.3:
            self.restart()
        return events


@pytest.fixture
def joiner(tmp_path):
    with open_store(tmp_path / "s.state", owner=True) as store:
        yield lambda fields, seed=0: Joiner(store, tmp_path, fields, seed)


CARRIED = ("slice", "decision", "group:sex", "weight", "amount")


def stream(rng, n, revises):
    for time in range(n):
        record = {"id": str(rng.randrange(60)), "time": float(time), "watermark": float(time)}
        if rng.random() < 0.4:
            yield record | {"label": rng.randrange(2)}
            continue
        yield record | {
            "slice": rng.choice("abc"),
            "decision": rng.choice([0, 1, -1] if revises else [0, 1]),
            "group:sex": rng.choice(["f", "m", None]),
            "weight": rng.choice([1.0, 2.5]),
            "amount": rng.choice([7.0, 8.0]),
        }


def naive(records, revises):
    """What each id's decisions and label are in the end."""
    decisions = {}
    labels = {}
    for record in records:
        if "decision" not in record:
            labels[record["id"]] = record["label"]
            continue
        old = decisions.get(key := (record["id"], record["slice"]))
        if old is None and record["decision"] != -1:
            decisions[key] = record
        elif old and revises and (old["decision"], record["decision"]) != (-1, -1):
            decisions[key] = record | {"group:sex": record["group:sex"] or old["group:sex"]}
    counts = Counter()
    for (own_id, _), record in decisions.items():
        cell = tuple(record[name] for name in CARRIED)
        if record["decision"] != -1:
            counts["decision", cell] += 1
            if own_id in labels:
                counts[labels[own_id], cell] += 1
    return counts


def add(counts, events):
    cells = zip(*(events.column(name).to_pylist() for name in CARRIED), strict=True)
    kinds = (events.late, events.label, events.previous_label, events.revision)
    for cell, late, label, previous, revision in zip(cells, *(own.tolist() for own in kinds), strict=True):
        sign = -1 if revision == -1 else 1
        if not late and previous == -1:
            counts["decision", cell] += sign
        if label != -1:
            counts[label, cell] += sign
        if previous != -1:
            counts[previous, cell] -= 1


@pytest.mark.parametrize("repeats", ["first", "latest"])
def test_whatever_a_decision_carries_is_counted_with_its_last_label(kernels, joiner, repeats):
    rng = random.Random(1)
    records = list(stream(rng, 900, revises=repeats == "latest"))
    join = joiner({"repeats": repeats, "slice": "version"})
    counts = Counter()
    for batch in np.split(np.array(records), sorted(rng.sample(range(1, 900), 25))):
        if events := join(batch.tolist()):
            add(counts, events)
    assert counts == naive(records, revises=repeats == "latest")


def test_a_numeric_label_may_come_early_or_late_and_be_corrected(joiner):
    join = joiner({"label": None, "amount": {"path": "price", "label": "true_price"}})
    decided = {"decision": 1, "amount": 5.0}
    assert join([{"id": "early", "label": 1, "amount_label": 0.0}]) is None
    events = join(
        [decided | {"id": "early"}, decided | {"id": "late"}, decided | {"id": "late", "amount": 6.0}]
    )
    np.testing.assert_array_equal([events.label, events.amount_label], [[1, -1], [0, np.nan]])
    events = join([{"id": "late", "label": 1, "amount_label": value} for value in (-1.0, -1.0, 250.5)])
    found = [events.amount, events.amount_label, events.previous_amount_label, events.previous_label]
    np.testing.assert_array_equal(found, [[5, 5], [-1, 250.5], [np.nan, -1], [-1, 1]])
    assert [join.tally[name] for name in ("joined", "duplicate", "corrected", "conflicts")] == [2, 1, 1, 1]


def test_a_decision_from_before_a_change_of_config_is_still_known(joiner):
    join = joiner({})
    join([{"id": "old", "decision": 1}])
    join.configure({"slice": "version", "weight": "w"})
    repeats = [
        {"id": own, "decision": 1, "slice": name, "weight": 3.0} for own in ("old", "new") for name in "ab"
    ]
    assert join(repeats).id.to_pylist() == ["new", "new"]
    events = join([{"id": own, "label": 1} for own in ("old", "new")])
    assert (events.slice.to_pylist(), events.weight.tolist()) == ([None, "a", "b"], [1, 3, 3])


def test_a_batch_of_revisions_restarts_the_kernel_only_a_few_times(joiner, monkeypatch):
    monkeypatch.setattr(PATIENCE, "seconds", math.inf)
    runs = []
    match = kernel.match
    monkeypatch.setattr(kernel, "match", lambda work: runs.append(match(work)))
    revised = [{"id": str(own), "decision": decision} for decision in (0, 1) for own in range(400)]
    events = joiner({"repeats": "latest"})(revised)
    assert Counter(events.revision.tolist()) == {0: 400, -1: 400, 1: 400}
    assert len(runs) < 12


def test_damaged_ranks_and_slices_lead_the_kernel_to_no_other_entry_and_past_no_array(joiner, monkeypatch):
    monkeypatch.setattr(PATIENCE, "seconds", math.inf)  # Plain Python checks each index.
    join = joiner({"slice": "version"})
    join([{"id": own, "decision": 1, "slice": f"v{n}", "group:sex": own} for own in "fm" for n in range(20)])
    join.join.flush()
    stored = join.entries.take(HASHER.decision_keys(pa.array(["f", "m"])))
    damage = {"rank": np.full(40, 3, np.int32), "slice_key": pa.array(["v0"] * 40)}
    join.entries.put(Entries(stored.columns | damage))
    events = join([{"id": "f", "label": 1}, {"id": "m", "label": 0}])
    labeled = zip(events.column("group:sex").to_pylist(), events.label.tolist(), strict=True)
    assert Counter(labeled) == {("f", 1): 20, ("m", 0): 20}
