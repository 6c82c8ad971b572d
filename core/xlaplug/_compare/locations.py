"""Finds the line of the user's own code from which an operation came."""

import re
from typing import Any

from xlaplug._programs import nesting
from xlaplug._programs.jaxlib_mlir import Module

# The innermost frame of a call stack is printed first.
_FRAME = re.compile(rf"({nesting.STRING}):(\d+)(?::\d+)?")
_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib/python3[.\d]*/|^<frozen ")
_ESCAPE = re.compile(rb"\\([0-9A-F]{2}|\\)")


class Locations:
    """Text without locations has its own lines, which are named after `file`."""

    def __init__(self, module: Module, file: str | None) -> None:
        self._file = file
        self._lines: dict[Any, str | None] = {}
        calls = (x for x in module.operations() if x.name == "func.call")
        self._call_lines: dict[str, set[str | None]] = {}
        for call in calls:
            callee = nesting.symbol(call.attributes["callee"])
            self._call_lines.setdefault(callee, set()).add(self._line(call.location))

    def of(self, operation: Any, caller: str | None) -> str | None:
        """`caller` is the line of the call or of the operation that this one is inside."""
        line = self._line(operation.location)
        if line is None or caller is None:
            return line or caller
        function = operation
        while function.name != "func.func":
            function = function.parent
        # JAX lowers a library's function once, and marks its operations with the first call's line.
        calls = self._call_lines.get(nesting.symbol(function.attributes["sym_name"]), ())
        return caller if line in calls else line

    def _line(self, location: Any) -> str | None:
        if location not in self._lines:
            frames = [(_unquoted(x), line) for x, line in _FRAME.findall(str(location))]
            own = [frame for frame in frames if not _LIBRARY.search(frame[0])]
            file, line = next(iter(own + frames), (None, None))
            file = self._file if file == "-" or file == "" else file
            self._lines[location] = file and f"{file}:{line}"
        return self._lines[location]


def _unquoted(string: str) -> str:
    def byte(match: re.Match[bytes]) -> bytes:
        return b"\\" if match[1] == b"\\" else bytes([int(match[1], 16)])

    return _ESCAPE.sub(byte, string[1:-1].encode()).decode(errors="replace")
