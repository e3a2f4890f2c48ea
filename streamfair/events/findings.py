"""What is wrong with each record of a batch, as the mapper finds it."""

import numpy as np

from streamfair._columns.arrays import Array
from streamfair.events.outcomes import IGNORED, MISSING, UNLISTED
from streamfair.events.reasons import DropReason, FieldFault


class Findings:
    def __init__(self, reasons: Array) -> None:
        self.reasons = reasons
        self.field_faults = np.zeros(len(reasons), np.uint16)

    @property
    def kept(self) -> Array:
        kept: Array = self.reasons == DropReason.none
        return kept

    def drop(self, rows: Array, reason: DropReason) -> None:
        """The first reason found for a record stands."""
        if rows.any():
            self.reasons[rows & self.kept] = reason

    def drop_undecided(self, codes: Array) -> Array:
        """Take an `OutcomeCoder`'s codes of the decisions, and return them as events hold them."""
        self.drop(codes == IGNORED, DropReason.ignored_value)
        self.drop(codes == MISSING, DropReason.missing_decision)
        self.drop(codes == UNLISTED, DropReason.unknown_decision)
        return np.maximum(codes, MISSING)

    def set_aside(self, rows: Array | list[int], fault: FieldFault) -> None:
        self.field_faults[rows] |= np.uint16(fault)
