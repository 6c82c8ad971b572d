"""Files without a name, which need no disk and leave nothing behind."""

import ctypes
import os

_CLOSE_ON_EXEC = 1


def memory_file(label: str) -> int:
    """Return a descriptor. This calls libc, because conda's Python has no os.memfd_create."""
    libc = ctypes.CDLL(None, use_errno=True)
    if (descriptor := int(libc.memfd_create(label.encode(), _CLOSE_ON_EXEC))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
