import logging
import sys

import pytest

from streamfair.cli import main


@pytest.fixture
def cli(monkeypatch, capfd):
    """Runs a command in this process, and gives its exit status, output and errors."""
    logger = logging.getLogger("streamfair")
    for name in ("handlers", "propagate"):  # A command takes over the log.
        monkeypatch.setattr(logger, name, getattr(logger, name))

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["streamfair", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code or 0, *capfd.readouterr()

    yield call
    logger.setLevel(logging.NOTSET)
