"""One table of applications, written out as each kind of feed, and the counts that pandas makes of it.

Protobuf is written by classes that protoc makes from the definitions here, and never by the readers' code.
"""

import base64
import json
import random
import struct
import subprocess
import sys
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from google.protobuf import descriptor_pb2, json_format, message_factory

# The messages of the Open Inference Protocol, with the fields that a log needs.
INFERENCE = """
syntax = "proto3";
package inference;
message Parameter { oneof choice { bool bool_param = 1; int64 int64_param = 2; string string_param = 3; } }
message Contents {
  repeated bool bool_contents = 1; repeated int32 int_contents = 2; repeated int64 int64_contents = 3;
  repeated uint32 uint_contents = 4; repeated uint64 uint64_contents = 5; repeated float fp32_contents = 6;
  repeated double fp64_contents = 7; repeated bytes bytes_contents = 8;
}
message Tensor {
  string name = 1; string datatype = 2; repeated int64 shape = 3; map<string, Parameter> parameters = 4;
  Contents contents = 5;
}
message Asked { string name = 1; }
message ModelInferRequest {
  string model_name = 1; string model_version = 2; string id = 3; map<string, Parameter> parameters = 4;
  repeated Tensor inputs = 5; repeated Asked outputs = 6; repeated bytes raw_input_contents = 7;
}
message ModelInferResponse {
  string model_name = 1; string model_version = 2; string id = 3; map<string, Parameter> parameters = 4;
  repeated Tensor outputs = 5; repeated bytes raw_output_contents = 6;
}
"""
LOANS = """
syntax = "proto3";
package bank;
message Other { string note = 1; }
message Loan {
  enum Sex { female = 0; male = 1; }
  string id = 1; Sex sex = 2; float income = 3; bool approved = 4;
}
"""
SECOND_MESSAGE = b"\2\2"  # the message indexes [1]
_TYPES = {"sex": "BYTES", "income": "FP32", "approved": "BOOL"}
_CONTENTS = {"BYTES": "bytes_contents", "FP32": "fp32_contents", "BOOL": "bool_contents"}


class Record(NamedTuple):
    value: bytes | dict | None
    key: str | None = None
    headers: tuple = ()


def applications(n, seed=0):
    """A row for each application. `call` numbers the batches, of one to eight, in which they were scored."""
    rng = np.random.default_rng(seed)
    sex = rng.choice(["female", "male"], n)
    columns = {"id": [f"loan-{i}" for i in range(n)], "sex": sex, "income": rng.normal(50, 9, n).round(1)}
    columns["approved"] = rng.random(n) < np.where(sex == "female", 0.3, 0.6)
    return pd.DataFrame(columns | {"call": np.repeat(np.arange(n), rng.integers(1, 9, n))[:n]})


def oracle(frame):
    """Laid out as `streams.cells` is."""
    return +Counter(frame.groupby("sex").approved.agg(n="size", selected="sum").stack().to_dict())


def descriptor_set(text):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test.proto").write_text(text)
        protoc = "-m grpc_tools.protoc -I. --include_imports --descriptor_set_out=out test.proto"
        subprocess.run([sys.executable, *protoc.split()], cwd=folder, check=True)
        return Path(folder, "out").read_bytes()


@cache
def classes(text):
    return message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(descriptor_set(text)).file)


def rows(frame):
    return [
        Record({"batch_id": f"call-{call}", "applications": batch.drop(columns="call").to_dict("records")})
        for call, batch in frame.groupby("call")
    ]


def protobuf(frame, prefix=b""):
    loan = classes(LOANS)["bank.Loan"]
    plain = frame.drop(columns="call").to_dict("records")
    return [Record(prefix + loan(**row).SerializeToString()) for row in plain]


def _message(batch, is_request, raw=False):
    """An inference message with a tensor for each column."""
    message = classes(INFERENCE)[f"inference.ModelInfer{'Request' if is_request else 'Response'}"]()
    message.model_name = "loans"
    message.parameters["shadow"].bool_param = False
    if is_request:
        message.outputs.add(name="approved")
    for name in ("income", "sex") if is_request else ("approved",):
        kind = _TYPES[name]
        values = [own.encode() for own in batch[name]] if kind == "BYTES" else batch[name].tolist()
        tensors = message.inputs if is_request else message.outputs
        tensor = tensors.add(name=name, datatype=kind, shape=[len(batch), 1])
        if not raw:
            getattr(tensor.contents, _CONTENTS[kind]).extend(values)
            continue
        layouts = {"FP32": "<f", "BOOL": "?"}
        packed = [
            struct.pack(f"<I{len(own)}s", len(own), own)
            if kind == "BYTES"
            else struct.pack(layouts[kind], own)
            for own in values
        ]
        (message.raw_input_contents if is_request else message.raw_output_contents).append(b"".join(packed))
    return message


