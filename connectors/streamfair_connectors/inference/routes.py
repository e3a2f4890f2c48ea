"""The endpoints of the Open Inference Protocol, for one model."""

import re
from collections.abc import Sequence

from flask import Blueprint, Flask, request
from werkzeug.exceptions import HTTPException, NotFound, RequestEntityTooLarge

from streamfair import __version__
from streamfair.catalog.exported import ServedModel
from streamfair.errors import InputError
from streamfair_connectors.http import create_app
from streamfair_connectors.inference.requests import MAX_BYTES, TooLargeError, read_request, rows_of
from streamfair_connectors.inference.responses import Json, inputs_of, outputs_of

_JSON_LENGTH = "Inference-Header-Content-Length"


def inference_app(model: ServedModel, name: str, columns: Sequence[str] = ()) -> Flask:
    """Serve a model under a name. `columns` names the values of a tensor that holds whole rows.

    Examples
    --------
    >>> from streamfair.catalog.exported import Origin
    >>> from streamfair.learners import BoundaryShift
    >>> client = inference_app(ServedModel(BoundaryShift(cutoff=600), Origin()), "loans").test_client()
    >>> score = {"name": "score", "shape": [2], "datatype": "FP64", "data": [640, 580]}
    >>> group = {"name": "group", "shape": [2], "datatype": "BYTES", "data": ["A", "B"]}
    >>> client.post("/v2/models/loans/infer", json={"inputs": [score, group]}).json["outputs"][0]["data"]
    [True, False]
    """
    if not re.fullmatch(r"\w[\w.+-]*", name):
        raise InputError(f"{name!r} cannot be part of an address. Give --name letters, digits, - _ or .")
    if len(set(columns)) < len(columns) or not set(columns) <= set(model.inputs):
        raise InputError(f"--columns must name inputs of the model, each once: {', '.join(model.inputs)}.")
    app = create_app()
    app.config["MAX_CONTENT_LENGTH"] = MAX_BYTES
    app.register_error_handler(HTTPException, _failure)
    app.register_error_handler(InputError, _refusal)
    app.register_blueprint(_server_routes())
    routes = _model_routes(model, name, columns)
    app.register_blueprint(routes, url_prefix=f"/v2/models/{name}")
    app.register_blueprint(routes, url_prefix=f"/v2/models/{name}/versions/{model.version}", name="version")
    return app


def _server_routes() -> Blueprint:
    routes = Blueprint("server", __name__, url_prefix="/v2")

    @routes.get("")
    def metadata() -> Json:
        return {"name": "streamfair", "version": __version__, "extensions": []}

    @routes.get("/health/live")
    def live() -> Json:
        return {"live": True}

    @routes.get("/health/ready")
    def ready() -> Json:
        return {"ready": True}

    return routes


def _model_routes(model: ServedModel, name: str, columns: Sequence[str]) -> Blueprint:
    routes = Blueprint("model", __name__)
    outputs = outputs_of(model)

    @routes.get("")
    def metadata() -> Json:
        return {
            "name": name,
            "versions": [model.version],
            "platform": "streamfair",
            "inputs": inputs_of(model),
            "outputs": [output.described(own) for own, output in outputs.items()],
        }

    @routes.get("/ready")
    def ready() -> Json:
        return {"name": name, "ready": True}

    @routes.post("/infer")
    def infer() -> Json:
        asked = read_request(request.get_data(), request.headers.get(_JSON_LENGTH, type=int))
        wanted = dict.fromkeys([output.name for output in asked.outputs or ()] or outputs)
        if not wanted.keys() <= outputs.keys():
            raise InputError(f"The model has no such output. Ask for any of {', '.join(outputs)}.")
        predictions = model.decide(rows_of(asked, columns))
        answer = {
            "model_name": name,
            "model_version": model.version,
            "outputs": [outputs[own].tensor(own, predictions) for own in wanted],
        }
        return answer if asked.id is None else answer | {"id": asked.id}

    return routes


def _refusal(error: InputError) -> tuple[Json, int]:
    return {"error": str(error)}, 413 if isinstance(error, TooLargeError) else 400


def _failure(error: HTTPException) -> tuple[Json, int, list[tuple[str, str]]]:
    if isinstance(error, NotFound):
        text = "There is no such model, version or endpoint. The server's log gives the model's address."
    elif isinstance(error, RequestEntityTooLarge):
        text = f"A request holds at most {MAX_BYTES:,} bytes. Send its rows in several."
    else:
        text = f"{error.name}."
    headers = [(name, value) for name, value in error.get_headers() if name != "Content-Type"]
    return {"error": text}, error.code or 500, headers
