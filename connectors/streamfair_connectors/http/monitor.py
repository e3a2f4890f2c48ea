"""The endpoints of a running monitor: the live page, /metrics, /healthz and /readyz."""

import time
from collections.abc import Callable

from flask import Flask, Response, request

from streamfair.report.live import LivePage
from streamfair.report.page import plotly_script
from streamfair.results.fleet import STUCK
from streamfair.results.service_snapshot import ServiceSnapshot
from streamfair_connectors.http.app import create_app, plain_text
from streamfair_connectors.prometheus.text import LastRendering, join

_SCRIPT_LIFE = 3_600  # seconds for which a browser may keep Plotly


def monitor_app(
    latest: Callable[[], ServiceSnapshot], page: LivePage, wall_clock: Callable[[], float] = time.time
) -> Flask:
    """`latest` gives the service's last checkpoint, and is called from the server's threads."""
    app = create_app()
    rendering = LastRendering()

    @app.get("/")
    def live_page() -> str:
        query = request.args
        return page.html(query.get("slice"), query.get("attribute"), query.get("window"))

    @app.get("/plotly.min.js")
    def plotly() -> Response:
        headers = {"Cache-Control": f"max-age={_SCRIPT_LIFE}"}
        return Response(plotly_script(), mimetype="text/javascript", headers=headers)

    @app.get("/metrics")
    def metrics() -> Response:
        return metrics_response(join([rendering.of(latest())]))

    @app.get("/healthz")
    def health() -> Response:
        if wall_clock() - latest().saved_at > STUCK:
            return plain_text("No checkpoint for five minutes.", 503)
        return plain_text("ok")

    @app.get("/readyz")
    def readiness() -> Response:
        if latest().rejecting:
            return plain_text("Most recent events were rejected. `streamfair check` shows why.", 503)
        return plain_text("ok")

    return app


def metrics_response(text: bytes) -> Response:
    return Response(text, content_type="text/plain; version=0.0.4; charset=utf-8")
