import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from streamfair.base.categories import CATEGORY
from streamfair.base.encoding import number, numbers
from streamfair.base.groups import Groups


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view()], ids=str)
@given(texts=st.lists(st.none() | st.text(max_size=30)), skip=st.integers(0, 3))
@example(texts=["", None, ""], skip=0)
def test_a_text_has_one_code_alone_and_in_any_column(kind, texts, skip):
    column = pa.array(texts, kind)
    for same in (column[skip:], pa.chunked_array([column[:2], column[2:]])[skip:], texts[skip:]):
        np.testing.assert_array_equal(numbers(same), [number(text) for text in texts[skip:]])


def test_similar_texts_get_distinct_and_evenly_spread_codes():
    texts = [
        f"{prefix}{i}{suffix}"
        for prefix, suffix in (("", ""), ("customer-", ""), ("", "@example.org"))
        for i in range(33_000)
    ]
    shares = numbers(pa.array(texts)) / CATEGORY - 1
    assert len(set(shares)) > len(texts) - 10
    assert np.histogram(shares, 32, (0, 1))[0].std() < 2 * np.sqrt(len(texts) / 32)


def test_a_missing_group_is_no_group():
    column = ["A", None, np.nan, ("A", None), "B", "A", ("A", "x")]
    assert Groups().codes(column, admit=True).tolist() == [0, -1, -1, -1, 1, 0, 2]
