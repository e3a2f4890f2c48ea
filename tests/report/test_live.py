import re
import threading
from dataclasses import replace

from prometheus_client.parser import text_string_to_metric_families

from streamfair.cli.serving import serving
from streamfair.config import load_config
from streamfair.engine import Service
from streamfair.report import LivePage
from streamfair.report.live_history import Trail
from streamfair_connectors.prometheus import exposition
from tests.report.pages import HOSTILE, charts, words
from tests.support.streams import config_file, lines, loans, run

EVENTS = list(loans(4_000, step=200))


def named(events, name):
    return [event | {"applicant": {"sex": name}} for event in events]


def denied(events):
    return [event | {"outcome": {"status": "denied"}} for event in events]


def page_of(folder, events, fields=(), **tables):
    view = run(config_file(folder, lines(folder / "loans.jsonl", events), fields, **tables))
    return LivePage(view, lambda: view.saved_at), view


def test_it_names_the_groups_that_metrics_names_and_no_others(tmp_path):
    sizes = {f"large-{i:02}": 31 + i for i in range(55)} | {"secret": 29, "declared": 17}
    events = [event for name, n in sizes.items() for event in named(EVENTS[:: 4_000 // n][:n], name)]
    groups = {"sex": {"path": "applicant.sex", "values": ["declared"]}}
    live, view = page_of(tmp_path, events, groups=groups)
    families = text_string_to_metric_families(exposition(view).decode())
    exported = {sample.labels.get("group") for family in families for sample in family.samples}
    for window in ("10000", "24h", "30d", "all"):
        page = live.html(window=window)
        assert {name for name in sizes if name in page} == exported & set(sizes)
    assert len(exported & set(sizes)) == 51
    page = words(live.html())
    assert "secret" not in page
    assert re.search(r"declared (\N{EN DASH} ){5}too few", page)
    assert f"{sum(range(31, 36)) + 29 + 17} in 7 groups" in page


def test_a_large_group_is_hidden_where_it_has_few_events_or_labels(tmp_path):
    rare = named(EVENTS[:30], "rare") + [e | {"repaid": None} for e in named(EVENTS[-7:], "rare")]
    rare[:5] = [event | {"repaid": None} for event in rare[:5]]
    live, _ = page_of(tmp_path, sorted(EVENTS + rare, key=lambda event: event["at"]), windows=[500])
    recent, total = live.html(), live.html(window="all")
    assert re.search(r"rare (\N{EN DASH} ){5}too few", words(recent))
    assert re.search(r"rare 37 .* rare (\N{EN DASH} ){6}67.6%", words(total))
    (by_day,) = (line for line in charts(total)[0]["data"] if line.get("name") == "rare")
    assert by_day["y"].count(None) == len(by_day["y"]) - 1  # only its first day has 30


def test_no_events_and_no_labels_are_said_and_are_not_called_fair(tmp_path):
    page = words(page_of(tmp_path, [])[0].html())
    assert "No decision has been counted yet" in page
    assert "inside their limits" not in page
    live, view = page_of(tmp_path, EVENTS, {"label": None}, name="unlabeled")
    assert "There are no error rates" in words(live.html())
    live.publish(replace(view, saved_at=view.saved_at + 3_600, rejecting=True))
    page = words(live.html())
    assert "No event has come for over 15m" in page
    assert "Most recent events were rejected" in page
    assert "inside their limits" not in page


def test_after_a_restart_it_opens_on_the_slice_in_breach_with_its_days_and_alerts(tmp_path):
    def biased(event):
        return (event["version"], event["applicant"]["sex"]) == ("1.10", "female")

    events = [EVENTS[0] | {"version": "first"}, *(denied([e])[0] if biased(e) else e for e in EVENTS)]
    page_of(tmp_path, events, {"slice": "version"})
    with Service.open(load_config(tmp_path / "loans.toml"), follow=False) as service:
        live = LivePage(service.snapshot)
        page = live.html()
    assert "Breach alert firing in production, slice 1.10." in words(page)
    assert "Selection rates by sex, slice 1.10" in words(page)
    assert "breach firing" in words(page)
    assert len(charts(page)[0]["data"][-1]["x"]) == 11


def test_the_trail_stays_short_and_reaches_far_back(tmp_path):
    _, view = page_of(tmp_path, EVENTS[:100])
    trail = Trail()
    for second in range(0, 200_000, 5):
        trail.add(replace(view, tally={"counted": second}, last_event_time=second, saved_at=second))
        assert len(trail.points) <= 160
    assert trail.points[-1].time - trail.points[0].time > 86_400
    assert trail.points[-1].time > 199_000


def test_in_a_browser_it_follows_the_stream_and_says_when_the_monitor_is_gone(tmp_path, tab):
    names = dict(zip(("female", "male"), HOSTILE[::2], strict=True))
    events = [named([event], names[event["applicant"]["sex"]])[0] for event in EVENTS]
    source = lines(tmp_path / "loans.jsonl", events[:1_000])
    config = load_config(config_file(tmp_path, source, windows=[1_000]))
    with Service.open(config) as service, serving(service, "127.0.0.1:0") as (address, publish):

        def count(total):
            stop = threading.Event()
            service.run(stop, lambda view: (publish(view), view.events["read"] == total and stop.set()))

        count(1_000)
        tab.goto(f"http://{address}/")
        assert "No alert is firing" in tab.inner_text("main .banner")
        later = [denied([e])[0] if e["applicant"]["sex"] == HOSTILE[0] else e for e in events[1_000:]]
        lines(tmp_path / "loans.jsonl", later, "a")
        count(4_000)
        assert HOSTILE[0] in tab.inner_text("main .banner.breach")
        tab.click("nav >> text=since the start")
        tab.wait_for_selector("h3:has-text('Selection rates by sex, since the start')")
        assert tab.locator(".chart:has(.scatterlayer .trace)").count() == tab.locator(".chart").count() > 1
    tab.wait_for_selector("#offline")
    assert all(url.startswith(f"http://{address}/") for url in tab.requests_made)
