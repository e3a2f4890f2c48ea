import pytest

from streamfair import audit
from streamfair._columns.groups import FIRST_GROUP, OVERFLOW, UNKNOWN, GroupIndex
from streamfair._columns.non_answers import is_non_answer
from streamfair._columns.values import literal_text
from streamfair.config import load_config
from streamfair.report import LivePage
from streamfair.results.history import read_history
from streamfair.state.store import open_store
from streamfair_connectors.prometheus import exposition
from tests.support.streams import START, cells, config_file, lines, run

NON_ANSWERS = """
    NA | N/A | n.a. | #N/A | NaN | NULL | (null) | None | <NA> | \\N | ? | - | -- | . | Unknown | UNK
    | Missing | Sex Not Available | Ethnicity Not Available | Not applicable | Not stated
    | Religion not stated | NOT_SPECIFIED | Unspecified | Undisclosed | No answer | other/unknown
    | Information not provided by applicant in mail, Internet, or telephone application
    | Prefer not to say | I prefer not to answer | Rather not say | Decline to self-identify | Declined
    | Patient Refused | Refused to answer | I don't wish to answer | Don’t know | Unknown/Not Reported
    | I decline to self-identify | I'd rather not say | Client doesn't know | Missing/Unknown | NA/Unknown
    | Missing or unknown | N/A - not provided | Race and ethnicity unknown | Not identified | Non-disclosed
    | Not on file | #VALUE! | #REF! | DK/Ref
"""  # noqa: RUF001
ANSWERS = """
    Female | Non-binary | Other | X | U | No | 0 | Joint | Not Hispanic or Latino | Not a veteran
    | No religion | No disability | Native American | Asian, not specified | Missing limb | Refugee
    | I | D | OR | Other race | None of these | I identify as another gender | Other, not Hispanic
    | Two or more races | I am not a protected veteran | No, I don't have a disability | 女 | + | under 25
"""


@pytest.mark.parametrize(("texts", "expected"), [(NON_ANSWERS, True), (ANSWERS, False)], ids=["non", "real"])
def test_non_answers_are_told_from_answers(texts, expected):
    assert [text for text in texts.split("|") if is_non_answer(text.strip()) != expected] == []


def test_declaring_a_non_answer_makes_it_a_group_also_in_an_intersection():
    assert GroupIndex(["Nat"]).find("NAT") == FIRST_GROUP
    crossed = GroupIndex(declared_parts=["NA"])
    rows = [crossed[parts] for parts in [("NA", "f"), ("null", "f"), (None, "f"), ("EU", "f")]]
    assert [crossed.group_names()[row] for row in rows] == ["NA & f", None, None, "EU & f"]


def test_groups_and_non_answers_each_have_a_limit_of_their_own():
    index = GroupIndex(limit=2)
    rows = [index[f"unknown {number}"] for number in range(500)]
    assert (len(set(rows)), rows[-1]) == (101, UNKNOWN)
    assert [index[name] == OVERFLOW for name in "abc"] == [False, False, True]
    assert GroupIndex(limit=2, stored=index.stored_names()).names == index.names


@pytest.mark.parametrize("combines", [False, True])
def test_a_long_name_keeps_its_one_row_after_a_restart(combines):
    values = ["g" * 300, "G" * 300, "g" * 301, "g" * 150 + ";" + "h" * 150]
    index = GroupIndex(combines=combines)
    restarted = GroupIndex(stored=[index.names[index[own]] for own in values[1:]], combines=combines)
    assert [restarted[own] - FIRST_GROUP for own in values] == [0, 0, 1, 2]
    assert restarted.names[FIRST_GROUP].endswith("…2cf86c96")  # as in the states of format 1


