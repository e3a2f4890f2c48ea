import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.servers import Kafka

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

DATA = Path(os.environ.get("STREAMFAIR_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets."""
    if not DATA.is_dir():
        pytest.skip("the public data sets are absent: set STREAMFAIR_DATA to their folder")
    return DATA


@pytest.fixture(scope="session")
def kafka():
    """A real broker, shared by the tests of one process. A test that stops it must start it again."""
    with Kafka() as broker:
        yield broker


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"A skip is a failure under CI: {report.longrepr}"
    return report
