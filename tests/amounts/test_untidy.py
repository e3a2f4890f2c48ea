"""Amounts as files really hold them. None may give a wrong figure, or an `ok` that has not looked."""

import json
import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from streamfair import InputError, Monitor, Rule, audit
from streamfair._columns.amounts import read_amount

N = 1_000


def loans(gap=0.0, seed=0):
    rng = np.random.default_rng(seed)
    sex = np.resize(["female", "male"], N)
    return pd.DataFrame({"sex": sex, "rate": (rng.normal(5, 0.5, N) + gap * (sex == "female")).round(3)})


def priced(frame, **arguments):
    return audit(frame, groups="sex", amount="rate", lower_is_favorable=True, **arguments)


def reasons(result):
    return [obstacle.reason for obstacle in result.attributes["sex"].obstacles]


@pytest.mark.parametrize(
    ("text", "amount"),
    {
        "$1,200": 1200,
        "-$1,200.50": -1200.5,
        "($30)": -30,
        "USD 1,200,000": 1.2e6,
        "4.5%": 4.5,
        "4,5 %": 4.5,
        "1.234%": 1.234,
        "1\N{NO-BREAK SPACE}200,50 €": 1200.5,
        "1.200.000": 1.2e6,
        "CHF 1'200.50": 1200.5,
        "\N{MINUS SIGN}3": -3,
        "1e3": 1000,
        **dict.fromkeys(["", " ", "NA", "n/a", "NULL"], math.nan),
        **dict.fromkeys(
            ["Exempt", "1,200", "€1.200", "1,2,3", "5-10", "$", "-", "1e16", "inf", "--5"], math.inf
        ),
    }.items(),
)
def test_spellings(text, amount):
    assert read_amount(text) == pytest.approx(amount, nan_ok=True)


@pytest.mark.parametrize(
    ("spell", "delimiter"),
    [
        (lambda x: f"${x:,.2f}", ","),
        (lambda x: f"{x:.2f}%", ","),
        (lambda x: f"{x:.2f}".replace(".", ","), ";"),
        (lambda x: f"{x:_.2f} €".replace(".", ",").replace("_", "."), ";"),
    ],
)
def test_a_file_gives_the_same_means_however_it_is_spelled(tmp_path, spell, delimiter):
    frame = loans().assign(rate=lambda own: (own.rate * 200).round(2))
    frame.assign(rate=frame.rate.map(spell)).to_csv(tmp_path / "in.csv", sep=delimiter, index=False)
    expected = frame.groupby("sex").rate.mean().to_dict()
    assert priced(tmp_path / "in.csv").by_group.mean_amount.to_dict() == pytest.approx(expected)


def test_an_open_decimal_mark_is_asked_for(tmp_path):
    loans().assign(rate=np.resize(["950 €", "950 €", "1.250 €", "1.250 €"], N)).to_csv(tmp_path / "in.csv")
    with pytest.raises(InputError, match="--decimal"):
        priced(tmp_path / "in.csv")
    assert priced(tmp_path / "in.csv", decimal=",").by_group.mean_amount["male"] == 1_100


def test_what_is_no_amount_is_accounted_for():
    frame = loans().astype({"rate": object})
    frame.loc[:9, "rate"] = ["Exempt"] * 4 + ["", None, "1e300", "1111", "1111", "1111.0"]
    with pytest.warns(UserWarning, match=r"'Exempt' \(4\)"):
        result = priced(frame, no_amount=1111)
    assert result.tally.set_aside == {"bad_amount": 5, "no_amount": 5}
    assert result.by_group.mean_amount.to_dict() == pytest.approx(
        loans()[10:].groupby("sex").rate.mean().to_dict()
    )
    assert (result.status, result.tally.counted) == ("ok", N)


@pytest.mark.parametrize("n_placeholders", [2, 200])
def test_placeholders_cannot_hide_a_gap(n_placeholders):
    frame = loans(gap=0.5)
    frame.loc[: n_placeholders - 1, "rate"] = 9999
    with pytest.warns(UserWarning, match="most of the spread"):
        hidden = priced(frame)
    assert (hidden.status, reasons(hidden), hidden.fails()) == ("too_few", ["extreme_amounts"], True)
    assert priced(frame, no_amount=9999).status == "breach"


