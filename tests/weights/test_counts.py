"""A row with a count is its expansion, in every figure."""

import tomllib

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamfair
from streamfair import Monitor
from streamfair.errors import InputError
from streamfair.offline.audit import Hooks
from streamfair.offline.draft import draft_config

DECISION = {"groups": "sex", "decision": "status", "favorable": "admitted"}


@pytest.fixture
def table():
    cells = pd.MultiIndex.from_product([list("ABC"), ["female", "male"], ["admitted", "rejected"]])
    table = cells.to_frame(index=False, name=["dept", "sex", "status"])
    return table.assign(n=np.random.default_rng(0).integers(0, 200, len(table)))


def expanded(table, count="n"):
    return table.loc[table.index.repeat(table[count])]


def figures(table, **given):
    return streamfair.audit(table, count="n", **DECISION, **given).to_dict()


def test_berkeley_equals_its_expansion(data):
    given = {"groups": "Gender", "decision": "Admit", "favorable": "Admitted"}
    counted = streamfair.audit(data / "berkeley.csv", count="Freq", **given).to_dict()
    rows = expanded(pd.read_csv(data / "berkeley.csv"), "Freq")
    assert counted == streamfair.audit(rows, **given).to_dict()
    assert counted["attributes"]["Gender"]["demographic_parity_ratio"] == pytest.approx(0.682, abs=5e-4)


def test_zeros_and_rejected_rows_count_as_in_the_expansion(table):
    table.loc[len(table)] = ["A", "other", "admitted", 0]
    table.loc[len(table)] = ["A", "male", "withdrawn", 70]
    plain = streamfair.audit(expanded(table), unfavorable="rejected", **DECISION).to_dict()
    with pytest.warns(UserWarning):
        assert figures(table, unfavorable="rejected") == plain


@pytest.mark.parametrize("bad", [-1, 2.5, None, "<5", 1e15, "inf"])
def test_an_unusable_count_is_refused(table, bad):
    table = table.astype({"n": object})
    table.loc[3, "n"] = bad
    with pytest.raises(InputError, match="'n' is no count in 1 of the rows"):
        figures(table)
    with pytest.raises(InputError, match="is no count"):
        Monitor(["sex"]).update_many(decision=[True, False], groups={"sex": ["a", "b"]}, count=[1, bad])


@pytest.mark.parametrize("column", ["sex", "status", "dept"])
def test_totals_are_left_out(table, column):
    others = [name for name in ("dept", "sex", "status") if name != column]
    totals = table.groupby(others, as_index=False).n.sum().assign(**{column: "Total"})
    notes = []
    found = figures(pd.concat([table, totals]), hooks=Hooks(note=notes.append))
    assert found["attributes"] == figures(table)["attributes"]
    assert found["events"]["skipped"] == table.n.sum()
    assert bool(notes) == (column == "dept")


@pytest.mark.parametrize("name", [None, "All departments"])
@pytest.mark.parametrize("controls", [[], ["dept"]])
def test_totals_under_other_names_are_known_by_their_sums(table, name, controls):
    totals = table.groupby(["sex", "status"], as_index=False).n.sum().assign(dept=name)
    with pytest.warns(UserWarning, match="'dept' is a total"):
        found = figures(pd.concat([table, totals]), controls=controls)
    assert found["attributes"] == figures(table, controls=controls)["attributes"]

    totals.loc[0, "n"] += 1  # It is a department of that name, or one that is not known.
    assert figures(pd.concat([table, totals]), controls=controls)["events"]["skipped"] == 0


def test_totals_on_several_levels_are_left_out(table):
    rows = pd.concat([table.assign(year=2023), table.assign(year=2024, n=table.n + 7)])
    levels = [["sex", "status", "dept"], ["sex", "status"], ["sex"]]
    rolled_up = pd.concat([rows, *(rows.groupby(own, as_index=False).n.sum() for own in levels)])
    with pytest.warns(UserWarning, match="'year' is a total"):
        assert figures(rolled_up)["attributes"] == figures(rows)["attributes"]


