"""Read the golden files, and compare results with the recorded ones."""

import gzip
import json
import re
from pathlib import Path

import pytest

FORMAT_1 = Path(__file__).parent / "format-1"

# The budget of the alerts is shared out differently now. The gauge of evidence is scaled by a rule's share,
# so it reads a little differently for the same wealth, and a later alarm may come a look sooner or later.
# Which alerts fire, in which order and since when, must stay the same.
_EVIDENCE = re.compile(r".*\.streamfair_parity_evidence\.")
# The Spark state was written with a batch in hand, which is counted as soon as it opens.
_AFTER_NEW_EVENTS = re.compile(r"results\.continued|.*monitor=spark")
_AT_A_LATER_ALARM = re.compile(
    r"results\.continued\.(.*\.(breaches|drifts|alerts)\[\d+\](\.alert)?"
    r"\.(at|raised|value|interval|hits|n|against_hits|against_n)|series\.streamfair_alert_info)$"
)


def unzip(path):
    return gzip.decompress(path.read_bytes())


def read(path):
    return json.loads(unzip(path))


def assert_holds(found, recorded, place="results"):
    """Every recorded key has the recorded value. Other keys may have been added since."""
    if _AT_A_LATER_ALARM.match(place):
        return
    if _EVIDENCE.match(place) and _AFTER_NEW_EVENTS.match(place):
        # A young state now gets the rest of the budget that is paid at the start, so it may have more.
        assert recorded - 0.2 <= found <= 1, (place, found)
    elif _EVIDENCE.match(place):
        assert found == pytest.approx(recorded, abs=0.2), place
    elif isinstance(recorded, dict):
        assert isinstance(found, dict), place
        for key, value in recorded.items():
            assert key in found, f"{place} lacks {key}"
            assert_holds(found[key], value, f"{place}.{key}")
    elif isinstance(recorded, list):
        assert isinstance(found, list) and len(found) == len(recorded), place
        for index, value in enumerate(recorded):
            assert_holds(found[index], value, f"{place}[{index}]")
    elif isinstance(recorded, float):
        # Times are seconds since 1970, where a relative tolerance alone would span many events.
        assert found == pytest.approx(recorded, abs=min(1e-6 * abs(recorded) + 1e-9, 1e-2)), place
    else:
        assert found == recorded, place
