"""Context beside the other features of a feed: late labels, revisions, counts, slices, controls and Spark."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from streamfair import Monitor
from streamfair.config import load_config
from streamfair.engine.checkpoint import Checkpointer
from streamfair.engine.mappers import make_mappers
from streamfair.events import Records
from streamfair.metrics import Rule
from streamfair.state.store import open_store
from streamfair_connectors.spark.merging import Merger
from tests.explain.streams import feed, made_stream
from tests.support.streams import START, config_file, run

FIELDS = {"decision": {"path": "approved", "favorable": True}, "label": None, "context": ["channel"]}
GROUPS = {"sex": {"path": "sex"}}


def loans(scenario="sent to brokers", n=12_000):
    context, approved, sex = made_stream(0, [scenario], n, n // 2)
    columns = {"id": np.arange(n), "at": START + np.arange(n), "sex": sex, "approved": approved}
    return pd.DataFrame(columns | {"channel": context["channel"], "kind": context["kind_0"]})


def config_of(folder, frame, fields=(), **tables):
    frame.to_csv(folder / "loans.csv", index=False)
    source = {"type": "file", "path": "loans.csv"}
    return config_file(folder, source, FIELDS | dict(fields), **{"groups": GROUPS} | tables)


def assert_sent_to_brokers(why):
    assert (why.basis, why.segments[0].where) == ("change", {"channel": "broker"})
    assert why.mix > 0.8
    assert (why.segments[0].share_before, why.segments[0].share) == pytest.approx((0.12, 0.65), abs=0.05)


def test_late_labels_between_the_decisions_do_not_shift_the_time_before(tmp_path):
    frame = loans()
    frame[["id"]].assign(at=frame["at"] + 50, repaid=True).to_csv(tmp_path / "labels.csv", index=False)
    fields = {"id": "id", "label": {"path": "repaid", "favorable": True}}
    labels = {"type": "file", "path": "labels.csv", "time": "at"}
    assert_sent_to_brokers(run(config_of(tmp_path, frame, fields, labels=labels)).firing[0].alert.explanation)


def test_a_revision_moves_its_decision_between_segments(tmp_path):
    frame = loans("none")
    revised = frame.query("sex == 'female' and kind == 'a'").assign(
        approved=False, at=START + 20_000, channel="web"
    )
    fields = {"id": "id", "repeats": "latest"}
    service = run(config_of(tmp_path, pd.concat([frame, revised]), fields))
    [segment] = service.assessment().attributes["sex"].segments
    final = (
        pd.concat([frame, revised])
        .drop_duplicates("id", keep="last")
        .query("sex == 'female' and channel == 'web'")
    )
    assert (segment.n, segment.selection_rate) == (len(final), pytest.approx(final.approved.mean()))


def test_rows_that_stand_for_many_are_explained(tmp_path):
    frame = loans()
    frame["at"] -= (frame["at"] - START) % 500
    table = frame.groupby(["at", "sex", "channel", "approved"], as_index=False).size()
    assert_sent_to_brokers(run(config_of(tmp_path, table, {"count": "size"})).firing[0].alert.explanation)


@pytest.mark.parametrize("redefined", ["sex", "kind"])
def test_a_change_to_one_attribute_leaves_the_other_its_memory(tmp_path, redefined):
    frame = loans()
    groups = GROUPS | {"kind": {"path": "kind"}}
    run(config_of(tmp_path, frame[:5_900], groups=groups))
    groups[redefined] = {"path": redefined, "aliases": {"unused": ["?!"]}}
    why = run(config_of(tmp_path, frame, groups=groups)).firing[0].alert.explanation
    assert (why.basis, why.mix > 0.8) == ("standing" if redefined == "sex" else "change", True)


def test_each_slice_explains_its_own_breach(tmp_path):
    frame = pd.concat([loans().assign(product="car"), loans("marked down").assign(product="home")])
    service = run(config_of(tmp_path, frame.sort_values("at"), {"slice": "product"}))
    mix = {own.slice: own.alert.explanation.mix for own in service.firing if own.alert.kind == "breach"}
    assert mix["car"] > 0.8 > mix[""] > 0.2 > mix["home"]


def test_spark_s_merged_events_are_explained(tmp_path):
    frame = loans()
    frame["at"] = START + frame["id"] // 40
    config = load_config(config_of(tmp_path, frame, windows=["24h"]))
    mapper = make_mappers(config)["source"]
    with open_store(config.state_path, owner=True) as store:
        checkpointer = Checkpointer(config, store, runner="spark")
        for _, bucket in frame.groupby(frame["at"] // 5):
            records = Records(np.zeros(len(bucket), int), bucket["id"].to_numpy(), pa.table(bucket))
            merged = Merger(config).events(mapper(records))
            assert len(merged) <= 12
            checkpointer.count("production", merged.to_batch(), merged)
        assert_sent_to_brokers(checkpointer.checkpoint(dict, {}).firing[0].alert.explanation)


def test_single_events_give_what_a_batch_does():
    context, approved, sex = stream = made_stream(0, ["incomes fall"], 5_000, 2_000)
    single = Monitor(["sex"], context=["income"])
    for income, decision, group in zip(
        context["income"].tolist(), approved.tolist(), sex.tolist(), strict=True
    ):
        single.update(decision=decision, groups={"sex": group}, context={"income": income})
    batch = feed(Monitor(["sex"], context=["income"]), ({"income": context["income"]}, *stream[1:]))
    assert single.breaches[0].explanation.mix > 0.7
    assert single.breaches[0].explanation == batch.breaches[0].explanation


def test_a_rule_on_denials_is_explained_in_its_own_terms_and_one_on_accuracy_is_not():
    context, approved, sex = made_stream(0, ["sent to brokers"], 16_000, 8_000)
    rules = [Rule("denials", "unfavorable_rate", ratio=0.8), Rule("errors", "accuracy", ratio=0.8)]
    monitor = Monitor(["sex"], context=list(context), rules=rules)
    monitor.update_many(
        decision=approved, label=np.ones(len(sex), bool), groups={"sex": sex}, context=context
    )
    denials, errors = monitor.breaches
    assert_sent_to_brokers(denials.explanation)
    assert denials.explanation.after == pytest.approx(denials.current, abs=0.15)
    assert errors.explanation is None


def test_a_breach_of_an_adjusted_rule_is_explained():
    context, approved, sex = made_stream(0, ["marked down on the web"], 16_000, 8_000)
    monitor = Monitor(["sex"], context=["channel"], controls=["kind_0"])
    given = {"context": {"channel": context["channel"]}, "controls": {"kind_0": context["kind_0"]}}
    monitor.update_many(decision=approved, groups={"sex": sex}, **given)
    assert monitor.breaches[0].explanation.segments[0].where == {"channel": "web"}
