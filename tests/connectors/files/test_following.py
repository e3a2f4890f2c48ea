"""Whatever a writer does to a followed path, each row is handed over once, or the source says why not."""

import gzip
import json
import os
import random
import shutil
import time
import zlib

import msgspec
import pyarrow as pa
import pytest

from streamfair.errors import InputError, RunError
from streamfair.events import Wanted
from streamfair_connectors.files import FileSource, source, text
from tests.connectors.files.reading import parquet, rows_of
from tests.support.streams import run

HEADER = "n,score\n"


@pytest.fixture(autouse=True)
def no_rest(monkeypatch):
    monkeypatch.setattr(source, "_REST", 0)
    monkeypatch.setattr("streamfair_connectors.files.folder._REST_PER_LISTING", 0)


def csv_rows(numbers):
    return "".join(f"{n},700\n" for n in numbers)


def json_rows(numbers):
    return "".join(json.dumps({"n": n, "score": 700}) + "\n" for n in numbers)


def append(path, content):
    with path.open("ab") as file:
        file.write(content if isinstance(content, bytes) else content.encode())


class Reader:
    """A monitor's view of a path, with a clock that stands still during each `read`."""

    def __init__(self, path, follow=True, wanted=None, saved=({}, {}), **options):
        self.options = FileSource.Options(path=str(path), **options)
        self.wanted = wanted or Wanted(["n", "score"], numbers=["score"])
        self.follow = follow
        self.now = time.time()
        self.rows = []
        self.gaps = []
        self._open(*saved)

    def _open(self, positions, memo):
        self.source = FileSource(self.options, self.wanted, "monitor", clock=lambda: self.now)
        self.source.open(positions, memo, self.follow)

    def restart(self, position=None):
        memo = msgspec.msgpack.decode(msgspec.msgpack.encode(self.source.memo))
        self.source.close()
        self._open(self.source.positions if position is None else {0: position}, memo)
        return self

    def read(self, after=0):
        """The `n` of each new row, or None for a malformed one, `after` some seconds without a change."""
        self.now = time.time() + after
        new = []
        at_end = 0
        for _ in range(300):  # a source that waits for a writer never comes to the end
            records = self.source.poll(())
            new += rows_of(records) if records else []
            at_end = 0 if self.source.unread()[0] else at_end + 1
            if at_end == 3:
                break
        self.gaps += self.source.gaps
        self.source.gaps.clear()
        new = [tuple(json.loads(row).values()) if isinstance(row, bytes) else row for row in new]
        self.rows += new
        return [row and int(row[0]) for row in new]


@pytest.mark.parametrize("bad", [b"9,Jos\xe9\n", b'9,"Bud\n', b'"9,1\n', b"9\n", b"\0\0\0\n"])
def test_one_bad_row_is_rejected_and_the_rest_go_on(save, bad):
    path = save(HEADER + csv_rows(range(3)))
    reader = Reader(path)
    assert reader.read() == [0, 1, 2]
    append(path, bad + csv_rows(range(3, 9)).encode())
    assert reader.read() == [None, *range(3, 9)]
    append(path, csv_rows([9]))
    assert reader.restart().read() == [9]
    assert Reader(path).read() == [0, 1, 2, None, *range(3, 10)]


def test_a_stray_quote_before_a_ragged_row_does_not_stall(save):
    path = save(HEADER + '0,700\n1,"Bud\nragged\n' + csv_rows(range(2, 12)))
    assert Reader(path).read() == [0, None, None, *range(2, 12)]


def test_an_open_quote_that_cannot_be_judged_yet_is_told_of(save, caplog):
    path = save(HEADER + '0,700\n1,"7\n')
    reader = Reader(path)
    assert reader.read(after=5) == [0]
    assert "Row 3 " in caplog.text
    append(path, '00"\n')
    assert (reader.read(), reader.rows[-1]) == ([1], ("1", "7\n00"))


@pytest.mark.parametrize("start", ["", "n;sc", "A title\n", "n;score;at\n"])
def test_a_file_that_has_no_row_yet_is_spelled_as_its_rows_will_show(save, start):
    path = save(start)
    reader = Reader(path, wanted=Wanted(["n", "score", "at"], numbers=["score"], time="at"))
    assert reader.read(after=5 if "title" in start else 100) == []
    path.write_text(("A title\n" if "title" in start else "") + "n;score;at\n1;0,5;13/01/2024\n")
    reader.read()
    assert reader.rows == [("1", "0.5", "2024-01-13T00:00:00")]


