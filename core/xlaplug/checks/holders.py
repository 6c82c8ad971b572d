"""Which processes have a file open. Nothing is opened that opening would claim."""

import os
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from xlaplug import host

_WORDS_SHOWN = 4


def holders_of(paths: Iterable[Path]) -> list[int]:
    """For paths under the sysroot. Other users' processes are visible only to root."""
    root = host.sysroot()
    names = set()
    for path in paths:
        names |= {os.path.realpath(path), "/" + os.path.relpath(path, root)}
    pids = set()
    for proc in {root / "proc", Path("/proc")}:
        for process in _listing(proc):
            for descriptor in _listing(proc / process / "fd") if process.isdigit() else ():
                with suppress(OSError):
                    if os.readlink(proc / process / "fd" / descriptor) in names:
                        pids.add(int(process))
    return sorted(pids)


def describe_process(pid: int) -> str:
    """Its id and the start of its command, without flags' values, which may be secret."""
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
    command = shlex.join(shown) + (" ..." if len(shown) < len(words) else "")
    return f"process {pid} ({command})" if shown else f"process {pid}"


def may_open(path: Path) -> bool:
    """Whether its permissions let this user read and write it."""
    return os.access(path, os.R_OK | os.W_OK) and bool(path.stat().st_mode & 0o666)


def _listing(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
