"""The learners' compiled loops: free functions over arrays, which check no bounds and allocate nothing.

Throughout, `values` has the shape (features, events), and `i` is the event at hand.
"""
