"""The examples in the README and the docs."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
XLA_LOG_LINE = re.compile(r"^[IWE]\d{4} ", re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


class Block(NamedTuple):
    page: str
    language: str
    text: str

    @property
    def commands(self):
        return [line.partition("  #")[0].strip() for line in self.text.splitlines()]


BLOCKS = [
    Block(page.stem, *found)
    for page in PAGES
    for found in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
]


def blocks_of(page, language):
    return [block for block in BLOCKS if block[:2] == (page, language)]