def test_a_declared_value_is_no_total(table):
    found = figures(table.replace({"male": "All"}), declare={"sex": "All"})
    assert set(found["attributes"]["sex"]["groups"]) == {"All", "female"}


def test_a_monitor_counts_people_in_every_window(table):
    many, one, plain = (Monitor(["sex"], [5_000, "1h"]) for _ in range(3))
    many.update_many(decision=table.status == "admitted", groups=table, count=table.n)
    for row in table.itertuples():
        one.update(decision=row.status == "admitted", groups={"sex": row.sex}, count=row.n)
    plain.update_many(decision=expanded(table).status == "admitted", groups=expanded(table))
    for window in plain.windows:
        expected = plain.snapshot(window).attributes()
        assert many.snapshot(window).attributes() == one.snapshot(window).attributes() == expected
    assert many.snapshot().counted == table.n.sum()


def table_file(folder, n_regions, copies=1):
    rows = [
        f'{sex},{status},r{region},"{people + region:,}"\n'
        for region in range(n_regions)
        for sex, status, people in [
            ("f", "yes", 300),
            ("f", "no", 1_700),
            ("m", "yes", 1_000),
            ("m", "no", 999),
        ]
    ]
    path = folder / "table.csv"
    path.write_text("sex,status,region,Freq\n" + "".join(rows * copies))
    return path


def test_totals_are_found_where_thousands_are_set_apart(tmp_path):
    path = table_file(tmp_path, 1)
    path.write_text(path.read_text() + path.read_text().partition("\n")[2].replace("r0", "Total"))
    settings = {"groups": "sex", "decision": "status", "favorable": "yes", "count": "freq", "decimal": "."}
    path.write_text(path.read_text().replace('r0,"1,700"', 'r0,"850"\nf,no,r1,"850"'))
    with pytest.warns(UserWarning, match="'region' is a total"):
        assert streamfair.audit(path, **settings).by_group.n.to_dict() == {"f": 2_000, "m": 1_999}


def test_a_table_that_is_read_as_people_is_pointed_out_and_never_ok(tmp_path):
    def plain_audit(path):
        return streamfair.audit(path, groups="sex", decision="status", favorable="yes")

    with pytest.warns(UserWarning, match="--count 'Freq'"):
        assert plain_audit(table_file(tmp_path, 3)).status == "too_few"
    with pytest.raises(InputError, match="--count 'Freq'"):
        plain_audit(table_file(tmp_path, 50))
    assert plain_audit(table_file(tmp_path, 50, copies=2)).status == "ok"  # Only people repeat.


def test_a_draft_names_the_count_of_a_table(tmp_path):
    def drafted(path):
        return tomllib.loads(draft_config("table", {"type": "file", "path": str(path)}))["fields"]

    assert drafted(table_file(tmp_path, 3))["count"] == "Freq"
    assert "count" not in drafted(table_file(tmp_path, 3, copies=2))


def test_an_unreadable_column_that_is_not_audited_does_no_harm(tmp_path):
    far_off = pa.array([2**62] * 200, pa.timestamp("us"))
    pq.write_table(
        pa.table({"sex": ["f", "m"] * 100, "ok": [1, 1, 0, 0] * 50, "at": far_off}), tmp_path / "a"
    )
    assert streamfair.audit(tmp_path / "a", groups="sex", decision="ok", favorable=1).status == "ok"


def test_a_total_over_a_stage_is_left_out():
    rows = [("fail", None, 40), ("pass", "no", 30), ("pass", "yes", 30), ("pass", "Total", 60)]
    table = pd.DataFrame(
        [(sex, *row) for sex in "fm" for row in rows], columns=["sex", "screen", "offer", "n"]
    )
    result = streamfair.audit(table, groups="sex", count="n", stages={"screen": "pass", "offer": "yes"})
    assert result.by_group.selection_rate.to_dict() == {"f": 0.3, "m": 0.3}
    assert result.to_dict()["reasons"] == {"total_row": 120}
