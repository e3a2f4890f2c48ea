"""A window may lack some of the probable groups that the totals have."""

from prometheus_client.parser import text_string_to_metric_families

from streamfair_connectors.prometheus import exposition
from tests.support.streams import START, config_file, lines, run


def test_a_window_has_each_probable_group_under_its_own_name(tmp_path):
    shares = [(0.5, 0.25, 0.25)] * 400 + [(0, 0.25, 0.75)] * 400
    events = [
        {"at": START + i, "outcome": {"status": "approved"}} | dict(zip("abc", own, strict=True))
        for i, own in enumerate(shares)
    ]
    groups = {"race": {"probabilities": {name: name for name in "abc"}}}
    view = run(config_file(tmp_path, lines(tmp_path / "loans.jsonl", events), groups=groups, windows=[200]))
    found = {
        sample.labels["group"]: sample.value
        for family in text_string_to_metric_families(exposition(view).decode())
        for sample in family.samples
        if sample.name == "streamfair_window_decisions"
        and (sample.labels["window"], sample.labels["decision"]) == ("200", "favorable")
    }
    assert found == {"(unknown)": 0, "(overflow)": 0, "a": 0, "b": 50, "c": 150}
