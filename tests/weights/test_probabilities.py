"""Groups that are only probable, against NumPy's least squares and against the truth."""

import json

import numpy as np
import pandas as pd
import pytest

import streamfair
from streamfair import Monitor
from streamfair.errors import InputError
from tests.support.populations import population

NAMES = ["white", "black", "hispanic"]
RATES = [0.6, 0.45, 0.55]


def frame_of(n=3_000, vagueness=1, seed=0):
    rng = np.random.default_rng(seed)
    people = population(rng, n, RATES, vagueness, spread=0.5)
    others = {"ok": people.decision, "race": people.group, "w": people.weight}
    return pd.DataFrame(people.chances | others).assign(
        sex=rng.choice(["female", "male"], n), label=rng.random(n) < 0.5 + 0.3 * people.decision
    )


def audit(frame, names=NAMES, **given):
    return streamfair.audit(frame, probabilities={"race": names}, decision="ok", favorable=True, **given)


def regress(frame, outcome, weight=1.0):
    root = np.sqrt(np.broadcast_to(weight, len(frame)))
    fit = np.linalg.lstsq(frame[NAMES].to_numpy() * root[:, None], outcome.to_numpy(float) * root)[0]
    return pd.Series(fit, NAMES).sort_index()


def test_rates_are_least_squares_with_the_weighted_rates_beside_them():
    frame = frame_of()
    found = audit(frame, label="label", label_favorable=True).by_group
    assert found.selection_rate.to_dict() == pytest.approx(regress(frame, frame.ok).to_dict())
    recall = regress(frame, frame.ok & frame.label) / regress(frame, frame.label)
    assert found.true_positive_rate.to_dict() == pytest.approx(recall.to_dict())
    blended = frame[NAMES].T @ frame.ok / frame[NAMES].sum()
    assert found.weighted_selection_rate.to_dict() == pytest.approx(blended.to_dict())
    assert found.n.to_dict() == frame[NAMES].sum().round().to_dict()


def test_intersections_and_weights_in_a_report_by_day(tmp_path):
    frame = frame_of().assign(at=lambda own: 1.7e9 + 100 * own.index)
    frame["sex"] = frame.sex.where(frame.index % 2 == 0, frame.sex.str.upper())
    audit(frame, groups="sex", intersect=True, weight="w", time="at", out=tmp_path / "report.json")
    groups = json.loads((tmp_path / "report.json").read_text())["attributes"]["sex & race"]["groups"]
    found = {name.lower(): group["selection_rate"] for name, group in groups.items()}
    expected = {
        f"{sex} & {race}": rate
        for sex, own in frame.groupby(frame.sex.str.lower())
        for race, rate in regress(own, own.ok, own.w).items()
    }
    assert found == pytest.approx(expected)


def test_certain_probabilities_give_the_figures_of_known_groups():
    frame = frame_of()
    frame[NAMES] = pd.get_dummies(frame.race)[NAMES].astype(int)
    known = streamfair.audit(frame, groups="race", decision="ok", favorable=True).attributes["race"]
    for name, group in audit(frame).attributes["race"].groups.items():
        assert (group.n, group.status) == (known.groups[name].n, known.groups[name].status)
        for measure in ("selection_rate", "impact_ratio"):
            assert group.interval(measure) == pytest.approx(known.groups[name].interval(measure))


def test_the_estimate_is_near_the_truth_and_less_sure_with_vaguer_probabilities():
    widths = []
    for vagueness in (0.3, 1, 3):
        black = (
            audit(frame_of(60_000, vagueness), reference={"race": "white"}).attributes["race"].groups["black"]
        )
        low, high = black.interval("impact_ratio")
        assert low < 0.75 < high
        widths.append(high - low)
    assert widths == sorted(widths)
    assert black["weighted_impact_ratio"] > high


@pytest.mark.parametrize("noise", [0, 1e-7, 1e-3, 0.02])
def test_probabilities_that_are_all_alike_are_never_ok(noise):
    frame = frame_of()
    jitter = noise * np.random.default_rng(1).uniform(-1, 1, len(frame))
    frame = frame.assign(white=0.6 + jitter, black=0.25 - jitter, hispanic=0.15)
    result = audit(frame)
    assert result.status == "too_few"
    assert [own.reason for own in result.attributes["race"].obstacles] == ["imprecise_groups"]


def test_two_groups_that_cannot_be_told_apart_spoil_no_other():
    frame = frame_of()
    expected = audit(frame.assign(rest=1 - frame.white), ["white", "rest"]).by_group.selection_rate["white"]
    result = audit(frame.assign(black=(1 - frame.white) / 2, hispanic=(1 - frame.white) / 2))
    assert result.by_group.selection_rate.dropna().to_dict() == pytest.approx({"white": expected})
    assert result.status == "too_few"


def test_percents_rounding_and_a_missing_column():
    frame = frame_of()
    expected = regress(frame, frame.ok)
    for written in (frame[NAMES] * 100, frame[NAMES].map("{:.4%}".format), frame[NAMES].round(2)):
        found = audit(frame.assign(**written)).by_group.selection_rate
        assert found.to_dict() == pytest.approx(expected.to_dict(), abs=2e-3)
    partial = audit(frame, ["white", "black"]).by_group.selection_rate.rename({"(other)": "hispanic"})
    assert partial.to_dict() == pytest.approx(expected.to_dict(), abs=5e-3)
    with pytest.raises(InputError, match="Percents must add up to 100"):
        audit(frame.assign(**frame[NAMES] * 100), ["white", "black"])


