import shutil

import pytest
from playwright.sync_api import sync_playwright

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
        faults, page.requests_made = [], []
        page.on("request", lambda request: page.requests_made.append(request.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda note: "Content Security" in note.text and faults.append(note.text))
        yield page
    assert not faults
