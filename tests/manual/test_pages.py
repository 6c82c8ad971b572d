import re

import pytest

from support.manual import BLOCKS, PAGES, ROOT, SUBJECTS, anchors_of
from xlaplug_plugins.cuda import CudaPlugin
from xlaplug_plugins.tpu import TpuPlugin

RUN_ELSEWHERE = {
    "README": ".ci/run",
    "launching": "tests/jobs/test_other_launchers.py",
    "writing-a-plugin": "test_walkthrough.py",
}


def test_no_example_is_in_a_language_that_nothing_runs():
    assert {block.language for block in BLOCKS} == {"python", "sh", "cpp", "toml", "json", "text"}


def test_the_commands_of_every_page_are_run():
    run = {*RUN_ELSEWHERE, *(page for pages in SUBJECTS.values() for page in pages)}
    assert {block.page for block in BLOCKS if block.language == "sh"} <= run


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert anchor in ("", *anchors_of(target.read_text())), path


def test_the_index_lists_every_page():
    index = ROOT / "docs/index.md"
    linked = {index.parent / path for path in re.findall(r"\]\(([\w./-]+)", index.read_text())}
    assert set(index.parent.rglob("*.md")) - linked - {index} == set()
    assert "](docs/index.md)" in PAGES[0].read_text()


@pytest.mark.parametrize("plugin", [CudaPlugin, TpuPlugin])
def test_every_option_and_variable_is_documented(plugin):
    manual = (ROOT / "docs/reference/plugins.md").read_text()
    for option in plugin.option_schema:
        for name in (option.name, *(getattr(entry, "name", entry) for entry in option.env)):
            assert f"`{name}`" in manual
