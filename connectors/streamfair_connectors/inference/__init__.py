"""The Open Inference Protocol over HTTP: a frozen learner as a WSGI application."""

from streamfair_connectors.inference.routes import inference_app

__all__ = ["inference_app"]
