"""Kafka's format of records, beside kafka-python's parser, on batches that are whole and that are damaged."""

import random
import struct

import pytest
from kafka.record import MemoryRecords, MemoryRecordsBuilder
from kafka.record.util import calc_crc32c

from streamfair.base.compiling import Patience
from streamfair_connectors.kafka import compression, record_batch, walk
from streamfair_connectors.kafka.clients import Parts
from streamfair_connectors.kafka.columns import Run, to_columns
from streamfair_connectors.kafka.log_slice import LogSlice

NONE, GZIP, SNAPPY, LZ4, ZSTD = range(5)
CHECKSUM_AT = 17


@pytest.fixture(params=["compiled", "interpreted", "in parts"])
def _each_form(request, monkeypatch):
    monkeypatch.setattr(walk, "PATIENCE", Patience(0 if request.param == "compiled" else 10**9))
    if request.param == "in parts":
        monkeypatch.setattr(record_batch, "MAX_RECORDS", 2)
        monkeypatch.setattr(record_batch, "_PART_BYTES", 100)


def built(rng, codec, version=2, values=None):
    builder = MemoryRecordsBuilder(version, codec, 1 << 30)
    for value in values or [rng.choice([None, b"", b"value" * 40]) for _ in range(rng.randrange(1, 6))]:
        headers = [("name", rng.choice([None, b"x"]))] * rng.randrange(3) if version == 2 else []
        builder.append(rng.choice([0, 5, 1 << 41]), rng.choice([None, b"", b"key"]), value, headers)
    builder.close()
    return bytearray(builder.buffer())


def read(data):
    log_slice = LogSlice(bytes(data), -(1 << 63), [])
    batches = []
    while log_slice.batches:
        batches.append(log_slice.pop())
    return to_columns([Run(0, -(1 << 63), batches)], Parts(keys=True, headers=True)).records


def ours(data):
    if (records := read(data)) is None:
        return []
    contents = [column.to_pylist() for column in (records.keys, records.values, records.headers)]
    return list(zip(records.offsets.tolist(), records.times.tolist(), *contents, strict=True))


def theirs(data):
    return [
        (own.offset, (-1 if own.timestamp is None else own.timestamp) / 1000, own.key, own.value, own.headers)
        for batch in MemoryRecords(bytes(data))
        for own in batch
    ]


@pytest.mark.usefixtures("_each_form")
def test_fuzz_every_format_and_codec_cut_off_anywhere():
    rng = random.Random(0)
    kinds = [(codec, 2) for codec in range(5)] + [(codec, 1) for codec in range(4)] + [(GZIP, 0), (NONE, 0)]
    for _ in range(150):
        data = b"".join(built(rng, *rng.choice(kinds)) for _ in range(3))
        data = data[: rng.randrange(len(data) * 2)]
        assert ours(data) == theirs(data)


@pytest.mark.usefixtures("_each_form")
def test_fuzz_damage_is_refused_or_read_as_the_library_reads_it():
    rng = random.Random(1)
    outcomes = {"refused": 0, "same": 0}
    for _ in range(3_000):
        data = built(rng, rng.choice([NONE] * 6 + [GZIP, SNAPPY, LZ4, ZSTD]))
        for _ in range(rng.randrange(1, 3)):
            at = rng.randrange(58, len(data))  # the number of records, and the records
            data[at : at + rng.randrange(3)] = rng.choice([b"", b"\0", b"\1", b"\xff" * 9, rng.randbytes(1)])
        struct.pack_into(">i", data, 8, len(data) - 12)
        struct.pack_into(">I", data, CHECKSUM_AT, calc_crc32c(data[CHECKSUM_AT + 4 :]))
        if int.from_bytes(data[57:61]) not in range(1, 100_000):
            continue
        try:
            found = ours(data)
        except ValueError:
            outcomes["refused"] += 1
            continue
        try:
            expected = theirs(data)
        except Exception:  # It also refuses a header's name that is not UTF-8, and some unused flags.
            continue
        # Times and offsets that need all of 64 bits are of no use, and may differ.
        assert [row[2:] for row in found] == [row[2:] for row in expected]
        outcomes["same"] += 1
    assert min(outcomes.values()) > 300


@pytest.mark.parametrize("version", [1, 2])
def test_any_changed_byte_fails_the_checksum(version):
    data = built(random.Random(2), NONE, version, [b"value"])
    for at in range(CHECKSUM_AT, len(data)):
        with pytest.raises(ValueError, match="checksum"):
            read(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])


@pytest.mark.parametrize("codec", [GZIP, SNAPPY, LZ4, ZSTD])
def test_past_the_limit_on_expansion_only_a_record_that_passes_it_alone_is_rejected(codec, monkeypatch):
    monkeypatch.setattr(compression, "MAX_EXPANDED", 1_000_000)
    rng = random.Random(3)
    huge = bytes(1_100_000)
    values = [huge, b"first", *[bytes(400_000)] * 7, huge, huge, b"last"]
    data = built(rng, codec, values=values) + built(rng, codec, values=[huge]) + built(rng, codec)
    expected = theirs(data)
    assert read(data).malformed.tolist() == [row[3] == huge for row in expected]
    assert ours(data) == [(*row[:2], None, None, []) if row[3] == huge else row for row in expected]
