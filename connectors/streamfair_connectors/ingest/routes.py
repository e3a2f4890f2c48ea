"""POST /events, /labels and /people, on the monitor's own address."""

import hmac
import ipaddress
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from http import HTTPStatus
from logging import getLogger

from flask import Flask, Response, jsonify, request
from werkzeug.exceptions import HTTPException

from streamfair.config import Config
from streamfair.engine.connectors import Source, connector_options
from streamfair.errors import InputError, RunError
from streamfair_connectors.http.app import plain_text
from streamfair_connectors.ingest.messages import MAX_BODY, UNREADABLE, Message, read_messages
from streamfair_connectors.ingest.source import HttpOptions, HttpSource

log = getLogger(__name__)

_RETRY_AFTER = "1"  # second
_LOG_EVERY = 60  # seconds between two log lines for one status


def add_event_routes(app: Flask, sources: Mapping[str, Source], listen: str) -> None:
    """Give each HTTP source its route. `sources` is by table, and `listen` is where `app` will be served."""
    for name, source in sources.items():
        if isinstance(source, HttpSource):
            _check_token(name, source.options, listen)
            path = "/events" if name == "source" else f"/{name}"
            app.add_url_rule(path, f"receive_{name}", _Route(source).post, methods=["POST"])
            log.info("Taking [%s] at POST %s.", name, path)


def check_tokens(config: Config) -> None:
    """Raise `InputError` if anyone on the network could post to a service of this config."""
    for name, table in config.sources.items():
        if isinstance(options := connector_options("sources", table, name), HttpOptions):
            _check_token(name, options, config.http.listen)


def _check_token(name: str, options: HttpOptions, listen: str) -> None:
    if options.token is None and not _is_loopback(listen.rpartition(":")[0]):
        raise InputError(
            f"On {listen}, anyone who can reach the monitor could post to it. Set token under [{name}], as "
            'in token = "${STREAMFAIR_TOKEN}", or listen on 127.0.0.1.'
        )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


class _Route:
    def __init__(self, source: HttpSource, clock: Callable[[], float] = time.monotonic) -> None:
        self._source = source
        self._clock = clock
        self._next_log: dict[int, float] = {}  # by status

    def post(self) -> Response:
        if refusal := self._turn_away_strangers():
            return refusal
        headers = {name.lower(): value for name, value in request.headers.items()}
        try:
            receipt = self._source.receive(read_messages(request.stream.read(MAX_BODY + 1), headers))
        except HTTPException as error:
            with suppress(RunError):  # The monitor counts it, since its sender may tell no one.
                self._source.receive([Message([UNREADABLE])])
            return self._refuse(error.code or HTTPStatus.BAD_REQUEST, str(error.description))
        except RunError as error:
            self._log(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
            response = plain_text(
                "The monitor cannot take events now. Try again.", HTTPStatus.SERVICE_UNAVAILABLE
            )
            response.headers["Retry-After"] = _RETRY_AFTER
            return response
        if receipt.rejected and not (receipt.accepted or receipt.repeated):
            return self._refuse(
                HTTPStatus.UNPROCESSABLE_ENTITY,
                "No event was taken. Each is beyond a limit or incomplete, or has an id or an "
                "Idempotency-Key that other content had before.",
            )
        return jsonify(asdict(receipt))

    def _turn_away_strangers(self) -> Response | None:
        token = self._source.options.token
        if token is None:
            if "Origin" in request.headers:  # Any page in a browser on this machine can reach loopback.
                return self._refuse(HTTPStatus.FORBIDDEN, "A web page may post only with a token. Set one.")
            return None
        # A sender that can be given only a URL sends the password in it by Basic authentication.
        login = request.authorization
        given = (login.token or login.password or "") if login else ""
        if hmac.compare_digest(given.encode(), token.strip().encode()):
            return None
        response = self._refuse(HTTPStatus.UNAUTHORIZED, "Send the token, as `Authorization: Bearer TOKEN`.")
        response.headers["WWW-Authenticate"] = 'Bearer, Basic realm="streamfair"'
        return response

    def _refuse(self, status: int, reason: str) -> Response:
        self._log(status, reason)
        return plain_text(reason, status)

    def _log(self, status: int, reason: str) -> None:
        now = self._clock()
        if now >= self._next_log.get(status, now):
            self._next_log[status] = now + _LOG_EVERY
            log.warning("A POST to %s was refused with %d. %s", request.path, status, reason)
