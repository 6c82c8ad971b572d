"""Sets the standard streams up, so that a failed write can be told from other failures."""

import io
import os
import sys
from typing import Any


class OutputError(OSError):
    """Standard output did not take what was written."""


class _Output(io.FileIO):
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as failure:
            raise OutputError(failure.errno, failure.strerror) from None


def prepare_streams() -> None:
    _reopen_closed_streams()
    if isinstance(usual := sys.stdout, io.TextIOWrapper) and usual is sys.__stdout__:
        sys.stdout = io.TextIOWrapper(
            io.BufferedWriter(_Output(usual.fileno(), "w", closefd=False)),
            usual.encoding,
            # A path or a plugin's message may hold what the terminal's encoding cannot.
            errors="backslashreplace",
            line_buffering=usual.line_buffering or usual.write_through,
        )


def _reopen_closed_streams() -> None:
    """Otherwise the first file to be opened would take a stream's number, and its output."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            stream = open(os.devnull, mode, errors="backslashreplace")  # noqa: SIM115
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)
