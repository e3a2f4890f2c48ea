"""Several outcomes at once, against pandas."""

import numpy as np
import pandas as pd
import pytest

from streamfair import InputError, OutcomeMonitor, audit

ORDER = ["applied", "screen", "interview", "offer"]
PASSES = dict.fromkeys(ORDER[1:], "yes")


def applicants(women=(0.6, 0.3, 0.5), men=(0.6, 0.6, 0.5), n=3_000):
    """Each stage's column says "no" from the first failure on."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"sex": rng.choice(["female", "male"], n)})
    passes = np.cumprod(
        rng.random((n, 3)) < np.where((frame.sex == "female").to_numpy()[:, None], women, men), axis=1
    )
    frame[ORDER[1:]] = np.where(passes, "yes", "no")
    return frame.assign(reached=np.array(ORDER)[passes.sum(1)])


def rates(frame):
    passed = (frame[ORDER[1:]] == "yes").groupby(frame.sex).sum()
    reached = passed.shift(axis=1).assign(screen=frame.sex.value_counts())
    return (passed / reached).to_dict()


def rates_of(funnel):
    return {stage: {name: own[stage].rate for name, own in funnel.groups.items()} for stage in funnel.stages}


def test_every_way_to_give_a_funnel_counts_those_who_reached_each_stage():
    frame = applicants()
    blanked = frame.assign(interview=frame.interview.where(frame.screen == "yes", "not reached"))
    results = [
        audit(frame, groups="sex", stages=PASSES),
        audit(blanked, groups="sex", stages=PASSES),
        audit(frame, groups="sex", furthest_stage={"reached": ORDER}),
    ]
    many, single = (OutcomeMonitor(["sex"], stages=ORDER[1:]) for _ in range(2))
    many.update_many(outcomes=frame[ORDER[1:]] == "yes", groups=frame[["sex"]], time=list(range(len(frame))))
    for row in frame.to_dict("records"):
        single.update(outcomes={name: row[name] == "yes" for name in PASSES}, groups=row)
    for funnel in (*(own.funnels["sex"] for own in results), many.funnel("sex"), single.funnel("sex")):
        assert rates_of(funnel) == rates(frame)
        assert [funnel.drops_out_at(name) for name in ("female", "male")] == ["interview", None]
    hired = (frame.offer == "yes").groupby(frame.sex).mean().to_dict()
    assert all(own.by_group.selection_rate.to_dict() == hired for own in results)


def test_a_stage_fails_the_audit_although_the_whole_funnel_is_even():
    result = audit(applicants((0.4, 0.8, 0.5), (0.8, 0.4, 0.5), 6_000), groups="sex", stages=PASSES)
    printed = result.to_dict()
    assert (printed["attributes"]["sex"]["status"], result.status) == ("ok", "breach")
    assert printed["outcomes"]["screen"]["attributes"]["sex"]["findings"][0]["group"] == "female"


def test_blanks_that_could_be_failures_are_no_ok():
    frame = applicants(women=(0.6, 0.6, 0.5))
    assert audit(frame, groups="sex", stages=PASSES).status == "ok"
    frame.loc[frame.interview == "no", ["interview", "offer"]] = ""
    result = audit(frame, groups="sex", stages=PASSES)
    assert result.status == "too_few" and result.obstacles[0].startswith("By sex at interview")
    printed = result.to_dict()["outcomes"]["interview"]["attributes"]["sex"]
    assert (printed["status"], printed["obstacles"][0]["reason"]) == ("too_few", "missing_outcomes")
    listed = audit(frame, groups="sex", stages=PASSES, unfavorable=["no", ""])
    assert listed.status == "ok" and rates_of(listed.funnels["sex"]) == rates(frame)


def test_an_outcome_with_only_blanks_and_unlisted_values_for_its_denials_is_no_ok():
    frame = applicants(women=(0.6, 0.6, 0.5))
    arguments = {"groups": "sex", "outcomes": {"screened": {"screen": "yes"}}}
    assert audit(frame, **arguments).status == "ok"
    assert audit(frame.replace("no", ""), **arguments).status == "too_few"
    frame.loc[(frame.screen == "no") & (frame.index % 2 == 0), "screen"] = "declined"
    with pytest.warns(UserWarning, match="declined"):
        assert audit(frame, unfavorable="no", **arguments).status == "too_few"


def test_a_misspelt_stage_is_refused():
    with pytest.raises(InputError, match="'screened' never occurs"):
        audit(applicants(), groups="sex", furthest_stage={"reached": ["applied", "screened", *ORDER[2:]]})


def test_skipped_withdrawn_and_contradictory_rows():
    rows = [
        ("", "yes", "yes"),  # skipped the screen
        ("no", "no", "yes"),
        ("yes", "withdrew", "no"),
        ("yes", "maybe", ""),
        ("withdrew", "no", "no"),
        ("", "", ""),
    ]
    frame = pd.DataFrame(rows, columns=ORDER[1:]).assign(sex="female")
    with pytest.warns(UserWarning):
        result = audit(frame, groups="sex", stages=PASSES, unfavorable="no", leave_out="withdrew")
    passages = result.funnels["sex"].groups["female"].values()
    assert [(own.passed, own.n) for own in passages] == [(2, 3), (1, 1), (1, 1)]
    assert result.tally.set_aside == {"out_of_order": 1, "unknown_outcome": 1}
    assert result.tally.reasons == {"ignored_value": 1, "missing_decision": 1}
    with pytest.raises(InputError, match="--unfavorable"):
        audit(frame, groups="sex", stages=PASSES)


@pytest.mark.parametrize("decision", [{}, {"decision": "status", "favorable": "approve"}])
def test_approve_refer_and_deny(decision):
    statuses = np.repeat(["approve", "refer", "deny"] * 2, [500, 100, 400, 500, 400, 100])
    frame = pd.DataFrame({"sex": np.repeat(["female", "male"], 1_000), "status": statuses})
    outcomes = {"approved": {"status": "approve"}, "not denied": {"status": ["approve", "refer"]}}
    result = audit(frame, groups="sex", outcomes=outcomes, unfavorable="deny", **decision)
    assert {name: own["sex"].status for name, own in result.outcomes.items()} == {
        "approved": "ok",
        "not denied": "breach",
    }
    assert result.outcomes["not denied"]["sex"].groups["female"].selection_rate == 0.6
    assert (result.status, result.tally.counted) == ("breach", 2_000)


def test_a_stream_whose_failures_come_as_none_is_no_ok():
    hiring = OutcomeMonitor(["sex"], stages=["screen", "interview"])
    for sex, interview in [("female", [True, False, None, None]), ("male", [True, False] * 2)]:
        outcomes = {"screen": [True] * 400 + [False] * 100, "interview": interview * 125}
        hiring.update_many(outcomes=outcomes, groups={"sex": [sex] * 500})
    assert hiring.status == "too_few" and hiring.obstacles[0].startswith("By sex at interview")
    hiring.update_many(outcomes={"interview": [True, False] * 100}, groups={"sex": ["female"] * 200})
    assert hiring.status == "ok"


@pytest.mark.parametrize("one_by_one", [False, True])
def test_an_outcome_monitor_sees_blanks_that_began_lately(one_by_one):
    monitor = OutcomeMonitor(["sex"], stages=["screen", "interview"], window=400)

    def status_after(n, blank_share):
        sex = ["female", "male"] * (n // 2)
        interview = [None if i % 2 == 0 and i // 4 % 5 < 5 * blank_share else i % 4 < 2 for i in range(n)]
        if one_by_one:
            for group, outcome in zip(sex, interview, strict=True):
                monitor.update(outcomes={"screen": True, "interview": outcome}, groups={"sex": group})
        else:
            monitor.update_many(outcomes={"screen": [True] * n, "interview": interview}, groups={"sex": sex})
        return monitor.status

    assert [status_after(2_000, 0), status_after(400, 0.4), status_after(500, 0)] == ["ok", "too_few", "ok"]