def test_a_followed_file_without_the_columns_is_not_waited_for(save):
    with pytest.raises(InputError, match="--delimiter"):
        Reader(save((HEADER + csv_rows(range(5))).replace(",", "~"))).read()


def test_one_ambiguous_number_does_not_stop_a_stream(save):
    path = save(HEADER + csv_rows(range(50)) + '50,"1,234"\n' + csv_rows([51]))
    reader = Reader(path)
    assert reader.read() == list(range(52))
    assert reader.rows[50] == ("50", "1,234")


@pytest.mark.parametrize("follow", [False, True])
@pytest.mark.parametrize(("header", "rows"), [(HEADER, csv_rows), ("", json_rows)], ids=["csv", "json"])
def test_a_half_written_last_row_waits_for_its_end(save, caplog, follow, header, rows):
    content = header + rows(range(4))
    cut = content.rindex("700") + 1
    path = save(content[:cut])
    reader = Reader(path, follow)
    assert reader.read(after=5) == [0, 1, 2]
    assert "no line end" in caplog.text
    append(path, content[cut:])
    assert (reader if follow else reader.restart()).read() == [3]
    assert (int(reader.rows[3][1]), reader.gaps) == (700, [])


@pytest.mark.parametrize("follow", [False, True])
@pytest.mark.parametrize(("header", "rows"), [(HEADER, csv_rows), ("", json_rows)], ids=["csv", "json"])
def test_a_last_row_that_lacks_only_its_line_end_is_counted_once(save, follow, header, rows):
    path = save(header + rows(range(3)).strip())
    reader = Reader(path, follow)
    assert reader.read(after=5) == [0, 1, 2]
    append(path, "\n" + rows([3]).strip())
    assert ((reader if follow else reader.restart()).read(after=5), reader.gaps) == ([3], [])
    append(path, "0\n")
    assert reader.restart().read() == []
    assert "has grown since" in reader.gaps[0]


@pytest.mark.parametrize("restart", [False, True])
def test_a_file_that_is_written_anew_with_more_rows_goes_on(save, restart):
    content = HEADER + csv_rows(range(2_000))
    path = save(content[: content.index("1500,")])
    reader = Reader(path)
    reader.read()
    for size, pause in [(0, 100), (len(HEADER), 100), (100, 0), (6_000, 0)]:
        path.write_text(content[:size])
        assert (reader.restart() if restart else reader).read(after=pause) == []
    save(content, "new").replace(path)
    assert (reader.read(), reader.gaps) == (list(range(1_500, 2_000)), [])


@pytest.mark.parametrize(
    "numbers",
    [range(50_000, 50_005), range(1_000), [*range(15_000), 99_999, *range(15_000, 20_000)]],
    ids=["other", "shorter", "a row put in far down"],
)
@pytest.mark.parametrize("restart", [False, True])
def test_another_file_in_its_place_is_a_gap(save, numbers, restart):
    path = save(HEADER + csv_rows(range(20_000)))
    stops, skips = Reader(path), Reader(path, on_gap="skip")
    assert stops.read() == skips.read()
    shutil.copy(path, path.with_name("data.bak"))
    path.write_text(HEADER + csv_rows(numbers))
    with pytest.raises(RunError, match="no longer the file"):
        (stops.restart() if restart else stops).read(after=5)
    assert (skips.restart() if restart else skips).read(after=5) == list(numbers)
    assert len(skips.gaps) == 1


def rotate(path, how, number):
    old = path.with_name(f"{path.name}.{number}")
    if how == "rename":
        path.rename(old)
    elif how == "copy":
        shutil.copy(path, old)
    else:
        old = old.with_name(f"{old.name}.gz")
        old.write_bytes(gzip.compress(path.read_bytes()))
    os.utime(old, (number, number))
    path.write_text("")


@pytest.mark.parametrize("seed", range(12))
def test_appends_rotations_and_restarts_lose_and_repeat_nothing(save, monkeypatch, seed):
    monkeypatch.setattr(text, "BLOCK", 400)
    rng = random.Random(seed)
    header, rows = rng.choice([(HEADER, csv_rows), ("", json_rows)])
    path = save(header + rows([0]), "log.txt")
    reader = Reader(path)
    written = 1
    found = reader.read()
    for step in range(1, 40):
        if rng.random() < 0.25:
            rotate(path, rng.choice(["rename", "copy", "zip"]), step)
            found += reader.read(after=5) if rng.random() < 0.5 else []
            append(path, header)
        count = rng.randrange(60)
        content = rows(range(written, written + count))
        written += count
        cut = rng.randint(0, len(content))
        for piece in (content[:cut], content[cut:]):
            append(path, piece)
            if rng.random() < 0.2:
                reader.restart()
            if rng.random() < 0.5:
                found += reader.read(after=5)
                reader.source.commit(reader.source.positions)
    assert (found + reader.read(after=5), reader.gaps) == (list(range(written)), [])
    assert {int(score) for _, score in reader.rows} == {700}


