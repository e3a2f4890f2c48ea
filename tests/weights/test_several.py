"""People in several groups."""

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import streamfair
from streamfair import Monitor
from tests.support.streams import config_file, lines, run

TEXTS = ["Black;White", "White; black", "white|Black|WHITE", '["White", "Black"]', "['Black', 'NA', 'White']"]
LISTS = [
    ["Black", "White"],
    ["White", None, "Black", "black"],
    ["Black"],
    ["Black", "Unknown"],
    [],
    ["N/A"],
    None,
]


def sizes(result):
    return {name: group.n for name, group in result.groups.items()}, result.unknown


def audit(races, decisions=None, **given):
    columns = {"race": races, "ok": decisions or [True] * len(races)}
    return streamfair.audit(columns, groups="race", decision="ok", favorable=True, **given)


def test_every_spelling_is_one_group():
    races = [
        *TEXTS,
        "Black;",
        "Black;Declined",
        "Asian/Pacific Islander",
        "White, not Hispanic",
        "NA;Unknown",
    ]
    expected = {"Black;White": 5, "Black": 2, "Asian/Pacific Islander": 1, "White, not Hispanic": 1}, 1
    monitor = Monitor(["race"])
    monitor.update_many(decision=[True] * len(races), groups={"race": races})
    assert sizes(audit(races).attributes["race"]) == sizes(monitor.snapshot().results()["race"]) == expected


@pytest.mark.parametrize("column", [list, pd.Series, pl.Series, pa.array])
def test_lists_in_python(column):
    many, one = Monitor(["race"]), Monitor(["race"])
    many.update_many(decision=[True] * len(LISTS), groups={"race": column(LISTS)})
    for races in LISTS:
        one.update(decision=True, groups={"race": races})
    for result in (many.snapshot().results(), one.snapshot().results(), audit(column(LISTS)).attributes):
        assert sizes(result["race"]) == ({"Black": 2, "Black;White": 2}, 3)


def test_lists_in_json_with_aliases_and_an_intersection(tmp_path):
    races = [["B", "White"], ["white", "Black"], "White;B", ["B"], ["NA", "White"]]
    events = [{"race": own, "sex": "male", "outcome": {"status": "denied"}} for own in races]
    groups = {"race": {"path": "race", "aliases": {"Black": ["B"]}, "values": ["NA"]}, "sex": {"path": "sex"}}
    source = lines(tmp_path / "events.jsonl", events)
    fields = {"time": None, "label": None}
    found = run(config_file(tmp_path, source, fields, groups=groups, intersections=[["sex", "race"]]))
    assert not found.to_dict()["set_aside"]
    expected = {"male & Black;White": 3, "male & Black": 1, "male & NA;White": 1}
    assert sizes(found.assessment().attributes["sex & race"]) == (expected, 0)


def test_a_group_that_is_scattered_over_small_combinations_is_seen():
    scattered = [f"Islander;Other {number}" for number in range(10)] * 20
    races = ["White"] * 500 + ["Asian"] * 500 + scattered
    decisions = [*[True, False] * 500, *[True] * 20, *[False] * 180]
    result = audit(races, decisions, reference={"race": "White"})
    race = result.attributes["race"]
    islander = race.alone_or_combined.groups["Islander"]
    assert (islander.n, islander.impact_ratio, islander.status) == (200, 0.2, "breach")
    assert [own.reason for own in race.obstacles] == ["several_groups"]
    assert result.fails("breach")


def test_a_reference_may_name_its_groups_in_any_order():
    columns = {"race": ["Black;White", "Asian"] * 100, "ok": [1, 1, 0, 1] * 50}
    reference = {"race": "white; black"}
    result = streamfair.audit(columns, groups="race", decision="ok", favorable=1, reference=reference)
    assert result.by_group.impact_ratio.to_dict() == {"Asian": 2, "Black;White": 1}
