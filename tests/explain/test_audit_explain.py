import json

import numpy as np
import pandas as pd
import pytest

import streamfair
from streamfair.errors import InputError
from tests.explain.test_search import small
from tests.golden.recorded import assert_holds
from tests.support.streams import config_file

GIVEN = {"groups": "sex", "decision": "approved", "favorable": True, "explain": True}


def segments(result, attribute="sex"):
    return json.loads(json.dumps(result.to_dict(), allow_nan=False))["attributes"][attribute]["segments"]


def test_a_segment_is_told_beside_a_total_that_is_ok(tmp_path):
    frame = small()
    frame["repaid"] = frame.channel == "Broker"
    frame.to_csv(tmp_path / "loans.csv", index=False, sep=";")
    out = tmp_path / "report.html"
    result = streamfair.audit(tmp_path / "loans.csv", label="repaid", label_favorable=True, out=out, **GIVEN)
    [segment] = segments(result)
    assert (result.status, segment["where"], segment["group"]) == ("ok", {"channel": "Broker"}, "female")
    assert result.attributes["sex"].search.searched == ["channel", "age"]
    assert "A segment stands out, by sex. Where channel is Broker" in out.read_text()
    assert segments(streamfair.audit(frame.drop(columns="repaid"), out=tmp_path / "out.csv", **GIVEN)) == [
        segment
    ]
    assert "impact_ratio where channel is Broker" in (tmp_path / "out.csv").read_text()
    assert (
        "segments" not in streamfair.audit(frame, **GIVEN | {"explain": False}).to_dict()["attributes"]["sex"]
    )


def test_only_the_decisions_that_the_audit_counts_are_searched(tmp_path):
    frame = small()
    frame["at"] = np.where(frame.index < 4_000, "2024-01-01", "2024-02-01")
    frame["id"] = frame.index
    frame["status"] = np.where(frame.index % 10, np.where(frame.approved, "yes", "no"), "withdrawn")
    decided = frame[frame.status != "withdrawn"]
    repeats = decided.assign(status="yes", at="2024-01-02")[:900]
    path = tmp_path / "loans.jsonl"
    pd.concat([repeats, frame]).drop(columns="approved").to_json(path, orient="records", lines=True)
    decision = {"path": "status", "favorable": "yes", "unfavorable": "no", "ignore": "withdrawn"}
    fields = {"id": "id", "time": "at", "decision": decision, "score": None, "label": None}
    config = config_file(
        tmp_path, {"type": "file", "path": str(path)}, fields, groups={"sex": {"path": "sex"}}
    )
    [segment] = segments(streamfair.audit(path, config=config, end="2024-01-31", explain=True))
    inside = decided.query("at < '2024-02' and channel == 'Broker' and sex == 'female'").approved
    assert (segment["n"], segment["selection_rate"]) == (len(inside), pytest.approx(inside.mean()))
    config = config_file(tmp_path, {"type": "file", "path": str(path)}, fields | {"repeats": "latest"})
    with pytest.raises(InputError, match=r"fields\.context"):
        streamfair.audit(path, config=config, explain=True)


def test_dates_decimal_commas_and_other_attributes_are_searched(tmp_path):
    frame = small(n=12_000).drop(columns="channel")
    rng = np.random.default_rng(1)
    frame["filed"] = rng.choice(pd.date_range("2024-01-01", periods=20).strftime("%Y-%m-%d"), len(frame))
    frame["debt"] = rng.random(len(frame)).round(4)
    is_hit = (frame.filed >= "2024-01-11") & (frame.debt < 0.5) & (frame.age >= 40) & (frame.sex == "female")
    frame["approved"] = (rng.random(len(frame)) < 0.6) & ~is_hit
    frame.to_csv(tmp_path / "loans.csv", index=False, sep=";", decimal=",")
    given = GIVEN | {"groups": ["sex", "age"], "bins": {"age": [40]}, "intersect": True}
    result = streamfair.audit(tmp_path / "loans.csv", **given)
    older = "40 and over"
    ranges = {"filed": {"at_least": "2024-01-11", "below": None}, "debt": {"at_least": None, "below": 0.5}}
    assert segments(result)[0]["where"] == ranges | {"age": older}
    crossed = segments(result, "sex & age")[0]
    assert (crossed["where"], crossed["group"]) == (ranges, f"female & {older}")


def counted(seed):
    """A table of counts, some of them 0. In every third, a branch has one sex, and may pass for a person."""
    rng = np.random.default_rng(seed)
    n = rng.choice([60, 300, 900])
    days = pd.date_range("2024-01-01", periods=rng.choice([9, 500])).strftime("%Y-%m-%d")
    frame = pd.DataFrame(
        {
            "channel": rng.choice(["Web", "web", "Office", "Broker", None], n),
            "age": rng.integers(18, rng.choice([25, 400]), n),
            "debt": np.where(rng.random(n) < 0.1, np.nan, rng.random(n).round(rng.choice([1, 5]))),
            "day": rng.choice(days, n),
            "branch": rng.integers(45, size=n),
            "people": rng.integers(rng.choice([3, 12]), size=n),
            "weight": rng.choice([0.5, 1, 3], n) if seed % 2 else 1,
        }
    )
    frame["sex"] = np.where(rng.random(n) < 0.5 if seed % 3 else frame.branch % 2, "female", "male")
    is_hit = (frame.sex == "female") & ((frame.channel == "Broker") | (frame.debt > 0.7))
    return frame.assign(approved=rng.random(n) < np.where(is_hit, 0.05, 0.5 + 0.4 * (frame.branch % 4 < 2)))


@pytest.mark.parametrize("seed", range(6))
def test_a_table_of_counts_gives_what_its_people_would(seed):
    table = counted(seed)
    people = table.loc[table.index.repeat(table.people)].drop(columns="people")
    found, expected = (
        streamfair.audit(frame, weight="weight", count=count, **GIVEN).attributes["sex"].search.to_dict()
        for frame, count in ((table, "people"), (people, None))
    )
    assert_holds(found, expected)


def test_the_numbers_of_a_table_s_rows_are_no_persons():
    table = small().groupby(["sex", "channel", "age", "approved"], as_index=False).size()
    table = table.assign(row=table.index, cell="c" + table.index.astype(str))
    found = streamfair.audit(table, count="size", **GIVEN).attributes["sex"].search
    assert (found.segments[0].where, found.person) == ({"channel": "Broker"}, None)


def test_berkeley_has_no_department_that_is_worse_for_women(data):
    given = {"groups": "Gender", "decision": "Admit", "favorable": "Admitted", "count": "Freq"}
    [segment] = segments(streamfair.audit(data / "berkeley.csv", explain=True, **given), "Gender")
    assert (segment["where"], segment["group"], segment["n"]) == ({"Dept": "A"}, "Male", 825)
    assert segment["impact_ratio"] == pytest.approx((512 / 825) / (89 / 108))
