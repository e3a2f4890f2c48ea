"""The figures of amounts, against pandas and SciPy."""

import copy

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from streamfair import InputError, Monitor, Rule, audit

QUANTILES = {
    "amount_p10": 0.1,
    "amount_p25": 0.25,
    "median_amount": 0.5,
    "amount_p75": 0.75,
    "amount_p90": 0.9,
}


def pay(n=3_000, seed=0, factor=0.85):
    rng = np.random.default_rng(seed)
    sex = rng.choice(["female", "male"], n, p=[0.3, 0.7])
    amount = rng.lognormal(11, 0.4, n) * np.where(sex == "female", factor, 1)
    return pd.DataFrame({"sex": sex, "pay": amount, "due": amount + rng.normal(500, 2_000, n)})


def result_of(frame, window=(), **settings):
    monitor = Monitor(["sex"], window, false_alarm_chance=0, **settings)
    monitor.update_many(amount=frame.pay, amount_label=frame.get("due"), groups=frame[["sex"]])
    return monitor.snapshot().results()["sex"]


def test_every_figure_matches_pandas():
    frame = pay()
    result = result_of(frame)
    women, men = (own for _, own in frame.groupby("sex"))
    errors = women.pay - women.due
    pooled = np.sqrt(np.average([women.pay.var(), men.pay.var()], weights=[len(women) - 1, len(men) - 1]))
    expected = {
        "n_amounts": len(women),
        "mean_amount": women.pay.mean(),
        "amount_deviation": women.pay.std(),
        "amount_difference": women.pay.mean() - men.pay.mean(),
        "amount_ratio": women.pay.mean() / men.pay.mean(),
        "standardized_amount_difference": (women.pay.mean() - men.pay.mean()) / pooled,
        "amount_bias": errors.mean(),
        "amount_bias_difference": errors.mean() - (men.pay - men.due).mean(),
        "mean_absolute_error": errors.abs().mean(),
        "root_mean_squared_error": np.sqrt((errors**2).mean()),
    }
    female = result.groups["female"]
    assert {name: female[name] for name in expected} == pytest.approx(expected, rel=1e-9)
    for name, level in QUANTILES.items():
        assert female[name] == pytest.approx(women.pay.quantile(level), rel=0.002)  # the width of a bin
    assert (result.status, result.reference, female.selection_rate, female["selected"]) == (
        "breach",
        "male",
        None,
        None,
    )


def test_symmetric_amounts_get_students_interval():
    values = np.linspace(-5, 5, 40)
    result = result_of(pd.DataFrame({"sex": ["female"] * 40 + ["male"] * 40, "pay": [*values, *values]}))
    expected = stats.t.interval(0.95, 39, 0, stats.sem(values))
    assert result.groups["female"].interval("mean_amount") == pytest.approx(expected, rel=1e-3)


def test_a_small_skewed_group_is_covered_where_students_interval_is_not():
    rng = np.random.default_rng(1)
    truth = np.exp(1.5**2 / 2)
    ours = students = 0
    for _ in range(100):
        frame = pd.DataFrame({"sex": ["female"] * 30 + ["male"] * 300, "pay": rng.lognormal(0, 1.5, 330)})
        low, high = result_of(frame).groups["female"].interval("mean_amount")
        ours += low <= truth <= high
        students += stats.ttest_1samp(frame.pay[:30], truth).pvalue > 0.05
    assert students < 90 <= ours


@pytest.mark.parametrize("window", [(), 5_000])
def test_a_large_offset_changes_no_difference(window):
    frame = pay().drop(columns="due")
    frame["pay"] /= 1_000
    plain = result_of(frame).groups["female"]
    shifted = result_of(frame.assign(pay=frame.pay + 1e9), window).groups["female"]
    for name in ("amount_difference", "standardized_amount_difference", "amount_deviation"):
        assert shifted[name] == pytest.approx(plain[name], rel=0.01)
    assert shifted.interval("amount_difference") == pytest.approx(
        plain.interval("amount_difference"), rel=0.01
    )
    assert (shifted.status, shifted["median_amount"]) == ("breach", None)


def test_single_events_batches_merges_and_windows_agree():
    frame = pay(600)
    whole = result_of(frame).groups["female"]
    first, second = Monitor(["sex"], 200), Monitor(["sex"], 200)
    for row in frame[:300].itertuples():
        first.update(amount=row.pay, amount_label=row.due, groups={"sex": row.sex})
    rest = frame[300:]
    second.update_many(amount=rest.pay, groups={"sex": rest.sex})
    second.update_many(amount=rest.pay, amount_label=rest.due, groups={"sex": rest.sex}, late=True)
    merged = Monitor(["sex"], 200).merge(copy.copy(first)).merge(second).snapshot()
    assert merged.results("all")["sex"].groups["female"].values == pytest.approx(whole.values)
    last = frame[-200:].groupby("sex").pay.mean()
    assert merged.by_group["mean_amount"].to_dict() == pytest.approx(last.to_dict())


