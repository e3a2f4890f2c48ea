from tests.support.crashes import survive


def test_kills_and_a_broker_restart_change_no_count(kafka, tmp_path):
    broken, unbroken, fallen, unsaved = survive(kafka, tmp_path, events=30_000, kills=4, restarts=1)
    assert broken == unbroken and not fallen
    assert any(unsaved)  # some kills struck with work in hand
