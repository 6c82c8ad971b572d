import pytest

from xlaplug._compare.page import write_page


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
