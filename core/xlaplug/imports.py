import signal
import sys
import threading
from importlib import import_module
from types import ModuleType


def import_jaxlib(name: str) -> ModuleType:
    """Signals wait for it: jaxlib crashes if a handler raises while its compiled modules start."""
    if name in sys.modules or threading.current_thread() is not threading.main_thread():
        return import_module(name)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    handlers = {number: handler for number, handler in handlers.items() if callable(handler)}
    held: list[int] = []
    try:
        for number in handlers:
            signal.signal(number, lambda received, _: held.append(received))
        return import_module(name)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for received in held:
            signal.raise_signal(received)
