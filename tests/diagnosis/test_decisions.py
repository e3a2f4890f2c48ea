"""A diagnosis of the user's own decisions, and of gaps that are no error gaps."""

import json

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import MetricFrame, selection_rate
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import zero_one_loss
from typer.testing import CliRunner

from streamfair.cli import app
from streamfair.diagnosis import diagnose
from streamfair.errors import InputError


@pytest.fixture(scope="module")
def loans():
    """Everyone repays alike, but no woman is approved at one branch of twenty."""
    rng = np.random.default_rng(0)
    n = 8_000
    frame = pd.DataFrame(
        {"income": rng.normal(size=n), "branch": rng.choice(list("abcdefghijklmnopqrst"), n)}
    )
    frame["sex"] = rng.choice(["f", "m"], n)
    frame["repaid"] = frame.income + rng.normal(0, 0.7, n) > 0
    frame["approved"] = (frame.income > 0) & ~((frame.sex == "f") & (frame.branch == "k"))
    return frame


def test_decisions_are_diagnosed_beside_the_classifier(loans):
    X = loans[["income", "branch"]]
    figures = diagnose(X, loans.repaid, group=loans.sex, decision=loans.approved).to_dict()
    metrics = {"rate": selection_rate, "error": zero_one_loss}
    oracle = MetricFrame(
        metrics=metrics, y_true=loans.repaid, y_pred=loans.approved, sensitive_features=loans.sex
    )
    for name, expected in oracle.by_group.iterrows():
        assert figures["selection"]["decisions"]["groups"][name]["rate"] == pytest.approx(expected.rate)
        assert figures["decision_errors"]["groups"][name]["error"] == pytest.approx(expected.error)
    assert figures["cause"] is None
    assert figures["selection"]["decisions"]["segments"][0]["where"] == {"branch": "k"}
    assert figures["advice"][0]["action"] == "review_segment"


def test_a_segment_in_the_labels_is_no_reason_to_keep_monitoring(loans):
    diagnosis = diagnose(loans[["income", "branch"]], loans.approved, group=loans.sex)
    assert "Where branch is k, the labels are favorable for 0.0%" in str(diagnosis)
    assert "Keep monitoring" not in str(diagnosis)


@pytest.mark.parametrize(("n", "action"), [(4_000, "review_selection"), (90, "collect_rows")])
def test_it_never_closes_with_no_gap_while_selection_rates_differ(n, action):
    rng = np.random.default_rng(1)
    group = np.arange(n) % 2
    x = (np.arange(n) // 2 % 15 < np.where(group, 9, 6)) + rng.normal(0, 0.01, n)
    figures = diagnose(x[:, None], x > 0.5, group=group, classifier=LogisticRegression()).to_dict()
    assert figures["gap"]["value"] == 0
    assert [step["action"] for step in figures["advice"]] == [action]
    assert "a ratio of 0.67" in figures["findings"][0]


def test_labels_for_approvals_alone_give_no_errors_of_the_decisions(loans):
    labels = loans.repaid.astype(object).where(loans.approved, None)
    figures = diagnose(loans[["income"]], labels, group=loans.sex, decision=loans.approved).to_dict()
    assert (figures["rows"], figures["decision_errors"]) == (len(loans), None)
    assert any("cannot be measured" in sentence for sentence in figures["findings"])


def test_it_needs_labels_or_decisions(loans):
    with pytest.raises(InputError, match="nothing to diagnose"):
        diagnose(loans[["income"]], group=loans.sex)


def test_the_command_needs_no_labels(loans, tmp_path):
    loans.drop(columns="repaid").to_csv(tmp_path / "loans.csv", index=False)
    command = ["diagnose", str(tmp_path / "loans.csv"), "--group", "sex", "--decision", "approved"]
    command += ["--favorable", "True"]
    figures = json.loads(
        CliRunner().invoke(app, [*command, "--json", "--out", str(tmp_path / "d.html")]).stdout
    )
    assert (figures["classifier"], figures["features"]) == (None, ["income", "branch"])
    assert "Review your decisions where branch is k" in (tmp_path / "d.html").read_text()
    assert "branch is k" in CliRunner().invoke(app, command).stdout


def test_a_subpopulation_of_two_conditions_is_found_and_none_in_an_even_gap():
    rng = np.random.default_rng(0)
    X = {"age": rng.integers(20, 60, 20_000), "city": rng.choice(list("abcd"), 20_000)}
    worse = rng.random(20_000) < 0.4
    y = rng.random(20_000) < 0.5

    def subpopulations(error):
        decision = y ^ (rng.random(20_000) < error)
        return diagnose(X, y, group=worse, decision=decision).to_dict()["decision_errors"]["slices"]

    (planted,) = subpopulations(0.1 + 0.4 * (worse & (X["city"] == "c") & (X["age"] > 39)))
    assert planted["description"] == "city = c and age > 39"
    assert planted["share_of_gap"] == pytest.approx(1, abs=0.15)
    assert subpopulations(0.1 + 0.1 * worse) == []


@pytest.mark.parametrize(("n_rows", "n_decided", "n_approved"), [(25, 25, 0), (100, 25, 0), (30, 30, 11)])
def test_a_small_group_that_fares_worse_is_never_called_no_gap(n_rows, n_decided, n_approved):
    group = ["a"] * 3_000 + ["b"] * 3_000 + ["small"] * n_rows
    decision = [True, False] * 3_000 + [True] * n_approved + [False] * (n_decided - n_approved)
    decision += [None] * (n_rows - n_decided)
    labels = [None] * 6_000 + [True] * n_rows
    figures = diagnose({"constant": np.zeros(len(group))}, labels, group=group, decision=decision).to_dict()
    assert [step["action"] for step in figures["advice"]] == ["collect_rows"]
