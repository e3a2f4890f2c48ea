"""Schemas from a real Apicurio, and from a stand-in for what only Confluent's registry or a network does."""

import base64
import io
import json
import pickle
import secrets
import ssl
import threading
import uuid
from contextlib import contextmanager
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import confluent_kafka
import fastavro
import numpy as np
import pytest
import urllib3

from streamfair.errors import InputError, RunError
from streamfair.events import Records, Wanted
from streamfair_connectors.kafka import KafkaSource
from streamfair_connectors.registry import RegistryAccess, RegistryCodec, RegistryUnavailableError, catalog
from tests.support.servers import certify, free_port
from tests.support.streams import START, cells, config_file, loans, naive, run

EVENTS = list(loans(200))
MILLIS = {"type": "long", "logicalType": "timestamp-millis"}
NOT_FOUND = (404, {"error_code": 40403})


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": k, "type": v} for k, v in fields.items()]}


def loan(**more):
    parts = {"applicant": record("Applicant", sex="string"), "outcome": record("Outcome", status="string")}
    return record("Loan", **({"at": "long", "repaid": "boolean"} | parts | more))


def avro(schema, value):
    buffer = io.BytesIO()
    fastavro.schemaless_writer(buffer, schema, value)
    return buffer.getvalue()


def frame(schema_id):
    return b"\0" + schema_id.to_bytes(4)


def batch(values, **columns):
    return Records(np.zeros(len(values), int), np.arange(len(values)), values, **columns)


def decoded(codec, values, **columns):
    """The values as Python objects, with None for the malformed."""
    records = codec.decode(batch(values, **columns))
    pairs = zip(records.values.to_pylist(), records.malformed, strict=True)
    return [None if malformed else json.loads(value) for value, malformed in pairs]


@pytest.fixture
def register(registry):
    """Registers a schema, and gives the frame that names it."""

    def post(schema, subject=None, **more):
        url = f"{registry}/subjects/{subject or secrets.token_hex(4)}/versions"
        text = schema if more.get("schemaType") == "PROTOBUF" else json.dumps(schema)
        return frame(urllib3.request("POST", url, json={"schema": text} | more, timeout=60).json()["id"])

    return post


@pytest.fixture
def codec(registry):
    return RegistryCodec(RegistryAccess(registry), "decisions", decode_keys=True)


@pytest.fixture
def no_wait(monkeypatch):
    monkeypatch.setattr(catalog, "WAIT_SECONDS", 0)


@pytest.fixture
def topic(kafka, registry):
    def make(values, **extras):
        name = kafka.topic()
        kafka.produce(name, values, **extras)
        table = {"type": "kafka", "bootstrap_servers": kafka.bootstrap, "topic": name}
        return table | {"schema_registry": registry}

    return make


