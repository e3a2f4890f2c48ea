"""A stream with every kind of record, and the comparison of two results."""

import numpy as np
import pytest

START, DAY = 1_700_000_000_000, 86_400_000
_ALERTS = ("breaches", "drifts", "blind_spots")
CONFIG = """
timezone = "America/New_York"
intersections = [["sex", "age"]]
[source]
type = "kafka"
topic = "{source}"
{servers}
[labels]
type = "kafka"
topic = "{labels}"
retention = "2d"
id = "@key"
{servers}
[fields]
id = "id"
id_retention = "4d"
time = "at"
slice = "@headers.product"
score = "score"
decision = {{ path = "status", favorable = "approved", unfavorable = "denied", ignore = "withdrawn" }}
label = {{ path = "repaid", favorable = true }}
[groups.sex]
path = "applicant.sex"
[groups.age]
path = "applicant.age"
bins = [40]
"""


def _faults(stamp):
    """Fields that are set aside, and a time that is usable but stray."""
    return [{"at": "soon"}, {"at": stamp + 30_000 * DAY}, {"at": stamp + 300 * DAY}, {"score": 1e300}]


def loans(n, seed=0):
    """Decisions and labels over six days, as (record time in milliseconds, value) in order."""
    rng, decisions, labels = np.random.default_rng(seed), [], []
    for i, stamp in enumerate(np.sort(rng.integers(START, START + 6 * DAY, n)).tolist()):
        sex = rng.choice(["female", "male", None, "Prefer not to say"], p=[0.45, 0.47, 0.05, 0.03])
        event = {
            "id": f"applicant-{i}",
            "at": stamp - (rng.random() < 0.02) * 40 * DAY,  # far too late for any window
            "product": "card",
            "score": rng.random() if i % 9 else None,
            "status": "approved" if rng.random() < (0.2 if sex == "female" else 0.7) else "denied",
            "applicant": {"sex": sex, "age": int(rng.integers(18, 70))},
        }
        if rng.random() < 0.04:
            event |= rng.choice(_faults(stamp))
        changes = [
            {},
            {"status": "denied"},
            {"product": "loan"},
            {"status": "withdrawn"},
            {"status": "refer"},
        ]
        decisions.append((stamp, event))
        if rng.random() < 0.3:
            decisions.append((stamp + int(rng.choice([7, DAY // 2, 3 * DAY])), event | rng.choice(changes)))
        if rng.random() < 0.01:
            decisions += [(stamp, None), (stamp, b'{"id": "applicant-'), (stamp, event | {"id": None})]
        for _ in range(rng.choice([0, 1, 1, 2])):
            delay = int(rng.choice([-3 * DAY, -DAY // 3, 1_000, DAY // 4, 3 * DAY])) + int(rng.integers(99))
            # No label meets its decision just as its retention ends, where the join's tasks may disagree.
            delay = abs(delay) if stamp < START + DAY else delay
            repaid = rng.choice([True, False, None, "perhaps"], p=[0.6, 0.3, 0.05, 0.05])
            labels.append((stamp + delay, {"id": event["id"], "repaid": repaid}))
    end = START + 6 * DAY
    labels.append((end - 1, {"id": "applicant-to-come", "repaid": True}))
    return [
        [(stamp, value) for stamp, value in sorted(records, key=lambda record: record[0]) if stamp < end]
        for records in (decisions, labels)
    ]


def _flat(value, path=()):
    if not isinstance(value, dict | list | tuple):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {place: leaf for key, item in items for place, leaf in _flat(item, (*path, key)).items()}


def assert_same(result, expected):
    """Counts are equal. Sums of scores are added in another order, and alerts look at other moments."""
    result, expected = (
        {place: value for place, value in _flat(side).items() if place[0] not in _ALERTS}
        for side in (result, expected)
    )
    assert expected["events", "counted"]
    assert result.keys() == expected.keys()
    for place, value in expected.items():
        assert result[place] == (pytest.approx(value, rel=1e-9) if isinstance(value, float) else value), place


def assert_same_windows(found, expected):
    """Two snapshots of a service hold the same counts in each window."""
    assert found.snapshots.keys() == expected.snapshots.keys()
    for key, snapshot in expected.snapshots.items():
        for window, tables in snapshot.counts.items():
            for name, counts in tables.items():
                own = found.snapshots[key].counts[window][name]
                cells = dict(zip(own.groups, own.cells, strict=True))
                for group, wanted in zip(counts.groups, counts.cells, strict=True):
                    assert cells[group] == pytest.approx(wanted), (key, window, name, group)
