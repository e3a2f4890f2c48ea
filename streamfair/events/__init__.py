"""From raw records to checked columns: decode, map, validate."""

from streamfair.events.fields import Fields, Group, Outcome, Score
from streamfair.events.mapping import Mapping
from streamfair.events.records import Fault, Records, Wanted

__all__ = ["Fault", "Fields", "Group", "Mapping", "Outcome", "Records", "Score", "Wanted"]