def test_rows_that_were_handed_over_but_not_saved_come_again_across_a_rotation(save):
    path = save(HEADER + csv_rows(range(5)))
    reader = Reader(path)
    reader.read()
    rotate(path, "rename", 1)
    append(path, HEADER + csv_rows(range(5, 8)))
    assert reader.read(after=5) == [5, 6, 7]
    assert reader.restart(position=5).read(after=5) == [3, 4, 5, 6, 7]


def test_before_any_row_is_counted_a_rotation_is_followed_and_a_replacement_is_no_gap(save):
    path = save(HEADER + csv_rows([1, 2]))
    reader = Reader(path)
    rotate(path, "rename", 1)
    append(path, HEADER + csv_rows([3, 4, 5]))
    assert reader.restart().read() == [1, 2, 3, 4, 5]
    reader = Reader(path)
    save(HEADER + csv_rows([6]))
    assert (reader.restart().read(after=5), reader.restart().read(), reader.gaps) == ([6], [], [])


@pytest.mark.parametrize("start", ["", HEADER])
@pytest.mark.parametrize("how", ["rename", "copy", "zip"])
@pytest.mark.parametrize("restart", [False, True])
def test_a_file_that_fills_and_is_rotated_before_its_first_row_was_seen(save, start, how, restart):
    path = save(HEADER + csv_rows([99]))
    rotate(path, "rename", 1)  # before the monitor's time
    reader = Reader(save(start))
    assert reader.read(after=5) == []
    path.with_name("data.1").rename(path.with_name("data.9"))
    for number in (2, 3):
        rotate(save(HEADER + csv_rows([number])), how, number)
    save(HEADER + csv_rows([4]))
    assert ((reader.restart() if restart else reader).read(after=5), reader.gaps) == ([2, 3, 4], [])
    assert reader.restart().read(after=5) == []


def coin_flips(seed, count):
    rng = random.Random(seed)
    return [rng.randrange(4) for _ in range(count)]


EDITIONS = {
    "the first row is mended": (csv_rows(range(12)), csv_rows([50, *range(1, 14)])),
    "the newest come first": (csv_rows(range(900)), csv_rows(range(999, -1, -1))),
    "the oldest are left out": (csv_rows(range(900)), csv_rows(range(300, 1_200))),
    "rows without ids are sorted": (csv_rows(coin_flips(0, 300)), csv_rows(sorted(coin_flips(0, 400)))),
    "rows have no id": (csv_rows(coin_flips(0, 300)), csv_rows([7, *coin_flips(0, 400)])),
}


@pytest.mark.parametrize(("old", "new"), EDITIONS.values(), ids=EDITIONS)
def test_a_new_export_is_not_taken_for_a_rotation(save, old, new):
    path = save(HEADER + old, "loans.csv")
    stops, skips = Reader(path), Reader(path, on_gap="skip")
    assert stops.read() == skips.read()
    path.rename(path.with_name("loans-2024-01-31.csv"))
    path.write_text("n;score;exported\n" + new.replace(",", ";").replace("\n", ";today\n"))
    with pytest.raises(RunError, match="repeats rows"):
        stops.restart().read(after=5)
    assert (len(skips.read(after=5)), len(skips.gaps)) == (new.count("\n"), 1)


def test_a_new_export_of_json_is_known_by_the_values_that_are_read(save):
    path = save(json_rows(range(40)))
    reader = Reader(path)
    reader.read()
    rotate(path, "zip", 1)
    save(json_rows(range(50)).replace("}", ', "exported": 2}'))
    with pytest.raises(RunError, match="repeats rows"):
        reader.read(after=5)


def test_a_rotation_inside_one_second_is_no_gap(save):
    path = save(HEADER + csv_rows(range(200)))
    reader = Reader(path)
    reader.read()
    rotate(path, "rename", 1)
    save(HEADER + csv_rows([198, 199]))
    assert (reader.read(after=5), reader.gaps) == ([198, 199], [])


def test_a_short_last_row_waits_for_its_line_end(save):
    path = save("n,score,repaid\n0,700,yes\n1,700\n2,7")
    reader = Reader(path)
    assert reader.read(after=5) == [0, 1]
    append(path, "00\n")
    assert (reader.read(), reader.rows[-1]) == ([2], ("2", "700"))


