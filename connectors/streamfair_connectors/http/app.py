"""What all of streamfair's HTTP applications share."""

import gzip

from flask import Flask, Response, request
from werkzeug.exceptions import HTTPException, InternalServerError

_WORTH_COMPRESSING = 1_000  # bytes
_GZIP_LEVEL = 1  # the quickest, because the process that answers also does the counting


def create_app() -> Flask:
    """A Flask application with no routes, which compresses its answers and gives errors as plain text.

    Examples
    --------
    >>> answer = create_app().test_client().get("/nowhere")
    >>> answer.status_code, answer.text
    (404, 'Not Found.\\n')
    """
    app = Flask(__name__, static_folder=None)
    app.register_error_handler(HTTPException, _plain_error)
    app.after_request(_finish)
    return app


def plain_text(text: str, status: int = 200) -> Response:
    return Response(f"{text}\n", status, mimetype="text/plain")


def _plain_error(error: HTTPException) -> Response:
    """Flask has logged the cause of a 500 by now. The client is not told it."""
    advice = " The log has the cause." if isinstance(error, InternalServerError) else ""
    response = plain_text(f"{error.name}.{advice}", error.code or 500)
    response.headers.extend((name, value) for name, value in error.get_headers() if name != "Content-Type")
    return response


def _finish(response: Response) -> Response:
    response.headers["X-Content-Type-Options"] = "nosniff"
    response.headers.setdefault("Cache-Control", "no-store")
    response.vary.add("Accept-Encoding")
    if request.accept_encodings["gzip"] and (response.content_length or 0) >= _WORTH_COMPRESSING:
        response.set_data(gzip.compress(response.get_data(), _GZIP_LEVEL))
        response.content_encoding = "gzip"
    return response
