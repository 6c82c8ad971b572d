"""A pytest plugin that runs the leak check of AddressSanitizer when the tests have ended.

The check at exit would be skipped, because xlaplug calls _exit if a client outlives Python.
"""

import ctypes


def pytest_unconfigure():
    if check := getattr(ctypes.CDLL(None), "__lsan_do_leak_check", None):
        check()
