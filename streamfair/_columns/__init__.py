"""The leaves that every other package shares: columns, values, groups and time."""
