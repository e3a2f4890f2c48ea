import json
import logging
import re
import tomllib
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from streamfair import Monitor
from streamfair.alerts import context as memories
from streamfair.config import load_config
from streamfair.engine import Service
from streamfair.errors import InputError
from streamfair.explain import Range
from streamfair.explain.causes import Model
from streamfair.explain.context import _step_starts, _steps
from streamfair.explain.evidence import Sides
from streamfair.metrics import Rule
from streamfair.offline.draft import draft_config
from streamfair.report import LivePage, report_page
from streamfair.results.history import read_history
from streamfair.results.record import make_report
from streamfair.state.codec import encode_state
from streamfair_connectors.prometheus import exposition
from tests.explain.streams import CAUSES, feed, made_stream, sampled_file
from tests.support.streams import START, config_file, lines, run


def watched(stream, **settings):
    return feed(Monitor(["sex"], context=list(stream[0]), **settings), stream)


def explained(stream, **settings):
    return watched(stream, **settings).breaches[0].explanation


@pytest.mark.parametrize("scenario", CAUSES)
def test_a_breach_names_its_cause(scenario):
    why = explained(made_stream(0, [scenario]))
    assert getattr(why, CAUSES[scenario]) > 0.85
    assert why.mix + why.treatment == pytest.approx(1)
    assert sum(why.columns.values()) == pytest.approx(why.mix, abs=1e-3)
    assert why.basis == ("standing" if scenario.startswith("always") else "change")
    leading = {
        "incomes fall": "income",
        "always poorer": "income",
        "marked down": None,
        "always marked down": None,
    }
    assert next((next(iter(own.where)) for own in why.segments), None) == leading.get(scenario, "channel")


def test_two_causes_get_the_shares_of_kitagawa_s_formula():
    context, approved, sex = made_stream(0, ["sent to brokers", "marked down"])
    why = explained((context, approved, sex), rules=[Rule("gap", "selection_rate", difference=0.1)])
    frame = pd.DataFrame(
        {"channel": context["channel"], "approved": approved, "later": np.arange(len(sex)) >= 20_000}
    )
    cells = frame[sex == "female"].groupby(["later", "channel"]).approved.agg(["mean", "size"])
    rates = cells["mean"].unstack()
    shares = cells["size"].unstack().apply(lambda row: row / row.sum(), axis=1)
    mix = (shares.diff().iloc[1] * rates.mean()).sum()
    change = (shares * rates).sum(axis=1).diff().iloc[1]
    assert why.mix == pytest.approx(mix / change, abs=0.07)
    assert why.after - why.before == pytest.approx(change, abs=0.03)


def test_the_model_is_least_squares_with_an_intercept_for_each_part():
    rng = np.random.default_rng(0)
    part = rng.integers(2, size=20_000)
    first = rng.binomial(2, 0.3 + 0.3 * part)
    second = 3 + (rng.random(len(part)) < 0.2 + 0.3 * first)
    x = np.eye(5)[first] + np.eye(5)[second]
    y = rng.random(len(part)) < 0.2 + 0.1 * first + 0.2 * (second == 4) + 0.1 * part
    sums = [(x[part == own].sum(0), y[part == own] @ x[part == own]) for own in (0, 1)]
    parts = [Sides(n, n, hits, n) for n, hits in sums]
    effects = Model.fit(np.triu(x.T @ x, 1), parts, [np.arange(3), np.arange(3, 5)]).effects
    exact = np.linalg.lstsq(np.hstack([x, np.eye(2)[part]]), y)[0]
    assert np.diff(effects)[[0, 1, 3]] == pytest.approx(np.diff(exact)[[0, 1, 3]], abs=1e-3)


def test_a_worse_step_is_explained_by_what_changed_since_the_one_before():
    monitor = watched(made_stream(0, ["marked down"], 50_000))
    feed(monitor, made_stream(1, ["always marked down", "always poorer"], 20_000))
    steps = [own.alert for own in monitor.drain_transitions() if own.alert.kind == "breach"]
    assert steps[0].explanation.treatment > 0.8
    assert (steps[1].step, steps[1].explanation.mix > 0.7) == (2, True)


