"""Where a gap is widest, and why it has changed."""

from streamfair.explain.explanation import Explanation, Shift
from streamfair.explain.finding import SegmentSearch
from streamfair.metrics.segments import Range, Segment, Segments

__all__ = ["Explanation", "Range", "Segment", "SegmentSearch", "Segments", "Shift"]
