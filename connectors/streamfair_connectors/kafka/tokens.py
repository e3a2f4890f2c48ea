"""Tokens for SASL/OAUTHBEARER: from an OpenID Connect provider, or signed for Amazon MSK."""

import ipaddress
import logging
import ssl
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import quote, urlsplit

import msgspec
import urllib3

from streamfair.errors import InputError, RunError
from streamfair_connectors.registry.client import pool_for

_RETRY_SECONDS = 5.0  # after a renewal has failed
_USUAL_LIFE_SECONDS = 300.0  # of a token whose provider does not say

log = logging.getLogger(__name__)


class Token(NamedTuple):
    text: str
    expires_at: float  # seconds since 1970


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = _USUAL_LIFE_SECONDS


@dataclass(frozen=True)
class OidcLogin:
    """OAuth's grant of client credentials (RFC 6749, section 4.4)."""

    url: str
    client_id: str
    client_secret: str = field(repr=False)
    scope: str | None = None
    cafile: str | None = None

    def __post_init__(self) -> None:
        address = urlsplit(self.url)
        is_safe = address.scheme == "https" or (address.scheme == "http" and _is_loopback(address.hostname))
        if not is_safe or "@" in address.netloc:
            raise InputError("oauth_token_url is an https:// address with no login in it: it gets a secret.")

    def fetch(self, now: float) -> Token:
        form = {"grant_type": "client_credentials"} | ({"scope": self.scope} if self.scope else {})
        login = f"{quote(self.client_id, safe='')}:{quote(self.client_secret, safe='')}"
        try:
            context = ssl.create_default_context(cafile=self.cafile)
            with pool_for(self.url, urllib3.make_headers(basic_auth=login), context) as pool:
                response = pool.request("POST", self.url, fields=form, encode_multipart=False, redirect=False)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise RunError(
                f"Cannot get a token from {self.url} ({error}). Check the address and oauth_cafile."
            ) from None
        if response.status != HTTPStatus.OK:
            raise RunError(
                f"{self.url} answers {response.status}, with no token. Check oauth_client_id, "
                "oauth_client_secret and oauth_scope."
            )
        try:
            grant = msgspec.json.decode(response.data, type=_Grant, strict=False)
        except msgspec.DecodeError:
            raise RunError(f"{self.url} answers with no access_token. Check oauth_token_url.") from None
        return Token(grant.access_token, now + grant.expires_in)


@dataclass(frozen=True)
class MskLogin:
    """Signs with the AWS credentials that the environment gives, as every AWS client finds them."""

    region: str

    def fetch(self, now: float) -> Token:
        try:
            from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
        except ModuleNotFoundError:
            raise InputError("aws_region needs the `msk` extra. Install it.") from None
        try:
            text, expires_at_ms = MSKAuthTokenProvider.generate_auth_token(self.region)
        except Exception as error:  # With no credentials, the signer fails on an attribute of None.
            raise RunError(
                f"Cannot sign in to MSK ({type(error).__name__}). Give this process AWS credentials, as by "
                "a role or AWS_PROFILE."
            ) from None
        return Token(text, expires_at_ms / 1000)


class Tokens:
    """The token of one login, which is renewed halfway through its life. Clients ask from several threads.

    The first token is fetched at once, so a wrong login fails at the start. If a renewal fails, the old token
    stands and is tried again soon: the broker decides whether it is still good.
    """

    def __init__(self, login: OidcLogin | MskLogin, clock: Callable[[], float] = time.time) -> None:
        self._login = login
        self._clock = clock
        self._lock = threading.Lock()
        self._renew()

    def _renew(self) -> None:
        now = self._clock()
        self._token = self._login.fetch(now)
        self._renew_at = (now + self._token.expires_at) / 2

    def current(self) -> Token:
        with self._lock:
            if self._clock() >= self._renew_at:
                try:
                    self._renew()
                except RunError as error:
                    self._renew_at = self._clock() + _RETRY_SECONDS
                    log.warning("%s", error)
            return self._token


@cache
def tokens_for(login: OidcLogin | MskLogin) -> Tokens:
    """All clients with one login share its tokens."""
    return Tokens(login)


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False
