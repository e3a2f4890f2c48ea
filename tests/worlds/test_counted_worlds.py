"""In any world, a row with a count gives the figures of that many rows."""

import pytest

import streamfair
from tests.support.streams import config_file
from tests.worlds.checks import FIELDS, assert_figures
from tests.worlds.formats import CLOCKS, FINISHED, cells
from tests.worlds.world import WRITTEN, make_world


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(4))
def test_counted_worlds(seed, tmp_path):
    world = make_world(seed)
    rng = world.rng
    world.rows["people"] = rng.integers(1, 5, len(world.rows)).astype(str)
    path = tmp_path / "decisions.log"
    written = cells(world.rows, [*WRITTEN, "people"], rng.choice(list(CLOCKS)))
    options = FINISHED[rng.choice(list(FINISHED))](written, path)
    fields = FIELDS | {"count": "people"}
    source = {"type": "file", "path": path.name} | (options or {})
    result = streamfair.audit(
        path, config=config_file(tmp_path, source, fields, groups={"sex": {"path": "sex"}})
    )
    counted = world.counted(by_time=True)
    counted = counted.assign(label=counted.repaid.str.strip().str.lower().map({"yes": 1, "no": 0}))
    people = counted.loc[counted.index.repeat(counted.people.astype(int))]
    assert_figures(result.to_dict()["attributes"]["sex"], people)
    assert result.to_dict()["events"]["read"] == world.rows.people.astype(int).sum()
