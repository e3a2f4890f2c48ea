import shutil

import pytest
from playwright.sync_api import sync_playwright

from streamfair.cli.tables import show_report
from streamfair.config import load_config
from streamfair.engine import Service
from streamfair.report import LivePage, report_page
from streamfair.results.history import read_history
from streamfair.results.record import make_report
from streamfair_connectors.prometheus import exposition
from tests.report.shown import Shown
from tests.support.servers import PATIENCE
from tests.support.streams import START, config_file, lines

QUIET = "gpu quic background-networking component-update sync"


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{name}" for name in QUIET.split())]
        with playwright.chromium.launch(executable_path=path, args=flags) as chromium:
            yield chromium


@pytest.fixture
def tab(browser):
    """A tab that notes `requests_made`, and fails the test on a dialog, an error or a blocked load."""
    with browser.new_page() as page:
        page.set_default_timeout(1_000 * PATIENCE)
        faults, page.requests_made = [], []
        page.on("request", lambda request: page.requests_made.append(request.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda note: "Content Security" in note.text and faults.append(note.text))
        yield page
    assert not faults


@pytest.fixture
def show(tmp_path, capsys):
    def monitor(events, fields=(), period=(), **tables):
        source = lines(tmp_path / "loans.jsonl", sorted(events, key=lambda event: event["at"] or START))
        config = load_config(config_file(tmp_path, source, fields, **tables))
        with Service.open(config, follow=False) as service:
            last = service.run()
        report = make_report(read_history(config, *period), "loans")
        capsys.readouterr()
        show_report(report)
        series = exposition(last).decode().splitlines()
        live = LivePage(last, lambda: last.saved_at).html()
        return Shown(report, report_page(report), live, capsys.readouterr().out, series)

    return monitor
