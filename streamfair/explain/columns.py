"""Cut a column of any kind into bins: numbers and dates into ranges, and text into its common values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from streamfair._columns.amounts import ANY_UNIT, read_quantity
from streamfair._columns.arrays import Array, to_arrow
from streamfair._columns.decimals import Marks, plainly_written
from streamfair._columns.times import DAY
from streamfair._columns.values import canonical_key, display_text
from streamfair.explain.bins import FEW_NUMBERS, QUANTILES, Bins, quantile_edges

MAX_NAMES = 2_000  # of one column; rarer values share the last bin
NO_ONE = 0
_MIN_PEOPLE = 20  # that share a value, for it to have a bin
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_WITH_UNIT = r"^-?[$€£] ?(\d+|\d{1,3}(,\d{3})+)(\.\d\d?)?$|^-?\d+(\.\d+)? ?%$"
_MAY_HAVE_UNIT = rf"^\PL*{ANY_UNIT}\PL*$"  # in any spelling, which is slower to read
_PADDED_CODE = r"^0\d+$"  # such as a ZIP code
_NOT_TEXT = -1
_FEW_DAYS = 400  # up to which each has a bin of its own


@dataclass(frozen=True)
class Column:
    """Each row's bin."""

    bins: Bins
    codes: Array

    def table(self, codes: Array, n_codes: int, people: Array | None) -> Array:
        """The people in each bin that have each of some other codes."""
        cells = self.codes.astype(np.intp) * n_codes + codes
        return np.bincount(cells, people, len(self.bins) * n_codes).reshape(len(self.bins), n_codes)

    def meets(self, run: int, rows: Array | slice = slice(None)) -> Array:
        """Whether each of some rows meets a condition."""
        first, last = self.bins.runs[run].tolist()
        codes = self.codes[rows]
        meets: Array = (codes >= first) & (codes <= last)
        return meets