@pytest.mark.parametrize("restart", [False, True])
def test_decimal_commas_after_numbers_that_were_read_as_fractions_stop_the_run(save, restart):
    path = save(HEADER + "1,1.234\n" * 5)
    reader = Reader(path)
    reader.read()
    append(path, '2,"12,5"\n')
    with pytest.raises(InputError, match=r"'1\.234' was read as a fraction"):
        (reader.restart() if restart else reader).read(after=5)


def test_one_stray_comma_does_not_turn_later_fractions_into_thousands(save):
    path = save(HEADER + "1,1.234\n" * 50)
    reader = Reader(path)
    reader.read()
    append(path, '2,"12,5"\n3,2.345\n')
    assert (reader.read(), reader.rows[-2:]) == ([2, 3], [("2", "12,5"), ("3", "2.345")])


def test_a_table_of_people_is_read_again_whole_however_it_is_rewritten(save):
    path = save(HEADER + csv_rows([1, 2]))
    reader = Reader(path, wanted=Wanted(["n", "score"], keyed=True))
    assert reader.read() == [1, 2]
    whole = parquet({"n": [5], "score": [1]})
    for unfinished in ("", "n,sc", HEADER, whole[:-9], gzip.compress(HEADER.encode())[:-9]):
        save(unfinished)
        assert reader.read(after=5) == []
    save(whole)
    assert reader.read() == [5]
    save(HEADER + "3,1\n4,2")
    assert (reader.read(), reader.source.unread()) == ([3], {0: 1})
    assert (reader.read(after=5), reader.restart().read(after=5)) == ([4], [])


def test_a_file_that_is_never_finished_is_told_of_and_then_stops(save, caplog):
    reader = Reader(save(parquet({"n": [1], "score": [1]})[:-9]))
    assert reader.read(after=5) == []
    assert "Waiting for its writer" in caplog.text
    with pytest.raises(InputError, match="whole"):
        reader.read(after=100)


def part(numbers):
    return parquet({"n": list(numbers), "score": [700] * len(numbers)})


@pytest.mark.parametrize("restart", [False, True])
def test_each_file_of_a_growing_folder_is_counted_once(save, tmp_path, restart):
    root = tmp_path / "loans"
    root.mkdir()
    reader = Reader(root)

    def read():
        return (reader.restart() if restart else reader).read(after=5)

    assert read() == []
    save(part([1, 2]), "loans/day=1/part-9.parquet")
    assert read() == [1, 2]
    save(part([3]), "loans/day=1/part-10.parquet")
    save(part([4])[:-9], "loans/day=0/slow.parquet")
    save(part([5]), "loans/day=2/_temporary/part-0.parquet")
    assert read() == [3]
    save(part([4]), "loans/day=0/slow.parquet").rename(root / "day=0/done.parquet")
    assert read() == [4]
    (root / "day=0/done.parquet").rename(root / "day=0/renamed.parquet")
    save(part([3]), "loans/day=1/part-10.parquet")
    save(part([3]), "loans/day=1/the same rows once more.parquet")
    assert read() == [3]
    shutil.rmtree(root / "day=1")
    save(part([6]), "loans/day=2/part-0.parquet")
    assert (read(), reader.gaps) == ([6], [])


def test_a_folder_resumes_inside_a_file_whatever_was_added_since(save):
    save(part([1, 2, 3]), "loans/b.parquet")
    reader = Reader(save(part([4, 5]), "loans/c.parquet").parent)
    assert reader.read() == [1, 2, 3, 4, 5]
    save(part([6]), "loans/a.parquet")
    assert reader.restart(position=3).read() == [3, 6, 4, 5]


def test_a_compacted_folder_is_a_gap(save):
    old = [save(part([n]), f"loans/{n}.parquet") for n in (1, 2)]
    stops, skips = Reader(old[0].parent), Reader(old[0].parent, on_gap="skip")
    assert stops.read() == skips.read()
    for path in old:
        path.unlink()
    save(part([1, 2]), "loans/all.parquet")
    with pytest.raises(RunError, match="no longer has 2 of the files"):
        stops.read(after=5)
    assert skips.read(after=5) == [1, 2]
    assert ["counted twice" in gap for gap in skips.gaps] == [True]


