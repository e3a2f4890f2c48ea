"""Weights, counts and probabilities through the joins, a restart, Spark's tasks, Prometheus and the page."""

import numpy as np
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

from streamfair.config import load_config
from streamfair.errors import InputError
from streamfair.report import LivePage
from streamfair.results.history import read_history
from streamfair_connectors.prometheus import exposition
from streamfair_connectors.spark.limits import for_spark
from tests.connectors.test_spark_tasks import driver_of, partitions_of
from tests.support.populations import population
from tests.support.streams import START, config_file, lines, run

NAMES = ["black", "white"]
GROUPS = {"race": {"probabilities": {name: f"p.{name}" for name in NAMES}}, "sex": {"path": "sex"}}
FIELDS = {"id": "id", "weight": "w", "count": "people", "repeats": "latest"}


def drawn(rng, ids, start):
    people = population(rng, len(ids), [0.6, 0.4], vagueness=1, spread=0.5)
    columns = {"id": ids, "at": start + 10 * np.arange(len(ids)), "ok": people.decision, "w": people.weight}
    return pd.DataFrame(columns | people.chances).assign(
        people=rng.integers(1, 4, len(ids)), sex=rng.choice(["female", "male"], len(ids))
    )


def events_of(rows):
    return [
        {name: row[name] for name in ("id", "at", "w", "people", "sex")}
        | {
            "p": {name: row[name] for name in NAMES},
            "outcome": {"status": "approved" if row["ok"] else "denied"},
        }
        for row in rows.to_dict("records")
    ]


@pytest.fixture
def world():
    """Decisions of which some are revised in every field, their late labels, and how they end up."""
    rng = np.random.default_rng(0)
    ids = np.array([f"loan-{number}" for number in range(900)])
    rows = pd.concat([drawn(rng, ids, START), drawn(rng, ids[::5], START + 20_000)])
    final = rows.drop_duplicates("id", keep="last").assign(repaid=rng.random(len(ids)) < 0.7)
    labels = final[["id", "repaid"]].assign(at=START + 10_000 + 20 * np.arange(len(ids)))
    return events_of(rows), labels.to_dict("records"), final


def assert_figures(attributes, final):
    mass = (final.w * final.people).to_numpy()
    designs = {"race": final[NAMES], "sex": pd.get_dummies(final.sex).astype(float)}
    outcomes = np.column_stack([final.ok, final.ok & final.repaid, final.repaid])
    for attribute, design in designs.items():
        fit = np.linalg.lstsq(design.to_numpy() * mass[:, None] ** 0.5, outcomes * mass[:, None] ** 0.5)[0]
        for name, (approved, both, repaid) in zip(design, fit, strict=True):
            group = attributes[attribute].groups[name]
            assert group.n == round(design[name] @ final.people)
            assert (group.selection_rate, group["true_positive_rate"]) == pytest.approx(
                (approved, both / repaid)
            )


def test_the_service_its_history_and_prometheus(world, tmp_path):
    decisions, labels, final = world
    source = lines(tmp_path / "decisions.jsonl", decisions[:500])
    late = lines(tmp_path / "labels.jsonl", []) | {"time": "at"}
    config = config_file(tmp_path, source, FIELDS, groups=GROUPS, labels=late, windows=["30d", 5_000])
    run(config)
    lines(tmp_path / "decisions.jsonl", decisions[500:], "a")
    lines(tmp_path / "labels.jsonl", labels, "a")
    service = run(config)
    snapshot = service.snapshots["production", ""]
    for attributes in (snapshot.results("all"), snapshot.results("30d")):
        assert_figures(attributes, final)
    assert_figures(read_history(load_config(config)).assessment().attributes, final)
    assert snapshot.results(5_000)["sex"].by_group.selection_rate.to_dict() == pytest.approx(
        snapshot.results("all")["sex"].by_group.selection_rate.to_dict()
    )

    black = snapshot.results("all")["race"].groups["black"]
    series = {
        sample.name.removeprefix("streamfair_"): sample.value
        for family in text_string_to_metric_families(exposition(service).decode())
        for sample in family.samples
        if (sample.labels.get("group"), sample.labels.get("window")) == ("black", "all")
    }
    for name in ("selection_rate", "impact_ratio", "effective_n", "weighted_impact_ratio"):
        assert series[name] == pytest.approx(black[name])
    page = LivePage(service).html(attribute="race", window="all")
    assert f"{black['weighted_selection_rate']:.1%}" in page
    assert "(probable)" not in page + exposition(service).decode()

    with pytest.raises(InputError, match=r"fields\.weight was"):
        run(config_file(tmp_path, source, FIELDS | {"weight": None}, groups=GROUPS, labels=late))


def test_sparks_tasks(world, tmp_path):
    decisions, labels, final = world
    first = decisions[: len(final)]
    latest = {event["id"]: event for event in decisions}
    streams = {"source": [latest[event["id"]] | {"at": event["at"]} for event in first], "labels": labels}
    topics = {
        name: list(partitions_of([(event["at"] * 1_000, event) for event in events], 2))
        for name, events in streams.items()
    }
    kafka = {"type": "kafka", "bootstrap_servers": "unused"}
    path = config_file(
        tmp_path,
        kafka | {"topic": "loans"},
        FIELDS | {"repeats": "first"},
        groups=GROUPS,
        labels=kafka | {"topic": "labels", "time": "at"},
        windows=["30d"],
    )
    with driver_of(for_spark(load_config(path))) as driver:
        driver.stream(topics, n_batches=2, n_tasks=2)
        service, history = driver.results()
    assert_figures(service.assessment().attributes, final)
    assert_figures(history.assessment().attributes, final)
    assert service.events["counted"] == final.people.sum()


def test_probabilities_may_come_from_the_people(world, tmp_path):
    *_, final = world
    events = events_of(final.assign(people=1, w=1))
    groups = GROUPS | {"race": GROUPS["race"] | {"source": "people"}}
    people = lines(tmp_path / "people.jsonl", [{"id": own["id"], "p": own.pop("p")} for own in events])
    rows = [event | {"repaid": repaid} for event, repaid in zip(events, final.repaid.tolist(), strict=True)]
    source = lines(tmp_path / "decisions.jsonl", rows)
    service = run(config_file(tmp_path, source, {"person": "id"}, groups=groups, people=people))
    assert_figures(service.assessment().attributes, final.assign(people=1, w=1))
