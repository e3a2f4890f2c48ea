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
