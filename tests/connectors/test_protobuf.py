"""Protobuf's defaults, standard types and imports, and what comes of bytes that are not the message."""

import base64
import json
import pickle
import random

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, json_format

from streamfair.errors import InputError
from streamfair.events import DropReason, Records, Wanted
from streamfair.events.formats.halves import HalfReader
from streamfair_connectors.registry import ProtobufFileCodec
from streamfair_connectors.registry.client import Schema, UnusableSchemaError
from streamfair_connectors.registry.protobuf import ProtobufDecoder
from tests.support import feeds

RICH = """
syntax = "proto3";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
message Loan {
  enum Sex { SEX_UNSPECIFIED = 0; FEMALE = 1; }
  message Row { bool approved = 1; }
  bool approved = 1; optional int32 age = 2; Sex sex = 3; float score = 4; google.protobuf.Timestamp at = 5;
  google.protobuf.BoolValue repaid = 6; map<string, int64> tags = 7; repeated Row rows = 8; Row first = 9;
}
"""
EMPTY = dict.fromkeys(["age", "sex", "at", "repaid", "first"]) | {
    "approved": False,
    "score": 0,
    "tags": {},
    "rows": [],
}


def batch(values, **columns):
    return Records(np.zeros(len(values), int), np.arange(len(values)), values, **columns)


def decoded(codec, values):
    records = codec.decode(batch(values))
    pairs = zip(records.values.to_pylist(), records.malformed, strict=True)
    return [None if malformed else json.loads(value) for value, malformed in pairs]


@pytest.fixture(scope="module")
def codec(tmp_path_factory):
    path = tmp_path_factory.mktemp("protobuf") / "loans.proto"
    path.write_text(RICH)
    return pickle.loads(pickle.dumps(ProtobufFileCodec(path, None)))


def test_what_is_left_off_the_wire_is_a_default_only_where_it_cannot_be_absent(codec):
    full = {"age": 0, "sex": "FEMALE", "score": 0.3, "at": "2024-05-01T10:00:00Z", "repaid": False}
    full |= {
        "tags": {"a": 7},
        "rows": [{"approved": False}, {"approved": True}],
        "first": {"approved": False},
    }
    data = json_format.ParseDict(full, feeds.classes(RICH)["Loan"]()).SerializeToString()
    assert decoded(codec, [b"", data, b"\0\0\0\0\7\0" + data]) == [EMPTY, EMPTY | full, EMPTY | full]


def test_bytes_of_another_type_are_no_denial(codec):
    text_for_a_boolean = b"\x0a\x01x\x10\x05"
    only_unknown_fields = b"\x78\x01"
    assert decoded(codec, [text_for_a_boolean, only_unknown_fields, b'{"approved": true}']) == [None] * 3
    assert decoded(codec, [b"\x08\x01" + only_unknown_fields]) == [EMPTY | {"approved": True}]


def test_a_time_out_of_range_costs_only_itself(codec):
    loan = feeds.classes(RICH)["Loan"](approved=True, at={"seconds": 10**15})
    assert decoded(codec, [loan.SerializeToString()]) == [EMPTY | {"approved": True}]


def test_a_registry_s_descriptors_references_and_standard_files():
    (loans,) = descriptor_pb2.FileDescriptorSet.FromString(feeds.descriptor_set(feeds.LOANS)).file
    text = """
        syntax = "proto3";
        import "bank/loans.proto"; import "confluent/type/decimal.proto"; import "google/type/date.proto";
        message Outer {
          map<string, string> tags = 1;
          message Inner { bank.Loan loan = 1; confluent.type.Decimal rate = 2; google.type.Date on = 3; }
        }
    """
    referenced = [("bank/loans.proto", base64.b64encode(loans.SerializeToString()).decode())]
    decode = ProtobufDecoder(Schema("PROTOBUF", text, referenced))
    inner = b"\x0a\x00" + b"\x12\x05\x0a\x01\x7d\x18\x02" + b"\x1a\x07\x08\xe8\x0f\x10\x05\x18\x01"
    found = decode(b"\4\0\0" + inner)
    assert found["loan"] == {"id": "", "sex": "female", "income": 0, "approved": False}
    assert (str(found["rate"]), str(found["on"])) == ("1.25", "2024-05-01")
    with pytest.raises(ValueError, match="no such message"):
        decode(b"\2\2")


def test_a_schema_or_a_file_that_cannot_be_used_is_named(tmp_path):
    with pytest.raises(UnusableSchemaError, match=r"absent\.proto"):
        ProtobufDecoder(Schema("PROTOBUF", 'syntax = "proto3"; import "absent.proto";', []))
    (tmp_path / "loans.desc").write_bytes(feeds.descriptor_set(feeds.LOANS))
    with pytest.raises(InputError, match=r"Set protobuf_message.*bank\.Loan"):
        ProtobufFileCodec(tmp_path / "loans.desc", None)
    with pytest.raises(InputError, match=r"no message 'bank\.Lone'.*bank\.Loan"):
        ProtobufFileCodec(tmp_path / "loans.desc", "bank.Lone")


def damaged(values, n):
    rng = random.Random(0)
    for _ in range(n):
        data = bytearray(rng.choice(values))
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(len(data))] = rng.choice([0, 1, 2, 8, 16, 24, 255, rng.randrange(256)])
        yield bytes(data[: rng.choice([None, None, rng.randrange(len(data))])])


@pytest.mark.parametrize("is_request", [True, False])
def test_a_damaged_message_of_seldon_s_never_stops_the_stream(is_request):
    values = [own.value for own in feeds.seldon(feeds.applications(80), is_request)]
    values = [json.dumps(own).encode() if isinstance(own, dict) else own for own in values]
    wanted = Wanted(["request.sex", "request.parameters.shadow", "response.approved"])
    records = batch([*values, *damaged(values, 3_000)], keys=[b"key"] * (len(values) + 3_000))
    reasons = HalfReader("seldon", wanted, are_requests=is_request)(records).drop_reason
    assert not reasons[: len(values)].any() and DropReason.malformed in reasons
