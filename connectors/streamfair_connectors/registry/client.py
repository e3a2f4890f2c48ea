"""Fetch schemas from a registry, and tell an outage from a wrong address from a schema that is not there."""

import base64
import ssl
import urllib.request
from dataclasses import dataclass, field
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import msgspec
import urllib3

from streamfair.errors import InputError, RunError
from streamfair_connectors.registry.framing import SchemaId

_TIMEOUT_SECONDS = 3
_NOT_FOUND_CODES = range(40400, 40500)  # The registry's own codes add two digits to HTTP's.
_OUTAGES = (
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.TOO_MANY_REQUESTS,
    HTTPStatus.BAD_GATEWAY,
    HTTPStatus.SERVICE_UNAVAILABLE,
    HTTPStatus.GATEWAY_TIMEOUT,
)
_UNUSED_ID = "schemas/ids/0"  # Ids begin at 1, so a working registry says in its own words that it has none.


class RegistryUnavailableError(Exception):
    """The registry cannot give a schema now, and may later. It is no fault of the records."""


class SchemaNotFoundError(Exception):
    """The registry has no such schema, or not yet."""


class UnusableSchemaError(Exception):
    """A working registry will not give the schema, or gives one that cannot be read with."""


@dataclass(frozen=True)
class RegistryAccess:
    """Where a registry is, and how to log in.

    `cafile` replaces the system's authorities, and `extra_cafile` adds to them when there is no `cafile`.

    Examples
    --------
    >>> access = RegistryAccess("https://registry.example.com", token="secret")
    >>> "secret" in repr(access)
    False
    """

    url: str
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    cafile: str | None = None
    extra_cafile: str | None = None
    certfile: str | None = None
    keyfile: str | None = None
    key_password: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not self.url.startswith(("http://", "https://")) or "@" in self.url or not _has_host(self.url):
            raise InputError(
                "schema_registry is an http:// or https:// address. Its login goes in "
                "schema_registry_username and schema_registry_password."
            )
        if self.token and self.username:
            raise InputError("Give schema_registry_token or schema_registry_username, not both.")
        if self.token and not (self.token.isascii() and self.token.strip().isprintable()):
            raise InputError("schema_registry_token holds a character that no token has. Copy it again.")


def _has_host(url: str) -> bool:
    try:
        return bool(urllib3.util.parse_url(url).host)
    except urllib3.exceptions.LocationParseError:
        return False


class _Reference(msgspec.Struct):
    subject: str
    version: int
    name: str = ""


