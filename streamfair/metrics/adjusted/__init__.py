"""Compare like with like: groups' figures among people who are alike in some controls, from sums that add."""
