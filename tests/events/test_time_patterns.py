"""Times that Arrow reads by a pattern are those that Python reads."""

import random
import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from streamfair import audit
from streamfair.events.time_patterns import usual_times
from streamfair.events.timestamps import times

PARTS = {
    "%Y": ["2023", "2024", "1969", "2100", "24"],
    "%y": ["00", "24", "68", "69", "4"],
    "%m": ["1", "02", "2", "04", "12", "13", "0"],
    "%d": ["1", "03", "28", "29", "30", "31", "32", "0"],
    "%H": ["0", "09", "12", "23", "24"],
    "%I": ["1", "09", "12", "12", "0", "13"],
    "%M": ["00", "30", "59", "5", "60"],
    "%S": ["00", "30", "59", "60", "61"],
    "%p": ["AM", "PM", "pm"],
}


def in_python(text, pattern):
    try:
        return datetime.strptime(str(text).strip(), pattern).replace(tzinfo=UTC).timestamp()
    except ValueError:
        return np.nan


@pytest.mark.parametrize("day", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%y"])
@pytest.mark.parametrize("clock", ["", " %H:%M", "T%H:%M:%S", " %I:%M:%S %p"])
def test_a_column_is_read_as_python_reads_each_text(day, clock):
    rng = random.Random(0)
    pattern = day + clock
    texts = [re.sub("%.", lambda part: rng.choice(PARTS[part[0]]), pattern) for _ in range(600)]
    texts += [None, "", *(own + end for own in texts[:30] for end in (" ", "\n", "x"))]
    assert usual_times(pa.array(texts), pattern).null_count < len(texts) - 10
    expected = [in_python(text, pattern) for text in texts]
    for column in (texts, pa.array(texts)):
        np.testing.assert_array_equal(times(column, "UTC", pattern), expected)


@pytest.mark.parametrize("timezone", ["America/New_York", "Australia/Lord_Howe"])
def test_local_times_are_placed_as_python_places_them_when_the_clocks_change(timezone):
    days = [datetime(2024, 3, 10), datetime(2024, 4, 7), datetime(2024, 10, 6), datetime(2024, 11, 3)]
    moments = [day + timedelta(minutes=15 * n, seconds=s) for day in days for n in range(16) for s in (-1, 0)]
    expected = [*(own.replace(tzinfo=ZoneInfo(timezone)).timestamp() for own in moments), np.nan]
    np.testing.assert_array_equal(times(pa.array([*moments, None]), timezone), expected)
    for written, pattern in (("%Y-%m-%dT%H:%M:%S", None), ("%d/%m/%Y %H:%M:%S",) * 2):
        column = pa.array([*(own.strftime(written) for own in moments), None])
        np.testing.assert_array_equal(times(column, timezone, pattern), expected)


def test_a_file_may_mix_its_times_of_day(tmp_path):
    inside = [
        "13/1/2024 0:00",
        "13/01/2024 23:59:59",
        "13/01/2024 12:00 AM",
        " 13/01/2024",
        "13/1/2024 1:2:3.5",
    ]
    outside = ["12/01/2024 11:59:59 PM", "14/01/2024 0:00", "31/02/2024 0:00", ""]
    path = tmp_path / "times.csv"
    path.write_text("at,sex,hired\n" + "".join(f"{at},f,1\n{at},m,0\n" for at in inside + outside))
    day = {"time": "at", "start": "2024-01-13", "end": "2024-01-13"}
    result = audit(path, groups="sex", decision="hired", favorable=1, **day)
    assert result.by_group["n"].tolist() == [len(inside), len(inside)]