@pytest.mark.parametrize("n", [9_000, 30_000])
def test_neither_batches_nor_restarts_change_an_explanation(tmp_path, n):
    stream = made_stream(0, ["incomes fall"], n, 5_000)
    whole = watched(stream)
    monitor = Monitor(["sex"], context=list(stream[0]))
    cuts = [0, 77, 150, 401, 5_300, 6_900, *range(8_000, n, 4_800), n]
    for start, end in pairwise(cuts):
        feed(monitor, stream, start, end).save(tmp_path / "monitor")
        monitor = Monitor.load(tmp_path / "monitor")
    assert whole.breaches[0].explanation.mix > 0.8
    assert monitor.snapshot().to_dict() == whole.snapshot().to_dict()


def test_context_that_is_added_to_a_firing_breach_explains_the_gap_as_it_stands():
    stream = made_stream(0, ["incomes fall"])
    plain = Monitor(["sex"])
    plain.update_many(decision=stream[1][:30_000], groups={"sex": stream[2][:30_000]})
    monitor = Monitor(["sex"], context=list(stream[0]))
    monitor.restore(plain.state())
    assert monitor.breaches[0].explanation is None
    why = feed(monitor, stream, 30_000).breaches[0].explanation
    assert (why.basis, why.before, why.mix > 0.8) == ("standing", None, True)


def test_untidy_context_does_not_hide_the_cause():
    context, approved, sex = made_stream(0, ["marked down on the web"])
    n = len(sex)
    context["reason"] = np.where(approved, None, "income")
    context["sex"] = sex
    context["id"] = np.char.add("a", np.arange(n).astype(str))
    context["late"] = np.where(np.arange(n) < 15_000, np.nan, context["size_0"] * 1e300)
    context["mixed"] = np.where(np.arange(n) % 3, context["credit"].astype(str), "none")
    context["empty"] = np.full(n, None)
    monitor = watched((context, approved, sex))
    why = monitor.breaches[0].explanation
    assert (why.treatment > 0.85, why.segments[0].where) == (True, {"channel": "web"})
    search = monitor.snapshot().results()["sex"].search
    assert search.skipped == {
        "reason": "restates the decision",
        "sex": "restates the group",
        "id": "too many values",
        "empty": "one value",
    }


def test_the_segments_of_merged_monitors_have_the_figures_of_their_rows():
    context, approved, sex = made_stream(0, [], 20_000)
    approved &= (sex == "male") | (context["income"] < 70_000)
    stream = context, approved, sex
    halves = [
        feed(Monitor(["sex"], context=list(context)), stream, *rows) for rows in ((0, 7_000), (7_000, None))
    ]
    first = halves[0].merge(halves[1]).snapshot().results()["sex"].segments[0]
    assert (first.where, first.selection_rate) == ({"income": Range(70_000, None)}, 0)
    assert first.against_n == ((sex == "male") & (context["income"] >= 70_000)).sum()


def test_a_number_s_step_is_that_of_a_binary_search():
    starts = _step_starts()[1:]
    rng = np.random.default_rng(0)
    numbers = np.concatenate(
        [starts, np.nextafter(starts, -np.inf), [-0.0, 1e308, -1e308], rng.standard_cauchy(9_999)]
    )
    assert (_steps(numbers) == np.searchsorted(starts, numbers, "right")).all()


def test_a_small_cell_is_not_named():
    context, approved, sex = made_stream(0, ["marked down"], 12_000, 6_000)
    context["channel"] = context["channel"].astype(object)
    women, men = (np.flatnonzero(sex == own)[-n:] for own, n in (("female", 29), ("male", 300)))
    context["channel"][[*women, *men]] = "secret"
    approved[women] = False
    approved[men] = True
    stream = context, approved, sex
    assert "secret" not in json.dumps(watched(stream).snapshot().to_dict())
    assert "secret" in json.dumps(watched(stream, min_group_size=29).snapshot().to_dict())


