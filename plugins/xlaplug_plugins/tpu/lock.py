"""Inspects libtpu's lock file, without ever creating, locking or removing it."""

import fcntl
import os
import struct
from contextlib import suppress
from pathlib import Path

from xlaplug import host

_FLOCK = struct.Struct("hhqqi4x")


def lock_file() -> Path | None:
    """Return None if there is no such file, or if these variables make libtpu skip the lock."""
    bounds = host.getenv("TPU_CHIPS_PER_PROCESS_BOUNDS") or host.getenv("TPU_CHIPS_PER_HOST_BOUNDS")
    if bounds not in (None, "2,2,1") or host.getenv("ALLOW_MULTIPLE_LIBTPU_LOAD") in ("1", "true"):
        return None
    path = host.sysroot() / "tmp/libtpu_lockfile"
    return path if os.path.isfile(path) else None


def lock_holder(path: Path) -> int | None:
    """Return the id of the process that has the lock, 0 if it is in another container, or None."""
    with suppress(OSError), path.open("rb") as file:
        query = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
        kind, *_, pid = _FLOCK.unpack(fcntl.fcntl(file, fcntl.F_GETLK, query))
        if kind != fcntl.F_UNLCK:
            return max(int(pid), 0)
    # /proc/locks also shows flock locks, and locks on a file that this user may not read.
    status = path.stat()
    name = f"{os.major(status.st_dev):02x}:{os.minor(status.st_dev):02x}:{status.st_ino}"
    for line in (host.read_text("proc/locks") + host.read_text("/proc/locks")).splitlines():
        if name in (words := line.split()) and "->" not in words:
            return max(int(words[words.index(name) - 1]), 0)
    return None
