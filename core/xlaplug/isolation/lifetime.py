"""Ties processes to their parent, through Linux's prctl."""

import ctypes
import signal

_SET_PARENT_DEATH_SIGNAL = 1
_SET_CHILD_SUBREAPER = 36

# Looked up now, since that is not safe between a fork and an exec.
_prctl = ctypes.CDLL(None).prctl


def die_with_parent() -> None:
    _prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)


def adopt_orphans() -> None:
    """An orphaned descendant then becomes this process's child, where it can be found."""
    _prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