def test_unusable_probabilities_cost_only_the_group():
    frame = frame_of().astype(dict.fromkeys(NAMES, object))
    missing = [[None] * 3, [0, 0, 0], ["NA"] * 3]
    bad = [[0.9, 0.9, 0.9], [-0.1, 0.6, 0.5], ["high", 0, 0], [0.5, None, 0.1]]
    frame.loc[:6, NAMES] = np.array([*missing, *bad], object)
    result = audit(frame)
    assert result.attributes["race"].unknown == 7
    assert result.to_dict()["set_aside"] == {"bad_probabilities": 4}
    rest = frame[7:].astype(dict.fromkeys(NAMES, float))
    assert result.by_group.selection_rate.to_dict() == pytest.approx(regress(rest, rest.ok).to_dict())


def test_a_monitor_agrees_in_every_window_through_saving_and_merging(tmp_path):
    frame = frame_of()
    many, one = (Monitor(["race"], [1_000, "1h"], probabilities={"race": NAMES}) for _ in range(2))
    many.update_many(decision=frame.ok[:2_500], groups={"race": frame[NAMES][:2_500]})
    for row in frame[2_500:].to_dict("records"):
        one.update(decision=row["ok"], groups={"race": {name.title(): row[name] for name in NAMES}})
    one.save(tmp_path / "saved")
    many.merge(Monitor.load(tmp_path / "saved"))
    for window, rows in [("all", frame), ("1h", frame), (1_000, frame[-1_000:])]:
        found = many.snapshot(window).by_group.selection_rate
        assert found.to_dict() == pytest.approx(regress(rows, rows.ok).to_dict())
    many.update(decision=True, groups={"race": None})
    assert many.snapshot("all").results()["race"].unknown == 1


def test_what_makes_no_sense_is_refused():
    monitor = Monitor(["race"], probabilities={"race": NAMES})
    for given in ("white", {"whyte": 1.0}):
        with pytest.raises(InputError, match="dict of probabilities"):
            monitor.update(decision=True, groups={"race": given})
    assert monitor.snapshot().counted == 0
    with pytest.raises(InputError, match="crosses two attributes"):
        Monitor([("race", "sex")], probabilities={"race": NAMES, "sex": ["female", "male"]})


def test_one_column_of_percents_is_never_ok_in_a_monitor():
    """The percents under 1 pass for fractions, and show no gap although the true ratio is 0.5."""
    people = population(np.random.default_rng(0), 3_000, [0.6, 0.3], vagueness=0.3)
    percents = 100 * people.chances["black"]
    many, one = (Monitor(["race"], probabilities={"race": ["black"]}) for _ in range(2))
    many.update_many(decision=people.decision, groups={"race": {"black": percents}})
    for decision, percent in zip(people.decision, percents, strict=True):
        one.update(decision=decision, groups={"race": {"black": percent}})
    for monitor in (many, one):
        result = monitor.snapshot().results()["race"]
        assert result.unknown == (percents > 1).sum() < len(percents) / 2
        assert [own.reason for own in result.obstacles] == ["bad_probabilities"]
        assert "ok" not in (result.status, monitor.snapshot().status)


@pytest.mark.parametrize("approval", [[0.8, 0.4], [0.4, 0.8]])
@pytest.mark.parametrize("control", ["band", "income"])
def test_an_adjusted_price_gap_is_right_where_only_the_approved_have_a_price(approval, control):
    """The probabilities are not calibrated among the approved. Taken as they are, they give 0.8 and 1.1."""
    rng = np.random.default_rng(0)
    people = population(rng, 30_000, approval, vagueness=1)
    value = rng.integers(0, 3, 30_000) if control == "band" else rng.normal(size=30_000)
    price = np.where(people.decision, rng.normal(people.group == "black", 0.3) + value, np.nan)
    monitor = Monitor(
        ["race"],
        probabilities={"race": list(people.chances)},
        controls=[control],
        reference={"race": "white"},
        false_alarm_chance=0,
    )
    monitor.update_many(**people.columns(), controls={control: value}, amount=price)
    black = monitor.snapshot().results()["race"].to_dict()["adjusted"]["groups"]["black"]
    low, high = black["intervals"]["amount_difference"]
    assert 0.9 < low < 1 < high < 1.1


def test_a_rare_error_rate_is_not_overstated_by_its_lower_bound():
    """The estimate is about normal, so the bound must reach down nearly two of its standard errors."""
    rng = np.random.default_rng(0)
    found = []
    for _ in range(60):
        people = population(rng, 20_000, [0.6, 0.45], vagueness=10)
        chance = np.where(people.decision, np.where(people.group == "black", 0.95, 0.8), 0.2)
        monitor = Monitor(["race"], probabilities={"race": list(people.chances)}, false_alarm_chance=0)
        monitor.update_many(**people.columns(), label=rng.random(20_000) < chance)
        black = monitor.snapshot().results()["race"].groups["black"]
        found.append([black["false_positive_rate"], black.interval("false_positive_rate")[0]])
    value, low = np.array(found).T
    is_high = value > np.quantile(value, 0.8)
    assert (value - low)[is_high].mean() > 1.75 * value.std()
