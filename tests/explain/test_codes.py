"""Context with more codes than slots."""

from itertools import cycle, pairwise

import numpy as np
import pandas as pd
import pytest

from streamfair import Monitor
from streamfair._columns.covariates import Covariate
from streamfair.explain import codes
from streamfair.explain.codes import CodeBook, Draws
from streamfair.metrics import Rule
from streamfair.report.explanations import explanation_blocks
from tests.explain.streams import CODED_CAUSES, coded_stream, feed


def stream_of(scenarios, n_codes=500, as_numbers=False):
    context, approved, sex = coded_stream(0, scenarios, n_codes, as_numbers, n=20_000, change=13_000)
    return {name: context[name] for name in ("zip", "income")}, approved, sex


def breach(stream, **settings):
    monitor = feed(Monitor(["sex"], context=list(stream[0]), **settings), stream)
    return next(own for own in monitor.breaches if own.group == "female")


@pytest.mark.parametrize(("scenario", "as_numbers"), list(zip(CODED_CAUSES, cycle([False, True]))))
def test_the_cause_is_told_among_a_thousand_codes(scenario, as_numbers):
    why = breach(stream_of([scenario], 1_000, as_numbers)).explanation
    assert getattr(why, CODED_CAUSES[scenario]) > 0.8
    assert why.mix < 0.5 or next(iter(why.columns)) == "zip"


SPELLINGS = {
    "census tracts": lambda zips: zips / 100,
    "one stray fraction": lambda zips: np.append(1234.5, zips[1:]),
    "nineteen digits": lambda zips: zips * 10**14 + 7,
    "fifteen digits in a row": lambda zips: 4 * 10**14 + np.unique(zips, return_inverse=True)[1],
    "text with a few numbers": lambda zips: np.char.add(np.where(zips % 30, "z", ""), zips.astype(str)),
    "text with a placeholder": lambda zips: np.where(zips % 30, np.char.add("z", zips.astype(str)), "0"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_codes_are_matched_on_however_they_are_written(spelling):
    context, approved, sex = stream_of(["sent to stricter codes"], 1_000, as_numbers=True)
    context["zip"] = SPELLINGS[spelling](context["zip"])
    assert breach((context, approved, sex)).explanation.mix > 0.8


def test_the_codes_of_numbers_keep_their_order_and_stay_apart():
    short = np.unique([np.arange(-9_999, 9_999) / 100, np.arange(-9_999, 9_999) * 10**9 + 1])
    assert (np.diff(codes.codes_of(Covariate.read(short))) > 0).all()
    long = np.append(4e14 + np.arange(50_000), [-1e308, 1e308])
    assert len(set(codes.codes_of(Covariate.read(long)) * 128)) == len(long)


def test_two_causes_get_the_shares_of_a_regression_on_every_code():
    context, approved, sex = stream = stream_of(["sent to stricter codes", "marked down"], as_numbers=True)
    why = breach(stream, rules=[Rule("gap", "selection_rate", difference=0.15)]).explanation
    frame = pd.DataFrame({"y": approved, "later": np.arange(len(sex)) >= 13_000}, dtype=float)
    women = frame.assign(income=np.log(context["income"]))[sex == "female"]
    within = women - women.groupby(context["zip"][sex == "female"]).transform("mean")
    treatment = np.linalg.lstsq(within[["later", "income"]], within.y)[0][0]
    assert why.treatment == pytest.approx(treatment / women.groupby("later").y.mean().diff()[1], abs=0.07)


@pytest.mark.parametrize("as_numbers", [False, True])
def test_codes_that_are_too_rare_to_match_on_give_no_split(as_numbers):
    found = breach(stream_of(["sent to stricter codes"], 15_000, as_numbers))
    why = found.explanation
    assert (why.mix, why.treatment, why.segments, why.too_varied) == (None, None, (), ("zip",))
    [text] = explanation_blocks([found])
    assert "The cause cannot be told, since too many values of zip" in text.text


def test_a_move_to_new_codes_is_not_put_down_to_treatment():
    context, approved, sex = stream_of([])
    rng = np.random.default_rng(1)
    is_new = (np.arange(len(sex)) >= 13_000) & (sex == "female") & (rng.random(len(sex)) < 0.4)
    context["zip"] = np.where(is_new, np.char.add("new", context["zip"]), context["zip"])
    why = breach((context, approved & ~is_new, sex)).explanation
    assert why.too_varied == ("zip",)


def test_numbers_whose_groups_differ_are_codes_though_their_outcomes_say_little():
    for seed in (1, 3):
        context, approved, sex = coded_stream(seed, ["codes that always marked them down grow"], 30_000, True)
        assert breach(({"zip": context["zip"]}, approved, sex)).explanation.too_varied == ("zip",)


@pytest.mark.parametrize("as_numbers", [False, True])
@pytest.mark.parametrize(
    ("scenario", "too_varied"), [("sent to stricter codes", ("zip",)), ("marked down", ())]
)
def test_a_shift_among_blank_codes_is_not_put_down_to_treatment(scenario, too_varied, as_numbers):
    context, approved, sex = stream_of([scenario], as_numbers=as_numbers)
    context["zip"] = np.where(np.random.default_rng(1).random(len(sex)) < 0.6, None, context["zip"])
    why = breach((context, approved, sex)).explanation
    assert why.too_varied == too_varied
    assert too_varied or why.treatment > 0.8


def test_neither_batches_nor_restarts_change_the_standings(tmp_path):
    stream = stream_of(["sent to stricter codes", "marked down"], as_numbers=True)
    monitor = Monitor(["sex"], context=list(stream[0]))
    for start, end in pairwise([0, 150, 777, 3_200, 3_333, 12_999, 15_000, 20_000]):
        feed(monitor, stream, start, end).save(tmp_path / "monitor")
        monitor = Monitor.load(tmp_path / "monitor")
    assert monitor.breaches[0].explanation == breach(stream).explanation


def book_of(numbers, chances, is_text=False):
    book = CodeBook()
    n = len(numbers)
    outcomes = np.random.default_rng(1).random(n) < chances
    book.add(numbers, np.arange(n) % 2, Draws.of(np.arange(n)), np.ones(n), outcomes)
    book.revise(is_text, keeps_standings=False)
    return book


@pytest.mark.parametrize("n_values", [30, 300, 5_000])
def test_among_like_groups_numbers_are_codes_only_if_neighbors_fare_differently(n_values):
    rng = np.random.default_rng(0)
    numbers = rng.integers(n_values, size=20_000)
    assert book_of(numbers, rng.uniform(0.1, 0.9, n_values)[numbers]).has_codes
    for chances in (0.5, 0.02, numbers / n_values, numbers > n_values / 3):
        assert not book_of(numbers, chances).has_codes


def test_a_book_is_bounded_and_one_of_ids_is_emptied(monkeypatch):
    monkeypatch.setattr(codes, "MAX_ENTRIES", 1_000)
    many = book_of(np.random.default_rng(0).integers(9_000, size=60_000), 0.5, is_text=True)
    assert len(many.state()["keys"]) == 1_000
    ids = book_of(np.arange(60_000), 0.5, is_text=True)
    assert (ids.has_codes, ids.is_open, len(ids.state()["keys"])) == (False, False, 0)
