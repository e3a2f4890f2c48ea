"""Estimators that 0.1.0 saved give the same answers, and learn on to the same answers."""

import pytest

from tests.golden.estimators import ESTIMATORS, events_of, results_of
from tests.golden.recorded import assert_holds, read

CASES = read(ESTIMATORS / "cases.json.gz")


@pytest.mark.parametrize("name", CASES)
def test_a_saved_estimator_goes_on_as_it_would_have(name):
    case = CASES[name]
    assert_holds(results_of(name, events_of(case["events"]), case["served"]), case["results"])
