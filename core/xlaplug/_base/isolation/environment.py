"""Temporary changes to this process's environment, made by one thread at a time."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

_lock = threading.RLock()


@contextmanager
def temporary_variables(
    values: Mapping[str, str], *, restore_all: bool = False
) -> Iterator[dict[str, str]]:
    """Set variables for a block, and yield the environment as it was before.

    With `restore_all`, the block's own changes to other variables are undone too.
    """
    with _lock:
        before = dict(os.environ)
        try:
            os.environ.update(values)
            yield before
        finally:
            for name in {*before, *os.environ} if restore_all else values:
                if name not in before:
                    os.environ.pop(name, None)
                elif os.environ.get(name) != before[name]:
                    os.environ[name] = before[name]
