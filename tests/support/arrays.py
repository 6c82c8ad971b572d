import time

import xlaplug


def aligned(values):
    array = xlaplug.empty(values.shape, values.dtype)
    array[...] = values
    return array


def is_freed(reference):
    """A plugin's thread may hold it for a moment more."""
    for _ in range(2000):
        if reference() is None:
            return True
        time.sleep(0.001)
    return False
