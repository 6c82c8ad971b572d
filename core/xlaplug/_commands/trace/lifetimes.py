"""Watches how long the traced processes live, because one that is killed cannot say so itself."""

import fcntl
import time
from contextlib import suppress
from pathlib import Path

POLLING_SECONDS = 0.05


class Lifetimes:
    """A traced process holds a lock on its records until it ends."""

    def __init__(self, folder: Path) -> None:
        # The monotonic time at which the process of each file of records was last seen alive.
        self.last_seen: dict[Path, int] = {}
        self._folder = folder
        self._ended: set[Path] = set()

    def poll(self) -> None:
        # The notes are created after the lock is taken.
        for notes in set(self._folder.glob("*.notes")) - self._ended:
            records, now = notes.with_suffix(""), time.monotonic_ns()
            with suppress(OSError), records.open("rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    self._ended.add(notes)
                except BlockingIOError:
                    self.last_seen[records] = now
