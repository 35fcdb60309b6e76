from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(program):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)


@pytest.fixture
def new_page(browser):
    """Opens pages that note their requests, and fail the test on a script error or a dialog."""
    faults = []
    with ExitStack() as pages:

        def open_page(**options):
            page = pages.enter_context(browser.new_page(**({"viewport": {"width": 1280, "height": 800}} | options)))
            page.requests_made = []
            page.on("pageerror", lambda error: faults.append(error))
            page.on("dialog", lambda dialog: faults.append(dialog))
            page.on("request", lambda request: page.requests_made.append(request.url))
            return page

        yield open_page
    assert faults == []


@pytest.fixture
def page(new_page):
    return new_page()
