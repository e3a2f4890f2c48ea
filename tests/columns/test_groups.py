import pytest

from streamfair._columns.groups import FIRST_GROUP, OVERFLOW, UNKNOWN, GroupIndex
from streamfair._columns.non_answers import is_non_answer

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