def test_characters_that_cannot_be_seen_make_no_group():
    spellings = ["\u200bfemale", "\ufefffemale", "female \u200e", "fe\u00admale", "fe\u200cmale\u200d"]
    sex = [*spellings, "\u202aFemale\u202c", "male", "male\u2060", "\u200b", "N\u200bA"] * 50
    columns = {"\u200bsex": sex, "status": ["yes\u200b", "no"] * 250}
    result = audit(columns, groups="sex", decision="status", favorable="yes").attributes["sex"]
    found = {name: (group.n, group.selection_rate) for name, group in result.groups.items()}
    assert (found, result.unknown) == ({"female": (300, 0.5), "male": (100, 0.5)}, 100)


@pytest.mark.parametrize("mark", "\0\x1a\ufe0f\u180e\u115f\u2800\U000e0001\u200e")
def test_what_cannot_be_seen_changes_no_group_number_or_time(tmp_path, mark):
    def counted(name, mark):
        rows = [
            {
                "at": f"{mark}2024-01-0{1 + i % 9}",
                "age": f"{mark}{20 + i}",
                "sex": "fm"[i % 2] + mark * (i % 3),
            }
            for i in range(50)
        ]
        source = lines(tmp_path / name, [row | {"outcome": {"status": "denied"}} for row in rows])
        groups = {"sex": {"path": "sex"}, "age": {"path": "age", "bins": [40]}}
        result = run(config_file(tmp_path, source, name=name, groups=groups)).to_dict()
        return result["attributes"], result["set_aside"]

    assert counted("marked", mark) == counted("plain", "")


@pytest.mark.parametrize(
    "word",
    [
        "\u0646\u0627\u0645\u0647\u200c\u0627\u06cc",  # Persian, where it is another word without the joiner
        "\u0dc1\u0dca\u200d\u0dbb\u0dd3",  # Sinhala
        "\u0d05\u0d35\u0d28\u0d4d\u200d",  # Malayalam, at the end of a word
        "\u09b0\u200d\u09cd\u09af",  # Bengali, before the virama
        "\U0001f3f3\ufe0f\u200d\U0001f308",  # a flag
        "\u845b\U000e0100",  # a form of an ideograph
    ],
)
def test_a_joiner_stays_where_it_is_part_of_the_spelling(word):
    assert literal_text(f"\u200f\u200c{word}\u200b") == word


def respelled(state, old, new):
    if isinstance(state, dict):
        return {key: respelled(own, old, new) for key, own in state.items()}
    if isinstance(state, list | tuple):
        return [respelled(own, old, new) for own in state]
    return new if isinstance(state, str) and state == old else state


def test_spellings_that_an_earlier_release_told_apart_are_one_group_in_its_state(tmp_path):
    def decisions(first, sex_of):
        status = ("approved", "approved", "denied")
        for i in range(first, first + 3_000):
            yield {"at": START + i, "applicant": {"sex": sex_of[i % 3]}, "outcome": {"status": status[i % 3]}}

    source = lines(tmp_path / "loans.jsonl", decisions(0, ["female", "male", "twin"]))
    path = config_file(tmp_path, source)
    assert "twin" in {own["group"] for own in run(path).to_dict()["breaches"]}
    with open_store(load_config(path).state_path, owner=True) as store, store.transaction():
        store.save(respelled(store.load(), "twin", "female\u200b"))
        store.db.execute("UPDATE counts SET name = ? WHERE name = 'twin'", ["female\u200b"])
    lines(tmp_path / "loans.jsonl", decisions(3_000, ["female\u200b", "male", "female"]), "a")
    view = run(path)
    window = view.snapshots["production", ""].to_dict()
    expected = {("female", "n"): 4_000, ("female", "selected"): 2_000}
    expected |= {("male", "n"): 2_000, ("male", "selected"): 2_000}
    for result in (view.to_dict(), window, read_history(view.config).to_dict()):
        assert cells(result) == expected
    assert {own["group"] for own in window["breaches"]} == {"female"}
    assert "\u200b" not in exposition(view).decode() and "female" in LivePage(view).html()
