"""Controls as they come. What cannot be adjusted is never `ok`."""

import numpy as np
import pytest
import statsmodels.formula.api as smf

from streamfair import Monitor, audit
from streamfair.errors import InputError
from tests.controls.applicants import adjusted, applicants, reasons

NUMBERS = ["score", "debt", "age"]


@pytest.fixture
def frame():
    return applicants()


def difference(frame, controls, settings=None):
    return adjusted(frame, controls, settings).groups["female"]["difference"]


def price_gap(frame, controls, settings=None):
    return adjusted(frame, controls, settings, amount="price").groups["female"]["amount_difference"]


def test_missing_values_and_stray_text_are_levels_beside_the_slope(frame):
    kind = np.random.default_rng(0).choice(
        ["number", "", "n/a", "Exempt"], len(frame), p=[0.7, 0.1, 0.1, 0.1]
    )
    untidy = frame.assign(score=np.where(kind == "number", frame.score.astype(str), kind))
    tidy = frame.assign(score=frame.score * (kind == "number"), kind=np.where(kind == "n/a", "", kind))
    model = smf.ols("price ~ female + kind + score + debt + age", tidy).fit()
    assert price_gap(untidy, NUMBERS) == pytest.approx(model.params["female"], abs=1e-7)
    control = adjusted(untidy, NUMBERS).controls[0]
    assert (control.missing, control.text) == (np.isin(kind, ["", "n/a"]).sum(), (kind == "Exempt").sum())


@pytest.mark.parametrize(
    ("codes", "others", "categories"),
    [
        ([3, 0, 2, 1], NUMBERS, []),
        ([90210, 10001, 90211, 60601], [], []),
        ([103, 101, 104, 102], NUMBERS, ["band"]),
    ],
)
def test_codes_are_no_quantities(frame, codes, others, categories):
    coded = frame.assign(band=frame.band.map(dict(zip("abcd", codes, strict=True))))
    found = difference(coded, ["band", *others], {"categories": categories})
    assert found == pytest.approx(difference(frame, ["band", *others]), abs=1e-7)


@pytest.mark.parametrize(
    ("offset", "scale"), [(1e4, 1), (1e9, 1), (1.7e9, 3e4), (1e12, 100), (0, 1e25), (0, 1e-12)]
)
@pytest.mark.parametrize("controls", [["score"], NUMBERS])
def test_a_control_may_have_any_origin_and_unit(frame, offset, scale, controls):
    frame.loc[::10, "score"] = np.nan
    moved = frame.assign(score=offset + scale * frame.score)
    assert price_gap(moved, controls) == pytest.approx(price_gap(frame, controls), abs=1e-3)
    assert difference(moved, controls) == pytest.approx(difference(frame, controls), abs=5e-3)


def test_codes_too_thin_for_strata_are_still_no_quantities():
    rng = np.random.default_rng(0)
    frame = applicants(2_000)
    branch = (900 * rng.beta(2.5 - frame.female, 1.5 + frame.female)).astype(int)
    frame = frame.assign(branch=branch * 7_919 % 900, approved=rng.random(len(frame)) < branch / 900)
    result = adjusted(frame, ["branch"])
    low, high = result.groups["female"].interval("difference")
    assert result.groups["female"]["unmatched"] > 0.2 * frame.female.sum()
    assert result.method == "mantel_haenszel" and low < 0 < high


def test_variation_that_floats_cannot_hold_is_not_passed_over(frame):
    result = adjusted(frame.assign(score=1_712_345_678_901 + frame.score), NUMBERS)
    assert reasons(result) == ["unusable_controls"] and result.status != "ok"


@pytest.mark.parametrize("placeholder", [999_999_999, 1e300])
def test_a_placeholder_does_not_switch_a_control_off(placeholder):
    frame = applicants(10_000)
    frame["price"] -= frame.score
    frame["score"] = 700 + 60 * frame.score
    frame.loc[::500, "score"] = placeholder
    assert price_gap(frame, ["band", *NUMBERS]) == pytest.approx(0.1, abs=0.04)


def test_collinear_and_constant_controls_change_nothing(frame):
    more = frame.assign(total=frame.score - 2 * frame.debt, copy=frame.band, term=360)
    found = price_gap(more, ["band", *NUMBERS, "total", "copy", "term", "band"])
    assert found == pytest.approx(price_gap(frame, ["band", *NUMBERS]), abs=1e-6)


