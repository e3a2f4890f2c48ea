"""The sequential test on estimates."""

from itertools import pairwise, product

import numpy as np
import pandas as pd
import pytest

from streamfair import Monitor
from streamfair.alerts.betting import BET_SIZES
from streamfair.alerts.contrasts.evidence import ContrastBets
from streamfair.alerts.contrasts.footing import Footing
from streamfair.alerts.contrasts.matching import Matching, plan_matching
from streamfair.alerts.contrasts.readings import Reader
from streamfair.alerts.contrasts.trials import Trials
from streamfair.alerts.target import Line
from streamfair.metrics import FOUR_FIFTHS
from tests.controls.applicants import applicants, fed, oversampled, with_cut_offs


def breaches(monitor):
    changes = monitor.drain_transitions()
    return [(own.state, own.alert.rule, own.alert.group) for own in changes if own.alert.kind == "breach"]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("seed", range(5))
def test_at_the_limit_no_bet_gains_on_average(seed, sign):
    """Every outcome of a small look is weighed by its chance, where each stratum has its own base rate."""
    rng = np.random.default_rng(seed)
    group = np.array([0, 1, 1, 1, 0, 0, 1, 0, 1, 1])
    stratum = np.array([0, 0, 0, 0, 1, 1, 1, 2, 2, 3])
    chance = rng.random(4)[stratum] * np.where(group == 0, 0.8, 1)
    outcomes = np.array(list(product([0.0, 1.0], repeat=len(group))))
    ones = np.ones(outcomes.shape)
    groups, levels = ((ones * own).astype(int)[..., None] for own in (group, stratum))
    trials = Trials(outcomes, groups, ones[..., None], ones, ones, 0.0 * levels, levels, ones, ones)
    footing = Footing(0, 1, 1, rng.random(), 1)
    readings = Reader(trials, footing.deviations(outcomes), ones, 2).read(np.array([1, 0]), Matching(10))
    own = readings[np.array([0])]
    bets = ContrastBets(own, footing, own.information, own.information > 0, share_events=False)
    returns = np.exp(bets.log_returns(Line(np.array(0.8), np.array(0.0)), sign * BET_SIZES[:, None, None]))
    mean = returns[:, 0] @ np.where(outcomes, chance, 1 - chance).prod(1)
    assert (mean <= 1 + 1e-12).all() and mean[0] > 0.999


@pytest.mark.parametrize("controls", [["band"], ["band", "score", "debt"]])
def test_a_gap_that_is_due_to_the_controls_raises_nothing(controls):
    monitor = fed(applicants(40_000), controls)
    assert breaches(monitor) == [] and monitor.snapshot().status == "ok"
    assert monitor.snapshot().results()["sex"].status == "breach"


def test_a_gap_that_the_mix_hides_is_found_and_resolves():
    def hidden(ratio, seed):
        frame = applicants(30_000, seed=seed)
        rng = np.random.default_rng(seed)
        band = rng.binomial(3, np.where(frame.female, 0.75, 0.4))
        chance = np.array([0.1, 0.3, 0.5, 0.8])[band] * np.where(frame.female, ratio, 1)
        return frame.assign(band=band, approved=rng.random(len(frame)) < chance)

    monitor = fed(hidden(0.6, 1), ["band"], {"rules": [FOUR_FIFTHS]})
    assert monitor.snapshot().results()["sex"].status == "ok"
    [breach] = monitor.breaches
    assert breach.adjusted_for == ("band",) and breach.current == pytest.approx(0.6, abs=0.08)
    fair = hidden(1, 2)
    monitor.update_many(decision=fair.approved, groups=fair, controls=fair)
    assert breaches(monitor) == [("firing", "four_fifths", "female"), ("resolved", "four_fifths", "female")]


def test_the_leader_is_found_among_several_groups():
    frame = applicants(60_000)
    frame["sex"] = np.random.default_rng(0).choice(
        ["large", "leading", "trailing"], len(frame), p=[0.6, 0.2, 0.2]
    )
    kept = frame.sex.map({"large": 0.83, "leading": 1, "trailing": 0.69}) > np.random.default_rng(1).random(
        len(frame)
    )
    monitor = fed(frame.assign(approved=frame.approved * kept), ["band"], {"reference": None})
    assert [(own.group, own.against) for own in monitor.breaches] == [("trailing", "leading")]