@dataclass(frozen=True)
class Values:
    """A column in which each row holds a number, or else one of the distinct `texts`, where null is one."""

    numbers: Array  # NaN where there is none; dates are days since 1970
    codes: Array  # into `texts`, or _NOT_TEXT
    texts: pa.Array
    are_dates: bool = False

    @classmethod
    def read(cls, column: Any) -> "Values":
        import pyarrow.compute as pc

        array = to_arrow(column)
        array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        kind = array.type
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            seconds = array.cast(pa.timestamp("s"), safe=False).cast(pa.int64())
            return cls._of_numbers(seconds.to_numpy(zero_copy_only=False) // DAY, are_dates=True)
        if pa.types.is_integer(kind) or pa.types.is_floating(kind):
            return cls._of_numbers(array.to_numpy(zero_copy_only=False))
        try:
            text = pc.utf8_trim_whitespace(array.cast(pa.large_string()))
        except pa.ArrowException:  # lists, objects and bytes that are no text
            text = pa.nulls(len(array), pa.large_string())
        return cls._of_text(text)

    @classmethod
    def _of_numbers(cls, numbers: Array, are_dates: bool = False) -> "Values":
        known = np.isfinite(numbers)
        codes = np.where(known, _NOT_TEXT, 0)
        return cls(np.where(known, numbers, np.nan).astype(float), codes, pa.nulls(1), are_dates)

    @classmethod
    def _of_text(cls, text: pa.Array) -> "Values":
        import pyarrow.compute as pc

        encoded = text.dictionary_encode(null_encoding="encode")
        codes = encoded.indices.to_numpy()
        distinct = encoded.dictionary
        has_unit = pc.match_substring_regex(distinct, _WITH_UNIT)
        plain = plainly_written(distinct, "," if Marks.of(distinct).shown.keys() == {","} else ".")
        bare = pc.if_else(has_unit, pc.replace_substring_regex(distinct, r"[^\d.-]", ""), plain)
        is_number = pc.match_substring_regex(bare, _NUMBER).fill_null(False)
        if pc.any(pc.match_substring_regex(distinct, _PADDED_CODE)).as_py():
            is_number = pa.repeat(False, len(distinct))
        numbers = pc.if_else(is_number, bare, None).cast(pa.float64()).to_numpy(zero_copy_only=False)
        others = pc.and_not(pc.match_substring_regex(distinct, _MAY_HAVE_UNIT), has_unit).fill_null(False)
        if others.true_count:
            numbers = numbers.copy()
            numbers[np.asarray(others)] = [*map(read_quantity, distinct.filter(others).to_pylist())]
        numbers = np.where(np.isfinite(numbers), numbers, np.nan)[codes]
        return cls(numbers, np.where(np.isnan(numbers), codes, _NOT_TEXT), distinct)

    def identities(self) -> Array:
        """A code for each row, which equal values share. It is `NO_ONE` for a missing value."""
        codes = 1 + np.where(self.codes == _NOT_TEXT, _codes(self.numbers) + len(self.texts), self.codes)
        if self.texts.null_count:
            codes[self.codes == np.argmax(np.asarray(self.texts.is_null()))] = NO_ONE
        return codes


def cut(name: str, values: Values, people: Array | None) -> list[Column]:
    """The ways to cut a column. Whole numbers may be amounts or codes, so they can have two."""
    known = ~np.isnan(values.numbers)
    numbers = values.numbers[known]
    sizes = np.ones(len(numbers)) if people is None else people[known]  # NumPy rounds otherwise with none.
    names, codes = _common_texts(values, people)
    distinct = np.unique(numbers)
    if len(distinct) == 1 and not values.are_dates:
        return [Column(Bins(name, names=[f"{distinct[0]:.12g}", *names]), np.where(known, 0, codes + 1))]
    if len(distinct) < 2:
        return [Column(Bins(name, names=names), codes)]
    is_exact = len(distinct) <= (_FEW_DAYS if values.are_dates else FEW_NUMBERS)
    if values.are_dates:
        edges = np.setdiff1d(
            np.quantile(numbers, QUANTILES, method="inverted_cdf", weights=sizes), distinct[0]
        )
        edges = distinct[1:] if is_exact or not len(edges) else edges
        bins = Bins(name, np.datetime_as_string(edges.astype(np.int64).astype("M8[D]")).tolist(), names)
    else:
        edges = distinct[1:] if is_exact else quantile_edges(numbers, sizes)
        bins = Bins(name, edges.tolist(), names, float(distinct[0]) if is_exact else None)
    codes += bins.n_ranges
    codes[known] = np.searchsorted(edges, numbers, "right")
    may_be_codes = not (is_exact or values.are_dates) and (distinct % 1 == 0).all()
    return [Column(bins, codes), *(_as_codes(name, values.numbers, people) if may_be_codes else ())]


def _as_codes(name: str, numbers: Array, people: Array | None) -> list[Column]:
    encoded = pa.array(numbers, from_pandas=True).dictionary_encode(null_encoding="encode")
    values = Values(numbers, encoded.indices.to_numpy(), encoded.dictionary)
    names, codes = _common_texts(values, people)
    return [Column(Bins(name, names=names), codes)] if any(names) else []


def _common_texts(values: Values, people: Array | None) -> tuple[list[str | None], Array]:
    """The names of the common texts, and each row's place among them. Other rows come after the last."""
    is_text = values.codes != _NOT_TEXT
    sizes = np.bincount(values.codes[is_text], None if people is None else people[is_text], len(values.texts))
    common = np.argsort(-sizes, kind="stable")[:MAX_NAMES]
    common = common[sizes[common] > 0]
    texts = values.texts.take(common).to_pylist()
    spellings: dict[str | None, list[int]] = {}
    for place, text in enumerate(texts):
        spellings.setdefault(canonical_key(text), []).append(place)
    kept = [places for places in spellings.values() if sizes[common[places]].sum() >= _MIN_PEOPLE]
    bin_of_text = np.full(len(sizes) + 1, len(kept))  # The last entry serves _NOT_TEXT.
    for code, places in enumerate(kept):
        bin_of_text[common[places]] = code
    return [display_text(texts[places[0]]) for places in kept], bin_of_text[values.codes]


def _codes(numbers: Array) -> Array:
    codes: Array = pa.array(numbers).dictionary_encode().indices.to_numpy().astype(np.intp)
    return codes
