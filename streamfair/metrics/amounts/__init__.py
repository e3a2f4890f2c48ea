"""Prices, limits and pay: each group's distribution, the differences between groups, and their verdict."""
