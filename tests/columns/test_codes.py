"""The shortcuts for long columns of small numbers give what plain Python does."""

import numpy as np
import pyarrow as pa
import pytest

from streamfair._columns.arrays import factorize
from streamfair._columns.codes import rows_by_code

N = 6_000
RNG = np.random.default_rng(0)
COLUMNS = {
    "truths": pa.array(RNG.random(N) < 0.5)[3:],
    "one truth": pa.array([True] * N),
    "a late value": pa.array([5, 3] * N + [4]),
    "all of int8": pa.array(RNG.integers(-128, 128, N, np.int8))[1:],
    "near the limit": pa.array(RNG.integers(2**63 - 9, 2**63, N)),
    "far apart": pa.array([-(2**63), 2**63 - 1] * N),
    "nulls": pa.array([1, None, 0] * N),
    "unused names": pa.DictionaryArray.from_arrays(RNG.choice([3, 1], N), ["a", "b", "c", "d"]),
}


@pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
def test_values_are_numbered_as_they_first_appear(column):
    values = column.to_pylist()
    codes, distinct = factorize(column)
    assert repr(distinct) == repr(list(dict.fromkeys(values)))
    assert [distinct[code] for code in codes] == values


@pytest.mark.parametrize("n_codes", [1, 3, 300])
def test_each_code_has_its_rows_in_order(n_codes):
    codes = 2 * np.random.default_rng(0).integers(n_codes, size=500)
    expected = [(code, [row for row in range(500) if codes[row] == code]) for code in sorted(set(codes))]
    assert [(code, rows.tolist()) for code, rows in rows_by_code(codes)] == expected