@pytest.mark.filterwarnings("ignore:.*most of the spread")
@pytest.mark.parametrize("controls", [None, "branch"])
def test_one_placeholder_cannot_hide_a_gap_from_a_limit_in_own_units(controls):
    frame = loans(gap=0.5).assign(branch=np.resize(["a", "a", "b", "b"], N))
    frame.loc[1, "rate"] = 250  # It lifts the men's mean to the women's.
    hidden = priced(frame, amount_limit=0.1, controls=controls)
    assert (hidden.status, reasons(hidden)) == ("too_few", ["extreme_amounts"])
    assert priced(frame, amount_limit=2, controls=controls).status == "ok"


@pytest.mark.filterwarnings("ignore:.*most of the spread")
def test_placeholders_cannot_hide_a_gap_that_only_controls_show():
    frame = loans(gap=0.5)
    frame["is_large"] = np.arange(N) // 2 % 4 < np.where(frame.sex == "female", 1, 3)
    frame["rate"] += frame.is_large
    assert priced(frame, controls="is_large").status == "breach"
    frame.loc[:1, "rate"] = 9999
    assert priced(frame, controls="is_large").status == "too_few"


@pytest.mark.filterwarnings("ignore:Counted without")
def test_many_amounts_that_cannot_be_read_are_no_ok():
    frame = loans().astype({"rate": str})
    frame.loc[:99, "rate"] = "over 9"
    assert (priced(frame).status, reasons(priced(frame))) == ("too_few", ["missing_amounts"])
    assert priced(frame, no_amount="over 9").status == "ok"


def test_zeros_for_the_denied_do_not_pass_as_low_prices():
    frame = loans(gap=0.3).assign(approved=np.resize([False] * 5 + [True] * 15, N))
    frame.loc[~frame.approved, "rate"] = 0
    arguments = {"decision": "approved", "favorable": True}
    assert "placeholder_amounts" in reasons(priced(frame, **arguments))
    assert priced(frame, no_amount=0, **arguments).status == "breach"
    assert not reasons(priced(frame.assign(rate=frame.rate.where(frame.approved)), **arguments))


def test_zeros_that_cancel_a_gap_in_price_are_no_ok_without_decisions():
    frame = loans(gap=1.25)
    is_denied = (frame.sex == "female") & (np.arange(N) % 10 == 0)  # A fifth of 6.25 is the gap.
    result = priced(frame.assign(rate=frame.rate.mask(is_denied, 0)), amount_limit=0.2)
    assert (result.status, reasons(result)) == ("too_few", ["placeholder_amounts"])
    waived = np.arange(N) % 10 < 2
    assert priced(loans().assign(rate=lambda own: own.rate.mask(waived, 0)), amount_limit=0.2).status == "ok"


@pytest.mark.parametrize("groups", [{"groups": "sex"}, {"probabilities": {"sex": ["is_female"]}}])
@pytest.mark.parametrize("decision", [{}, {"decision": "approved", "favorable": True}])
def test_zeros_for_the_denied_are_no_ok_beside_some_real_zeros(groups, decision):
    frame = loans(gap=0.3).assign(approved=np.resize([False] * 4 + [True] * 16, N))
    frame["is_female"] = (frame.sex == "female").astype(float)
    frame.loc[~frame.approved | (frame.index >= N - 20), "rate"] = 0
    result = audit(frame, amount="rate", lower_is_favorable=True, **groups, **decision)
    assert (result.status, reasons(result)) == ("too_few", ["placeholder_amounts"])


@pytest.mark.parametrize("rules", [None, [Rule("two_percent", "mean_amount", ratio=0.98)]])
@pytest.mark.parametrize("is_high_favorable", [False, True])
@pytest.mark.parametrize("placeholder", [99, 9999])
def test_placeholders_too_many_to_be_far_out_cannot_hide_a_gap(placeholder, is_high_favorable, rules):
    for gap, verdict in [(0.3, ("too_few", ["extreme_amounts"])), (0, ("ok", []))]:
        frame = loans(gap)
        monitor = Monitor(
            ["sex"], high_amounts_favor=is_high_favorable, **({"rules": rules} if rules else {})
        )
        monitor.update_many(amount=frame.rate.mask(frame.index % 10 < 4, placeholder), groups=frame)
        result = monitor.snapshot().results()["sex"]
        assert (result.status, [obstacle.reason for obstacle in result.obstacles]) == verdict


