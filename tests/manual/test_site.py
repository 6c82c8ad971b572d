"""The site that MkDocs builds from docs/."""

import html
import re
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from markdown_it import MarkdownIt

from support.manual import ROOT, anchors_of

pytest.importorskip("mkdocs", reason="needs the docs extra")

PAGES = sorted(path.relative_to(ROOT / "docs") for path in ROOT.glob("docs/**/*.md"))


def build(root, folder):
    command = [sys.executable, "-m", "mkdocs", "build", "-f", root / ".mkdocs.yml", "-d", folder]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    result = build(ROOT, folder)
    assert result.returncode == 0, result.stderr
    return folder


def test_the_build_is_strict(tmp_path):
    shutil.copytree(ROOT / "docs/tools", tmp_path / "docs/tools")
    settings = (ROOT / ".mkdocs.yml").read_text().partition("\nnav:")[0]
    (tmp_path / ".mkdocs.yml").write_text(f"{settings}\nnav: [index.md]")
    (tmp_path / "docs/index.md").write_text("# A\n\n[b](absent.md) [c](unlisted.md#nowhere)")
    (tmp_path / "docs/unlisted.md").write_text("# B")
    result = build(tmp_path, tmp_path / "site")
    assert "Aborted with 3 warnings" in result.stdout
    assert result.returncode == 1


def outline(markup):
    """The blocks, and the text of each piece of inline code."""
    markup = re.sub(r"(?s)<pre.*?</pre>", "<pre>", markup)
    found = re.findall(r"(?s)<(h\d|[uo]l|li|tr|pre|img|em|strong)\b|<code>(.*?)</code>", markup)
    return [tag or " ".join(html.unescape(code).split()) for tag, code in found]


def test_the_site_reads_the_markdown_as_github_does(built):
    """MkDocs does not follow CommonMark: it needs an empty line before a list, for example."""
    github = MarkdownIt().enable("table")
    for page in PAGES:
        text = (ROOT / "docs" / page).read_text()
        shown = re.search(
            r"(?s)<article.*</article>", (built / page).with_suffix(".html").read_text()
        )[0]
        assert outline(shown) == outline(github.render(text)), page
        # The two number a repeated heading differently, so neither lets a link lead to one.
        anchors = re.findall(r'<h\d id="(.*?)"', shown)
        assert {x for x in anchors if not re.search(r"_\d+$", x)} == set(anchors_of(text)), page


@pytest.fixture
def visit(built, browser):
    """Opens a page. The test fails if the site asks for anything that is not its own."""
    handler = partial(SimpleHTTPRequestHandler, directory=built)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        home, requests, errors = f"http://127.0.0.1:{server.server_port}/", [], []
        page = browser.new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))

        def visit(path, width):
            page.set_viewport_size({"width": width, "height": 800})
            page.goto(home + path)
            return page

        yield visit
        page.close()
        server.shutdown()
    assert ([url for url in requests if not url.startswith((home, "data:"))], errors) == ([], [])


@pytest.mark.browser
def test_search_and_examples_work_without_the_network(visit):
    page = visit("index.html", 1300)
    assert page.locator("article img").evaluate("image => image.naturalWidth") > 0
    page.get_by_role("textbox", name="Search").press_sequentially("reached_sync_point")
    result = '.md-search-result a[href*="xlaplug.html"][href$="#coordinatorreached_sync_point"]'
    page.locator(result).wait_for(state="attached")

    page = visit("launching.html", 1300)
    page.locator('article a[href*="examples/job"]').first.click()
    shown = page.locator("article pre code").text_content()
    assert shown == (ROOT / "docs/examples/job.py").read_text()


@pytest.mark.browser
def test_wide_tables_and_long_names_fit_a_phone(visit):
    for path in "performance.html", "reference/plugins.html":
        page = visit(path, 360)
        # Tables and code may use the margin of 16 pixels, and scroll within it.
        assert page.locator("article").evaluate("x => x.scrollWidth - x.clientWidth") <= 16, path
