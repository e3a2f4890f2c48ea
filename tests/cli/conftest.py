import logging
import sys

import pytest

from streamfair.cli import main


@pytest.fixture
def cli(monkeypatch, capfd):
    """Runs a command in this process, and gives its exit status, output and errors."""
    loggers = [logging.getLogger(package) for package in ("streamfair", "streamfair_connectors")]
    for logger in loggers:  # A command takes over the log.
        monkeypatch.setattr(logger, "handlers", logger.handlers)
        monkeypatch.setattr(logger, "propagate", logger.propagate)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["streamfair", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code or 0, *capfd.readouterr()

    yield call
    for logger in loggers:
        logger.setLevel(logging.NOTSET)