HOPELESS = {
    "an id": (lambda own: [f"id-{row}" for row in range(len(own))], "no_like"),
    "the group in other words": (lambda own: own.sex.str[0], "no_like"),
    "the group, with a few miscoded": (lambda own: own.female != (own.index % 300 == 0), "no_like"),
    "numbers that never overlap": (lambda own: own.female + np.linspace(0, 0.99, len(own)), "no_like"),
    "a category that has most women": (lambda own: np.where(own.index % 4 < 3, own.female, 0), "no_like"),
    "the decision in other words": (
        lambda own: own.approved.map({0: "closed", 1: "open"}),
        "controls_decide",
    ),
    "a sum that only the approved have": (lambda own: own.price.where(own.approved == 1), "controls_decide"),
    "nothing": (lambda own: [None] * len(own), "unusable_controls"),
}


@pytest.mark.parametrize("others", [[], NUMBERS], ids=["alone", "with numbers"])
@pytest.mark.parametrize("name", HOPELESS)
def test_a_control_that_leaves_nothing_to_compare_is_never_ok(name, others):
    frame = applicants(900)
    column, reason = HOPELESS[name]
    result = adjusted(frame.assign(control=column(frame)), ["control", *others])
    assert result.status != "ok" and reasons(result) == [reason]


def test_endless_ids_take_bounded_memory_and_are_not_stored():
    frame = applicants(15_000)
    monitor = Monitor(["sex"], controls=["id"], false_alarm_chance=0)
    sizes = []
    for number in range(3):
        ids = [f"secret-{number}-{row}" for row in range(len(frame))]
        monitor.update_many(decision=frame.approved, groups=frame, controls={"id": ids})
        sizes.append(len(str(monitor.state())))
    assert sizes[2] < 1.1 * sizes[0] and "secret" not in str(monitor.state())
    assert reasons(monitor.snapshot().results()["sex"].adjusted) == ["unusable_controls"]


def test_a_gap_that_the_group_alone_settles_is_a_breach(frame):
    result = adjusted(frame.assign(approved=1 - frame.female.astype(int)), ["band"])
    assert (result.status, result.groups["female"]["impact_ratio"], reasons(result)) == ("breach", 0, [])


@pytest.mark.parametrize("control", ["Sex", "approved", "age"])
def test_the_group_the_decision_and_the_person_are_refused(frame, control):
    with pytest.raises(InputError, match="cannot be a control"):
        audit(frame, groups="sex", decision="approved", favorable=1, person="age", controls=control)


def test_controls_are_never_dropped_in_silence():
    plain = Monitor(["sex"])
    with pytest.raises(InputError, match="has no controls"):
        plain.update(decision=True, groups={"sex": "female"}, controls={"band": "a"})
    with pytest.raises(InputError, match="same controls"):
        Monitor(["sex"], controls=["band"]).merge(plain)


