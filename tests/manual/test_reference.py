"""docs/reference/, and the script that writes it."""

import re
import shutil
import subprocess
import sys
from importlib import import_module

import pytest
import typer

from released.surface import MODULES, names_in
from support.manual import ROOT
from xlaplug_cli.app import app

REFERENCE = ROOT / "docs/reference"

ADDED = '''
from xlaplug._base import sample

__all__ += ["Plain", "bare", "fit"]
_Size = int | str
_LIMIT = 5


def fit(size: _Size, /, *more: int, limit: int = _LIMIT) -> sample.Result:
    """Fit it to a `World`, as docs/jobs.md#faults says and `xlaplug._base.files` does.

    Args:
        size: Its size,
            in bytes.

    Raises:
        LoadError: It does not fit.
    """


def bare() -> None: ...


class Plain:
    """It has fields, and `library_path`.

    Attributes:
        told: This one is described.
    """

    told: int = 3
    untold: int

    def library_path(self) -> None:
        """It shares its name with a function."""

    def _private(self) -> None:
        self.unpacked, self._hidden = 1, 2
'''
FIT = """## `fit`

```python
xlaplug.layer.fit(size: int | str, /, *more: int, limit: int = 5) -> Result
```

Fit it to a [`World`](xlaplug.md#world), as [jobs.md](../jobs.md#faults) says and \
`xlaplug._base.files` does.

**Arguments**

- `size`: Its size, in bytes.

**Raises**

- [`LoadError`](errors.md#loaderror): It does not fit.
"""


@pytest.mark.parametrize("module", [*MODULES, "xlaplug.testing"])
def test_every_name_that_python_finds_has_a_heading(module):
    """The script reads the source, so it could miss what exists only at run time."""
    page = module.removesuffix(".shell").rpartition(".")[2]
    everything = "".join(path.read_text() for path in REFERENCE.glob("*.md"))
    headings = re.findall(r"^#+ `(?:shell\.)?(.*)`", (REFERENCE / f"{page}.md").read_text(), re.M)
    for path, _ in names_in(module):
        name, _, member = path.removeprefix(f"{module}.").partition(".")
        if " " in path or "__" in member or path in MODULES:
            continue
        assert name in headings
        if member:
            owners = [x.__name__ for x in getattr(import_module(module), name).__mro__]
            assert any(f"### `{owner}.{member}`" in everything for owner in owners), path


def test_every_flag_is_listed_under_its_command():
    sections = (REFERENCE / "cli.md").read_text().split("\n## ")
    for name, command in typer.main.get_command(app).commands.items():
        (section,) = (x for x in sections if x.startswith(f"`xlaplug {name}`"))
        listed = set(re.split(r"[, ]+", " ".join(re.findall(r"^- `(.*?)`", section, re.M))))
        flags = {flag for x in command.params for flag in x.opts if flag.startswith("-")}
        assert flags <= listed, name


def test_a_change_of_the_source_is_noticed_and_written(tmp_path):
    pytest.importorskip("griffe", reason="needs the docs extra")
    for folder in "core", "plugins", "docs/tools", "docs/reference":
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.pyc"))
    with (tmp_path / "core/xlaplug/layer.py").open("a") as module:
        module.write(ADDED)
    (tmp_path / "core/xlaplug/_base/sample.py").write_text(
        'class Result:\n    """It is returned."""'
    )
    page, left_over = tmp_path / "docs/reference/layer.md", tmp_path / "docs/reference/old.md"
    left_over.write_text("# Old")

    def faults(*flags):
        command = [sys.executable, tmp_path / "docs/tools/reference.py", *flags]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 1
        return result.stderr.splitlines()

    of_the_source = [
        "xlaplug.layer.bare has no docstring.",
        "xlaplug.layer.Plain.untold has no docstring.",
        "xlaplug.layer.Plain.unpacked has no docstring.",
        "layer.md shows the private path xlaplug._base.",
    ]
    stale = [
        f"{x.name} is out of date. Run: python docs/tools/reference.py" for x in (page, left_over)
    ]
    assert faults("--check") == of_the_source + stale
    assert page.read_text() == (REFERENCE / "layer.md").read_text()

    assert faults() == of_the_source
    text = page.read_text()
    assert FIT in text
    assert "### `Plain.told`\n\nType: `int`. Default: `3`.\n\nThis one is described." in text
    assert "[`library_path`](#plainlibrary_path)" in text
    assert "## `Result`\n\nxlaplug makes these objects." in text
    assert ("_private" in text, left_over.exists()) == (False, False)
