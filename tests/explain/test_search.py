from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from streamfair.errors import InputError
from streamfair.explain import Range, SegmentSearch
from streamfair.explain.bins import Bins
from streamfair.explain.columns import Column
from streamfair.explain.evidence import EvenGap, Sides
from streamfair.explain.shortfalls import Shortfalls
from tests.explain.streams import DESIGNS, EVEN_GAPS, PLANTED, made_file, sampled_file


def small(seed=0, n=6_000):
    """A frame in which brokers approve a fifth of women, and everyone else has an even chance."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "sex": rng.choice(["female", "male"], n),
            "channel": rng.choice(["Web", "Office", "Broker"], n, p=[0.5, 0.4, 0.1]),
            "age": rng.integers(18, 80, n),
        }
    )
    frame["approved"] = rng.random(n) < np.where(
        (frame.sex == "female") & (frame.channel == "Broker"), 0.15, 0.6
    )
    return frame


def search(frame, columns=None, **given):
    columns = columns or [name for name in frame if name not in ("sex", "approved")]
    return SegmentSearch({name: frame[name] for name in columns}, frame.approved, **given).run(frame.sex)


@pytest.mark.parametrize("planted", PLANTED)
def test_a_planted_segment_comes_first(planted):
    columns, approved, sex = made_file(1, 30_000, planted=planted)
    first = SegmentSearch(columns, approved).run(sex).segments[0]
    assert (first.group, first.where.keys()) == ("female", PLANTED[planted](columns).keys())


@pytest.mark.parametrize("gap", EVEN_GAPS)
def test_a_gap_that_is_the_same_everywhere_gives_no_segment(gap):
    columns, approved, sex = made_file(2, 60_000, gap=gap)
    drivers = {name: columns[name] for name in ("income", "credit", "debt", "product")}
    assert not SegmentSearch(drivers, approved).run(sex).segments


def test_a_faint_segment_is_found_where_its_whole_rate_falls_short():
    columns, approved, sex = made_file(4, 20_000, planted="three columns")
    assert SegmentSearch(columns, approved).run(sex).segments[0].where.keys() == {"region", "product", "debt"}


def test_the_discount_is_what_a_count_of_all_segments_gives():
    rng = np.random.default_rng(0)
    codes = rng.integers(6, size=(3, 3_000))
    residuals = rng.standard_normal(3_000) - 1.5 * ((codes[0] == 0) & (codes[1] < 2))
    columns = [Column(Bins(str(place), names=list("abcdef")), own) for place, own in enumerate(codes)]
    shortfalls = Shortfalls(columns, residuals, None)
    is_short = [
        shortfalls.falls_short(np.flatnonzero((first == a) & (second == b)))
        for first, second in combinations(codes, 2)
        for a, b in product(range(6), repeat=2)
    ]
    assert shortfalls.discount(2) == pytest.approx(-np.log(np.mean(is_short)), abs=0.25)


def test_a_pocket_in_which_both_sides_fare_badly_is_no_segment():
    columns, approved, sex = made_file(0, 20_000, gap="ratio", pockets=6)
    names = ["kind_0", "kind_1", "kind_2", "size_0", "product", "income"]
    assert not SegmentSearch({name: columns[name] for name in names}, approved).run(sex).segments


def test_a_segment_is_not_cut_down_to_its_borderline_applicants():
    frame = small(n=20_000)
    is_hit = (frame.sex == "female") & (frame.channel == "Office")
    frame["approved"] = (frame.age - 48) / 8 + np.random.default_rng(1).logistic(size=len(frame)) > 2 * is_hit
    assert [own.where for own in search(frame).segments] == [{"channel": "Office"}]


@pytest.mark.parametrize("seed", range(3))
def test_an_even_mark_down_gives_no_segment_of_borderline_applicants(seed):
    frame = small(seed, 30_000)
    rng = np.random.default_rng(seed + 9)
    frame["debt"] = rng.standard_normal(len(frame))
    merit = (frame.age - 48) / 8 - 2 * frame.debt - (frame.sex == "female")
    frame["approved"] = merit + rng.logistic(size=len(frame)) > 0
    assert not search(frame).segments


def test_the_figures_are_those_of_the_rows_that_the_conditions_name():
    frame = small()
    frame.loc[(frame.sex == "female") & (frame.age >= 65), "approved"] = False
    old, brokers = search(frame).segments
    assert brokers.where == {"channel": "Broker"}
    assert old.where == {"age": Range(65, None)}
    for segment, inside in ((brokers, frame.channel == "Broker"), (old, frame.age >= 65)):
        rates = frame.groupby([inside, "sex"]).approved.agg(["mean", "size"])
        own, other = rates.loc[True, segment.group], rates.loc[True, segment.against]
        assert (segment.n, segment.against_n) == (own["size"], other["size"])
        assert segment.impact_ratio == pytest.approx(own["mean"] / other["mean"])
        elsewhere = rates["mean"][False, segment.group] / rates["mean"][False, segment.against]
        assert segment.impact_ratio_elsewhere == pytest.approx(elsewhere)
        assert segment.shortfall == round(own["size"] * (other["mean"] - own["mean"]))


@pytest.mark.parametrize(
    ("n", "other_n", "rate"), [(30, 30, 0.5), (30, 600, 0.5), (400, 400, 0.03), (60, 300, 0.95)]
)
def test_the_evidence_is_no_stronger_than_the_exact_chance(n, other_n, rate):
    hits = np.array(np.meshgrid(np.arange(n + 1), np.arange(other_n + 1))).reshape(2, -1)
    sizes = np.broadcast_to([[n], [other_n]], hits.shape).astype(float)
    evidence = EvenGap(1, 0, 1).evidence(Sides(sizes, sizes, hits, sizes))
    chances = binom.pmf(hits, sizes, rate).prod(0)
    for level in (6, 10, 15):
        assert chances[evidence >= level].sum() <= np.exp(-level)


def test_columns_that_would_mislead_are_passed_over_and_named():
    frame = small().sort_values(["sex", "approved"], ignore_index=True)
    rng = np.random.default_rng(0)
    frame["row"] = frame.index
    frame["notes"] = [f"Called on line {number}" for number in rng.permutation(len(frame))]
    frame["letter"] = np.where(frame.approved, "offer", "regret")
    frame["reason"] = np.where(~frame.approved & (rng.random(len(frame)) < 0.4), "income", None)
    frame["title"] = frame.sex.map({"female": "Ms", "male": "Mr"})
    frame["country"] = "NL"
    frame["empty"] = None
    frame["tags"] = [["a"]] * len(frame)
    found = search(frame)
    assert [own.where for own in found.segments] == [{"channel": "Broker"}]
    assert found.searched == ["channel", "age"]
    assert found.skipped == {
        **dict.fromkeys(["row", "notes"], "an id or free text"),
        **dict.fromkeys(["letter", "reason"], "restates the decision"),
        **dict.fromkeys(["country", "empty", "tags"], "one value"),
        "title": "restates the group",
    }


@pytest.mark.parametrize(
    ("inside", "outside", "condition"),
    [
        ([None, "", "N/A"], ["a", "b"], None),
        ([" web", "web", "web", "WEB"], ["a", "b"], "web"),
        (["02134"], ["10001", "02135"], "02134"),
        (["Exempt"], [str(number / 7) for number in range(99)], "Exempt"),
        ([np.nan, np.inf], np.arange(99) / 7, None),
        ([0.0], np.arange(1, 999) / 7, Range(None, 1 / 7)),
        ([True], [False], "true"),
        (["$1,200.50"], ["$7", "12.5%"], "1200.5"),
        ([3], [1, 2, 4], "3"),
        (
            pd.to_datetime(["2024-03-01 09:00"]),
            pd.date_range("2024-01-01", periods=9),
            Range("2024-03-01", None),
        ),
    ],
)
def test_each_kind_of_value_is_named_as_it_stands(inside, outside, condition):
    frame = small()
    rng = np.random.default_rng(1)
    pool = pd.Series([*inside, *outside])
    picks = rng.integers(len(inside), size=len(frame)), rng.integers(len(inside), len(pool), size=len(frame))
    frame["x"] = pool[np.where(frame.channel == "Broker", *picks)].to_numpy()
    assert search(frame, ["x"]).segments[0].where == {"x": condition}


def test_counted_rows_give_what_their_people_would():
    frame = small()
    table = frame.groupby(["sex", "channel", "approved"], as_index=False).size()
    assert search(table, ["channel"], counts=table["size"]).segments == search(frame, ["channel"]).segments


def test_weights_move_the_rates_and_not_the_sizes_whatever_their_scale():
    frame = small()
    weights = np.where(frame.approved, 2, 1)
    [plain], [light], [heavy] = (
        search(frame, weights=own).segments for own in (None, weights / 1e9, weights * 1e9)
    )
    assert light.n == plain.n
    assert light.selection_rate == pytest.approx(2 * plain.selection_rate / (1 + plain.selection_rate))
    assert light.p_value == pytest.approx(heavy.p_value, rel=1e-6, abs=0)


@pytest.mark.parametrize("design", DESIGNS)
def test_weights_that_go_with_the_decision_make_no_segment(design):
    columns, approved, sex, weights = sampled_file(2, 12_000, design)
    assert not SegmentSearch(columns, approved, weights=weights).run(sex).segments


@pytest.mark.parametrize(("weight", "other_weight"), [(10, 10), (10, 1), (0.1, 0.1), (1, 0.1)])
def test_the_evidence_under_such_weights_is_no_stronger_than_the_exact_chance(weight, other_weight):
    heavy = np.array([[weight], [other_weight]])
    hits = np.array(np.meshgrid(np.arange(121), np.arange(121))).reshape(2, -1)
    sides = Sides(
        np.full(hits.shape, 120), 120 + (heavy - 1) * hits, heavy * hits, 120 + (heavy**2 - 1) * hits
    )
    evidence = EvenGap(1, 0, 1, np.array([[1, 1], heavy.ravel()])).evidence(sides)
    chances = binom.pmf(hits, 120, 1 / (1 + heavy)).prod(0)  # Half of each side's people are selected.
    assert 0 < chances[evidence >= 6].sum() <= np.exp(-6)
    assert chances[evidence >= 10].sum() <= np.exp(-10)


def test_a_segment_is_found_under_such_weights():
    frame = small(n=30_000)
    frame = frame[~frame.approved | (frame.index % 10 == 0)]
    [segment] = search(frame, weights=np.where(frame.approved, 10, 1)).segments
    low, high = segment.intervals["impact_ratio"]
    assert (segment.where, low < 0.25 < high) == ({"channel": "Broker"}, True)


def test_a_few_heavy_or_frequent_people_make_no_segment():
    columns, approved, sex = made_file(3, 400)
    people = pd.DataFrame(columns | {"sex": sex, "approved": approved})
    visits = people.loc[people.index.repeat(40)].reset_index(names="customer")
    names = ["channel", "region", "product"]
    assert search(visits, names).segments  # so it would be, were each row another person
    assert not search(visits, names, person=visits.customer).segments
    guessed = search(visits, [*names, "customer"])
    assert (guessed.segments, guessed.person) == ([], "customer")
    assert not search(people, names, weights=np.random.default_rng(0).lognormal(0, 2, 400) * 100).segments


def test_first_names_are_not_taken_for_persons():
    frame = small()
    frame["name"] = frame.sex + np.random.default_rng(1).integers(20, size=len(frame)).astype(str)
    assert search(frame).segments[0].p_value < 1e-9


def test_no_side_of_a_segment_is_under_the_minimum_size():
    frame = small()
    n = ((frame.channel == "Broker") & (frame.sex == "female")).sum()
    found = SegmentSearch({"channel": frame.channel}, frame.approved)
    assert not found.run(frame.sex, min_size=n + 1).segments


def test_the_mix_of_the_other_groups_is_no_segment():
    rng = np.random.default_rng(0)
    north = rng.random(30_000) < 0.5
    group = np.where(rng.random(30_000) < 0.2, "a", np.where(north ^ (rng.random(30_000) < 0.2), "b", "c"))
    approved = rng.random(30_000) < np.where(group == "b", 0.7, 0.4)
    assert not SegmentSearch({"north": north}, approved).run(group).segments


def test_a_named_reference_is_the_other_side_and_non_answers_are_no_group():
    frame = small()
    frame.loc[:999, ["sex", "approved"]] = "unknown", False
    found = SegmentSearch({"channel": frame.channel}, frame.approved)
    assert [(own.group, own.against) for own in found.run(frame.sex, reference="MALE").segments] == [
        ("female", "male")
    ]
    assert not found.run(frame.sex, reference="female").segments


def test_nothing_to_search_finds_nothing_and_ragged_columns_are_refused():
    assert not SegmentSearch({"x": []}, []).run([]).segments
    assert not SegmentSearch({"x": [1, 2] * 50}, [True] * 100).run(["a"] * 50 + ["b"] * 50).segments
    assert not SegmentSearch({"x": [1, 2] * 50}, [True, True, False, False] * 25).run([None] * 100).segments
    with pytest.raises(InputError, match="one value for each row"):
        SegmentSearch({"x": [1]}, [True, False])


def test_a_segment_is_not_narrowed_to_those_who_had_a_chance():
    for seed in range(6):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame({"sex": rng.choice(["female", "male"], 8_000), "merit": rng.normal(size=8_000)})
        frame["branch"] = rng.choice(list("abcdefghijklmnopqrst"), 8_000)
        is_marked = (frame.sex == "female") & (frame.branch == "k") & (rng.random(8_000) < 0.8)
        frame["approved"] = (2 * frame.merit + rng.logistic(size=8_000) > 0) & ~is_marked
        assert search(frame).segments[0].where == {"branch": "k"}