def test_counts_equal_their_expansion_and_weights_give_weighted_means():
    frame = pay(400).assign(k=np.random.default_rng(2).integers(1, 5, 400))
    counted = audit(frame, groups="sex", amount="pay", label="due", count="k").by_group
    expanded = audit(frame.loc[frame.index.repeat(frame.k)], groups="sex", amount="pay", label="due").by_group
    pd.testing.assert_frame_equal(counted, expanded)
    weighted = audit(frame.assign(k=frame.k * 1e-6), groups="sex", amount="pay", weight="k").by_group
    assert weighted.mean_amount.to_list() == pytest.approx(expanded.mean_amount.to_list())
    assert weighted.median_amount.to_list() == pytest.approx(expanded.median_amount.to_list(), rel=0.01)


def test_probable_groups_get_the_least_squares_means():
    rng = np.random.default_rng(3)
    chance = rng.beta(0.5, 0.5, 4_000)
    amount = rng.normal(100, 10, 4_000) - 8 * (rng.random(4_000) < chance)
    columns = {"a": chance, "b": 1 - chance, "pay": amount}
    result = audit(columns, probabilities={"race": ["a", "b"]}, amount="pay")
    expected = np.linalg.lstsq(np.column_stack([chance, 1 - chance]), amount)[0]
    assert result.by_group.mean_amount[["a", "b"]].to_list() == pytest.approx(expected)
    assert result.status == "breach"
    assert result.by_group.standardized_amount_difference["a"] == pytest.approx(
        np.subtract(*expected) / 10, rel=0.02
    )


@pytest.mark.parametrize(
    ("rule", "high_is_favorable", "in_breach"),
    [
        (Rule("units", "mean_amount", difference=5_000), True, ["female"]),
        (Rule("units", "mean_amount", difference=5_000), False, ["male"]),
        (Rule("units", "mean_amount", difference=15_000), True, []),
        (Rule("share", "mean_amount", ratio=0.95), True, ["female"]),
        (Rule("share", "mean_amount", ratio=0.95), False, ["male"]),
        (Rule("share", "mean_amount", ratio=0.7), False, []),
        (Rule("spread", "standardized_amount", difference=0.6), True, []),
    ],
)
def test_a_rule_names_the_group_that_fares_worse(rule, high_is_favorable, in_breach):
    frame = pay(10_000)
    monitor = Monitor(["sex"], rules=[rule], high_amounts_favor=high_is_favorable)
    monitor.update_many(amount=frame.pay, groups={"sex": frame.sex})
    result = monitor.snapshot().results()["sex"]
    assert [(own.group, own.status) for own in result.findings] == [(name, "breach") for name in in_breach]
    assert result.status == ("breach" if in_breach else "ok")
    assert [breach.group for breach in monitor.breaches] == in_breach


def test_a_monitor_gains_amounts_beside_its_decisions():
    monitor = Monitor(["sex"])
    monitor.update(decision=False, groups={"sex": "female"})
    monitor.update(decision=True, amount=1200, groups={"sex": "female"})
    group = monitor.snapshot().results()["sex"].groups["female"]
    assert (group.selection_rate, group["n_amounts"], group["mean_amount"]) == (0.5, 1, 1200)
    with pytest.raises(InputError, match="decision"):
        monitor.update(amount=1, groups={"sex": "female"})
    with pytest.raises(InputError, match="Exempt"):
        monitor.update(decision=True, amount="Exempt", groups={"sex": "female"})
    with pytest.raises(InputError, match="has a unit"):
        monitor.update(decision=True, amount="$1,200", groups={"sex": "female"})
    assert monitor.snapshot().counted == 2


def test_a_state_keeps_amounts_from_passing_for_decisions():
    frame = pay(200)
    first, second = Monitor(["sex"]), Monitor(["sex"])
    first.update_many(amount=frame.pay, groups={"sex": frame.sex})
    second.restore(first.state())
    assert second.snapshot().to_dict() == first.snapshot().to_dict()
    with pytest.raises(InputError, match="amounts alone"):
        second.update(decision=True, groups={"sex": "female"})


def test_black_borrowers_pay_more_in_hmda(data):
    columns = {"groups": "race", "amount": "interest_rate", "lower_is_favorable": True}
    result = audit(data / "hmda.parquet", reference={"race": "White"}, **columns)
    assert round(10_000 * result.by_group.amount_difference["Black"], 2) == 10.84