@pytest.mark.parametrize(
    "compacted", ["day=1/all", "day=1/hour=all/a", "all", "month=1/a", "archive/day=1/a"]
)
@pytest.mark.parametrize("order", ["at once", "written first", "deleted first"])
def test_sub_folders_that_are_compacted_elsewhere_are_a_gap(save, tmp_path, compacted, order):
    for n in (1, 2):
        save(part([n]), f"lake/day=1/hour={n}/a")
    save(part([3]), "lake/day=2/hour=1/a")
    reader = Reader(tmp_path / "lake")
    assert reader.read() == [1, 2, 3]
    if order == "written first":
        save(part([1, 2]), f"lake/{compacted}")
        reader.read(after=5)
    for n in (1, 2):
        shutil.rmtree(tmp_path / f"lake/day=1/hour={n}")
    if order == "deleted first":
        assert reader.read(after=5) == []
    save(part([1, 2]), f"lake/{compacted}")
    with pytest.raises(RunError, match="no longer has 2 of the files"):
        reader.restart().read(after=5)


@pytest.mark.parametrize("day", ["day={}", "2024/01/0{}", "region=eu/day={}"])
def test_old_days_may_be_deleted(save, tmp_path, day):
    days = [save(part([n]), f"lake/{day.format(n)}/a").parent for n in (1, 2)]
    reader = Reader(tmp_path / "lake")
    assert reader.read() == [1, 2]
    shutil.rmtree(days[0])
    save(part([3]), f"lake/{day.format(3)}/a")
    assert (reader.restart().read(after=5), reader.gaps) == ([3], [])


def test_a_sub_folder_that_is_moved_is_known_by_its_content(save, tmp_path):
    day = save(part([1]), "lake/day=1/a").parent
    reader = Reader(day.parent)
    assert reader.read() == [1]
    (tmp_path / "lake/archive").mkdir()
    day.rename(tmp_path / "lake/archive/day=1")
    assert (reader.restart().read(after=5), reader.gaps) == ([], [])


def test_a_busy_folder_does_not_put_off_a_gap(save):
    old = save(part([1]), "loans/1.parquet")
    reader = Reader(old.parent, on_gap="skip")
    reader.read()
    old.unlink()
    assert reader.read() == []
    save(part([2]), "loans/2.parquet")
    os.utime(old.parent, (time.time() + 5,) * 2)
    assert (reader.read(after=5), len(reader.gaps)) == ([2], 1)


def test_a_delta_table_is_followed_through_appends_but_not_through_an_overwrite(tmp_path):
    deltalake = pytest.importorskip("deltalake")

    def write(numbers, mode):
        deltalake.write_deltalake(tmp_path, pa.table({"n": numbers, "score": numbers}), mode=mode)

    write([1, 2], "error")
    reader = Reader(tmp_path)
    assert reader.read() == [1, 2]
    write([3], "append")
    assert reader.restart().read() == [3]
    write([1, 2, 3, 4], "overwrite")
    with pytest.raises(RunError, match="no longer has 2 of the files"):
        reader.read(after=5)


def test_a_damaged_file_in_a_followed_folder_is_noted_and_holds_up_no_other(save):
    save(b"junk", "loans/0.parquet")
    reader = Reader(save(part([1]), "loans/1.parquet").parent)
    assert reader.read(after=100) == [1]
    assert ["0.parquet" in gap for gap in reader.gaps] == [True]


def test_a_run_to_the_end_leaves_a_half_written_score_for_the_next_run(save):
    path = save("sex,score\n" + "f,700\n" * 40 + "f,7", "loans.csv")
    config = save(
        '[source]\ntype = "file"\npath = "loans.csv"\n[groups.sex]\npath = "sex"\n'
        '[fields]\nscore = { path = "score", favorable_above = 650 }\n',
        "loans.toml",
    )
    assert run(config).to_dict()["events"]["read"] == 40
    append(path, "00\n")
    women = run(config).to_dict()["attributes"]["sex"]["groups"]["f"]
    assert (women["selected"], women["n"]) == (41, 41)


def test_the_memo_of_format_1_resumes(save):
    def memo(head, size):
        return {"stamp": [1, size, 1], "head": [len(head), zlib.crc32(head)]}

    before = (HEADER + csv_rows(range(10_000))).encode()
    saved = {0: 10_002}, memo(before[:65_536], len(before))
    assert Reader(save(before + b"7,700\n"), saved=saved).read() == [7]
    with pytest.raises(RunError, match="no longer the file"):
        Reader(save(before[:70_000]), saved=saved).read(after=5)

    for name, numbers in {"a": [1, 2], "b": [3, 4], "c": [5]}.items():
        folder = save(part(numbers), f"loans/{name}").parent
    reader = Reader(folder, saved=({0: 4}, memo(b"ab", 4_096)))
    assert reader.restart().read() == [4, 5]
    save(part([6]), "loans/0")
    assert reader.restart().read() == [6]
