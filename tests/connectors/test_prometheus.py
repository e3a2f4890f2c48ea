import json
import math
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from streamfair.config import load_config
from streamfair.engine import Service
from streamfair_connectors.prometheus import exposition
from tests.support.servers import program

CONFIG = """
name = "loans"
windows = [1000]
[source]
type = "file"
path = "events.jsonl"
[groups.g]
path = "g"
{group}
[fields]
decision = {{ path = "decision", favorable = [true] }}
{more}
"""
LABEL = 'label = { path = "label", favorable = [true] }'


def events(group, favorable, n, **fields):
    return [{"g": group, "decision": index < favorable, **fields} for index in range(n)]


def shuffled(rows):
    return [rows[index] for index in np.random.default_rng(0).permutation(len(rows))]


@pytest.fixture
def run(tmp_path):
    def run(rows, group="", more=""):
        (tmp_path / "events.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (tmp_path / "loans.toml").write_text(CONFIG.format(group=group, more=more))
        with Service.open(load_config(tmp_path / "loans.toml"), follow=False) as service:
            return service.run()

    return run


def series(view, name, *by, **matching):
    """The values of a series, by some of its labels."""
    found = {}
    for family in text_string_to_metric_families(exposition(view).decode()):
        for sample in family.samples:
            if sample.name == f"streamfair_{name}" and matching.items() <= sample.labels.items():
                key = tuple(sample.labels.get(label) for label in by)
                found[key[0] if len(by) == 1 else key] = sample.value
    return found


def test_counts_rates_and_the_fixed_names(run):
    rows = (
        events("a", 30, 40, label=True) + events("a", 10, 60, label=False) + events("b", 20, 100, label=True)
    )
    view = run([*rows, {"g": "a", "decision": "maybe"}], more=LABEL)
    text = exposition(view).decode()
    assert 'streamfair_events_total{monitor="loans",outcome="rejected"} 1.0' in text
    where = 'group="b",model="production",monitor="loans"'
    assert f'streamfair_decisions_total{{attribute="g",decision="unfavorable",{where}}} 80.0' in text
    assert f'streamfair_parity_breach{{attribute="g",{where},rule="four_fifths"}} 0.0' in text
    assert series(view, "faults_total", "reason")["unknown_decision"] == 1
    assert series(view, "impact_ratio", "group", window="1000") == {"a": 1, "b": 0.5}
    assert series(view, "equal_opportunity_difference", "window") == {"1000": 0.55, "all": 0.55}
    assert series(view, "window_labels", "label", "decision", group="a", window="all") == {
        ("favorable", "favorable"): 30,
        ("favorable", "unfavorable"): 10,
        ("unfavorable", "favorable"): 10,
        ("unfavorable", "unfavorable"): 50,
    }
    # Wilson's interval for 20 of 100, as published.
    bounds = series(view, "group_bound", "bound", group="b", measure="selection_rate", window="all")
    assert bounds == pytest.approx({"low": 0.1334, "high": 0.2888}, abs=1e-4)
    assert series(view, "false_positive_rate", "group").keys() == {"a"}  # b has no unfavorable label
    assert series(view, "equalized_odds_difference") == {}


def test_promtool_accepts_any_group_name_and_no_series_repeats_or_is_nan(run):
    odd = 'x"} 1\nup{a="\\ é'
    rows = events(odd, 0, 500, label=True, s=0.2, v="v1") + events("a", 400, 500, label=False, s=0.7, v="v1")
    view = run(shuffled(rows), more=f'{LABEL}\nscore = "s"\nslice = "v"')
    subprocess.run([program("promtool"), "check", "metrics"], input=exposition(view), check=True)
    samples = [s for f in text_string_to_metric_families(exposition(view).decode()) for s in f.samples]
    assert len({(s.name, *sorted(s.labels.items())) for s in samples}) == len(samples)
    assert all(math.isfinite(sample.value) for sample in samples)
    breaches = series(view, "parity_breach", "slice", "group", rule="four_fifths")
    assert breaches == {("v1", odd): 1, ("v1", "a"): 0, (None, odd): 1, (None, "a"): 0}
    assert set(series(view, "decisions_total", "slice")) == {"v1"}  # The pool has no counts.
    assert series(view, "alert_info", "kind", "group", "against") == {("breach", odd, "a"): 1}


def test_a_small_group_shows_no_counts_and_unless_declared_no_name(run):
    rows = events("a", 50, 100) + events("secret", 3, 29) + events("listed", 1, 5) + events(None, 1, 2)
    view = run(rows, group='values = ["listed", "empty"]\nreference = "listed"')
    text = exposition(view).decode()
    assert "secret" not in text
    assert {line.split("{")[0] for line in text.splitlines() if "listed" in line} == {
        "streamfair_parity_status"
    }
    assert series(view, "parity_status", "group") == {"a": 0, "listed": 0, "empty": 0}
    assert series(view, "hidden_decisions", window="all") == {(): 34}
    assert series(view, "hidden_groups", window="all") == {(): 2}
    assert series(view, "decisions_total", "group", decision="favorable") == {
        "a": 50,
        "(unknown)": 1,
        "(overflow)": 0,
    }
    for undefined in ("impact_ratio", "demographic_parity_difference", "label_coverage"):
        assert series(view, undefined) == {}


def test_a_group_that_is_small_in_one_window_is_hidden_there(run):
    view = run(events("b", 50, 100) + events("a", 500, 995))
    assert series(view, "window_decisions", "window", group="b").keys() == {"all"}
    assert series(view, "selection_rate", "window", group="b").keys() == {"all"}
    assert series(view, "hidden_decisions", "window") == {"1000": 5, "all": 0}


def test_an_id_mapped_as_a_group_makes_few_series_and_loses_no_count(run):
    view = run([{"g": f"applicant-{index}", "decision": True} for index in range(10_000)])
    assert b"applicant" not in exposition(view)
    assert series(view, "decisions_total", group="(overflow)", decision="favorable") == {(): 9_000}
    assert series(view, "hidden_decisions", window="all") == {(): 1_000}


def test_the_largest_fifty_are_exported_with_those_declared_or_in_breach(run):
    rows = [row for index in range(60) for row in events(f"g{index}", 270, 300 + index)]
    view = run(shuffled(rows + events("low", 0, 200) + events("listed", 36, 40)), group='values = ["listed"]')
    breaches = series(view, "parity_breach", "group")
    assert breaches == {f"g{index}": 0 for index in range(10, 60)} | {"listed": 0, "low": 1}
    shown = sum(series(view, "decisions_total", "group", "decision").values())
    assert shown + series(view, "hidden_decisions", window="all")[()] == view.events["counted"]


def test_a_replay_delivers_no_alert_and_a_silent_feed_is_marked(run):
    view = run(shuffled(events("a", 400, 500) + events("b", 50, 500)))
    assert series(view, "parity_breach", "group") == {"a": 0, "b": 1}
    replaying = replace(view, catching_up=True)
    assert (series(replaying, "parity_breach"), series(replaying, "catching_up")) == ({}, {(): 1})
    assert series(view, "stale") == {(): 0}
    assert series(replace(view, saved_at=view.last_read_at + 901), "stale") == {(): 1}
