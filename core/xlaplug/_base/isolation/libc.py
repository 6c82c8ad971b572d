"""The Linux calls that Python lacks. conda's Python is built without `os.memfd_create`."""

import ctypes
import os
import signal

_SET_PARENT_DEATH_SIGNAL = 1
_SET_CHILD_SUBREAPER = 36
_CLOSE_ON_EXEC = 1

_libc = ctypes.CDLL(None, use_errno=True)
# The function is looked up now, because a lookup is not safe between fork and exec.
_prctl = _libc.prctl


def die_with_parent() -> None:
    """The parent is the thread that started this process, so that thread must wait for it."""
    _prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)


def adopt_orphans() -> None:
    """Make orphaned descendants children of this process, so that it can find and end them."""
    _prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def memory_file(label: str) -> int:
    """Return the descriptor of a new file that needs no disk and leaves nothing behind."""
    if (descriptor := int(_libc.memfd_create(label.encode(), _CLOSE_ON_EXEC))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
