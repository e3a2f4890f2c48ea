"""The explanations of drifts, and of breaches in amounts and in error rates."""

import numpy as np
import pandas as pd
import pytest

from streamfair import Monitor
from streamfair.config import load_config
from streamfair.explain.fences import BLOCK, Fences
from streamfair.metrics import Rule
from streamfair.report import LivePage, report_page
from streamfair.results.history import read_history
from streamfair.results.record import make_report
from tests.explain.test_context_feeds import config_of
from tests.support.streams import START, run


def applicants(cause, n, change):
    """Merit is lower at brokers. From `change` on, women are sent there, or are marked down on the web."""
    rng = np.random.default_rng(0)
    is_female = rng.random(n) < 0.5
    is_hit = is_female & (np.arange(n) >= change)
    is_broker = rng.random(n) < np.where(is_hit & (cause == "mix"), 0.6, 0.1)
    channel = np.where(is_broker, "broker", rng.choice(["web", "branch"], n))
    merit = -2.0 * is_broker - 2.2 * (is_hit & (cause == "treatment") & (channel == "web"))
    columns = {"sex": np.where(is_female, "female", "male"), "channel": channel, "merit": merit}
    return pd.DataFrame(columns | {"noise": rng.logistic(size=n), "later": np.arange(n) >= change})


def assert_cause(why, cause):
    assert getattr(why, cause) > 0.85
    assert why.segments[0].where == {"channel": "broker" if cause == "mix" else "web"}


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("cause", ["mix", "treatment"])
def test_a_drift_is_explained_whichever_way_it_goes(cause, sign):
    frame = applicants(cause, 42_000, 20_000)
    monitor = Monitor(["sex"], context=["channel"], reference={"sex": "male"})
    monitor.update_many(decision=sign * frame.merit / 2.5 + frame.noise > -1, groups=frame, context=frame)
    [drift] = monitor.drifts
    assert not monitor.breaches
    assert_cause(drift.explanation, cause)
    assert (drift.explanation.before, drift.explanation.after) == pytest.approx(
        (drift.before, drift.value), abs=0.04
    )
    assert str(drift).endswith(drift.explanation.summary[:-1])


def test_pages_tell_why_a_gap_has_drifted(tmp_path):
    frame = applicants("mix", 32_000, 20_000)
    frame = frame.assign(at=START + frame.index, approved=frame.merit / 2.5 + frame.noise > -1)
    path = config_of(tmp_path, frame[["at", "sex", "channel", "approved"]])
    for page in (
        LivePage(run(path)).html(),
        report_page(make_report(read_history(load_config(path)), "loans")),
    ):
        assert "has moved" in page
        assert "who applies (channel)" in page


@pytest.mark.parametrize(
    ("cause", "favorable", "rule"),
    [
        ("mix", "high", Rule("pay", "mean_amount", ratio=0.97)),
        ("treatment", "low", Rule("price", "mean_amount", ratio=0.97)),
        ("treatment", "high", Rule("pay", "mean_amount", difference=1_000)),
        ("mix", "low", Rule("price", "standardized_amount", difference=0.2)),
    ],
)
def test_a_breach_in_amounts_is_explained_in_their_terms(cause, favorable, rule):
    frame = applicants(cause, 14_000, 7_000)
    frame["amount"] = 50_000 + (4_000 if favorable == "high" else -4_000) * (frame.merit + frame.noise)
    frame.loc[::9, "amount"] = np.nan
    monitor = Monitor(["sex"], context=["channel"], high_amounts_favor=favorable == "high", rules=[rule])
    monitor.update_many(amount=frame.amount, groups=frame, context=frame)
    why = monitor.breaches[0].explanation
    assert_cause(why, cause)
    later = frame[frame.later]
    own, other = later.groupby("sex").amount.mean()
    unit = np.sqrt(later.groupby("sex").amount.var().mean()) if "standardized" in rule.measure else 1
    assert why.after == (
        pytest.approx(own / other, abs=0.01) if rule.ratio else pytest.approx((own - other) / unit, rel=0.1)
    )
    inside = later[later.channel == why.segments[0].where["channel"]].groupby("sex").amount.mean()
    assert [why.segments[0].mean, why.segments[0].against_mean] == pytest.approx(inside.tolist(), rel=0.01)


@pytest.mark.parametrize("cause", ["mix", "treatment"])
def test_a_stray_amount_does_not_change_the_cause(cause):
    frame = applicants(cause, 14_000, 7_000)
    amounts = (50_000 + 4_000 * (frame.merit + frame.noise)).where(frame.index % 1_999 != 7, 999_999_999)
    rules = [Rule("pay", "mean_amount", ratio=0.97)]
    monitor = Monitor(["sex"], context=["channel"], high_amounts_favor=True, rules=rules)
    monitor.update_many(amount=amounts, groups=frame, context=frame)
    assert_cause(monitor.breaches[0].explanation, cause)


def test_fences_follow_a_change_of_scale_however_the_amounts_are_cut():
    amounts = np.random.default_rng(0).normal(10, 1, 9_000) * np.repeat([1, 100], [5_000, 4_000])
    whole = Fences().hold(amounts)
    is_moved = whole != amounts
    assert np.flatnonzero(is_moved).tolist() == [*range(BLOCK), *range(5_000, 5_000 + BLOCK)]
    fences = Fences()
    parts = []
    for part in np.split(amounts, [0, 7, 200, 201, 3_333, 3_600, 5_100]):
        parts.append(fences.hold(part))
        state, fences = fences.state(), Fences()
        fences.restore(state)
    np.testing.assert_array_equal(np.concatenate(parts), whole)


@pytest.mark.parametrize(
    ("cause", "measure"), [("mix", "true_positive_rate"), ("treatment", "true_negative_rate")]
)
def test_an_error_rate_is_explained_among_those_with_its_late_label(tmp_path, cause, measure):
    frame = applicants(cause, 10_000, 5_000)
    repaid = frame.index % 2 == 0
    is_counted = repaid == (measure == "true_positive_rate")
    frame = frame.assign(
        id=frame.index, at=START + frame.index, approved=frame.merit * is_counted + frame.noise > 0
    )
    frame[["id"]].assign(at=frame["at"] + 50, repaid=repaid).to_csv(tmp_path / "labels.csv", index=False)
    fields = {"id": "id", "label": {"path": "repaid", "favorable": True}}
    labels = {"type": "file", "path": "labels.csv", "time": "at"}
    rules = [{"name": "errors", "measure": measure, "difference": 0.05}]
    path = config_of(
        tmp_path, frame[["id", "at", "sex", "channel", "approved"]], fields, labels=labels, rules=rules
    )
    why = next(own.alert for own in run(path).firing if own.alert.kind == "breach").explanation
    assert_cause(why, cause)
    rates = (frame.approved == repaid)[frame.later & is_counted].groupby(frame.sex).mean()
    assert why.after == pytest.approx(rates.female - rates.male, abs=0.03)