def test_a_proxy_is_named_and_a_plain_control_is_not(frame):
    agrees = np.arange(len(frame)) % 10 > 0
    result = adjusted(frame.assign(area=frame.female == agrees, branch=frame.index // 10), ["area", "score"])
    assert [own.is_proxy for own in result.controls] == [True, False]
    assert result.proxy_note.startswith("The control area is a strong proxy")
    assert adjusted(frame.assign(branch=frame.index // 4), ["branch"]).proxy_note is None


def test_controls_that_were_named_late_cover_only_what_came_after(frame):
    before = Monitor(["sex"])
    before.update_many(decision=np.tile(frame.approved, 2), groups={"sex": np.tile(frame.sex, 2)})
    after = Monitor(["sex"], window=1_000, controls=["band"])
    after.restore(before.state())
    after.update_many(decision=frame.approved, groups=frame, controls=frame)
    assert reasons(after.snapshot().results("all")["sex"].adjusted) == ["unusable_controls"]
    assert reasons(after.snapshot().results()["sex"].adjusted) == []


def test_codes_that_restate_the_group_are_never_ok(frame):
    frame["branch"] = 10_000 + 2 * (frame.index % 50) + frame.female
    assert reasons(adjusted(frame, ["branch", *NUMBERS])) == ["unusable_controls"]


@pytest.mark.parametrize("others", [["score"], NUMBERS])
def test_codes_that_pass_for_a_quantity_are_never_ok(others):
    rng = np.random.default_rng(1)
    frame = applicants(6_000)
    is_easy = rng.random(len(frame)) < np.where(frame.female, 0.8, 0.3)
    frame["branch"] = 10_000 + 2 * rng.integers(50, size=len(frame)) + is_easy
    frame["approved"] = rng.random(len(frame)) < np.where(is_easy, 0.8, 0.3) * np.where(frame.female, 0.7, 1)
    result = adjusted(frame, ["branch", *others])
    assert result.status != "ok" and "branch act as codes" in result.obstacles[0].text
    assert adjusted(frame, ["branch", *others], {"categories": ["branch"]}).status == "breach"


def test_a_group_that_lies_in_a_gap_of_the_other_has_no_like(frame):
    frame["score"] = np.where(frame.female, frame.score / 5, frame.score + 2 * np.sign(frame.score))
    assert reasons(adjusted(frame, ["band", *NUMBERS])) == ["no_like"]


@pytest.mark.parametrize(
    ("shares", "ratio", "status"), [((0.8, 0.2), 1, "too_few"), ((0.55, 0.45), 0.3, "breach")]
)
def test_a_gap_that_misread_codes_explain_is_no_breach(shares, ratio, status):
    """`shares` of the women and of the men are at the strict half of 400 branches."""
    frame = applicants(30_000)
    rng = np.random.default_rng(1)
    is_strict = rng.random(len(frame)) < np.where(frame.female, *shares)
    frame["branch"] = 10_000 + rng.permutation(400)[rng.integers(200, size=len(frame)) + 200 * is_strict]
    chance = np.where(is_strict, 0.2, 0.8) * np.where(frame.female, ratio, 1)
    result = adjusted(frame.assign(approved=rng.random(len(frame)) < chance), ["branch", "score"])
    assert (result.status, reasons(result)) == (status, ["unusable_controls"])


@pytest.mark.parametrize("spelling", ["${:,.2f}", "{:.2f}%", "EUR {:.2f}", "{:,.2f}"])
def test_a_control_that_is_written_as_an_amount_is_its_number(frame, spelling):
    frame["income"] = (frame.score.rank() * 7.31).round(2)
    written = frame.assign(income=frame.income.map(spelling.format))
    settings = {"groups": "sex", "amount": "price", "controls": ["income", "debt"]}

    def in_audit(own):
        return audit(own, **settings).attributes["sex"].adjusted

    def in_monitor(own):
        monitor = Monitor(["sex"], ["all"], controls=settings["controls"])
        monitor.update_many(amount=own.price, groups=own, controls=own)
        return monitor.snapshot().results()["sex"].adjusted

    for assess in (in_audit, in_monitor):
        found, expected = assess(written), assess(frame)
        assert found.status == expected.status != "too_few"
        for group, figures in expected.groups.items():
            assert found.groups[group]["amount_difference"] == pytest.approx(figures["amount_difference"])


def with_incomes(ratio):
    """Few people share an income, and it explains all of the gap that `ratio` does not."""
    rng = np.random.default_rng(1)
    frame = applicants(6_000)
    level = rng.normal(-1.1 * frame.female, 1)
    chance = np.where(frame.female, ratio, 1) / (1 + np.exp(-1.4 * level - 0.7))
    return frame.assign(
        income=np.round(60_000 * np.exp(0.45 * level)),
        product=rng.choice(["card", "loan"], len(frame)),
        approved=rng.random(len(frame)) < chance,
    )


@pytest.mark.parametrize("others", [[], ["product"], ["debt"]])
@pytest.mark.parametrize("gaps", [[None], ["", "Exempt"], [-1]])
@pytest.mark.parametrize(("ratio", "status"), [(1, "ok"), (0.65, "breach")])
def test_blanks_among_whole_numbers_do_not_make_them_codes(ratio, status, gaps, others):
    frame = with_incomes(ratio).astype({"income": object})
    frame.loc[::10, "income"] = gaps * (len(frame) // 10 // len(gaps))
    result = adjusted(frame, ["income", *others])
    assert (result.status, reasons(result)) == (status, [])
    # Nothing adjusts the gap of the tenth who have no income.
    assert result.groups["female"]["impact_ratio"] == pytest.approx(0.96 * ratio, abs=0.06)
