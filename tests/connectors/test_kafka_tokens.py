"""OAUTHBEARER and passed settings, against a real broker and a stand-in for the identity provider.

The broker checks unsigned tokens, as Kafka does unless it is given a provider's keys.
"""

import base64
import json
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from streamfair.errors import InputError, RunError
from streamfair.settings import convert
from streamfair_connectors.kafka import KafkaSink, KafkaSource, clients, tokens
from streamfair_connectors.kafka.tokens import MskLogin, OidcLogin, Token, Tokens
from tests.support.streams import cells, config_file, loans, naive, run

EVENTS = list(loans(100))
SECRET = "made up: &secret"


def unsigned(life):
    now = time.time()
    parts = ({"alg": "none"}, {"sub": "monitor", "iat": now - 1, "exp": now + life})
    return "".join(
        f"{base64.urlsafe_b64encode(json.dumps(own).encode()).decode().rstrip('=')}." for own in parts
    )


@pytest.fixture
def provider():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
            server.forms.append(form)
            self.send_response(200 if login == "monitor:made%20up%3A%20%26secret" else 401)
            self.end_headers()
            grant = {"access_token": unsigned(server.life), "expires_in": str(server.life)}
            self.wfile.write(json.dumps(grant).encode())

        def log_message(self, *_):
            pass

    tokens.tokens_for.cache_clear()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.forms = []
        server.life = 600
        server.url = f"http://127.0.0.1:{server.server_port}/token"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def table(kafka, **keys):
    secure = {"bootstrap_servers": kafka.secure_bootstrap, "ssl_cafile": kafka.ca_file}
    return secure | {"topic": kafka.topic(), "sasl_mechanism": "OAUTHBEARER"} | keys


def oidc(provider, secret=SECRET):
    return {"oauth_token_url": provider.url, "oauth_client_id": "monitor", "oauth_client_secret": secret}


def counted(folder, source):
    return cells(run(config_file(folder, source | {"type": "kafka"})).to_dict())


def test_a_provider_s_token_opens_sinks_and_sources(kafka, provider, tmp_path):
    keys = table(kafka, **oidc(provider), oauth_scope="kafka", oauth_extensions={"cluster": "one"})
    with closing(KafkaSink(convert(keys, KafkaSink.Options))) as sink:
        for event in EVENTS:
            sink.send(None, json.dumps(event).encode(), ())
        sink.flush()
    assert counted(tmp_path, keys) == naive(EVENTS)
    assert provider.forms == [{"grant_type": ["client_credentials"], "scope": ["kafka"]}]


def test_a_wrong_secret_is_named_and_not_shown(kafka, provider, tmp_path):
    with pytest.raises(RunError, match=r"answers 401.*oauth_client_secret") as caught:
        counted(tmp_path, table(kafka, **oidc(provider, "mistyped")))
    assert "mistyped" not in str(caught.value)


def test_a_token_that_the_broker_refuses_stops_the_start(kafka, provider, tmp_path, monkeypatch):
    monkeypatch.setattr(clients, "CONNECT_SECONDS", 1)
    provider.life = -100
    with pytest.raises(RunError, match="credentials"):
        counted(tmp_path, table(kafka, **oidc(provider)))


def test_a_token_is_renewed_halfway_and_outlasts_its_provider(provider, caplog):
    now = [0.0]
    own = Tokens(OidcLogin(provider.url, "monitor", SECRET), clock=lambda: now[0])
    first = own.current()
    now[0] = 299
    assert own.current() == first
    now[0] = 301
    second = own.current()
    assert (second.expires_at, len(provider.forms)) == (901, 2)
    provider.shutdown()
    provider.server_close()
    now[0] = 700
    assert own.current() == second and "Cannot get a token" in caplog.text


@pytest.fixture
def made_up_aws(monkeypatch, tmp_path):
    """Signing needs no network, and with these the signer looks nowhere else for credentials."""
    settings = {"ACCESS_KEY_ID": "MADEUP", "SECRET_ACCESS_KEY": "made-up", "EC2_METADATA_DISABLED": "true"}
    settings |= dict.fromkeys(["CONFIG_FILE", "SHARED_CREDENTIALS_FILE"], str(tmp_path / "absent"))
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    tokens.tokens_for.cache_clear()


@pytest.mark.usefixtures("made_up_aws")
def test_msk_gets_a_signed_request_to_connect(kafka, tmp_path, monkeypatch):
    """Only Amazon can check the signature, so this broker is handed a token of its own kind in its place."""
    signed = []
    sign = MskLogin.fetch

    def exchange(login, now):
        signed.append(sign(login, now))
        return Token(unsigned(600), signed[-1].expires_at)

    monkeypatch.setattr(MskLogin, "fetch", exchange)
    keys = table(kafka, aws_region="eu-west-1")
    kafka.produce(keys["topic"], EVENTS)
    assert counted(tmp_path, keys) == naive(EVENTS)
    query = parse_qs(urlsplit(base64.urlsafe_b64decode(signed[0].text + "===").decode()).query)
    assert query["Action"] == ["kafka-cluster:Connect"]
    assert query["X-Amz-Credential"][0].split("/")[::2] == ["MADEUP", "eu-west-1", "aws4_request"]
    assert 0 < signed[0].expires_at - time.time() <= 900


def test_settings_reach_the_client(kafka, tmp_path):
    keys = {"bootstrap_servers": kafka.bootstrap, "topic": kafka.topic()}
    kafka.produce(keys["topic"], EVENTS)
    # Only the passed setting makes this plain listener readable.
    mended = {"security_protocol": "SSL", "client_settings": {"security": {"protocol": "PLAINTEXT"}}}
    assert counted(tmp_path, keys | mended) == naive(EVENTS)
    with pytest.raises(InputError, match=r"client.idd"):
        counted(tmp_path, keys | {"client_settings": {"client.idd": "x"}})


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"client_settings": {"enable": {"auto_commit": True}}}, "depends on its own"),
        ({"sasl_mechanism": "OAUTHBEARER"}, "needs either"),
        ({"aws_region": "eu-west-1"}, "OAUTHBEARER"),
        ({"protobuf_message": "bank.Loan"}, "Give that file"),
    ],
)
def test_keys_that_cannot_work_are_refused(keys, cause):
    with pytest.raises(InputError, match=cause):
        convert({"bootstrap_servers": "127.0.0.1:1", "topic": "t"} | keys, KafkaSource.Options)


def test_a_secret_is_not_sent_in_the_clear():
    with pytest.raises(InputError, match="https://"):
        OidcLogin("http://login.invalid/token", "monitor", SECRET)
