import numpy as np
import pytest

from streamfair import learners


@pytest.fixture(params=learners.BY_NAME)
def make(request):
    """Each learner's class in turn."""
    return learners.BY_NAME[request.param]


@pytest.fixture(scope="session")
def whole():
    """A generated stream as one (X, y, group) batch."""

    def join(stream):
        parts, y, group = zip(*stream.batches(), strict=True)
        X = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return X, np.concatenate(y), np.concatenate(group)

    return join


@pytest.fixture(scope="session")
def steady():
    """Group 1 has more merit, so a plain model has a gap under every notion. One feature is a proxy."""
    rng = np.random.default_rng(0)
    group = (rng.random(30_000) < 0.6).astype(int)
    merit, proxy = rng.normal(group - 0.5), rng.normal(2 * group)
    return {"merit": merit, "proxy": proxy}, 2 * merit + rng.logistic(size=30_000) > 0, group
