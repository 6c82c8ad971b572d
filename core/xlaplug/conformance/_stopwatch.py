"""Times the plugin's own calls, in a file that the child writes and its parent reads.

The suite's own work, such as an import or a child process, is done between those calls and is not
counted. The parent enforces the limit, because a plugin that hangs may hold the child's GIL.
"""

import ctypes
import mmap
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

# A thread of the plugin can also stop the child between calls, by keeping a lock.
_SECONDS_BETWEEN_CALLS = 300.0


class _Shared(ctypes.Structure):
    _fields_ = (
        ("deadline", ctypes.c_double),
        ("limit", ctypes.c_double),
        ("pid", ctypes.c_int),
        ("function", ctypes.c_char * 128),
    )


class Overdue(NamedTuple):
    pid: int
    seconds: float


class Stopwatch:
    def __init__(self, path: Path) -> None:
        with path.open("a+b") as file:
            file.truncate(ctypes.sizeof(_Shared))
            self._shared = _Shared.from_buffer(mmap.mmap(file.fileno(), 0))
        self._lock = threading.RLock()
        self._calls: list[str] = []
        self._limit = self._seconds_left = float("inf")

    @property
    def function(self) -> str:
        """The PJRT function that the plugin is in, without its prefix, or an empty string."""
        return str(self._shared.function.decode(errors="replace"))

    def overdue(self) -> Overdue | None:
        if 0 < self._shared.deadline < time.monotonic():
            return Overdue(self._shared.pid, self._shared.limit)
        return None

    def restart(self, seconds: float) -> None:
        """Allow the plugin this much time in all, until the next restart."""
        with self._lock:
            self._shared.pid = os.getpid()
            self._limit = self._seconds_left = seconds
            if self._calls:
                self._run()
            else:
                self._pause()

    @contextmanager
    def timing(self, function: str = "") -> Iterator[None]:
        """Count the block as the plugin's time. Calls that overlap are counted once."""
        with self._lock:
            if not self._calls:
                self._run()
            self._calls.append(function)
            self._shared.function = function.encode()
        try:
            yield
        finally:
            with self._lock:
                self._calls.remove(function)
                self._shared.function = self._calls[-1].encode() if self._calls else b""
                if not self._calls:
                    self._seconds_left = self._shared.deadline - time.monotonic()
                    self._pause()

    def _run(self) -> None:
        self._shared.limit = self._limit
        self._shared.deadline = time.monotonic() + self._seconds_left

    def _pause(self) -> None:
        self._shared.deadline = time.monotonic() + self._limit + _SECONDS_BETWEEN_CALLS
        self._shared.limit = self._limit + _SECONDS_BETWEEN_CALLS
