import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from types import ModuleType


def import_jaxlib(name: str) -> ModuleType:
    """On another thread: jaxlib crashes if Ctrl-C interrupts the start of its compiled modules."""
    if name in sys.modules:
        return import_module(name)
    with ThreadPoolExecutor(1, "xlaplug-import") as pool:
        try:
            importing = pool.submit(import_module, name)
        except RuntimeError:  # Python is exiting, and starts no more threads.
            return import_module(name)
        return importing.result()
