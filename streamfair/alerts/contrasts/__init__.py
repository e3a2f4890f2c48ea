"""The sequential test for rules on estimates: adjusted, weighted or probable rates, and amounts.

In each look, a group's mean and its comparator's are weighted sums of the look's outcomes. The bet is on
every event's part in those sums. Steps, accepted gaps and the budget are those of any other breach.
"""
