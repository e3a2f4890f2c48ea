import sys

import pytest

from streamfair.cli import main


@pytest.fixture
def cli(monkeypatch, capfd):
    """Runs a command in this process, and gives its exit status, output and errors."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["streamfair", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code or 0, *capfd.readouterr()

    return call
