"""The closing sentences of an evaluation say what its figures say."""

from msgspec.structs import replace

from streamfair.results.changes import Change, Limit, Replacement, Verdict
from streamfair.results.conclusion import conclude, describe

LIMIT = Limit(("selection_rate",), "ratio", 0.9)
MODEL = Replacement(
    model="sure",
    baseline="incumbent",
    rows=1_000,
    baseline_recut=False,
    uses_group_to_decide=False,
    selection_rate=Change(0.3, 0.3),
    groups={},
    impact_ratio=Change(0.8, 0.88, (0.02, 0.14)),
    accuracy=Change(0.8, 0.8, (-0.01, 0.01)),
    verdict=Verdict(LIMIT, 0.88, None),
    approvals=None,
    baseline_approvals=None,
)


def test_a_clear_gain_is_found_though_another_model_meets_the_limit_without_one():
    lucky = replace(
        MODEL, model="lucky", impact_ratio=Change(0.8, 0.91, (-0.02, 0.2)), verdict=Verdict(LIMIT, 0.91, True)
    )
    assert "alternative to the incumbent was found: sure." in conclude([lucky, MODEL], searches=True)


def test_a_miss_that_chance_could_explain_is_still_called_a_miss():
    assert describe(MODEL).endswith("0.880, so the limit of 0.9 is missed, though chance could explain that.")


def test_an_error_rate_that_cannot_be_measured_is_put_down_to_the_labels():
    verdict = Verdict(replace(LIMIT, rates=("true_positive_rate",)), None, None)
    assert "labels in two groups, for denials as well" in describe(replace(MODEL, verdict=verdict))


def test_rates_that_are_one_point_apart_count_as_equal():
    assert replace(MODEL, selection_rate=Change(0.57, 0.58)).has_equal_rates
    assert replace(MODEL, selection_rate=Change(0.3, 0.31)).has_equal_rates
    assert not replace(MODEL, selection_rate=Change(0.3, 0.3101)).has_equal_rates


def test_a_model_that_has_lost_most_of_its_skill_is_compared_with_a_lottery():
    model = replace(MODEL, random_accuracy=0.5)
    assert "random" not in describe(replace(model, accuracy=Change(0.8, 0.7, (-0.12, -0.08))))
    assert "at random, which would give 50.0%" in describe(
        replace(model, accuracy=Change(0.8, 0.6, (-0.3, -0.1)))
    )
