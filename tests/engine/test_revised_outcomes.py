"""A revision of a record is no new evidence on the outcomes that it had."""

import pytest

from tests.support.streams import START, config_file, lines, run

FIELDS = {
    "id": "id",
    "repeats": "latest",
    "decision": None,
    "stages": {name: {"path": name, "favorable": [True]} for name in ("screen", "offer")},
}


@pytest.mark.parametrize("count", [None, "people"])
def test_a_later_stage_adds_no_evidence_on_an_earlier_one(tmp_path, count):
    def evidence(is_revised):
        events = []
        for i in range(600):
            sex = ["female", "male"][i % 2]
            passes = i // 2 % 10 < (4 if sex == "female" else 6)
            event = {"id": i, "at": START + 60 * i, "applicant": {"sex": sex}, "people": 1, "screen": passes}
            events.append(event)
            if passes and is_revised:
                events.append(event | {"offer": True})
        name = f"revised-{is_revised}"
        source = lines(tmp_path / f"{name}.jsonl", events)
        view = run(config_file(tmp_path, source, FIELDS | {"count": count}, name))
        own = view.snapshots["production/screen", ""]
        return own.evidence, own.breaches

    assert evidence(True) == evidence(False)