@contextmanager
def stand_in(answers, context=None):
    """Gives its address and the requests. A list of answers is given in turn, and its last for good."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, self.headers.get("Authorization")))
            answer = (
                answers.get(self.path)
                or answers.get(self.path.partition("?")[0])
                or answers.get("*", NOT_FOUND)
            )
            if isinstance(answer, list):
                answer = answer.pop(0) if len(answer) > 1 else answer[0]
            self.send_response(answer[0])
            self.end_headers()
            self.wfile.write(json.dumps(answer[1]).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"{'https' if context else 'http'}://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def found(schema, **more):
    return (200, {"schema": json.dumps(schema)} | more)


@pytest.mark.usefixtures("no_wait")
def test_junk_values_and_binary_keys_cost_only_themselves(kafka, topic, register, tmp_path):
    prefix = register(loan())
    good = [prefix + avro(loan(), event) for event in EVENTS]
    junk = [b"\0\xff\xff\xff\xffjunk", b"\1 this is a line of junk", frame(99_999) + b"junk", b"\0"]
    junk += [prefix + b"\xff", good[0] + b"and more", b"\0\0\0\0" + good[0]]
    junk += [register('syntax = "proto3"; message M { bool ok = 1; }', schemaType="PROTOBUF") + b"\0\x08"]
    rng = np.random.default_rng(0)
    keys = [bytes([i % 2]) + rng.bytes(16) for i in range(len(junk + good))]
    letters = {"type": "kafka", "bootstrap_servers": kafka.bootstrap, "topic": kafka.topic()}
    table = topic(junk + good, keys=keys)
    result = run(config_file(tmp_path, table, {"id": "@key"}, dead_letters=letters)).to_dict()
    assert (cells(result), result["reasons"]) == (naive(EVENTS), {"malformed": len(junk)})
    consumer = confluent_kafka.Consumer({"bootstrap.servers": kafka.bootstrap, "group.id": "test"})
    consumer.assign([confluent_kafka.TopicPartition(letters["topic"], 0, 0)])
    sent = [(message.key(), message.value()) for message in consumer.consume(len(junk), 20)]
    consumer.close()
    assert sent == list(zip(keys, junk, strict=False))


def test_references_json_schema_headers_and_plain_json_on_one_topic(topic, register, tmp_path):
    register(record("Applicant", sex="string"), subject="applicant")
    references = [{"name": "Applicant", "subject": "applicant", "version": 1}]
    as_avro = register(loan(applicant="Applicant", at=MILLIS), references=references)
    json_schema = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}
    as_json = register(json_schema, schemaType="JSON")
    bodies = [avro(loan(), event | {"at": event["at"] * 1000}) for event in EVENTS[:2]]
    values = [as_avro + bodies[0], bodies[1], as_json + json.dumps(EVENTS[2]).encode(), EVENTS[3], None]
    headers = [None, [("__value_schema_id", b"older"), ("__value_schema_id", as_avro)], None, None, None]
    view = run(config_file(tmp_path, topic(values, headers=headers)))
    assert (cells(view.to_dict()), view.reasons) == (naive(EVENTS[:4]), {"tombstone": 1})
    assert view.last_event_time == START + 30


def test_a_float_at_the_cut_off_is_not_above_it(topic, register, tmp_path):
    schema = loan(score=["null", "float"])
    prefix = register(schema)
    scores = {"approved": 0.3000001, "denied": 0.3}
    values = [
        prefix + avro(schema, event | {"score": scores[event["outcome"]["status"]]}) for event in EVENTS
    ]
    fields = {"decision": None, "score": {"path": "score", "favorable_above": 0.3}}
    assert cells(run(config_file(tmp_path, topic(values), fields)).to_dict()) == naive(EVENTS)


@pytest.mark.parametrize(
    ("key_schema", "path"),
    [
        ("string", "@key"),
        (record("Key", id="string"), "@key.id"),
        ("string", "id"),
        (record("Key", id="string"), "id"),
    ],
)
def test_people_under_avro_keys_are_found_and_deleted(topic, register, tmp_path, key_schema, path):
    person = record("Person", id="string", sex="string")
    key_prefix, prefix = register(key_schema), register(person)
    names = ["person-0", "person-1"]
    keys = [key_prefix + avro(key_schema, name if key_schema == "string" else {"id": name}) for name in names]
    values = [prefix + avro(person, {"id": name, "sex": "F"}) for name in names]
    people = topic([*values, None], keys=[*keys, keys[1]]) | {"id": path}
    groups = {"sex": {"path": "sex", "source": "people"}}
    config = config_file(
        tmp_path, topic(EVENTS[:4]), {"person": "applicant.person"}, people=people, groups=groups
    )
    sex = run(config).to_dict()["attributes"]["sex"]
    assert ({name: group["n"] for name, group in sex["groups"].items()}, sex["unknown"]) == ({"F": 2}, 2)


def test_a_schema_that_reaches_the_registry_after_its_records(codec, register):
    schema = record("Late", ok="boolean")
    upcoming = int.from_bytes(register(record("Early", ok="boolean"))) + 1
    records = batch([frame(upcoming) + b"\1"])
    with pytest.raises(RegistryUnavailableError, match=f"no schema {upcoming} yet"):
        codec.decode(records)
    assert register(schema) == frame(upcoming)
    assert codec.decode_waiting(records).values.to_pylist() == [b'{"ok":true}']


def test_a_wrong_address_is_named_and_blames_no_record(registry):
    codec = RegistryCodec(RegistryAccess(registry.removesuffix("/apis/ccompat/v6")), "decisions")
    with pytest.raises(RunError, match=r"answers 404.*Check its address"):
        codec.decode(batch([frame(1) + b"\1"]))


DECIMAL = {"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": 2}


@pytest.mark.parametrize(
    ("field", "body", "expected"),
    [
        ({"type": "string", "default": None}, b"\2x", "x"),
        ({"type": ["null", "string"], "default": "", "aliases": "old"}, b"\0", None),
        ({"type": {"type": "enum", "name": "E", "symbols": ["A"], "default": "B"}}, b"\0", "A"),
        ({"type": {"type": {"type": "string", "avro.java.string": "String"}}}, b"\2x", "x"),
        ({"type": MILLIS}, avro("long", 1_500), "1970-01-01T00:00:01.500000Z"),
        ({"type": MILLIS}, avro("long", 2**63 - 1), None),
        (
            {"type": ["null", MILLIS | {"logicalType": "local-timestamp-micros"}]},
            b"\2" + avro("long", -(2**63)),
            None,
        ),
        ({"type": {"type": "int", "logicalType": "date"}}, avro("int", 2**31 - 1), None),
        ({"type": {"type": "int", "logicalType": "time-millis"}}, avro("int", 86_400_000), None),
        ({"type": {"type": "string", "logicalType": "uuid"}}, avro("string", "A17"), "A17"),
        ({"type": DECIMAL}, avro(DECIMAL, Decimal("0.70")), "0.70"),
        ({"type": {"type": "bytes", "logicalType": "decimal"}}, b"\2\1", None),
        ({"type": {"type": "long", "logicalType": "unheard-of"}}, b"\2", 1),
        (
            {"type": {"type": "map", "values": {"type": "float"}}},
            b"\2\2p" + avro("float", 0.7) + b"\0",
            {"p": 0.7},
        ),
        ({"type": {"type": "array", "items": "float"}}, b"\2" + avro("float", float("nan")) + b"\0", [None]),
        ({"type": {"type": "array", "items": "null"}}, b"\0", []),
        ({"type": "string"}, b"\4a\xff", "a\\xff"),
    ],
)
def test_an_odd_field_leaves_the_rest_of_its_record(field, body, expected):
    schema = {
        "type": "record",
        "name": "R",
        "fields": [{"name": "odd"} | field, {"name": "ok", "type": "boolean"}],
    }
    with stand_in({"/schemas/ids/1": found(schema)}) as (url, _):
        codec = RegistryCodec(RegistryAccess(url), "decisions")
        assert decoded(codec, [frame(1) + body + b"\1"]) == [{"odd": expected, "ok": True}]


@pytest.mark.parametrize(
    ("schema", "body"),
    [
        ({"type": "array", "items": "null"}, avro("long", 2**62)),
        (record("R", a=record("Empty"), b={"type": "array", "items": "Empty"}), avro("long", 2**62)),
        ({"type": "array", "items": "float"}, avro("long", 2**62)),
        ("string", avro("long", 2**62)),
        (record("Chain", next=["null", "Chain"]), b"\2" * 100_000 + b"\0"),
        (record("Broken", field="Undefined"), b"\1"),
    ],
    ids=["nulls", "empty records", "floats", "string", "deep", "invalid"],
)
def test_a_record_without_end_or_sense_is_malformed(schema, body):
    with stand_in({"/schemas/ids/1": found(schema)}) as (url, _):
        assert decoded(RegistryCodec(RegistryAccess(url), "decisions"), [frame(1) + body, b"7"]) == [None, 7]


def test_keys_are_decoded_only_if_they_are_read():
    keys = [
        frame(1) + avro("string", 'a "b"'),
        frame(2) + avro("long", 17),
        frame(1) + b"\xff",
        b"plain",
        None,
    ]
    with stand_in({"/schemas/ids/1": found("string"), "/schemas/ids/2": found("long")}) as (url, requests):
        records = batch([b"{}"] * 5, keys=keys)
        assert RegistryCodec(RegistryAccess(url), "people").decode(records).keys.to_pylist() == keys
        assert not requests
        records = RegistryCodec(RegistryAccess(url), "people", decode_keys=True).decode(records)
    assert records.keys.to_pylist() == [b'a "b"', b"17", *keys[2:]]
    assert not records.malformed.any()


def test_contexts_guids_and_subjects_named_otherwise():
    guid = uuid.UUID(int=7)
    reference = {"name": "Part", "subject": "part", "version": 2}
    answers = {
        "/schemas/ids/1": found("long"),
        "/schemas/ids/1?subject=loans-value": found(
            record("R", part="Part"), subject=":.eu:loans-value", references=[reference, reference]
        ),
        "/subjects/%3A.eu%3Apart/versions/2?deleted=true": found(record("Part", ok="boolean")),
        "/schemas/ids/2?subject=loans-value": NOT_FOUND,
        "/schemas/ids/2": found("boolean"),
        f"/schemas/guids/{guid}": found("long"),
    }
    values = [frame(1) + b"\1", frame(2) + b"\1", b"\1" + guid.bytes + b"\2", b"\4"]
    headers = [None, None, None, [("__value_schema_id", b"\1" + guid.bytes)]]
    with stand_in(answers) as (url, _):
        codec = RegistryCodec(RegistryAccess(url), "loans")
        assert decoded(codec, values, headers=headers) == [{"part": {"ok": True}}, True, 1, 2]


def test_junk_gets_one_wait_and_few_requests_and_no_miss_is_for_good():
    now = 0.0
    answers = {"/schemas/ids/1": found("boolean")}
    junk = [frame(2**30 + i) + b"\1" for i in range(1_000)]
    with stand_in(answers) as (url, requests):
        codec = RegistryCodec(RegistryAccess(url), "decisions", clock=lambda: now)
        assert decoded(codec, [*junk, frame(1) + b"\1"]) == [None] * 1_000 + [True]
        assert len(requests) < 250
        for now in (0.0, 9.0):  # noqa: B007 - the clock reads it
            with pytest.raises(RegistryUnavailableError):
                decoded(codec, [frame(2) + b"\1"])
        now = 11.0
        assert decoded(codec, [frame(2) + b"\1"]) == [None]
        assert decoded(codec, [frame(3) + b"\1"]) == [None]
        answers["/schemas/ids/2"] = found("boolean")
        now = 12.0
        assert decoded(codec, [frame(2) + b"\1"]) == [True]
        now = 200.0
        with pytest.raises(RegistryUnavailableError):
            decoded(codec, [frame(4) + b"\1"])


def test_reading_waits_out_an_outage(topic, tmp_path):
    answers = {"/schemas/ids/1": [(503, {}), (500, {}), found(loan())], "*": (500, {})}
    with stand_in(answers) as (url, _):
        table = topic([frame(1) + avro(loan(), event) for event in EVENTS]) | {"schema_registry": url}
        assert cells(run(config_file(tmp_path, table)).to_dict()) == naive(EVENTS)
    with pytest.raises(RegistryUnavailableError):
        decoded(RegistryCodec(RegistryAccess(f"http://127.0.0.1:{free_port()}"), "loans"), [frame(1)])


def test_a_refusal_of_one_id_costs_its_records_and_a_refusal_of_all_stops():
    with stand_in({"/schemas/ids/1": (403, {})}) as (url, _):
        assert decoded(RegistryCodec(RegistryAccess(url), "loans"), [frame(1), b"7"]) == [None, 7]
    with stand_in({"*": (401, {})}) as (url, _), pytest.raises(RunError, match=r"401.*login"):
        decoded(RegistryCodec(RegistryAccess(url), "loans"), [frame(1)])


def test_a_private_authority_a_client_certificate_and_logins(tmp_path):
    authority, server_key = certify(tmp_path, "registry")
    certificate, key = certify(tmp_path, "monitor")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(authority, server_key)
    context.load_verify_locations(certificate)
    context.verify_mode = ssl.CERT_REQUIRED
    own = {"schema_registry_certfile": str(certificate), "schema_registry_keyfile": str(key)}
    with stand_in({"/schemas/ids/1": found("boolean")}, context) as (url, requests):

        def read(**keys):
            options = KafkaSource.Options(
                bootstrap_servers="unused:1", topic="t", schema_registry=url, **keys
            )
            return decoded(pickle.loads(pickle.dumps(options.codec(Wanted()))), [frame(1) + b"\1"])

        assert read(**own, schema_registry_cafile=str(authority), schema_registry_token="secret") == [True]
        login = {"schema_registry_username": "me", "schema_registry_password": "pä"}
        assert read(**own, **login, ssl_cafile=str(authority)) == [True]
        with pytest.raises(RunError, match=r"certificate verify failed.*schema_registry_cafile"):
            read(**own)
        # In TLS 1.3 the refusal comes after the handshake, and can arrive as a mere hang-up.
        with pytest.raises((RunError, RegistryUnavailableError), match="schema_registry_certfile"):
            read(schema_registry_cafile=str(authority))
        with pytest.raises(InputError, match="certificate files"):
            read(schema_registry_cafile=str(key))
    assert [sent for _, sent in requests] == [
        "Bearer secret",
        f"Basic {base64.b64encode('me:pä'.encode()).decode()}",
    ]
