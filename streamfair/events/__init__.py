"""From raw records to checked columns: decode, map, validate."""

from streamfair.events.fields import Amount, Fields, Group, Outcome, Score
from streamfair.events.mapping import EventMapper
from streamfair.events.reasons import DropReason, FieldFault
from streamfair.events.records import Records, Wanted
from streamfair.events.schema import Events

__all__ = [
    "Amount",
    "DropReason",
    "EventMapper",
    "Events",
    "FieldFault",
    "Fields",
    "Group",
    "Outcome",
    "Records",
    "Score",
    "Wanted",
]
