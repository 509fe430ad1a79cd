import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from livingness.filesystem.directory import Directory
from livingness.report import write_report
from livingness.store.reader import Store

CHROMIUM_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]


@pytest.fixture(scope="module")
def browser():
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH")
    # Not session-scoped: Playwright's running event loop conflicts with those of other tests.
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_ARGUMENTS)


@pytest.fixture
def open_report(browser, tmp_path):
    """Open a report path, or the report of a Store. Fail on console output, requests or horizontal overflow."""
    pages, violations = [], []

    def open_page(report, width=1200, **options):
        if isinstance(report, Store):
            report = write_report(report, tmp_path / f"report-{len(pages)}.html")
        page = browser.new_page(viewport={"width": width, "height": 900}, offline=True, **options)
        pages.append(page)
        page.on("console", lambda message: violations.append(message.text))
        page.on("pageerror", lambda error: violations.append(str(error)))
        allowed_prefixes = (report.as_uri(), "data:")
        page.on("request", lambda request: request.url.startswith(allowed_prefixes) or violations.append(request.url))
        page.goto(report.as_uri())
        page.wait_for_selector("body.ready")
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
        return page

    yield open_page
    for page in pages:
        page.close()
    assert violations == []


@pytest.fixture(scope="session")
def korea_store(korea):
    return Store(Directory(str(korea)))


@pytest.fixture(scope="session")
def korea_report(korea_store, tmp_path_factory):
    return write_report(korea_store, tmp_path_factory.mktemp("report") / "korea.html")
