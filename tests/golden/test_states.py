"""States that 0.1.0 wrote open with the same figures, and go on to the same figures."""

import pytest

from tests.golden.monitors import Monitor
from tests.golden.recorded import FORMAT_1, assert_holds, read

STATES = FORMAT_1 / "states"
LEARNERS = ["fair-tree", "fair-boosting", "boundary-shift", "boundary-shift-on-score", "fabboo", "fair-od"]
PREPROCESSORS = ["reweighing", "massaging", "fair-sampling", "disparate-impact-remover"]


def test_alerts_keep_firing_and_evidence_carries_over(tmp_path):
    opened, continued = Monitor(STATES / "alerts", tmp_path).check().values()

    def gauge(name, attribute, group):
        labels = f"attribute={attribute},group={group},model=production,monitor=alerts,rule=four_fifths"
        return opened["series"][f"streamfair_parity_{name}"][labels]

    assert gauge("breach", "sex", "female") == gauge("drift", "sex", "female") == 1
    assert gauge("breach", "region", "south") == 0 and 0.4 < gauge("evidence", "region", "south") < 1
    (breach,) = (
        b for b in continued["run"]["breaches"] if (b["rule"], b["group"]) == ("four_fifths", "south")
    )
    assert breach["start"]["event"] < opened["report"]["events"]["counted"] < breach["raised"]["event"]


def without_uncertainty(results):
    """Where a person is mapped, new events of one person now weigh as one in intervals and statuses."""
    uncertain = ("intervals", "p_value", "status", "rules", "bound", "low", "high")
    if not isinstance(results, dict):
        return results
    return {key: without_uncertainty(own) for key, own in results.items() if not key.endswith(uncertain)}


def test_pending_joins_complete_and_a_forgotten_person_stays_forgotten(tmp_path):
    golden = STATES / "joins"
    results, recorded = Monitor(golden, tmp_path).results(), read(golden / "results.json.gz")
    # Two tallies differ from those of 0.1.0 on purpose, and no count of any group does. A retention now ends
    # by the median of many records, which is a few records later. And 0.1.0 stored a label for a forgotten
    # person's new decision if the two came between the same checkpoints, where it is now skipped.
    now, then = results["continued"]["run"], recorded["continued"]["run"]
    assert 0 <= then.pop("expired") - now["expired"] == now["pending"] - then.pop("pending") <= 5
    assert 0 <= now["labels"]["skipped"] - then["labels"]["skipped"] <= 5
    for part in ("run", "report"):
        for outcome in ("corrected", "skipped", "waiting", "orphaned"):
            del recorded["continued"][part]["labels"][outcome]
    for name in ("labels_total", "labels_waiting", "decisions_pending", "decisions_expired_total"):
        del recorded["continued"]["series"][f"streamfair_{name}"]
    recorded["continued"] = without_uncertainty(recorded["continued"])
    assert_holds(results, recorded)

    opened, continued = (part["report"] for part in results.values())
    assert opened["labels"]["waiting"] > 0
    for outcome in ("joined", "corrected"):
        assert continued["labels"][outcome] > opened["labels"][outcome] > 0
    assert continued["reasons"]["forgotten"] > 0


def test_stored_ids_still_drop_repeats(tmp_path):
    opened, continued = (part["report"] for part in Monitor(STATES / "ids", tmp_path).check().values())
    assert continued["events"]["duplicate"] > opened["events"]["duplicate"]
    assert continued["reasons"]["forgotten"] == 1


@pytest.mark.parametrize("name", LEARNERS + PREPROCESSORS)
def test_a_learner_goes_on_as_it_would_have(name, tmp_path):
    results, recorded = Monitor(STATES / name, tmp_path).results(), read(STATES / name / "results.json.gz")
    if name == "massaging":  # It selects no one in its last window. 0.1.0 called that undefined ratio `ok`.
        del recorded["continued"]["series"]["streamfair_parity_status"]
    assert_holds(results, recorded)
    opened, continued = (part["report"] for part in results.values())
    assert continued["events"]["counted"] > opened["events"]["counted"]


def test_a_topic_is_resumed_from_its_offsets(kafka, tmp_path, monkeypatch):
    monkeypatch.setenv("BOOTSTRAP_SERVERS", kafka.bootstrap)
    continued = Monitor(STATES / "kafka", tmp_path, kafka).check()["continued"]
    assert sum(continued["report"]["offsets"]["source"].values()) == continued["run"]["events"]["read"]
