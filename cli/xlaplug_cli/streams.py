"""Prepares the standard streams, so that no text that is printed can control the terminal."""

import io
import os
import sys
from typing import Any, TextIO

from xlaplug._base.escaping import printable


class OutputError(OSError):
    """A write to standard output failed."""


class _Output(io.FileIO):
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as failure:
            raise OutputError(failure.errno, failure.strerror) from None


class _EscapingStream(io.TextIOWrapper):
    def write(self, text: str, /) -> int:
        super().write(printable(text))
        return len(text)


def prepare_streams() -> None:
    _reopen_closed_streams()
    for name, kind in (("stdout", _Output), ("stderr", io.FileIO)):
        original = getattr(sys, name)
        if isinstance(original, io.TextIOWrapper) and original is getattr(sys, f"__{name}__"):
            stream = _EscapingStream(
                io.BufferedWriter(kind(original.fileno(), "w", closefd=False)),
                original.encoding,
                # A path or a plugin's message may have characters that the encoding lacks.
                errors="backslashreplace",
                line_buffering=original.line_buffering or original.write_through,
            )
            setattr(sys, name, stream)


def write_unescaped(stream: TextIO, text: str) -> None:
    """Write text that has our own control sequences. The rest of it must be escaped already."""
    if isinstance(stream, _EscapingStream):
        io.TextIOWrapper.write(stream, text)
    else:
        stream.write(text)


def erase_progress() -> None:
    if sys.stderr.isatty():
        write_unescaped(sys.stderr, "\r\x1b[K")
        sys.stderr.flush()


def _reopen_closed_streams() -> None:
    """Otherwise the next file to be opened would get the stream's descriptor and its output."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            stream = open(os.devnull, mode, errors="backslashreplace")  # noqa: SIM115
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)