def test_groups_that_come_in_runs_still_meet():
    frame = applicants(30_000, ratio=0.5)
    in_runs = frame.assign(run=frame.index // 1_500).sort_values(["run", "sex"], kind="stable")
    assert ("firing", "four_fifths", "female") in breaches(fed(in_runs, ["band"]))


def test_repeats_without_a_person_raise_nothing():
    frame = applicants(3_000, ratio=0.8)
    assert breaches(fed(frame.loc[frame.index.repeat(10)], ["band"])) == []


@pytest.mark.parametrize("columns", [{}, {"weight": "weight", "amount": "price"}])
def test_no_alert_depends_on_batches_or_restarts(columns, tmp_path):
    frame = pd.concat([applicants(3_000), applicants(9_000, ratio=0.4, seed=1)])
    frame["price"] -= frame.female / 2
    controls = ["band", "score"]
    cuts = [37, *np.sort(np.random.default_rng(0).integers(37, len(frame), 3)), len(frame)]
    monitor = fed(frame[:37], controls, **columns)
    for start, end in pairwise(cuts):
        monitor.save(tmp_path / "saved")
        monitor = Monitor.load(tmp_path / "saved")
        part = frame[start:end]
        more = {name: part[own] for name, own in columns.items()}
        monitor.update_many(decision=part.approved, groups=part, controls=part, **more)
    expected = fed(frame, controls, **columns).drain_transitions()
    assert expected and monitor.drain_transitions() == expected


def test_a_breach_lapses_when_the_controls_change():
    frame = applicants(8_050, ratio=0.4)
    before = fed(frame, ["band"])
    assert breaches(before) == [("firing", "four_fifths", "female")]
    after = Monitor(["sex"], controls=["score", "debt"], reference={"sex": "male"})
    after.restore(before.state())
    after.update_many(decision=frame.approved, groups=frame, controls=frame)
    assert breaches(after)[:2] == [("lapsed", "four_fifths", "female"), ("firing", "four_fifths", "female")]


@pytest.mark.parametrize("is_unfair", [False, True])
@pytest.mark.parametrize("kind", ["weights", "amounts", "probabilities"])
def test_controls_combine_with_the_other_estimates(kind, is_unfair):
    """Every raw figure here is outside its limit, whether or not like people are treated alike."""
    frame = applicants(16_000, ratio=0.4 if is_unfair else 1)
    settings = {"controls": ["band", "score"], "reference": {"sex": "male"}}
    columns = {"decision": frame.approved, "groups": {"sex": frame.sex}}
    if kind == "weights":
        columns["weight"] = frame.weight
    elif kind == "amounts":
        settings["high_amounts_favor"] = False
        columns |= {"decision": None, "amount": frame.price + frame.female * (0.3 if is_unfair else -0.1)}
    else:
        chance = np.random.default_rng(1).beta(0.3 + frame.female, 1.7 - frame.female)
        settings["probabilities"] = {"sex": ["female", "male"]}
        columns["groups"] = {"sex": {"female": chance, "male": 1 - chance}}
    monitor = Monitor(["sex"], **settings)
    monitor.update_many(controls=frame, **columns)
    result = monitor.snapshot().results()["sex"]
    assert (result.status, result.adjusted.status) == ("breach", "breach" if is_unfair else "ok")
    assert {breach.group for breach in monitor.breaches} == ({"female"} if is_unfair else set())


def test_oversampled_denials_do_not_skew_a_look_of_thin_strata():
    frame = oversampled(120_000, 0.7)
    ones = np.ones(len(frame))
    outcome, weight = frame[["approved", "weight"]].to_numpy(float).T
    groups, levels = (frame[[name]].to_numpy(int) for name in ("female", "branch"))
    trials = Trials(outcome, groups, ones[:, None], weight, ones, levels * np.nan, levels, ones, ones)
    look = trials.in_looks(1)
    read = Reader(look, look.outcome, look.weight, 2).read(np.array([1, 0]), plan_matching(trials))
    assert read.mean[1, 0] / read.other_mean[1, 0] == pytest.approx(0.7, abs=0.025)


@pytest.mark.parametrize(("ratio", "groups"), [(1, []), (0.6, ["female"])])
def test_two_cut_offs_neither_raise_nor_hide_a_breach(ratio, groups):
    monitor = fed(with_cut_offs(40_000, ratio, np.logical_and), ["score", "debt", "age"], {"reference": {}})
    assert [group for _, _, group in breaches(monitor)] == groups


@pytest.mark.parametrize(("ratio", "groups"), [(1, set()), (0.4, {"female"})])
def test_a_second_control_with_many_categories_is_allowed_for(ratio, groups):
    """Women are mostly at the strict half of 200 dealers. The 400 branches play no part."""
    frame = applicants(40_000)
    rng = np.random.default_rng(1)
    is_strict = rng.random(len(frame)) < np.where(frame.female, 0.8, 0.2)
    frame["dealer"] = np.char.add("d", (rng.integers(100, size=len(frame)) + 100 * is_strict).astype(str))
    frame["branch"] = np.char.add("b", rng.integers(400, size=len(frame)).astype(str))
    chance = np.where(is_strict, 0.2, 0.8) * np.where(frame.female, ratio, 1)
    monitor = fed(frame.assign(approved=rng.random(len(frame)) < chance), ["branch", "dealer"])
    assert {group for _, _, group in breaches(monitor)} == groups
