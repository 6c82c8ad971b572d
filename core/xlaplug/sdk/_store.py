"""The job's key-value store, as a backend sees it."""

from collections.abc import Callable, Sequence
from typing import Any

from xlaplug import errors

_MAX_MILLISECONDS = 2**31 - 1


class Store:
    """Lets the backends of a job's processes find each other. It works until the client's end."""

    def __init__(self, functions: Sequence[Callable[..., tuple[int, Any]]]) -> None:
        self._put, self._get, self._try_get = functions

    def put(self, key: str | bytes, value: str | bytes) -> None:
        _answer(*self._put(_as_bytes(key), _as_bytes(value)))

    def get(self, key: str | bytes, timeout: float) -> bytes:
        """Wait up to `timeout` seconds for the value, and then raise DeadlineExceededError."""
        milliseconds = int(min(max(timeout, 0) * 1000, _MAX_MILLISECONDS))
        return bytes(_answer(*self._get(_as_bytes(key), milliseconds)))

    def try_get(self, key: str | bytes) -> bytes | None:
        """Return the value, or None if no process has put one."""
        found = _answer(*self._try_get(_as_bytes(key)))
        return found[0] if found else None


def _as_bytes(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else bytes(memoryview(text))


def _answer(status: int, value: Any) -> Any:
    if status:
        raise errors._BY_STATUS.get(status, errors.UnknownError)(value.decode(errors="replace"))
    return value
