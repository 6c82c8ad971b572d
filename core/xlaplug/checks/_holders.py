"""Finds the processes that have a file open. It never opens the file, which could claim a chip."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from glob import glob
from pathlib import Path

from xlaplug import host
from xlaplug._base import escaping

_WORDS_SHOWN = 4


def holders_of(paths: Iterable[Path]) -> list[int]:
    """Return the sorted ids of the processes that have any of `paths` open.

    The paths are under the sysroot. Only root can see the processes of other users.
    """
    root = host.sysroot()
    names = set()
    for path in paths:
        names |= {os.path.realpath(path), "/" + os.path.relpath(path, root)}
    pids = set()
    for proc in {root / "proc", Path("/proc")}:
        for link in glob("[0-9]*/fd/*", root_dir=proc):
            with suppress(OSError, ValueError):
                if os.readlink(proc / link) in names:
                    pids.add(int(link.partition("/")[0]))
    return sorted(pids)


def describe_process(pid: int) -> str:
    """Return text like "process 42 (python a.py ...)". Flags may be secret, so none is shown."""
    if pid <= 0:
        return "a process in another container"
    line = host.read_text(f"proc/{pid}/cmdline") or host.read_text(f"/proc/{pid}/cmdline")
    words = line.rstrip("\0").split("\0")
    # A process may have rewritten its title as one string.
    words = words if len(words) > 1 else words[0].split()
    shown: list[str] = []
    for word in words[:_WORDS_SHOWN]:
        if shown and word != "-m" and re.search(r"^-|[=\n]|://", word):
            break
        shown.append(word)
    command = escaping.join(*shown) + (" ..." if len(shown) < len(words) else "")
    return f"process {pid} ({command})" if shown else f"process {pid}"


def may_open(path: Path) -> bool:
    """Return whether this user may read and write the file at `path`, which must exist."""
    return os.access(path, os.R_OK | os.W_OK) and bool(path.stat().st_mode & 0o666)
