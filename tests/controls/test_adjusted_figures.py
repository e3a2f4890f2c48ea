"""Adjusted figures against statsmodels and published tables."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.contingency_tables import StratifiedTable

from streamfair import Monitor, audit
from streamfair.metrics import Rule
from tests.controls.applicants import adjusted, applicants, fed, oversampled, reasons, with_cut_offs

NUMBERS = ["score", "debt", "age"]
LINES = "score + debt + age"
BENDS = "np.log1p(score**2) + np.log1p(debt**2) + np.log1p(age**2)"


def pooled_ratio(frame, by):
    tables = [
        np.bincount(2 * (own.sex == "male") + 1 - own.approved, minlength=4).reshape(2, 2)
        for _, own in frame.groupby(by)
    ]
    return StratifiedTable(tables).riskratio_pooled


def assert_fits(group, figure, model):
    """The variance is each group's own in place of each person's, so the intervals agree only closely."""
    assert group[figure] == pytest.approx(model.params["female"], abs=1e-7)
    low, high = group.interval(figure)
    assert (high - low) / 2 == pytest.approx(1.96 * model.bse["female"], rel=0.08)


@pytest.mark.parametrize("n_branches", [1, 40])
def test_strata_give_the_ratio_of_mantel_and_haenszel(n_branches):
    frame = applicants(ratio=0.7).assign(branch=np.arange(3_000) % n_branches * 1_001)
    result = adjusted(frame, ["band", "branch"])
    assert result.method == "mantel_haenszel"
    assert result.groups["female"]["impact_ratio"] == pytest.approx(pooled_ratio(frame, ["band", "branch"]))
    model = smf.ols("approved ~ female + C(band + branch.astype(str))", frame).fit(cov_type="HC1")
    assert_fits(result.groups["female"], "difference", model)
    alone = frame.groupby(["band", "branch"]).sex.transform("nunique") == 1
    assert result.unmatched == alone.sum()


@pytest.mark.parametrize("weight", [None, "weight"])
def test_many_numbers_give_least_squares(weight):
    frame = applicants(ratio=0.8)
    result = adjusted(frame, ["band", *NUMBERS], amount="price", weight=weight)
    assert (result.method, result.amount_method) == ("regression", "regression")
    formulas = {
        "difference": f"approved ~ female + band + {LINES} + {BENDS}",
        "amount_difference": f"price ~ female + band + {LINES}",
    }
    for figure, formula in formulas.items():
        model = smf.wls(formula, frame, weights=frame[weight] if weight else 1).fit(cov_type="HC1")
        assert_fits(result.groups["female"], figure, model)


@pytest.mark.parametrize(("controls", "terms"), [(["band"], "band"), (["band", *NUMBERS], f"band + {LINES}")])
def test_probable_groups_give_least_squares_on_the_probabilities(controls, terms):
    frame = applicants()
    frame["female"] = np.random.default_rng(1).beta(0.5 + frame.female, 1.5 - frame.female)
    monitor = Monitor(["sex"], controls=controls, probabilities={"sex": ["f", "m"]}, reference={"sex": "m"})
    shares = {"f": frame.female, "m": 1 - frame.female}
    monitor.update_many(amount=frame.price, groups={"sex": shares}, controls=frame)
    model = smf.ols(f"price ~ female + {terms}", frame).fit(cov_type="HC1")
    group = monitor.snapshot().results()["sex"].adjusted.groups["f"]
    assert group["amount_difference"] == pytest.approx(model.params["female"], abs=1e-7)
    low, high = group.interval("amount_difference")
    least, most = model.conf_int().loc["female"]
    assert low < least + 0.002 and most < high < 2 * most  # The interval allows for a gap that is too small.


@pytest.mark.parametrize("outcome", ["decision", "amount"])
def test_a_steep_control_leaves_no_gap_where_a_straight_line_would(outcome):
    rng = np.random.default_rng(0)
    frame = applicants(20_000)
    frame["score"] = rng.normal(700 - 70 * frame.female, 60)
    frame["approved"] = (rng.logistic(660, 15, len(frame)) < frame.score).astype(int)
    assert smf.ols("approved ~ female + score", frame).fit().pvalues["female"] < 0.001
    result = adjusted(frame, ["score"], **{"decision": None} | {outcome: "approved"})
    low, high = result.groups["female"].interval(
        "difference" if outcome == "decision" else "amount_difference"
    )
    assert low < 0 < high and result.status == "ok"


def test_berkeley_reverses_within_departments(data):
    columns = {"groups": "Gender", "decision": "Admit", "favorable": "Admitted", "controls": "Dept"}
    result = audit(data / "berkeley.csv", count="Freq", **columns)
    gender = result.to_dict()["attributes"]["Gender"]
    assert (gender["status"], gender["adjusted"]["status"], result.status) == ("breach", "ok", "ok")
    assert gender["adjusted"]["groups"]["Female"]["impact_ratio"] == pytest.approx(1.058, abs=5e-4)
    assert [own["group"] for own in gender["adjusted"]["reversals"]] == ["Female"]
    table = pd.read_csv(data / "berkeley.csv")
    expanded = audit(table.loc[table.index.repeat(table.Freq)], **columns)
    assert expanded.to_dict()["attributes"]["Gender"]["adjusted"] == gender["adjusted"]


def test_black_borrowers_pay_about_five_basis_points_more_than_their_likes(data):
    controls = ["loan_to_value", "debt_to_income", "product", "term_360", "conforming", "loan_amount"]
    columns = {"groups": "race", "amount": "interest_rate", "lower_is_favorable": True, "controls": controls}
    result = audit(data / "hmda.parquet", reference={"race": "White"}, **columns).attributes["race"]
    assert result.adjusted.groups["Black"]["amount_difference"] == pytest.approx(5.17e-4, abs=1e-6)


def test_a_persons_repeated_decisions_weigh_as_one():
    frame = applicants(1_000).assign(person=np.arange(1_000))
    once = adjusted(frame, ["band"]).groups["female"].interval("difference")
    repeated = adjusted(pd.concat([frame] * 4), ["band"], person="person").groups["female"]
    assert repeated.interval("difference") == pytest.approx(once, abs=1e-3)


def test_a_rule_may_stay_on_the_raw_figure():
    rules = [Rule("raw", ratio=0.8, adjusted=False), Rule("alike", ratio=0.8)]
    monitor = fed(applicants(6_000), ["band"], {"rules": rules})
    result = monitor.snapshot().results()["sex"]
    assert result.groups["female"].rules == {"raw": "breach", "alike": "breach"}
    assert result.adjusted.groups["female"].rules == {"raw": "breach", "alike": "ok"}
    assert [breach.rule for breach in monitor.breaches] == ["raw"]


def test_the_group_that_the_mix_favors_is_judged_too():
    """Men lead overall, and are the reference, while they trail the women who are like them."""
    frame = applicants(8_000)
    frame.loc[(frame.sex == "male") & (np.arange(8_000) % 10 < 4), "approved"] = 0
    result = adjusted(frame, ["band"], {"reference": None})
    assert [(own.group, own.against, own.status) for own in result.findings] == [("male", "female", "breach")]


@pytest.mark.parametrize("controls", [["band"], ["score"], ["band", *NUMBERS]])
def test_batches_single_events_saves_and_merges_agree(controls, tmp_path):
    frame = applicants(ratio=0.7)
    monitor = fed(frame[:1_000], controls)
    for row in frame[1_000:1_200].to_dict("records"):
        monitor.update(decision=row["approved"], groups=row, controls=row)
    monitor.save(tmp_path / "saved")
    monitor = Monitor.load(tmp_path / "saved").merge(fed(frame[1_200:][::-1], controls))
    found = monitor.snapshot().results()["sex"].adjusted.groups["female"]
    assert found.values == pytest.approx(adjusted(frame, controls).groups["female"].values, abs=1e-7)


def test_a_window_forgets():
    frame = pd.concat([applicants(ratio=0.3), applicants(2_000, seed=1)])
    found = adjusted(frame, ["band"], {"window": 2_000}).groups["female"]
    assert found["impact_ratio"] == pytest.approx(pooled_ratio(frame[3_000:], "band"))


def test_slices_that_point_the_other_way_are_told(tmp_path):
    frame = applicants(8_000, ratio=1.2)
    frame.to_csv(tmp_path / "loans.csv")
    (tmp_path / "loans.toml").write_text(
        'name = "loans"\nsource = {type = "file", path = "loans.csv"}\ngroups.sex.path = "sex"\n'
        'fields = {slice = "band", decision = {path = "approved", favorable = 1}}'
    )
    [reversal] = audit(tmp_path / "loans.csv", config=tmp_path / "loans.toml").to_dict()["reversals"]["sex"]
    assert reversal["within"] == pytest.approx(
        smf.ols("approved ~ female + band", frame).fit().params["female"]
    )
    assert reversal["overall"] < 0 < reversal["within"]


def judged(frame, chance, controls, ratio=0.75):
    """The adjusted ratio and status, where women have `ratio` times the chances of their likes."""
    chances = chance * np.where(frame.female, ratio, 1)
    result = adjusted(frame.assign(approved=np.random.default_rng(2).random(len(frame)) < chances), controls)
    return result.groups["female"]["impact_ratio"], result.status


@pytest.mark.parametrize("others", [["score", "age"], ["score", "age", "percent"]])
def test_a_cut_off_among_many_numbers_hides_no_gap(others):
    frame = applicants(15_000)
    frame["debt"] = np.random.default_rng(1).normal(0.35, np.where(frame.female, 0.05, 0.15))
    frame["percent"] = 100 * frame.debt
    ratio, status = judged(frame, np.where(frame.debt < 0.43, 0.8, 0.05), ["debt", "band", *others])
    assert ratio == pytest.approx(0.75, abs=0.03) and status == "breach"


def test_categories_that_act_only_together_hide_no_gap():
    rng = np.random.default_rng(1)
    frame = applicants(8_000).assign(secured=rng.random(8_000) < 0.5)
    suits = rng.random(len(frame)) < np.where(frame.female, 0.8, 0.3)
    frame["large"] = frame.secured == suits
    ratio, status = judged(frame, np.where(suits, 0.8, 0.3), ["secured", "large", *NUMBERS], 0.7)
    assert ratio == pytest.approx(0.7, abs=0.04) and status == "breach"


def test_oversampled_denials_do_not_skew_thin_strata():
    frame = oversampled(60_000, 0.7)
    found = adjusted(frame, ["branch"], {"categories": ["branch"]}, weight="weight").groups["female"]
    low, high = found.interval("impact_ratio")
    model = smf.wls("approved ~ female", frame, weights=frame.weight).fit()
    assert found["impact_ratio"] == pytest.approx(model.params.sum() / model.params["Intercept"], abs=0.04)
    assert low < 0.7 < high


@pytest.mark.parametrize("passes", [np.logical_and, np.logical_or])
@pytest.mark.parametrize(("ratio", "status"), [(1, "ok"), (0.7, "breach")])
def test_cut_offs_that_act_together_neither_make_nor_hide_a_gap(passes, ratio, status):
    frame = with_cut_offs(40_000, ratio, passes)
    frame.loc[::50, "age"] = np.nan
    result = adjusted(frame, ["band", *NUMBERS])
    assert (result.method, result.status) == ("regression", status)
    assert result.groups["female"]["impact_ratio"] == pytest.approx(ratio, abs=0.03)


def with_many_numbers(n_numbers, n=15_000):
    """Women's debts vary less than men's. The other numbers play no part, and each fills many bands."""
    rng = np.random.default_rng(1)
    others = {f"x{place}": rng.lognormal(3, 2, n) for place in range(n_numbers - 1)}
    frame = applicants(n).assign(**others)
    frame["debt"] = rng.normal(0.35, np.where(frame.female, 0.05, 0.15))
    return frame, ["debt", *others]


def test_a_cut_off_among_twelve_numbers_hides_no_gap():
    frame, controls = with_many_numbers(12)
    ratio, status = judged(frame, np.where(frame.debt < 0.43, 0.8, 0.05), controls)
    assert ratio == pytest.approx(0.75, abs=0.03) and status == "breach"


@pytest.mark.parametrize(("limit", "status"), [(0.43, "too_few"), (np.inf, "breach")])
def test_beside_very_many_categories_only_a_curve_that_matters_withholds_the_verdict(limit, status):
    frame, controls = with_many_numbers(3)
    frame["branch"] = [f"b{row % 400}" for row in range(len(frame))]
    assert judged(frame, np.where(frame.debt < limit, 0.8, 0.05), [*controls, "branch"], 0.7)[1] == status


@pytest.mark.parametrize("ratio", [1, 0.5])
def test_too_many_patterns_of_blanks_give_figures_and_no_verdict(ratio):
    frame = applicants(2_000, ratio)
    rng = np.random.default_rng(1)
    numbers = {
        f"x{place}": np.where(rng.random(2_000) < 0.3, np.nan, rng.random(2_000)) for place in range(12)
    }
    result = adjusted(frame.assign(**numbers), ["band", *numbers])
    assert (result.status, reasons(result)) == ("too_few", ["unusable_controls"])
    assert result.groups["female"]["impact_ratio"] == pytest.approx(ratio, abs=0.15)
