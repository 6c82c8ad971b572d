"""A console and tables that suit terminals of any width, and pipes."""

import os
import sys
from collections.abc import Iterable
from typing import Any, TypeVar

from rich.console import Console, RenderableType
from rich.table import Column, Table
from rich.text import Text

from xlaplug._base.escaping import printable
from xlaplug_cli.streams import write_unescaped

_T = TypeVar("_T")

# In a pipe nothing is wrapped, so that grep finds a whole path.
_PIPE_WIDTH = 4096


def output_width() -> int:
    return Console().width if sys.stdout.isatty() or os.environ.get("COLUMNS") else _PIPE_WIDTH


def styled(text: str, style: str = "") -> Text:
    """Return a Text that is escaped."""
    return Text(printable(text), style)


def _escaped(block: _T) -> _T | str:
    """Escape a string before it is laid out, because the escapes take up room."""
    return printable(block) if isinstance(block, str) else block


class _EscapingTable(Table):
    def add_row(self, *cells: RenderableType | None, **options: Any) -> None:
        super().add_row(*map(_escaped, cells), **options)


def in_bytes(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(size) < 1024:
            return f"{size:.4g} {unit}"
        size /= 1024
    return f"{size:.4g} TiB"


def print_blocks(*blocks: Table | Text | str) -> None:
    """Print the blocks, except tables without rows. A Text is not wrapped or escaped."""
    console = Console(
        width=output_width(),
        markup=False,  # Paths and messages have brackets.
        emoji=False,
        highlight=False,
        color_system=None if os.environ.get("NO_COLOR") else "auto",
    )
    shown = (block for block in blocks if not isinstance(block, Table) or block.row_count)
    with console.capture() as capture:
        for index, block in enumerate(shown):
            if index:
                console.line()
            console.print(_escaped(block), soft_wrap=isinstance(block, Text))
    for line in capture.get().splitlines():
        write_unescaped(sys.stdout, line.rstrip() + "\n")


def table(*headings: str, show_header: bool = True) -> Table:
    """Return an empty table whose long cells wrap instead of being cut off."""
    columns = (Column(heading, overflow="fold") for heading in headings)
    return _EscapingTable(
        *columns, box=None, pad_edge=False, show_header=show_header, header_style="bold"
    )


def labelled(pairs: Iterable[tuple[str, str]]) -> Table:
    """Return a table without headings, with a label and a text in each row."""
    rows = table("", "", show_header=False)
    for label, text in pairs:
        rows.add_row(label, text)
    return rows
