"""A followed pipe is counted as it comes, and gives what the same bytes in a file would."""

import gzip
import os
import subprocess
import tempfile

import pytest

from streamfair.errors import RunError
from tests.connectors.files.reading import parquet
from tests.connectors.files.test_following import HEADER, Reader, csv_rows, json_rows
from tests.support.crashes import counters
from tests.support.servers import PATIENCE, free_port, wait_for
from tests.support.streams import COMMAND, config_file

pytestmark = pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")


@pytest.fixture
def piped(tmp_path):
    """Gives a reader of a new pipe, and the pipe's other end."""

    def piped(after=None, **options):
        path = tmp_path / f"pipe{len(list(tmp_path.iterdir()))}"
        os.mkfifo(path)
        saved = (after.source.positions, after.source.memo) if after else ({}, {})
        return Reader(path, saved=saved, **options), path.open("wb", buffering=0)

    return piped


def read(reader, count):
    rows = []
    wait_for(lambda: rows.extend(reader.read()) or len(rows) >= count)
    return rows


@pytest.mark.parametrize(("header", "rows"), [("A title\n" + HEADER, csv_rows), ("", json_rows)])
def test_rows_are_handed_over_while_the_pipe_is_open(piped, tmp_path, monkeypatch, header, rows):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    reader, pipe = piped()
    with pipe:
        for line in header.splitlines(keepends=True):
            pipe.write(line.encode())
            assert reader.read() == []
        pipe.write(rows([0]).encode())
        assert read(reader, 1) == [0]
        assert not any(path.is_file() for path in temporary.rglob("*"))
        pipe.write(rows([1, 2])[:-3].encode())
        assert read(reader, 1) == [1]
        pipe.write(rows([2])[-3:-1].encode())  # and no line end
    assert read(reader, 1) == [2]
    assert ({int(score) for _, score in reader.rows}, reader.read()) == ({700}, [])


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress((HEADER + csv_rows([1, 2])).encode()),
        parquet({"n": [1, 2], "score": [700, 700]}),
        b'[{"n": 1, "score": 700},\n{"n": 2, "score": 700}]',
    ],
    ids=["gzip", "parquet", "list"],
)
def test_a_format_without_lines_is_read_when_the_pipe_ends(piped, content):
    reader, pipe = piped()
    with pipe:
        pipe.write(content[:30])
        assert reader.read() == []
        pipe.write(content[30:])
    assert read(reader, 2) == [1, 2]


def test_the_same_input_goes_on_where_it_ended_and_other_input_is_a_gap(piped):
    def feed(numbers, after=None, **options):
        reader, pipe = piped(after, **options)
        pipe.write((HEADER + csv_rows(numbers)).encode())
        pipes.append(pipe)
        return reader

    pipes = []
    first = feed(range(2_000))
    assert read(first, 2_000) == list(range(2_000))
    again = feed(range(2_003), first)
    assert read(again, 3) == [2_000, 2_001, 2_002]
    with pytest.raises(RunError, match="not the input that was counted"):
        read(feed(range(5_000, 6_000), again), 1)
    skips = feed(range(5_000, 6_000), again, on_gap="skip")
    assert (read(skips, 1_000), len(skips.gaps)) == (list(range(5_000, 6_000)), 1)
    for pipe in pipes:
        pipe.close()


def test_run_counts_standard_input_that_stays_open_and_stops_when_told(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    config = config_file(tmp_path, {"type": "file", "path": "-"}, {"time": None, "label": None})

    def counted():
        return sum(value for key, value in counters(address).items() if key[0] == "streamfair_events_total")

    with subprocess.Popen([*COMMAND, "run", config, "--listen", address], stdin=subprocess.PIPE) as service:
        try:
            for count in (1, 2):
                os.write(
                    service.stdin.fileno(), b'{"applicant": {"sex": "f"}, "outcome": {"status": "denied"}}\n'
                )
                wait_for(lambda count=count: counted() == count)
            service.terminate()
            assert service.wait(PATIENCE) == 0
        finally:
            service.kill()
