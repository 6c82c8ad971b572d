"""Lifts the time limits after which XLA aborts a collective whose devices do not start together.

A device may be late for a healthy reason, such as a long program before the collective. XLA takes
these limits only from XLA_FLAGS, which it reads once, and it exits on a flag that it does not know.
"""

import mmap
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

_LIMITS = (
    "xla_cpu_collective_call_terminate_timeout_seconds",
    "xla_gpu_first_collective_call_terminate_timeout_seconds",
    "xla_gpu_executable_terminate_timeout",
)
_IN_EVERY_NAME = b"_terminate_timeout"
# Only some of the flags take -1 to mean no limit, but all take the largest 32-bit number.
_SECONDS = 2**31 - 1


def loaded_libraries() -> set[str]:
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    return set(re.findall(r"^\S+ r-xp .*? (/.*)", maps, re.MULTILINE))


def limits_in(libraries: Iterable[str]) -> list[str]:
    """Return the limits that these libraries have flags for. A flag's name is a C string there."""
    found: set[str] = set()
    for library in libraries:
        with (
            suppress(OSError),
            open(library, "rb") as file,
            mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as contents,
        ):
            found |= _names_in(contents)
    return sorted(found)


def _names_in(contents: mmap.mmap) -> set[str]:
    """Search once for the part that all the names have, because a library is large."""
    found: set[str] = set()
    at, reach = -1, max(map(len, _LIMITS))
    while len(found) < len(_LIMITS) and (at := contents.find(_IN_EVERY_NAME, at + 1)) >= 0:
        nearby = contents[max(at - reach, 0) : at + reach]
        found.update(x for x in _LIMITS if f"{x}\0".encode() in nearby)
    return found


@contextmanager
def lifted(limits: Sequence[str]) -> Iterator[None]:
    """Show the flags to native code for one call. A child that inherited them might exit."""
    if not limits:
        yield
        return
    own = " ".join(f"--{name}={_SECONDS}" for name in limits).encode()
    given = os.environb.get(b"XLA_FLAGS", b"")
    # The user's flags come last, so that they win.
    os.putenv(b"XLA_FLAGS", own + b" " + (flag_file_contents(os.fsdecode(given)) or given))
    try:
        yield
    finally:
        if "XLA_FLAGS" in os.environ:
            os.putenv("XLA_FLAGS", os.environ["XLA_FLAGS"])
        else:
            os.unsetenv("XLA_FLAGS")


def flag_file_contents(value: str) -> bytes:
    """A flag variable may name a file of flags. Return nothing if it does not."""
    return Path(value).read_bytes() if os.access(value, os.R_OK) and os.path.isfile(value) else b""
