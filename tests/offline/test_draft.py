"""The roles that a drafted config gives to a file's columns."""

import tomllib

import pandas as pd
import pytest

from streamfair.offline.draft import draft_config

TIMES = pd.date_range("2024-01-01", periods=200, freq="13h")


def drafted_time(folder, columns):
    path = folder / "loans.csv"
    pd.DataFrame({**columns, "sex": ["f", "m"] * 100, "status": "approved"}).to_csv(path, index=False)
    return tomllib.loads(draft_config("loans", {"type": "file", "path": str(path)}))["fields"].get("time")


@pytest.mark.parametrize(
    "pattern", ["%Y-%m-%d", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M", "%d-%b-%y", "%b %d, %Y", "%Y/%m/%d"]
)
def test_the_time_is_found_in_any_spelling_and_beside_a_stray_value(tmp_path, pattern):
    dates = ["unknown", *TIMES[1:].strftime(pattern)]
    assert drafted_time(tmp_path, {"Decision Date": dates}) == "Decision Date"


def test_neither_a_date_of_birth_nor_a_duration_is_the_time(tmp_path):
    others = {"Birth Date": (TIMES - pd.DateOffset(years=30)).date, "time_in_job": range(200)}
    assert drafted_time(tmp_path, others) is None
    assert drafted_time(tmp_path, others | {"decided_at": TIMES}) == "decided_at"


def test_a_date_that_most_rows_lack_is_not_the_time(tmp_path):
    defaults = pd.Series(TIMES).where(TIMES.day == 1)
    assert drafted_time(tmp_path, {"default_date": defaults, "decided_at": TIMES}) == "decided_at"
