"""Where a gap is widest, and why it has changed."""

from streamfair.explain.finding import SegmentSearch
from streamfair.metrics.segments import Range, Segment, Segments

__all__ = ["Range", "Segment", "SegmentSearch", "Segments"]