class _Answer(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str | None = None
    subject: str | None = None
    references: list[_Reference] | None = None


class _Failure(msgspec.Struct):
    error_code: int


@dataclass(frozen=True)
class Schema:
    """A schema's text, and the name and text of each that it refers to, after those that it needs."""

    kind: str | None  # AVRO, JSON or PROTOBUF, if the registry says
    text: str
    referenced: list[tuple[str, str]]


class RegistryClient:
    """It can be pickled until it is first used, and takes its authorities' certificates along."""

    def __init__(self, access: RegistryAccess) -> None:
        self._access = access
        cafile = access.cafile or access.extra_cafile
        try:
            self._authorities = Path(cafile).read_text("ascii", errors="ignore") if cafile else None
            self._tls_context()  # A file that cannot be used fails now.
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot use the schema registry's certificate files ({error}). Check that they are PEM "
                "files, and the key's password."
            ) from None

    def fetch(self, schema_id: SchemaId, subject: str) -> Schema:
        """Ids are unique only within a context, and `subject` tells the registry which context to look in."""
        if isinstance(schema_id, int) and schema_id < 0:
            raise UnusableSchemaError("no id is negative")
        path = f"schemas/ids/{schema_id}" if isinstance(schema_id, int) else f"schemas/guids/{schema_id}"
        try:
            answer = self._get_schema(path, subject=subject)
        except SchemaNotFoundError:
            answer = self._get_schema(path)  # Producers need not name subjects after the topic.
        referenced: list[tuple[str, str]] = []
        self._follow_references(answer, set(), referenced)
        return Schema(answer.schema_type, answer.schema, referenced)

    def _follow_references(self, answer: _Answer, seen: set[str], texts: list[tuple[str, str]]) -> None:
        for reference in answer.references or ():
            subject = _in_context_of(answer.subject, reference.subject)
            path = f"subjects/{quote(subject, safe='')}/versions/{reference.version}"
            if path not in seen:
                seen.add(path)
                target = self._get_schema(path, deleted="true")
                self._follow_references(msgspec.structs.replace(target, subject=subject), seen, texts)
                texts.append((reference.name, target.schema))

    def _get_schema(self, path: str, **query: str) -> _Answer:
        """Confluent's registry can give Protobuf compiled, and takes some that the compiler would refuse."""
        answer = self._get(path, **query)
        return self._get(path, **query, format="serialized") if answer.schema_type == "PROTOBUF" else answer

    def _get(self, path: str, **query: str) -> _Answer:
        response = self._request(path, query)
        if (answer := _answer(response)) is not None:
            return answer
        if _says_not_found(response):
            raise SchemaNotFoundError("the registry does not have it")
        # Any record can put any id in the path, so this answer alone does not show whose fault it is.
        self._check_registry()
        raise UnusableSchemaError(f"the registry answers {response.status} for it")

    def _check_registry(self) -> None:
        response = self._request(_UNUSED_ID, {})
        if _says_not_found(response) or _answer(response) is not None:
            return
        if response.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise RegistryUnavailableError(f"the schema registry answers {response.status}")
        raise RunError(
            f"The schema registry at {self._access.url} answers {response.status}, with no schema. Check its "
            "address and login."
        )

    def _request(self, path: str, query: dict[str, str]) -> urllib3.BaseHTTPResponse:
        try:
            response = self._pool.request("GET", f"{self._access.url.rstrip('/')}/{path}", fields=query)
        except urllib3.exceptions.HTTPError as error:
            reason = error.reason if isinstance(error, urllib3.exceptions.MaxRetryError) else error
            if _is_tls_refusal(reason):
                raise RunError(
                    f"No secure connection to the schema registry at {self._access.url} ({reason}). Check "
                    "the address, schema_registry_cafile and schema_registry_certfile."
                ) from None
            raise RegistryUnavailableError(_outage_text(reason)) from None
        if response.status in _OUTAGES:
            raise RegistryUnavailableError(f"the schema registry answers {response.status}")
        return response

    @cached_property
    def _pool(self) -> urllib3.PoolManager:
        access = self._access
        headers = {"Accept": "application/vnd.schemaregistry.v1+json, application/json"}
        if access.token:
            headers["Authorization"] = f"Bearer {access.token.strip()}"
        elif access.username:
            login = f"{access.username}:{access.password or ''}".encode()
            headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
        return pool_for(access.url, headers, self._tls_context())

    def _tls_context(self) -> ssl.SSLContext:
        access = self._access
        context = ssl.create_default_context(cadata=self._authorities)
        if not access.cafile:
            context.load_default_certs()
        if access.certfile:
            # With no password at all, OpenSSL would ask for one at the terminal.
            context.load_cert_chain(access.certfile, access.keyfile, access.key_password or "")
        return context


def pool_for(url: str, headers: dict[str, str], context: ssl.SSLContext) -> urllib3.PoolManager:
    """Goes through the proxy that the environment names, if any."""
    address = urlsplit(url)
    retries = urllib3.Retry(connect=0, read=1, other=0, redirect=3, respect_retry_after_header=False)
    settings: dict[str, Any] = {"ssl_context": context, "timeout": _TIMEOUT_SECONDS, "retries": retries}
    proxy = urllib.request.getproxies().get(address.scheme)
    if proxy is None or urllib.request.proxy_bypass(address.netloc):
        return urllib3.PoolManager(headers=headers, **settings)
    parsed = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
    login = urllib3.make_headers(proxy_basic_auth=parsed.auth and unquote(parsed.auth))
    return urllib3.ProxyManager(parsed.url, headers=headers, proxy_headers=login, **settings)


def _is_tls_refusal(reason: Exception | None) -> bool:
    """A connection that merely broke is an outage."""
    if not isinstance(reason, urllib3.exceptions.SSLError):
        return False
    return not isinstance(reason.args[0], ssl.SSLEOFError | ssl.SSLZeroReturnError | ssl.SSLSyscallError)


def _outage_text(reason: Exception | None) -> str:
    if isinstance(reason, urllib3.exceptions.SSLError | urllib3.exceptions.ProtocolError):
        return f"the schema registry hung up, as some do if schema_registry_certfile is missing: {reason}"
    return f"the schema registry: {reason}"


def _answer(response: urllib3.BaseHTTPResponse) -> _Answer | None:
    try:
        return msgspec.json.decode(response.data, type=_Answer) if response.status == HTTPStatus.OK else None
    except msgspec.DecodeError:
        return None


def _says_not_found(response: urllib3.BaseHTTPResponse) -> bool:
    """A 404 without one of the registry's own codes comes from something else."""
    try:
        return msgspec.json.decode(response.data, type=_Failure).error_code in _NOT_FOUND_CODES
    except msgspec.DecodeError:
        return False


def _in_context_of(parent: str | None, subject: str) -> str:
    """A subject in a context is written `:.context:subject`. A reference without one means its parent's."""
    if parent is None or not parent.startswith(":.") or subject.startswith(":."):
        return subject
    context = parent.split(":")[1]
    return f":{context}:{subject}"