@pytest.mark.parametrize("is_low_favorable", [False, True])
@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda rate: 0, "placeholder_amounts"),
        (lambda rate: -1, "placeholder_amounts"),
        (lambda rate: rate / 100, "extreme_amounts"),
    ],
)
def test_low_placeholders_and_a_second_scale_cannot_hide_a_gap(spoil, reason, is_low_favorable):
    for gap, verdict in [(0.3, ("too_few", [reason])), (0, ("ok", []))]:
        frame = loans(gap)
        frame["rate"] = frame.rate.mask(frame.index % 10 < 4, spoil(frame.rate))
        result = audit(frame, groups="sex", amount="rate", lower_is_favorable=is_low_favorable)
        assert (result.status, reasons(result)) == verdict


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda pay: pay / 2_080, "extreme_amounts"),
        (lambda pay: pay / 1_000, "extreme_amounts"),
        (lambda pay: np.resize([9_999_999, 99_999_999, 99_999_999], N), "extreme_amounts"),
        (lambda pay: np.resize([0, -1, -2, -7, -8, -9, -9], N), "placeholder_amounts"),
    ],
)
def test_several_codes_or_a_second_scale_cannot_hide_a_gap_in_skewed_pay(spoil, reason):
    for gap, verdict in [(-0.13, ("too_few", [reason])), (0, ("ok", []))]:
        frame = loans(gap).assign(pay=lambda own: np.exp(own.rate + 6))
        frame["pay"] = frame.pay.mask(frame.index % 10 < 4, spoil(frame.pay))
        result = audit(frame, groups="sex", amount="pay")
        assert (result.status, reasons(result)) == verdict


@pytest.mark.parametrize(("placeholder", "reason"), [(0, "placeholder_amounts"), (9999, "extreme_amounts")])
def test_common_placeholders_cannot_hide_a_gap_that_only_controls_show(placeholder, reason):
    frame = loans(gap=0.5)
    frame["is_large"] = np.arange(N) // 2 % 4 < np.where(frame.sex == "female", 1, 3)
    frame["rate"] = (frame.rate + frame.is_large).mask(frame.index % 10 < 4, placeholder)
    result = priced(frame, controls="is_large")
    assert (result.status, reasons(result)) == ("too_few", [reason])
    assert priced(frame, controls="is_large", no_amount=placeholder).status == "breach"


def test_fair_tiers_are_ok_with_controls():
    frame = loans().assign(rate=np.resize([500, 1_000, 5_000], N), branch=np.resize(list("aabb"), N))
    assert priced(frame, controls="branch").status == "ok"


def test_two_strays_are_no_kind_that_could_hide_a_gap_between_probable_groups():
    frame = loans().assign(is_female=lambda own: (own.sex == "female").astype(float))
    frame["rate"] += 5
    frame.loc[:1, "rate"] = [0.09, 0.11]
    assert audit(frame, amount="rate", probabilities={"sex": ["is_female"]}).status == "ok"


def test_zeros_for_the_denied_are_no_ok_where_more_of_the_approved_have_a_blank():
    place = np.arange(N) % 20
    frame = loans(gap=0.3).assign(approved=place >= 2)
    frame["rate"] = frame.rate.where(frame.approved, 0).mask(place >= 16)
    result = audit(frame, groups="sex", amount="rate", decision="approved", favorable=True)
    assert (result.status, reasons(result)) == ("too_few", ["placeholder_amounts"])


def test_the_remedy_for_real_zeros_leads_to_a_verdict():
    frame = loans(gap=0.45)
    frame["rate"] = frame.rate.mask(frame.index % 10 < 6, 0)
    assert "above 0 alone" in priced(frame).attributes["sex"].obstacles[0].text
    assert "their records alone" in priced(frame, no_amount=0).attributes["sex"].obstacles[0].text
    assert priced(frame[frame.rate > 0]).status == "breach"


def test_zeros_are_real_where_the_denied_have_no_price():
    frame = loans(gap=0.3).assign(approved=np.resize([False] * 2 + [True] * 18, N))
    frame["rate"] = frame.rate.mask(np.arange(N) % 20 >= 14, 0).where(frame.approved)
    assert priced(frame, decision="approved", favorable=True).status == "ok"


def test_fair_fees_that_are_mostly_zero_seldom_meet_an_obstacle():
    rng = np.random.default_rng(0)
    n_blocked = 0
    for _ in range(40):
        monitor = Monitor(["race"], high_amounts_favor=False)
        monitor.update_many(
            amount=np.where(rng.random(5_000) < 0.9, 0, rng.lognormal(4, 0.5, 5_000)),
            groups={"race": rng.choice(list("abcd"), 5_000, p=[0.65, 0.15, 0.12, 0.08])},
        )
        n_blocked += bool(monitor.snapshot().results()["race"].obstacles)
    assert n_blocked <= 4


