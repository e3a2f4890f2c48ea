"""A row with a count is its expansion, in every figure."""

import numpy as np
import pandas as pd
import pytest

import streamfair
from streamfair import Monitor
from streamfair.errors import InputError
from streamfair.offline.audit import Hooks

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
