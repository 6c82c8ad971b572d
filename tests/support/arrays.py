import time

import xlaplug


def aligned(values):
    array = xlaplug.empty(values.shape, values.dtype)
    array[...] = values
    return array


def is_freed(reference):
    """Wait briefly, because a thread of the plugin may still hold a reference."""
    for _ in range(2000):
        if reference() is None:
            return True
        time.sleep(0.001)
    return False
