"""Prepares the standard streams, so that a failed write has an exception of its own."""

import io
import os
import sys
from typing import Any


class OutputError(OSError):
    """A write to standard output failed."""


class _Output(io.FileIO):
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as failure:
            raise OutputError(failure.errno, failure.strerror) from None


def prepare_streams() -> None:
    _reopen_closed_streams()
    if isinstance(original := sys.stdout, io.TextIOWrapper) and original is sys.__stdout__:
        sys.stdout = io.TextIOWrapper(
            io.BufferedWriter(_Output(original.fileno(), "w", closefd=False)),
            original.encoding,
            # A path or a plugin's message may have characters that the encoding lacks.
            errors="backslashreplace",
            line_buffering=original.line_buffering or original.write_through,
        )


def _reopen_closed_streams() -> None:
    """Otherwise the next file to be opened would get the stream's descriptor and its output."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            stream = open(os.devnull, mode, errors="backslashreplace")  # noqa: SIM115
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)
