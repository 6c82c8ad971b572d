"""The examples in the README and the docs."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
XLA_LOG_LINE = re.compile(r"^[IWE]\d{4} ", re.MULTILINE)
# The pages that are written by hand. Those in docs/reference/ are generated.
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("docs/tutorials/*.md")),
]

# tests/manual/test_shell_SUBJECT.py runs the commands of these pages.
SUBJECTS = {
    "commands": ["commands", "index"],
    "diagnosing": ["diagnose", "doctor", "doctor-clusters", "fixes", "hardware", "frameworks"],
    "running": ["run", "running", "models", "compiling", "configuration", "jobs", "spmd"],
    "authoring": [
        "write-a-plugin",
        "python-backends",
        "plugin-class",
        "rules",
        "operators",
        "comparing",
        "recording",
        "tracing",
        "benchmarking",
    ],
}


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


def shell_blocks(subject):
    return [block for page in SUBJECTS[subject] for block in blocks_of(page, "sh")]


def anchors_of(markdown):
    """The anchors that GitHub gives to the headings."""
    prose = re.sub(r"^```.*?^```", "", markdown, flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
