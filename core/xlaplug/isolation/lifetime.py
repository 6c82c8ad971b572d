"""Ties the lifetime of a process to its parent, through Linux's prctl."""

import ctypes
import signal

_SET_PARENT_DEATH_SIGNAL = 1
_SET_CHILD_SUBREAPER = 36

# The function is looked up now, because a lookup is not safe between fork and exec.
_prctl = ctypes.CDLL(None).prctl


def die_with_parent() -> None:
    _prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)


def adopt_orphans() -> None:
    """Make orphaned descendants children of this process, so that it can find and end them."""
    _prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
