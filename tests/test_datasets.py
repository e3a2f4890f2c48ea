import numpy as np
import pytest

from streamfair import datasets


@pytest.mark.parametrize("name", datasets.__all__)
def test_events_and_batches_are_one_seeded_stream(name):
    kind = getattr(datasets, name)
    events = list(kind(10_050, position=5_000))
    X, y, group = list(kind(20_000, position=5_000).batches())[1]
    assert len(events) == 10_050
    assert events[-1] == ({name: column[49] for name, column in X.items()}, y[49], {"group": group[49]})
    assert events[:9] != list(kind(10_050, position=5_000, seed=1).take(9))
    assert "position" in repr(kind())


@pytest.mark.parametrize(
    ("stream", "drifted"),
    [
        (datasets.AbruptDrift(40_000), [0, 0, 1, 1]),
        (datasets.GradualDrift(40_000), [0, 0.25, 0.75, 1]),
        (datasets.RecurringDrift(), [0, 1, 0, 1, 0]),
        (datasets.BiasReversal(40_000), [0, 0, 0, 0]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_rule_and_the_incomes_drift_on_schedule(stream, drifted):
    for (X, y, _), share in zip(stream.batches(), drifted, strict=True):
        assert np.log(X["income"]).mean() == pytest.approx(10.5 + share * np.log(3), abs=0.02)
        if share in (0, 1):
            assert (np.corrcoef(X["income"], y)[0, 1] < 0) == share


@pytest.mark.parametrize(("bias", "expected"), [(1.0, [0.28, -0.28]), (0.0, [0, 0])])
def test_the_bias_reverses(bias, expected):
    stream = datasets.BiasReversal(20_000, bias=bias)
    gaps = [y[group == "A"].mean() - y[group == "B"].mean() for _, y, group in stream.batches()]
    assert gaps == pytest.approx(expected, abs=0.04)
