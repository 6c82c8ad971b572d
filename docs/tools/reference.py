"""Writes docs/reference/ from the docstrings, the commands' help and the conformance rules."""

import argparse
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from api_pages import ApiPages
from cli_page import cli_page
from markup import render
from rules_page import rules_page

ROOT = Path(__file__).parents[2]
_PRIVATE_PATH = re.compile(r"\bxlaplug\w*(?:[./]\w+)*[./]_[a-z]\w*|\b_native\b")


def generate(root: Path) -> tuple[dict[str, str], list[str]]:
    """Return the text of each page by its file name, and the faults of the source."""
    api = ApiPages(root)
    commands, without_help = cli_page()
    pages = render(api.pages | {"cli.md": commands, "rules.md": rules_page()})
    faults = [f"{name} has no docstring." for name in api.undocumented]
    faults += (f"`{name}` has no help." for name in without_help)
    for file, text in pages.items():
        faults += (f"{file} shows the private path {x}." for x in _PRIVATE_PATH.findall(text))
    return pages, faults


def outdated(folder: Path, pages: Mapping[str, str]) -> Iterator[Path]:
    """Yield the files that are missing, different or left over."""
    for path in sorted({*folder.glob("*.md"), *(folder / file for file in pages)}):
        if not path.exists() or path.read_text("utf-8") != pages.get(path.name):
            yield path


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; fail if it is stale")
    only_check = parser.parse_args().check
    pages, faults = generate(ROOT)
    for path in outdated(ROOT / "docs/reference", pages):
        if only_check:
            faults.append(f"{path.name} is out of date. Run: python docs/tools/reference.py")
        elif path.name in pages:
            path.write_text(pages[path.name], "utf-8")
        else:
            path.unlink()
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
