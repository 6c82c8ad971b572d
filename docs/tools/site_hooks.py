"""MkDocs hooks that make the site show the Markdown as GitHub does."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page


def _examples(config: MkDocsConfig) -> list[Path]:
    return sorted(Path(config.docs_dir, "examples").glob("*.py"))


def on_config(config: MkDocsConfig) -> None:
    pages = [f"examples/{path.stem}.md" for path in _examples(config)]
    config.nav = [*(config.nav or ()), {"Examples": pages}]


def on_files(files: Files, config: MkDocsConfig) -> None:
    """Give each example a page, because a browser would download the file and not show it."""
    for path in _examples(config):
        text = f"# {path.name}\n\n[Download]({path.name})\n\n````python\n{path.read_text()}````\n"
        files.append(File.generated(config, f"examples/{path.stem}.md", content=text))


def on_page_markdown(markdown: str, **_: object) -> str:
    return re.sub(r"(\]\((?:\.\./)?examples/\w+)\.py\)", r"\1.md)", markdown)


def on_page_content(html: str, page: Page, **_: object) -> str:
    # The table of contents is narrow, so a member's entry does not repeat the name of its class.
    for section in (section for title in page.toc for section in title.children):
        for member in section.children:
            member.title = member.title.removeprefix(f"{section.title}.")
    # A bar in a table's cell needs a backslash, which Python-Markdown leaves in code.
    return re.sub(r"<td.*</td>", lambda cell: cell[0].replace("\\|", "|"), html)
