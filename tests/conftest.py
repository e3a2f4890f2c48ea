import gc
import logging
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.servers import Kafka, apicurio

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
    max_examples=30,
    database=None,
)
settings.load_profile("seeded")
gc.set_threshold(100_000)  # Compiling kernels makes millions of objects, and the default walks them often.

DATA = Path(os.environ.get("STREAMFAIR_DATA", Path(__file__).parents[2] / "shared" / "data"))
# What `--quick` leaves out: the tests that start Java or a browser, and those that run every example.
SLOW_FIXTURES = {"kafka", "browser"}
SLOW_NAMES = ("spark", "kafka", "registry", "test_docs", "test_public_data")
# These files take minutes. They start first, so that no worker is left with one at the end.
LONGEST = {
    "test_spark_cluster",
    "test_spark_state",
    "test_kafka_identity",
    "test_kills",
    "test_crashes",
    "test_chain",
    "test_wheel",
}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Leave out what needs Java, a browser or minutes.")


def pytest_ignore_collect(collection_path, config):
    return (config.getoption("quick") and any(name in collection_path.name for name in SLOW_NAMES)) or None


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        items[:] = [item for item in items if SLOW_FIXTURES.isdisjoint(item.fixturenames)]
    items.sort(key=lambda item: item.path.stem not in LONGEST)


@pytest.fixture(autouse=True)
def _restored_log():
    """A command that runs in this process takes over the log."""
    loggers = [logging.getLogger(package) for package in ("streamfair", "streamfair_connectors")]
    yield
    for logger in loggers:
        logger.handlers = []
        logger.propagate = True
        logger.setLevel(logging.NOTSET)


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


@pytest.fixture(scope="session")
def registry():
    """The address of a real schema registry, shared by the tests of one process."""
    with apicurio() as url:
        yield url


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("STREAMFAIR_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"A skip is a failure under .ci/run: {report.longrepr}"
    return report
