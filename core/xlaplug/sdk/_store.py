"""The job's key-value store, as a backend sees it."""

from collections.abc import Callable, Sequence
from typing import Any

from xlaplug import errors

_MAX_MILLISECONDS = 2**31 - 1


class Store:
    """The job's key-value store, through which the backends of its processes find each other.

    It works until the client is destroyed. Text is stored as UTF-8.
    """

    def __init__(self, functions: Sequence[Callable[..., tuple[int, Any]]]) -> None:
        self._put, self._get, self._try_get = functions

    def put(self, key: str | bytes, value: str | bytes) -> None:
        """Store `value` under `key`, for every process of the job to read."""
        _answer(*self._put(_as_bytes(key), _as_bytes(value)))

    def get(self, key: str | bytes, timeout: float) -> bytes:
        """Return the value of `key`, and wait up to `timeout` seconds for a process to put it.

        Raises:
            DeadlineExceededError: No process put it in time.
        """
        milliseconds = int(min(max(timeout, 0) * 1000, _MAX_MILLISECONDS))
        return bytes(_answer(*self._get(_as_bytes(key), milliseconds)))

    def try_get(self, key: str | bytes) -> bytes | None:
        """Return the value of `key` at once, or None if no process has put one."""
        found = _answer(*self._try_get(_as_bytes(key)))
        return found[0] if found else None


def _as_bytes(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else bytes(memoryview(text))


def _answer(status: int, value: Any) -> Any:
    if status:
        raise errors._BY_STATUS.get(status, errors.UnknownError)(value.decode(errors="replace"))
    return value
