"""Finishes a future when jaxlib has computed a call's results, for which it has no callback.

A thread polls them. If it waited inside jaxlib instead, Python's exit would abort the process.
"""

import threading
import time
from concurrent.futures import Future
from typing import Any, NamedTuple

from xlaplug_plugins.jaxlib import upstream

# The pause grows with the age of the youngest call, so that it delays any call by little.
_PAUSE_FRACTION, _LEAST_PAUSE, _LONGEST_PAUSE = 0.02, 20e-6, 5e-3


class _Call(NamedTuple):
    arrays: list[Any]
    results: Any
    future: Future[Any]
    start: float


_calls: dict[int, _Call] = {}
_has_calls = threading.Condition()
_thread: threading.Thread | None = None


def when_ready(arrays: list[Any], results: Any) -> Any:
    """Return `results` if all the arrays are computed, and otherwise a future of them."""
    global _thread
    if _are_ready(arrays):
        return results
    call = _Call(arrays, results, Future(), time.monotonic())
    with _has_calls:
        _calls[id(call)] = call
        _has_calls.notify()
        if _thread is None:
            _thread = threading.Thread(target=_poll, name="xlaplug-jaxlib", daemon=True)
            _thread.start()
    return call.future


def _are_ready(arrays: list[Any]) -> bool:
    """Raises the error of a computation that has failed."""
    if not all(array.is_ready() for array in arrays):
        return False
    for array in arrays:
        array.block_until_ready()
    return True


def _poll() -> None:
    while True:
        with _has_calls:
            _has_calls.wait_for(lambda: _calls)
            age = time.monotonic() - max(call.start for call in _calls.values())
        time.sleep(min(max(age * _PAUSE_FRACTION, _LEAST_PAUSE), _LONGEST_PAUSE))
        for key in list(_calls):
            _finish_if_ready(key)


def _finish_if_ready(key: int) -> None:
    call, failure = _calls[key], None
    try:
        with upstream.translating_errors():
            if not _are_ready(call.arrays):
                return
    except Exception as raised:
        failure = raised
    with _has_calls:
        del _calls[key]
    if failure:
        call.future.set_exception(failure)
    else:
        call.future.set_result(call.results)