def test_weights_move_the_explanation_s_figures():
    context, approved, sex = made_stream(0, ["sent to brokers"])
    monitor = Monitor(["sex"], context=list(context))
    weight = np.where(context["channel"] == "broker", 2e-6, 1e-6)
    monitor.update_many(decision=approved, groups={"sex": sex}, context=context, weight=weight)
    why = monitor.breaches[0].explanation
    assert (why.mix > 0.85, why.segments[0].share) == (True, pytest.approx(1.3 / 1.65, abs=0.03))


def test_weights_that_go_with_the_decision_make_no_segment_of_the_context():
    columns, approved, sex, weights = sampled_file(0, 30_000, "few approvals", gap="ratio")
    context = {"branch": np.char.add("b", columns["branch"].astype(str)), "income": columns["income"]}
    monitor = Monitor(["sex"], context=list(context), rules=[Rule("even", ratio=0.95)])
    monitor.update_many(decision=approved, groups={"sex": sex}, context=context, weight=weights)
    assert not monitor.snapshot().results()["sex"].segments
    assert not monitor.breaches[0].explanation.segments


def test_the_state_stays_flat_and_old_epochs_are_forgotten(monkeypatch):
    monkeypatch.setattr(memories, "EPOCH", 256)
    stream = made_stream(0, [], 40_000)
    monitor = Monitor(["sex"], context=list(stream[0]))
    sizes = [sum(map(len, encode_state(feed(monitor, stream).state())[1])) for _ in range(6)]
    assert sizes[-1] < 1.25 * sizes[1]
    assert feed(monitor, made_stream(1, ["always poorer"], 20_000)).breaches[0].explanation.mix > 0.85


def test_too_many_columns_are_refused():
    with pytest.raises(InputError, match="up to 20"):
        Monitor(["sex"], context=[f"x{number}" for number in range(21)])


def documents(scenario, n, change):
    context, approved, sex = made_stream(0, [scenario], n, change)
    frame = pd.DataFrame(context)[["channel", "income"]].replace("web", "<b>web")
    return [
        own | {"id": i, "at": START + i, "applicant": {"sex": sex[i]}, "outcome": {"status": status}}
        for i, (own, status) in enumerate(
            zip(frame.to_dict("records"), np.where(approved, "approved", "denied"), strict=True)
        )
    ]


FIELDS = {"context": ["channel", "income"], "score": None, "label": None}


def test_the_service_tells_the_same_everywhere_after_a_restart(tmp_path, caplog):
    events = documents("marked down on the web", 9_000, 5_000)
    path = config_file(tmp_path, lines(tmp_path / "loans.jsonl", events[:6_500]), FIELDS)
    run(path)
    lines(tmp_path / "loans.jsonl", events[6_500:], "a")
    with caplog.at_level(logging.WARNING):
        service = run(path)
    result = service.to_dict()
    sentence = "The change comes from how like applicants are treated, most of all where channel is <b>web"
    assert result["breaches"][0]["explanation"]["summary"] == f"{sentence}."
    assert result["attributes"]["sex"]["segments"][0]["where"] == {"channel": "<b>web"}
    assert sentence in caplog.text
    assert re.search(f"alert_info.*{sentence}", exposition(service).decode())
    report = make_report(read_history(load_config(path)), "loans")
    assert report.to_dict()["breaches"][0]["explanation"] == result["breaches"][0]["explanation"]
    assert report.to_dict()["attributes"]["sex"]["segments"] == result["attributes"]["sex"]["segments"]
    for page in (LivePage(service).html(), report_page(report)):
        assert "Why sex female is in breach" in page
        assert "Leading segments" in page
        assert "<b>web" not in page


