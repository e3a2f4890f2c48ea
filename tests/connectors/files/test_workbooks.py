from datetime import datetime

import pytest
import xlsxwriter

from streamfair.errors import InputError
from streamfair.events import Wanted
from tests.connectors.files.reading import CLEAN, ROWS, batches, cells, events, names

HEADER = list(ROWS[0])
TYPED = [
    [row["id"], datetime.fromisoformat(row["decided_at"]), row["sex"], row["status"], float(row["score"])]
    for row in ROWS
]


@pytest.fixture
def workbook(tmp_path):
    def workbook(corner=(0, 0), **sheets):
        with xlsxwriter.Workbook(tmp_path / "book", {"default_date_format": "dd/mm/yy"}) as book:
            for name, rows in sheets.items():
                sheet = book.add_worksheet(name)
                for number, row in enumerate(rows):
                    sheet.write_row(corner[0] + number, corner[1], row)
                if name == "hidden":
                    sheet.hide()
        return tmp_path / "book"

    return workbook


@pytest.mark.parametrize("corner", [(0, 0), (3, 2)])
def test_a_sheet_reads_as_its_csv_does(workbook, save, corner):
    path = workbook(corner, loans=[["Loans, first quarter"], [], HEADER, TYPED[0], [], *TYPED[1:]])
    assert events(path) == events(save(CLEAN))
    assert names(path) == HEADER
    assert next(batches(path, Wanted())).offsets.tolist() == [corner[0] + row for row in (4, 6, 7)]


def test_numbers_stay_numbers_beside_text_with_decimal_commas(workbook):
    path = workbook(loans=[["score", "ok"], ["0,5", True], [1.234, False], [0.1 * 7, True], [12.0, True]])
    (records,) = batches(path, Wanted(["score", "ok"], numbers=["score"]))
    assert records.values.to_pydict() == {
        "score": ["0.5", "1.234", "0.7", "12"],
        "ok": ["true", "false", "true", "true"],
    }


def test_the_sheet_with_the_columns_is_found(workbook, save):
    loans = [HEADER, *TYPED]
    path = workbook(notes=[["sex", "as declared"], ["a", "b"]], empty=[], loans=loans, hidden=loans[:2])
    assert events(path) == events(save(CLEAN))


def test_of_two_such_sheets_one_must_be_named(workbook):
    path = workbook(Q1=[HEADER, *TYPED[:1]], Q2=[HEADER, *TYPED[1:]])
    with pytest.raises(InputError, match=r"'Q1', 'Q2'.*--sheet"):
        events(path)
    for sheet in ("Q2", "q2", "2", 2):
        assert cells(path, "id", sheet=sheet) == [("008",), ("009",)]
    with pytest.raises(InputError, match="no sheet 'Q3'"):
        events(path, sheet="Q3")


def test_a_sheet_without_a_header(workbook, save):
    path = workbook(loans=TYPED)
    with pytest.raises(InputError, match="--columns"):
        events(path)
    assert events(path, columns=tuple(HEADER)) == events(save(CLEAN))
