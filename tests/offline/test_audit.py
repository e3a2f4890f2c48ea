"""`streamfair.audit` on frames."""

import json
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from fairlearn.metrics import MetricFrame, selection_rate, true_positive_rate

import streamfair
from tests.support.streams import loans
from tests.support.streams import streamfair as command

EVENTS = list(loans(900, step=5_000))
FRAME = pd.json_normalize(EVENTS).rename(columns={"applicant.sex": "sex", "outcome.status": "status"})
ROLES = {"groups": ["sex"], "decision": "status", "favorable": ["approved"]}
LABEL = {"label": "repaid", "label_favorable": [True]}
FORMS = {
    "pandas": lambda: FRAME,
    "pandas categories": lambda: FRAME.astype({"sex": "category", "status": object}).sample(
        frac=1, random_state=0
    ),
    "polars": lambda: pl.from_pandas(FRAME),
    "polars categories": lambda: pl.from_pandas(FRAME).cast({"sex": pl.Categorical}),
    "lazy polars": lambda: pl.from_pandas(FRAME).lazy(),
    "table": lambda: pa.table(FRAME),
    "batch": lambda: pa.record_batch(FRAME),
    "lists": lambda: FRAME.to_dict("list"),
    "arrays": lambda: {name: column.to_numpy()[:, None] for name, column in FRAME.items()},
}


@pytest.mark.parametrize("form", FORMS)
def test_any_frame_gives_fairlearns_table(form):
    rates = {"selection_rate": selection_rate, "true_positive_rate": true_positive_rate}
    expected = MetricFrame(
        metrics=rates, y_true=FRAME.repaid, y_pred=FRAME.status == "approved", sensitive_features=FRAME.sex
    )
    result = streamfair.audit(FORMS[form](), **ROLES, **LABEL)
    pd.testing.assert_frame_equal(result.by_group[list(rates)], expected.by_group)


def test_a_frame_and_a_path_give_what_the_command_prints(tmp_path):
    FRAME.to_csv(path := tmp_path / "loans.csv", index=False)
    options = "--group sex --decision status --favorable approved --time at --from 2023-12-01 --json"
    printed = json.loads(command("audit", path, *options.split()).stdout)
    assert printed["events"]["counted"] == (FRAME["at"] >= pd.Timestamp("2023-12-01").timestamp()).sum()
    for data, start in ((path, "2023-12-01"), (FRAME, date(2023, 12, 1))):
        assert streamfair.audit(data, **ROLES, time="at", start=start).to_dict() == printed


def test_columns_of_mixed_types_intervals_and_nested_fields_are_read():
    frame = pd.DataFrame({"age": pd.cut([20, 50] * 40, [0, 30, 90]), 0: [1, "1", True, 0] * 20})
    result = streamfair.audit(frame, groups="age", decision="0", favorable=np.int64(1))
    assert result.by_group["selection_rate"].to_dict() == {"(0, 30]": 1, "(30, 90]": 0.5}
    nested = streamfair.audit(
        pa.Table.from_pylist(EVENTS), groups="applicant.sex", decision="outcome.status", favorable="approved"
    )
    assert nested.by_group["n"].to_dict() == FRAME.sex.value_counts().to_dict()


def test_a_reference_of_zero_is_a_reference():
    frame = FRAME.assign(sex=(FRAME.sex == "male").astype(int))
    for wanted in (0, 1):
        assert streamfair.audit(frame, **ROLES, reference={"sex": wanted}).attributes["sex"].reference == str(
            wanted
        )


def test_notes_come_as_warnings():
    frame = FRAME.assign(status=FRAME.status.where(FRAME.index > 2, "withdrawn"))
    with pytest.warns(UserWarning) as caught:
        streamfair.audit(frame, **ROLES, unfavorable="denied")
    assert any("'withdrawn' (3)" in str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    ("data", "more", "message"),
    [
        (FRAME.rename(columns={"sex": "sexx"}), {}, "Did you mean 'sexx'"),
        (FRAME[:0], {}, "no events"),
        ({"sex": FRAME.sex, "status": FRAME.status[::-1]}, {}, "different orders"),
        ({"sex": ["f"], "status": ["approved"] * 2}, {}, "one value for each row"),
        (FRAME.to_numpy(), {}, "Give a path"),
        ("absent.csv", {}, "no file absent.csv"),
        (FRAME, {"delimiter": ";"}, "Leave it out for a frame"),
        (FRAME, {"bins": {"age": [30]}}, "'age', which is no --group"),
        (FRAME, {"time": "at", "start": "2024-02-01", "end": "2024-01-01"}, "after it ends"),
    ],
    ids=range(9),
)
def test_a_mistake_is_named(data, more, message):
    with pytest.raises(streamfair.InputError, match=message):
        streamfair.audit(data, **ROLES, **more)


def test_an_unknown_keyword_is_never_dropped():
    with pytest.raises(TypeError, match="favourable"):
        streamfair.audit(FRAME, **ROLES, favourable="approved")