def test_an_explanation_that_comes_after_its_alarm_is_logged_once(tmp_path, caplog):
    events = documents("always marked down", 900, 0)
    for event in events:
        if event["applicant"]["sex"] == "female":
            event["outcome"] = {"status": "denied"}
    path = config_file(tmp_path, lines(tmp_path / "loans.jsonl", events[:300]), FIELDS)
    with Service.open(load_config(path)) as service, caplog.at_level(logging.WARNING):
        for more in (events[300:600], events[600:], []):
            while service.step():
                pass
            service.checkpoint()
            lines(tmp_path / "loans.jsonl", more, "a")
    told = re.findall(r"Breach (\w+)\. four_fifths.*?(The gap has not|$)", caplog.text, re.M)
    assert told == [("firing", ""), ("explained", "The gap has not")]


def test_a_draft_proposes_what_describes_the_applicant(tmp_path):
    context, approved, sex = made_stream(0, [], 500)
    frame = pd.DataFrame(context)[["income", "channel"]].assign(
        sex=sex, status=np.where(approved, "yes", "no")
    )
    frame["letter"] = np.where(approved, "offer", "regret")
    frame["rate"] = np.where(approved, context["size_0"], np.nan)
    frame["last_name"] = context["kind_0"]
    frame["text"] = np.char.add("a", context["size_1"].astype(str))
    frame.to_csv(tmp_path / "loans.csv", index_label="row")
    draft = tomllib.loads(draft_config("loans", {"type": "file", "path": str(tmp_path / "loans.csv")}))
    assert draft["fields"]["context"] == ["channel", "income"]


def shifted(shift, n=16_000):
    """The explanation of a stream whose women change midway. `shift` gives its one column and its chances."""
    rng = np.random.default_rng(0)
    is_female = rng.random(n) < 0.5
    column, chances = shift(rng, is_female & (np.arange(n) >= n // 2))
    context = {"shifting": column} | {f"noise {number}": rng.normal(size=n) for number in range(9)}
    return explained((context, rng.random(n) < chances, np.where(is_female, "female", "male")))


def areas(n_areas):
    def shift(rng, is_hit):
        area = rng.integers(n_areas, size=len(is_hit))
        area[is_hit] = area[is_hit] // 2 * 2
        return np.char.add("area ", area.astype(str)), np.where(area % 2, 0.8, 0.2)

    return shift


@pytest.mark.parametrize("n_areas", [50, 1_000])
def test_a_shift_among_areas_is_mix(n_areas):
    why = shifted(areas(n_areas))
    assert why.mix > 0.9
    assert not why.too_varied


@pytest.mark.parametrize("spread", [0, 1, 1_000])
def test_test_traffic_at_the_start_does_not_set_the_ranges_for_good(spread):
    def shift(rng, is_hit):
        income = rng.normal(size=len(is_hit)) - is_hit
        income[:300] = rng.normal(-9, spread, 300)
        return income, np.where(income > 0, 0.9, 0.1)

    assert shifted(shift).mix > 0.9


def test_a_segment_that_the_group_has_left_is_told_as_such():
    def shift(rng, is_hit):
        is_moved = is_hit & (rng.random(len(is_hit)) < 0.8)
        return np.where(is_moved, "app", "web"), np.where(is_moved, 0.2, 0.6)

    assert shifted(shift).summary.endswith("most of all as fewer come where shifting is web.")


def test_renewed_slots_depend_on_neither_batches_nor_restarts(tmp_path):
    stream = made_stream(0, ["incomes fall"], 16_000, 8_000)
    stream[0]["income"][:300] = 0
    monitor = Monitor(["sex"], context=list(stream[0]))
    for start, end in pairwise([0, 150, 1_999, 2_001, 2_130, 9_000, 16_000]):
        feed(monitor, stream, start, end).save(tmp_path / "monitor")
        monitor = Monitor.load(tmp_path / "monitor")
    assert monitor.breaches[0].explanation == explained(stream)
    assert monitor.breaches[0].explanation.columns["income"] > 0.7
