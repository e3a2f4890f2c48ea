import pytest

from tests.worlds.checks import check_world


# In world 1535, decisions with stray times meet their labels in a file that is sorted by group.
@pytest.mark.parametrize("seed", [*range(25), 1535])
def test_a_world_gives_its_truth_or_says_what_was_left_out(seed, tmp_path):
    check_world(seed, tmp_path)
