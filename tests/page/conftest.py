import shutil
from importlib.util import find_spec

import pytest

from support.jobs import require
from xlaplug._compare.page import write_page


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    require(program and find_spec("playwright"), "chromium and playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # No name resolves, so the browser's own services reach nothing either.
        yield playwright.chromium.launch(
            executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report's page. The test fails if the page loads anything, or the browser objects."""
    path, requests, complaints = tmp_path / "report.html", [], []
    page = browser.new_page(viewport={"width": 1100, "height": 800})
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))

    def show(report):
        write_page(report, str(path))
        page.goto(path.as_uri())
        return page

    show.complaints = complaints
    yield show
    page.close()
    assert (set(requests), complaints) == ({path.as_uri()}, [])
