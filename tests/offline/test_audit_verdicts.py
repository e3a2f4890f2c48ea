"""Files whose gap hides in repeats or in rows that are left out."""

import pandas as pd
import pytest

import streamfair
from streamfair.config import load_config
from streamfair.engine import Service
from streamfair.results.history import read_history
from streamfair.results.live import LiveAttribute
from tests.support.streams import config_file

APPROVED = {"decision": "status", "favorable": "approved", "unfavorable": "denied"}


def applications(**statuses):
    """By sex, how many rows have each status."""
    rows = [(sex, status) for sex, own in statuses.items() for status, n in own.items() for _ in range(n)]
    return pd.DataFrame(rows, columns=["sex", "status"])


def test_an_id_counts_once_however_much_later_it_comes_again(tmp_path):
    first = applications(f={"approved": 200, "denied": 300}, m={"approved": 400, "denied": 100})
    first = first.assign(id=range(1_000), at="2024-01-05")
    again = first[first.sex == "f"].assign(status="approved", at="2024-06-01")
    pd.concat([first, again]).to_csv(tmp_path / "loans.csv", index=False)
    decision = {"path": "status", "favorable": "approved", "unfavorable": "denied"}
    fields = {"id": "id", "decision": decision, "label": None}
    config = config_file(
        tmp_path, {"type": "file", "path": "loans.csv"}, fields, groups={"sex": {"path": "sex"}}
    )
    result = streamfair.audit(tmp_path / "loans.csv", config=config)
    assert result.by_group["impact_ratio"].to_dict() == {"f": 0.5, "m": 1}


@pytest.mark.parametrize(
    "hidden", [{"f": {"approved": 400, "denied": 100, "": 280}}, {"x": {"declined": 300}}]
)
def test_rows_that_are_rejected_mostly_in_one_group_do_not_pass(hidden):
    fair = {"f": {"approved": 400, "denied": 100}, "m": {"approved": 400, "denied": 100}}
    with pytest.raises(streamfair.InputError, match=f"of sex '{next(iter(hidden))}' .* could be its denials"):
        streamfair.audit(applications(**fair | hidden), groups="sex", **APPROVED)
    meant = streamfair.audit(
        applications(**fair | hidden), groups="sex", leave_out=["", "declined"], **APPROVED
    )
    assert meant.status == "ok"


@pytest.mark.parametrize(("men_left_out", "status"), [(0, "too_few"), (280, "ok")])
def test_a_service_and_its_report_do_not_pass_such_rows_either(tmp_path, men_left_out, status):
    decided = {"approved": 400, "denied": 100}
    rows = applications(f=decided | {"declined": 280}, m=decided | {"declined": men_left_out})
    rows.assign(at="2024-01-05").sample(frac=1, random_state=0).to_csv(tmp_path / "loans.csv", index=False)
    fields = {"decision": {"path": "status", "favorable": "approved", "unfavorable": "denied"}, "label": None}
    source = {"type": "file", "path": "loans.csv"}
    config = load_config(config_file(tmp_path, source, fields, groups={"sex": {"path": "sex"}}))
    with Service.open(config, follow=False) as service:
        last = service.run()
    assert LiveAttribute(last, "production", "", "sex").status == status
    assert last.assessment().status == read_history(config).assessment().status == status
    assert last.events["read"] == len(rows)


def test_rows_that_are_rejected_evenly_are_only_told():
    even = {"approved": 400, "denied": 100, "withdrawn": 150}
    with pytest.warns(UserWarning):
        assert streamfair.audit(applications(f=even, m=even), groups="sex", **APPROVED).status == "ok"


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"reference": 0}, "dict by attribute"),
        ({"bins": [30, 60]}, "dict by attribute"),
        ({"groups": pd.Series([0.5, 1.5])}, "column's name"),
        ({"groups": [0]}, "column's name"),
        ({"groups": ["g", "G"]}, "one column"),
        ({"decision": pd.Series([1, 0])}, "column's name"),
    ],
)
def test_an_argument_of_the_wrong_form_is_refused(wrong, message):
    arguments = {"groups": "g", "decision": "d", "favorable": 1} | wrong
    with pytest.raises(streamfair.InputError, match=message):
        streamfair.audit({"g": ["a", "b"], "d": [1, 0]}, **arguments)