@pytest.mark.parametrize("is_blank", [np.arange(N) < 600, (np.arange(N) % 2 == 0) & (np.arange(N) < 400)])
def test_many_or_uneven_blanks_are_no_ok(is_blank):
    frame = loans()
    result = priced(frame.assign(rate=frame.rate.mask(is_blank)))
    assert (result.status, reasons(result)) == ("too_few", ["missing_amounts"])


def test_amounts_that_do_not_vary():
    assert priced(loans().assign(rate=0.1)).status == "too_few"
    result = priced(loans().assign(rate=np.resize([0.2, 0.1], N)))
    assert (result.status, result.attributes["sex"].findings[0].group) == ("breach", "female")
    json.dumps(result.to_dict(), allow_nan=False)


def test_a_wrong_column_is_named():
    with pytest.raises(InputError, match="'female'"):
        audit(loans(), groups="sex", amount="sex")


@pytest.mark.parametrize("spellings", [["$5", "€6", "$7"], ["4.5%", "0.045"], ["4.5%", "4.5", "5"]])
def test_mixed_units_give_no_figure(tmp_path, spellings):
    frame = loans().assign(rate=np.resize(spellings, N))
    frame.to_csv(tmp_path / "loans.csv", index=False)
    with pytest.raises(InputError, match="mixes units"):
        priced(tmp_path / "loans.csv")
    with pytest.raises(InputError, match="has a unit"):
        Monitor(["sex"]).update_many(amount=frame.rate, groups={"sex": frame.sex})


@pytest.mark.parametrize("spellings", [["$4", "USD 6", "5", "US$5"], ["7%", "8 %", "0", "5%"]])
def test_spellings_of_one_unit_are_no_mixture(spellings):
    result = priced(loans().assign(rate=np.repeat(np.resize(spellings, N // 2), 2)))
    assert (result.status, result.attributes["sex"].groups["female"]["mean_amount"]) == ("ok", 5)


@pytest.mark.parametrize(("lower", "rates"), [(False, [0, 0.75]), (True, [0.5, 0])])
@pytest.mark.parametrize("role", ["score", "amount"])
def test_the_scoring_rate_needs_no_cut_off(tmp_path, role, lower, rates):
    columns = {"sex": [*"AAAABBBBB"], "points": [1, 2, 3, 3, 3, 4, 5, 6, -1]}
    out = tmp_path / "report.json"
    audit(columns, groups="sex", lower_is_favorable=lower, no_amount=-1, out=out, **{role: "points"})
    table = json.loads(out.read_text())["local_law_144"]["sex"]
    assert (table["median"], table["groups"]["A"]["selection_rate"]) == (3, None)
    assert [own["scoring_rate"] for own in table["groups"].values()] == rates


def test_a_streams_first_amount_may_be_missing_although_it_has_a_label():
    monitor = Monitor(["sex"])
    for amount in (None, 3.0, None, 5.0):
        monitor.update(amount=amount, amount_label=3.5, groups={"sex": "female"})
    group = monitor.snapshot().results()["sex"].groups["female"]
    assert [group[name] for name in ("n_amounts", "n_amount_labels", "amount_bias")] == [2, 2, 0.5]


@pytest.mark.parametrize(
    "column",
    [
        np.ma.masked_equal([3.0, 9999, 5], 9999),
        pa.chunked_array([[3, None], [5]]),
        pd.Series([3, None, 5], dtype="Float32"),
        [3, "n/a", "5"],
    ],
)
def test_every_kind_of_column_may_lack_amounts(column):
    monitor = Monitor(["sex"])
    monitor.update_many(amount=column, groups={"sex": ["female"] * 3})
    assert monitor.snapshot().results()["sex"].groups["female"]["mean_amount"] == 4


def test_a_group_that_gets_nothing_is_no_ok_under_a_ratio():
    monitor = Monitor(["team"], rules=[Rule("bonus", "mean_amount", ratio=0.8)])
    monitor.update_many(amount=[90, 90, 0, 110, 110, 0] * 50, groups={"team": ["a", "b", "c"] * 100})
    assert monitor.snapshot().status == "too_few"


def test_an_audits_page_has_the_scoring_rate_on_request(tmp_path):
    out = tmp_path / "report.html"
    audit(loans(), groups="sex", score="rate", out=out, local_law_144=True)
    assert "Scoring rate" in out.read_text()
