import copy
import random
import re

import pytest

from streamfair.config import load_config
from streamfair.errors import InputError, RunError
from tests.support.streams import FIELDS, cells, config_file, lines, loans, naive, run, toml

LEARNER = {"group": "sex", "features": ["job"]}


@pytest.fixture
def source(tmp_path):
    return lines(tmp_path / "loans.jsonl", loans(300))


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"windos": [5]}, "'windos'. Did you mean 'windows'"),
        ({"groups": {"sex": {"path": "a", "alias": {}}}}, "'groups.sex.alias'. Did you mean 'aliases'"),
        ({"rules": [{"name": "r", "ration": 0.8}]}, "Did you mean 'ratio'"),
        (
            {"labels": {"type": "file", "path": "a", "retension": "1d"}, "fields": {"id": "id"}},
            "Did you mean 'retention'",
        ),
        ({"labels": {"type": "file", "path": "a"}}, "needs fields.id"),
        ({"labels": {"type": "kafak"}, "fields": {"id": "id"}}, "Did you mean 'kafka'"),
        ({"fields": {"decision": {"path": "a", "favorable": ["yes"]}}}, "List the unfavorable values"),
        ({"fields": {"decision": {"path": "a", "favorable": [1], "unfavorable": ["1.0"]}}}, "two meanings"),
        ({"fields": {"decision": {"path": "a"}}}, "favorable"),
        ({"windows": ["a day"]}, "not a duration"),
        ({"timezone": "Mars/Olympus"}, "not a time zone"),
        ({"name": "loans", "state": {"path": "${NO_SUCH_VARIABLE}"}}, "NO_SUCH_VARIABLE"),
        ({"learner": LEARNER | {"features": ["Applicant.Sex"]}}, "never features"),
        ({"learner": LEARNER | {"features": ["repaid"]}}, "never features"),
        ({"learner": {"group": "sex"}}, "learner.features"),
        ({"learner": LEARNER | {"tolerence": 0.1}}, "Did you mean 'tolerance'"),
        ({"learner": LEARNER | {"fairness": "parity"}}, "demographic_parity"),
    ],
    ids=range(17),
)
def test_a_mistake_is_named_with_its_remedy(tmp_path, source, tables, message):
    with pytest.raises(InputError, match=re.escape(message)):
        run(config_file(tmp_path, source, **tables))


def test_the_environment_fills_in_values_but_cannot_add_settings(tmp_path, source, monkeypatch):
    monkeypatch.setenv("FOLDER", 'a"\ntimezone = "x')
    config = load_config(config_file(tmp_path, source, state={"path": "${FOLDER}/s"}))
    assert (config.state_path, config.timezone) == (tmp_path / 'a"\ntimezone = "x' / "s", "UTC")


@pytest.mark.parametrize(
    "learner",
    [
        {"type": "fair-tree", "fairness_weight": 0},
        {"type": "fabboo"},
        {"type": "fair-od", "flag_rate": 0.1},
        {"type": "boundary-shift", "features": None},
        *({"preprocess": name} for name in ("reweighing", "massaging", "fair-sampling")),
        {"preprocess": "disparate-impact-remover", "repair_level": 0.5},
    ],
    ids=lambda learner: next(iter(learner.values())),
)
def test_each_learner_runs_in_shadow_and_resumes_exactly(tmp_path, learner):
    events, file = list(loans(3_000)), tmp_path / "loans.jsonl"
    fields = {"decision": None, "score": {"path": "score", "favorable_above": 0.5}}
    tables = {"learner": LEARNER | {"features": ["job", "applicant.income"]} | learner}
    broken = config_file(tmp_path, lines(file, events[:1_700]), fields, "broken", **tables)
    run(broken)
    whole = config_file(tmp_path, lines(file, events[1_700:], "a"), fields, "whole", **tables)
    view = run(whole)
    result = view.to_dict()
    assert run(broken).to_dict() == result and cells(result) == naive(events)
    (shadow,) = result["models"].values()
    assert 300 < sum(group["selected"] for group in shadow["attributes"]["sex"]["groups"].values()) < 2_900
    if learner.get("type") == "boundary-shift":
        assert view.boundaries == pytest.approx({"female": 0.5, "male": 0.5}, abs=0.1)


def test_a_mutated_config_runs_or_is_refused_but_never_crashes(tmp_path, source):
    rng = random.Random(0)
    valid = {
        "source": source | {"encoding": "utf-8"},
        "fields": FIELDS | {"id": "id", "score": "score", "slice": "version", "where": {"job": ["cook"]}},
        "groups": {
            "sex": {"path": "applicant.sex", "aliases": {"f": ["female"]}, "reference": "male"},
            "n": {"path": "at", "bins": [1, 2]},
        },
        "labels": source | {"retention": "1d", "time": "at", "time_format": "%Y"},
        "intersections": [["sex", "n"]],
        "windows": [10, "1h"],
        "rules": [{"name": "r", "ratio": 0.8, "attribute": "sex"}],
        "alerts": {"per_events": 10, "false_alarm_chance": 0.1, "stale_after": "1m"},
        "timezone": "UTC",
        "min_group_size": 3,
    }
    junk = [
        None,
        "",
        "x",
        ".",
        "a..b",
        "@key",
        "\0",
        "%",
        "%Y%Y",
        "hex",
        "0s",
        -1,
        0,
        2**63 - 1,
        1e308,
        True,
        [],
        [[]],
        ["x", 1],
        {},
        {"x": {}},
    ]
    refused = 0
    for trial in range(250):
        config = parent = copy.deepcopy(valid)
        while (
            isinstance(
                child := parent[
                    key := rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
                ],
                dict | list,
            )
            and rng.random() < 0.85
        ):
            parent = child
        parent[key] = rng.choice(junk)
        text = "".join(f"{key} = {toml(value)}\n" for key, value in config.items())
        path = tmp_path / f"c{trial}.toml"
        path.write_bytes(text.encode() if trial % 10 else text.encode()[: rng.randrange(len(text))] + b"\xff")
        try:
            assert run(path).events["read"] == 300
        except (InputError, RunError):
            refused += 1
    assert 100 < refused < 240


def test_a_group_in_a_list_is_no_feature_under_another_index(tmp_path, source):
    tables = {"groups": {"sex": {"path": "values.0"}}, "learner": LEARNER | {"features": ["values.00"]}}
    with pytest.raises(InputError, match="never features"):
        load_config(config_file(tmp_path, source, **tables))
