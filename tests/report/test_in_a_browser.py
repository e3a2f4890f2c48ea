"""What only a browser can show: phones, the dark scheme, zooming, and a monitor that hangs."""

import pytest

from streamfair.report import LivePage
from streamfair.report.page import plotly_script
from tests.report.shown import decisions
from tests.support.streams import config_file, lines, run

ADDRESS = "http://monitor.test/monitors/loans/"  # Every request is answered within the browser.
NAME = "A group whose name is far too long for one line of a phone"


def days(first, last, approved):
    return [
        event
        for day in range(first, last)
        for event in decisions(NAME, approved, 200, day) + decisions("male", 100, 200, day)
    ]


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """The live page before and after a breach, which adds banners and a section."""
    folder = tmp_path_factory.mktemp("live")
    made = []
    for events in (days(0, 6, 100), days(6, 12, 10)):
        view = run(config_file(folder, lines(folder / "loans.jsonl", events, "a")))
        made.append(LivePage(view, lambda view=view: view.saved_at).html())
    return made


def serve(tab, answers):
    """Answer with the last of `answers`, or not at all if that is None."""
    tab.route(
        ADDRESS, lambda route: answers[-1] and route.fulfill(body=answers[-1], content_type="text/html")
    )
    tab.route(f"{ADDRESS}plotly.min.js", lambda route: route.fulfill(body=plotly_script()))
    tab.goto(ADDRESS)


def test_on_a_dark_phone_every_figure_and_status_is_in_view(tab, pages):
    tab.set_viewport_size({"width": 390, "height": 800})
    tab.emulate_media(color_scheme="dark")
    serve(tab, pages)
    cut_off = """[...document.querySelectorAll("td, .badge, .tile, .chart")]
        .filter((own) => own.getBoundingClientRect().right > 390 || own.scrollWidth > own.clientWidth + 1)
        .map((own) => own.textContent)"""
    assert tab.locator("td .badge.breach").count() > 0
    assert tab.evaluate(cut_off) == []
    background = "getComputedStyle(document.querySelector('.card')).backgroundColor"
    assert tab.evaluate(background) == "rgb(26, 32, 41)"
    tab.emulate_media(media="print")
    assert tab.evaluate(background) == "rgb(255, 255, 255)"


def test_a_zoom_outlasts_refreshes_and_a_hung_monitor_is_told(tab, pages):
    answers = [pages[0]]
    serve(tab, answers)
    box = tab.locator(".nsewdrag").first.bounding_box()
    tab.mouse.move(box["x"] + 100, box["y"] + 50)
    tab.mouse.down()
    tab.mouse.move(box["x"] + 300, box["y"] + 50, steps=3)
    tab.mouse.up()
    tab.wait_for_selector(".chart[data-zoomed]")
    shown = "document.querySelector('.chart').layout.xaxis.range"
    zoomed = tab.evaluate(shown)

    answers.append(pages[1])
    tab.wait_for_selector(".opening.breach")
    assert tab.evaluate(shown) == zoomed
    tab.click("button:visible")
    tab.wait_for_selector(".chart[data-zoomed]", state="detached")
    assert tab.evaluate(shown)[1] > zoomed[1]

    with tab.expect_request(ADDRESS):  # After a slow answer, the page waits longer before it asks again.
        answers.append(None)
    tab.wait_for_selector("#offline", timeout=25_000)  # before the request is given up, at 30 seconds
