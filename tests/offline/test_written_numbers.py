"""Numbers as spreadsheets write them give the results of the plain ones, or a message that helps."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from streamfair import audit, evaluate
from streamfair.errors import InputError

DECISION = {"decision": "approved", "favorable": True}
EUROPEAN = str.maketrans(",.", ".,")


@pytest.fixture
def loans():
    """Women with low incomes are marked down, and income alone tells who repays."""
    rng = np.random.default_rng(0)
    sex = rng.choice(["f", "m"], 4_000)
    income = rng.integers(500, 90_000, len(sex))
    approved = rng.random(len(sex)) < np.where((sex == "f") & (income < 20_000), 0.1, 0.6)
    repaid = rng.random(len(sex)) < income / 90_000
    return pd.DataFrame({"sex": sex, "income": income, "approved": approved, "repaid": repaid})


def written(loans, spelling, is_european):
    texts = loans.income.map(spelling.format)
    return loans.assign(income=texts.str.translate(EUROPEAN) if is_european else texts)


def figures(data, **settings):
    return audit(data, groups="sex", **DECISION, **settings).to_dict()["attributes"]


@pytest.mark.parametrize("is_european", [False, True])
@pytest.mark.parametrize("spelling", ["{:,.2f}", "{:,} €", "EUR {:,.2f}"])
class TestIncome:
    def test_as_a_control(self, loans, spelling, is_european):
        found = figures(written(loans, spelling, is_european), controls="income")
        assert found == figures(loans, controls="income")

    def test_in_a_search(self, loans, spelling, is_european):
        found = figures(written(loans, spelling, is_european), explain=True)
        assert found == figures(loans, explain=True)
        assert list(found["sex"]["segments"][0]["where"]) == ["income"]

    def test_as_a_feature(self, loans, spelling, is_european):
        def accuracy(data):
            result = evaluate(data, groups="sex", label="repaid", label_favorable=True, ignore="approved")
            return result.to_dict()["learners"]["unmitigated"]["accuracy"]

        assert accuracy(written(loans, spelling, is_european)) == accuracy(loans) > 0.7


def test_a_percent_with_three_decimals_after_a_comma_is_its_number(loans):
    rates = loans.assign(income=loans.income / 1_000)
    assert figures(written(rates, "{:.3f}%", True), controls="income") == figures(rates, controls="income")


@pytest.mark.parametrize("dtype", ["str", "category"])
def test_weights_of_a_thousand_and_more_are_not_left_out_of_a_frame(loans, dtype):
    found = figures(written(loans, "{:,.1f}", False).astype({"income": dtype}), weight="income")
    women = loans[loans.sex == "f"]
    expected = np.average(women.approved, weights=women.income)
    assert found["sex"]["groups"]["f"]["selection_rate"] == pytest.approx(expected)


@pytest.mark.parametrize("role", ["weight", "count", "controls", "amount"])
def test_a_frame_takes_the_decimal_mark_that_it_asks_for(loans, role):
    frame = written(loans, "{:,}", False)
    with pytest.raises(InputError, match=r"In 'income', .* could be read two ways.*`decimal`"):
        figures(frame, **{role: "income"})
    assert figures(frame, decimal=".", **{role: "income"}) == figures(loans, **{role: "income"})


def test_percents_with_decimal_commas_are_probabilities(loans):
    loans["income"] = (loans.income / 1_000).round(1)
    found, expected = (
        audit(own, probabilities={"race": ["income"]}, **DECISION).by_group.selection_rate.tolist()
        for own in (written(loans, "{:.1f} %", True), loans.assign(income=loans.income / 100))
    )
    assert found == pytest.approx(expected)


def test_the_text_of_a_polars_frame_is_searched(loans):
    loans["band"] = np.where(loans.pop("income") < 20_000, "low", "high")
    assert figures(pl.from_pandas(loans), explain=True) == figures(loans, explain=True)
