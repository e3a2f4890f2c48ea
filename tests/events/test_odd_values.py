"""A value means the same among any others as it does alone, in a list and in Arrow's text."""

import random

import numpy as np
import pyarrow as pa
import pytest

from streamfair._columns.features import read_feature
from streamfair.events import timestamps, values
from streamfair.events.fields import Outcome
from streamfair.events.outcomes import FAVORABLE, OutcomeCoder

ODD = [
    None,
    "",
    "never",
    "n/a",
    "inf",
    "1e999",
    " 7",
    "1_2",
    "0x10",
    "007",
    "-0.5",
    "true",
    "9" * 400,
    "2024",
]
ODD += [
    "2024-02-29T10:00:00Z",
    "2023-02-29T10:00:00Z",
    "2024-04-31 10:00",
    "2024-13-01T00:00:00Z",
    "2024-01-31",
]
ODD += ["2600-01-01T00:00:00.0000000Z", "9999-12-31T00:00:00.000000Z", "2024-01-31T10:00:00+0530", "20240131"]
ODD += ["2024-01-31T10:00:00.123456789", "2024-01-31T24:00:00Z", "2024-01-31t10:00:00z"]
USUAL = ["2024-01-{}T10:00:00Z", "2024-03-{} 10:00:00.5", "2024-10-{}T01:02:03.123456789-08:00", "17066592{}"]
USUAL += ["17066592{}123456789", "202401{}", "0.{}", "job-{}"]


def columns(seed):
    rng = random.Random(seed)
    usual = rng.choice(USUAL)
    odd = rng.sample(ODD, rng.randrange(3))
    texts = [
        rng.choice(odd) if odd and rng.random() < 0.2 else usual.format(rng.randrange(10, 32))
        for _ in range(30)
    ]
    mixed = [*texts, 1706659200.5, float("inf"), True, 20240131]
    return [(texts, pa.array(texts, pa.string())), (mixed, mixed)]


@pytest.mark.parametrize("timezone", ["UTC", "America/New_York"])
def test_times(timezone):
    zone = timestamps.ZoneInfo(timezone)
    for seed in range(200):
        for items, column in columns(seed):
            expected = [timestamps._time(zone, None, item) for item in items]
            np.testing.assert_allclose(
                timestamps.times(column, timezone), expected, rtol=1e-15, err_msg=str(items)
            )


def test_numbers_and_features():
    for seed in range(200):
        for items, column in columns(seed):
            np.testing.assert_array_equal(values.numbers(column), list(map(values._finite, items)))
            floats, categories = values.feature(column)
            pairs = zip(floats.tolist(), categories.to_pylist(), strict=True)
            assert [name if np.isnan(x) else x for x, name in pairs] == list(map(read_feature, items))


@pytest.mark.parametrize("column", [[-0.0, 0.0, 0], pa.array([-0.0, 0.0, 0]), pa.array(["-0.0", "0.0", "0"])])
def test_a_negative_zero_is_zero(column):
    coder = OutcomeCoder(Outcome(path="flagged", favorable=0))
    assert coder(column, np.ones(3)).tolist() == [FAVORABLE] * 3
