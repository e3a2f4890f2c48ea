import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from river import linear_model
from sklearn.linear_model import LogisticRegression

from benchmarks import diagnosis as cases
from benchmarks.harness import load
from streamfair import learners
from streamfair.diagnosis import diagnose
from streamfair.errors import InputError


@pytest.mark.parametrize("make", cases.CASES)
def test_a_known_cause_is_named(make):
    figures = diagnose(**make(0)).to_dict()
    assert cases.CASES[make](figures)
    action = {"too_few_rows": "collect_rows", "model": "change_model", "noise": "add_features", None: "none"}
    assert figures["advice"][0]["action"] == action[figures["cause"]]
    assert figures["findings"][0].startswith("No error gap") == (make is cases.no_gap)
    assert not (figures["slices"] and make in (cases.noisier_labels, cases.no_gap))
    if figures["cause"]:
        assert sum(figures["causes"].values()) == pytest.approx(figures["gap"]["value"])


def test_a_product_among_idle_features_is_blamed_on_the_model():
    rng, X, b = cases.population(0, n=3_000, width=12)
    y = np.where(b, X[:, 3] * X[:, 7], X[:, 0]) > 0
    classifier = LogisticRegression()
    assert diagnose(**cases.case(rng, X, b, y, classifier=classifier)).cause == "model"
    assert not hasattr(classifier, "coef_")


def small(n=600):
    rng = np.random.default_rng(0)
    group, x = rng.choice(["<script>alert(1)</script>", "=1+1"], n), rng.normal(size=n)
    return {"x": x, "z": rng.normal(size=n)}, (x > 0) ^ ((group == "=1+1") & (rng.random(n) < 0.3)), group


def test_no_row_is_predicted_by_a_model_that_saw_it():
    class Memory:
        def fit(self, X, y):
            self.seen = dict(zip(X["x"], y, strict=True))

        def predict(self, X):
            return [self.seen.get(x, False) for x in X["x"]]

    X, y, group = small()
    for name, own in diagnose(X, y, group=group, classifier=Memory()).to_dict()["groups"].items():
        assert own["learning_curve"]["errors"] == [y[group == name].mean()] * 5
        assert (own["variance"], own["false_positive_rate"], own["false_negative_rate"]) == (0, 0, 1)


def test_every_kind_of_table_gives_one_result():
    X, y, group = small()
    X["kind"] = np.where(X["z"] > 1, None, np.where(X["z"] > 0, "a", "b"))
    tables = [pd.DataFrame(X, index=np.arange(600)[::-1]), pa.table(X), {k: v.tolist() for k, v in X.items()}]
    expected = diagnose(X, y, group=group).to_dict()
    assert all(diagnose(table, y.tolist(), group=pa.array(group)).to_dict() == expected for table in tables)
    assert json.loads(json.dumps(expected, allow_nan=False)) == expected
    assert expected["gap"]["worse"] == "=1+1"


@pytest.mark.parametrize(
    "classifier", [linear_model.LogisticRegression(), learners.FairBoosting(None), LogisticRegression()]
)
def test_any_classifier_is_taken(classifier):
    X, y, group = small(1_000)
    shares = []
    result = diagnose(pd.DataFrame(X), y, group=group, classifier=classifier, progress=shares.append)
    assert result.cause == "noise" and result.to_dict()["classifier"] == type(classifier).__name__
    assert shares == sorted(shares) and shares[-1] == 1


def test_every_row_is_accounted_for_whatever_the_columns():
    X, y, group = small()
    odd = [1e300, -np.inf, np.nan, "text", True, None]
    X |= {"odd": odd * 100, "empty": [None] * 600, "same": [7] * 600, "id": np.arange(600).astype(str)}
    X |= {"huge": X["z"] * 1e300, "day": pd.date_range("2020", periods=600).to_numpy()}
    y, group = [None] * 10 + y[10:].tolist(), [*group[:585], *["tiny"] * 10, *[None] * 5]
    figures = diagnose(X, y, group=group).to_dict()
    assert (figures["rows"], figures["unlabeled"], figures["unknown"]) == (585, 10, 5)
    assert figures["left_out"] == {"tiny": 10}
    sampled = diagnose(X, y, group=group, max_rows=200)
    assert sampled.to_dict()["sampled_from"] == 585 and "200 of 585" in str(sampled)


def test_a_group_with_one_label_has_undefined_rates():
    X, y, group = small()
    own = diagnose(X, y & (group != "=1+1"), group=group).to_dict()["groups"]["=1+1"]
    assert own["false_negative_rate"] is None and own["noise_bounds"]["mahalanobis"] == [None, None]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"group": ["a"] * 600}, "two groups"),
        ({"y": [True] * 600}, "Every label is the same"),
        ({"y": ["yes", "no"] * 300}, "must be True"),
        ({"y": [True, False]}, "one value for each row"),
        ({"X": {}}, "no features"),
        ({"classifier": "tree"}, "not a classifier"),
        ({"max_rows": -5}, "max_rows"),
        ({"X": {"x": range(1_200)}, "y": [0, 1] * 600, "group": range(1_200)}, "over 1,000 groups"),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises(InputError, match=message):
        diagnose(**dict(zip(("X", "y", "group"), small(), strict=True)) | change)


def test_adult(data):
    X, y, group = load(data, "adult")
    figures = diagnose(X, y, group=group, max_rows=15_000).to_dict()
    assert (figures["gap"]["worse"], figures["cause"]) == ("Male", "noise")
    assert figures["proxies"][0]["condition"] == "relationship = Husband"


@pytest.mark.parametrize(("declared", "names"), [([], ["EU", "US"]), (["NA"], ["EU", "NA", "US"])])
def test_a_non_answer_is_no_group_unless_it_is_declared(declared, names):
    x = np.random.default_rng(0).normal(size=(400, 1))
    group = np.array(["EU", "US", "NA", "unknown"] * 100)[:, None]
    figures = diagnose(x, x > 0, group=group, declared=declared, classifier=LogisticRegression()).to_dict()
    assert (list(figures["groups"]), figures["unknown"]) == (names, 400 - 100 * len(names))
