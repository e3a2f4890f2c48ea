import numpy as np
import pandas as pd

from streamfair.events import Events, Fields, Group, Outcome
from streamfair.offline.diagnosis import read_rows
from streamfair.offline.features import labeled_config
from streamfair.offline.inputs import as_source
from streamfair.offline.scan import RandomSample


def test_a_sample_is_even_in_order_and_the_same_however_batches_are_cut():
    events = Events.of({"offset": np.arange(40_000)})
    drawn = []
    for size in (300, 40_000):
        sample = RandomSample(1_000)
        for start in range(0, len(events), size):
            sample.add(events[start : start + size])
        drawn.append(sample.events().offset.tolist())
    assert drawn[0] == drawn[1] == sorted(set(drawn[0])) and len(drawn[0]) == 1_000
    assert np.histogram(drawn[0], 4, (0, 40_000))[0].min() > 200  # of 250, give or take 14


def test_a_diagnosis_reads_a_sample_of_the_labeled_rows():
    frame = pd.DataFrame({"group": ["a", "b"] * 1_500, "x": range(3_000), "y": ["yes", "no", None] * 1_000})
    with as_source(frame, {}) as source:
        fields = Fields(label=Outcome(path="y", favorable="yes"))
        rows = read_rows(labeled_config(source, fields, {"group": Group(path="group")}), max_rows=500)
    assert (len(rows.events), rows.n_usable, rows.tally["counted"]) == (500, 2_000, 3_000)
    assert set(rows.events.label) == {0, 1}