def _rest(message):
    """The same message as the protocol's REST form has it."""
    body = json_format.MessageToDict(message, preserving_proto_field_name=True)
    del body["parameters"]
    for tensor in body.get("inputs") or body["outputs"]:
        (data,) = tensor.pop("contents").values()
        is_text = tensor["datatype"] == "BYTES"
        tensor["data"] = [base64.b64decode(own).decode() for own in data] if is_text else data
        tensor["shape"] = list(map(int, tensor["shape"]))
    return body


def kserve_v1(batch, is_request):
    if is_request:
        return {"instances": batch[["income", "sex"]].to_numpy().tolist()}
    return {"predictions": batch.approved.astype(int).tolist()}


def kserve_v2(batch, is_request):
    return _rest(_message(batch, is_request))


def kserve(frame, payload=kserve_v2, binary_share=0.5, seed=0):
    """CloudEvents in both modes and in no order, of which a few come twice."""
    rng = random.Random(seed)
    records = []
    for call, batch in frame.groupby("call"):
        for side in ("request", "response"):
            attributes = {"specversion": "1.0", "id": f"call-{call}", "source": "http://pod/"}
            attributes |= {"type": f"org.kubeflow.serving.inference.{side}", "component": "predictor"}
            attributes |= {"inferenceservicename": "loans", "time": "2024-05-01T10:00:00Z"}
            data = payload(batch, side == "request")
            headers = tuple((f"ce_{name}", value.encode()) for name, value in attributes.items())
            is_binary = rng.random() < binary_share
            records.append(Record(data, None, headers) if is_binary else Record(attributes | {"data": data}))
    records += rng.sample(records, len(records) // 20)
    rng.shuffle(records)
    return records


def seldon(frame, is_request, seed=0):
    """One of the two topics, in no order: Protobuf with listed or raw contents, framed or not, and JSON."""
    rng = random.Random(seed + is_request)
    records = []
    for call, batch in frame.groupby("call"):
        form = rng.choice(["listed", "raw", "framed", "json"])
        message = _message(batch, is_request, raw=form == "raw")
        prefix = b"\0\0\0\0\7\2\x08" if form == "framed" else b""
        value = _rest(message) if form == "json" else prefix + message.SerializeToString()
        headers = (("x-request-id", f"call-{call}".encode()), ("pipeline", b"loans"))
        records.append(Record(value, f"0.loans.call-{call}", headers))
    records += rng.sample(records, len(records) // 20)
    rng.shuffle(records)
    return records


def appealed(frame):
    """The table after its appeals: men win every second one, and a few approvals are taken back."""
    won = ~frame.approved & (frame.sex == "male") & (frame.index % 2 == 0)
    lost = frame.approved & (frame.index % 17 == 0)
    return frame.assign(approved=(frame.approved | won) & ~lost)


def debezium(frame):
    """Creates, then the appeals as updates, a new snapshot, and last some deletes with their tombstones."""

    def change(op, row, before=None):
        value = {"before": before, "after": row, "op": op, "source": {"table": "loans"}, "ts_ms": 1}
        key = json.dumps({"schema": {"type": "struct"}, "payload": {"id": (row or before)["id"]}})
        return Record({"schema": {"type": "struct", "fields": []}, "payload": value}, key)

    first, final = (own.drop(columns="call").to_dict("records") for own in (frame, appealed(frame)))
    records = [change("c", row) for row in first]
    records += [change("u", new, old) for old, new in zip(first, final, strict=True) if old != new]
    records += [change("r", row) for row in final]
    for row in final[::50]:
        deletion = change("d", None, row)
        records += [deletion, Record(None, deletion.key)]
    return records


def produce(kafka, topic, records, n_partitions=3):
    """Records without a key are dealt out over the partitions."""
    values, keys, headers = zip(*records, strict=True)
    partitions = None if keys[0] else [row % n_partitions for row in range(len(values))]
    kafka.produce(topic, values, keys, list(map(list, headers)), partitions)
