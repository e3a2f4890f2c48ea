import json

import pytest


@pytest.fixture
def sent(monkeypatch):
    """The records that a service sends to its [output]."""
    records = []

    class Sink:
        def send(self, key, value, headers):
            records.append(json.loads(value))

        def flush(self):
            pass

        def close(self):
            pass

    monkeypatch.setattr("streamfair.engine.service.make_sink", lambda table, name: Sink())
    return records
