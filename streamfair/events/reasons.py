"""Why a record is not counted, and why a field of a counted one is set aside."""

from enum import IntEnum, IntFlag, auto
from typing import Literal

import numpy as np

from streamfair._columns.arrays import Array
from streamfair._columns.weights import COUNT_RULE, WEIGHT_RULE


class DropReason(IntEnum):
    """Why a record is left out. Up to `forgotten` it is skipped as intended, and otherwise rejected.

    The names are stored and exported. The numbers are not.
    """

    none = 0
    tombstone = auto()
    filtered = auto()
    ignored_value = auto()
    deleted = auto()
    key_changed = auto()
    no_rows = auto()
    no_response = auto()
    zero_count = auto()
    zero_weight = auto()
    total_row = auto()
    forgotten = auto()
    too_large = auto()
    too_deep = auto()
    malformed = auto()
    wrong_type = auto()
    missing_id = auto()
    bad_time = auto()
    future_time = auto()
    missing_decision = auto()
    unknown_decision = auto()
    unknown_label = auto()
    bad_score = auto()
    missing_rows = auto()
    not_an_inference = auto()
    wrong_columns = auto()
    unequal_rows = auto()
    no_request = auto()
    bad_count = auto()
    bad_weight = auto()

    @property
    def outcome(self) -> Literal["rejected", "skipped"]:
        return "rejected" if self >= DropReason.too_large else "skipped"


REMEDIES = {
    "too_large": "a record may have up to 1 MiB",
    "too_deep": "a record may nest about 1,000 levels deep",
    "malformed": "not valid JSON, or a row with the wrong number of fields",
    "wrong_type": "the record is not an object, or the decision's path holds an object or a list",
    "missing_id": "nothing at the id's path",
    "bad_time": "the time is missing, or is not ISO 8601 or a number since 1970; see `time_format`",
    "future_time": "the time lies more than 15 hours ahead",
    "missing_decision": "nothing at the decision's path",
    "unknown_decision": "a decision that is not listed as favorable, unfavorable or to ignore",
    "unknown_label": "a label that is not listed as favorable, unfavorable or to ignore",
    "bad_score": "the score is not a finite number",
    "missing_rows": "there is no list at the path `rows`",
    "not_an_inference": "it is no request or response of the source's `format`, or its tensors are misshapen",
    "wrong_columns": "`columns` needs one name for each value of a request's list, or of its one wide tensor",
    "unequal_rows": "a request and its response have different numbers of rows",
    "no_request": "a response's request did not come within `pair_retention`; the logger must send both",
    "bad_count": COUNT_RULE,
    "bad_weight": WEIGHT_RULE,
}


def is_rejected(reasons: Array) -> Array:
    """Which of some records' drop reasons are rejections."""
    rejected: Array = reasons >= np.int8(DropReason.too_large)
    return rejected


class FieldFault(IntFlag):
    """What is wrong with a field of a decision that is counted without it. One event may have several."""

    missing_id = auto()
    bad_time = auto()
    future_time = auto()
    unknown_label = auto()
    bad_score = auto()
    wrong_type = auto()
    too_late = auto()
    no_amount = auto()
    bad_amount = auto()
    bad_amount_label = auto()
    unknown_outcome = auto()
    out_of_order = auto()
    bad_probabilities = auto()


CONSEQUENCES = {
    "missing_id": "nothing at the id's path, so a repeat or a late label cannot be matched",
    "bad_time": f"{REMEDIES['bad_time']}. Without a record timestamp it is in no day or span of time",
    "future_time": f"{REMEDIES['future_time']}. Without a record timestamp it is in no day or span of time",
    "unknown_label": f"{REMEDIES['unknown_label']}, so the decision has no label",
    "bad_score": f"{REMEDIES['bad_score']}, so the decision has no score",
    "unknown_outcome": "a stage or an outcome has a value that is not listed, and is not counted there",
    "out_of_order": "it passed a stage after failing an earlier one, and is not counted at the later stage",
    "no_amount": "nothing at the amount's path, or a value that is listed as no amount",
    "bad_amount": "the amount is no number, could be read in two ways, or is over 1e15",
    "bad_amount_label": "the amount's label is no number, could be read in two ways, or is over 1e15",
    "wrong_type": "a mapped path holds an object or a list, so that field is missing",
    "too_late": "it is older than the ids that are kept, so it may be a repeat; raise `id_retention`",
    "bad_probabilities": "probabilities are not negative, and add up to at most 1, or to 100 if they are "
    "percents. These are not so, and the group is unknown",
}
# In a tally of records, the name of each field fault has this prefix. Its events are also under "counted".
SET_ASIDE = "set_aside:"
# Where the latest record of an id stands, one that is skipped for these withdraws its decision.
WITHDRAWING = (DropReason.ignored_value, DropReason.key_changed)
# Records that were rejected for these could be a group's denials, so they are also tallied by group.
COULD_BE_DENIALS = (
    DropReason.missing_decision,
    DropReason.unknown_decision,
    DropReason.wrong_type,
    DropReason.bad_score,
    DropReason.bad_count,
    DropReason.bad_weight,
)
UNDECIDED = "undecided:"  # begins the name of such a tally, which `undecided_of` and the group complete


def undecided_of(attribute: str) -> str:
    return f"{UNDECIDED}{attribute}\n"
