"""The learner in a service's state keeps its settings, refuses a change to them, and can be exported."""

import csv

import pytest

from streamfair import anomaly, catalog, learners, preprocessing
from streamfair.config import load_config
from streamfair.engine.shadow import ShadowLearner
from streamfair.errors import InputError
from streamfair.state.store import open_store
from tests.golden.monitors import Monitor, streamfair
from tests.golden.recorded import FORMAT_1
from tests.support.servers import free_port


def unpacked(name, folder):
    monitor = Monitor(FORMAT_1 / "states" / name, folder)
    monitor.unpack()
    monitor.append(1)
    return monitor


def edit(folder, old, new):
    path = folder / "monitor.toml"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def saved_learner(folder):
    with open_store(folder / "monitor.state", owner=False) as store:
        return store.load()["learner"]


def resumed(folder):
    return ShadowLearner(load_config(folder / "monitor.toml"), saved_learner(folder)).learner


@pytest.mark.parametrize(
    ("name", "default"),
    [
        ("fair-tree", "max_depth = 20"),
        ("fair-boosting", 'objective = "balanced_accuracy"\ntolerance = 0\nn_models = 8'),
        ("massaging", "reset = false\nfairness_weight = 1.0"),
        ("disparate-impact-remover", "memory = 4000"),
        ("fair-od", 'fairness = "demographic_parity"'),
    ],
)
def test_a_default_may_be_written_out(name, default, tmp_path):
    unpacked(name, tmp_path)
    before = resumed(tmp_path)
    edit(tmp_path, "[learner]", f"[learner]\n{default}")
    assert repr(resumed(tmp_path)) == repr(before)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        (
            "fair-tree",
            "fairness_weight = 0.5",
            "fairness_weight = 2.0",
            "fairness_weight was 0.5 and is now 2.0",
        ),
        ("fair-tree", "fairness_weight = 0.5", "", "fairness_weight was 0.5 and is now 1.0"),
        ("massaging", "[learner]", "[learner]\nmax_leaves = 9", "max_leaves was 256 and is now 9"),
        ("massaging", "chunk_size = 200", "chunk_size = 300", "chunk_size was 200 and is now 300"),
        ("disparate-impact-remover", "repair_level = 0.8", "repair_level = 1.0", "repair_level was 0.8"),
        ("fair-od", "[learner]", '[learner]\nfairness = "none"', "fairness was .* and is now None"),
    ],
)
def test_a_changed_parameter_is_refused_by_name(name, old, new, message, tmp_path):
    unpacked(name, tmp_path)
    edit(tmp_path, old, new)
    with pytest.raises(InputError, match=f"learner.{message}"):
        resumed(tmp_path)


@pytest.mark.parametrize(
    ("name", "kind", "defaults"),
    [
        ("fair-od", anomaly.FairOD, (0.3, None, 77)),
        ("massaging", preprocessing.Massaging, (5_000, 0.9, True, 77)),
    ],
)
def test_a_default_may_change_under_a_stored_learner(name, kind, defaults, tmp_path, monkeypatch):
    unpacked(name, tmp_path)
    before = repr(resumed(tmp_path))
    monkeypatch.setattr(kind.__init__, "__defaults__", defaults)
    assert repr(resumed(tmp_path)) == before


def test_an_exported_learner_reads_raw_records_as_the_service_does(tmp_path):
    unpacked("fair-boosting", tmp_path).run_to_end()
    catalog.restore_estimator(saved_learner(tmp_path)).save(tmp_path / "model")
    exported, served = learners.load(tmp_path / "model"), resumed(tmp_path)
    with (tmp_path / "decisions.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["income"] and row["debt"]][:200]
    raw = [{"income": row["income"], "debt": row["debt"], "job": f" {row['job'].upper()}"} for row in rows]
    tidy = [
        {"income": float(x["income"]), "debt": float(x["debt"]), "job": x["job"].strip().lower()} for x in raw
    ]
    scores = list(map(served.score_one, tidy))
    assert list(map(exported.score_one, raw)) == scores
    assert [served.score_one(x | {"job": "unseen"}) for x in tidy] != scores


def test_the_service_passes_its_declared_groups_on(tmp_path):
    (tmp_path / "in.csv").write_text("region,score\n" + "EU,1\nNA,2\nunknown,3\n" * 20)
    (tmp_path / "monitor.toml").write_text("""
        source = { type = "file", path = "in.csv" }
        fields = { score = { path = "score", favorable_above = 1.5 } }
        groups = { region = { path = "region", values = ["EU", "NA"] } }
        learner = { type = "boundary-shift", group = "region" }
        state = { path = "monitor.state" }
    """)
    streamfair("run", tmp_path / "monitor.toml", "--until-end", "--listen", f"127.0.0.1:{free_port()}")
    assert list(catalog.restore_estimator(saved_learner(tmp_path)).boundaries) == ["EU", "NA"]
