"""Assess and mitigate unfairness on event streams."""
