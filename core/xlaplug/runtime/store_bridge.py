"""Serves one client's key-value callbacks from a store."""

import math
import threading
import weakref
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeAlias, TypeVar

from xlaplug import errors
from xlaplug.distributed.stores import as_store
from xlaplug.host import getenv

_T = TypeVar("_T")
# A PJRT status, the value or the error's text, and the rank whose failure the error is.
_Answer: TypeAlias = tuple[int, bytes, int | None]
_NO_VALUE: _Answer = (errors.NotFoundError.code, b"The key has no value.", None)
# XLA may change the status of a store's error and keep only its text, so this tag identifies it.
_TAG = "[xlaplug-store] "

_lock = threading.Lock()
_clients_by_store: dict[int, Counter[str]] = {}
_stores_kept: list[object] = []


class StoreBridge:
    def __init__(self, store: object, plugin_name: str) -> None:
        self._store = as_store(store)
        # Each rank makes its clients in the same order, so the numbers agree.
        prefix = f"xlaplug/{plugin_name}/{_next_number(store, plugin_name)}/{_attempt()}"
        self._prefix = prefix.encode(errors="surrogateescape")
        self._failure: errors.Error | None = None
        self._is_cancelled = False

    def get(self, key: bytes, timeout_in_ms: int) -> _Answer:
        timeout = math.inf if timeout_in_ms < 0 else timeout_in_ms / 1000
        return self._answer("get", key, lambda path: self._store.get(path, timeout))

    def try_get(self, key: bytes) -> _Answer:
        return self._answer("try_get", key, self._store.try_get)

    def put(self, key: bytes, value: bytes) -> _Answer:
        def put(path: bytes) -> bytes:
            self._store.put(path, value)
            return b""

        return self._answer("put", key, put)

    def check_ranks(self) -> None:
        """Raise if the coordinator knows that a rank has failed. Other stores cannot know."""
        from xlaplug.coordinator.api import Coordinator

        if isinstance(self._store, Coordinator):
            self._store._check_ranks()

    def create(self, make_client: Callable[[], _T]) -> _T:
        """On another thread, since the plugin may wait long for other ranks and ignore Ctrl-C."""
        made: Future[_T] = Future()

        def work() -> None:
            try:
                made.set_result(make_client())
            except BaseException as failure:
                made.set_exception(failure)

        threading.Thread(target=work, name="xlaplug-create", daemon=True).start()
        try:
            while not made.done():
                wait([made], 0.25)
        except BaseException:
            self._is_cancelled = True
            raise
        try:
            return made.result()
        except errors.Error as error:
            if not (cause := self._failure):
                raise
            # The store's error is raised itself, since the plugin's copy has lost its fields.
            if _TAG in (error._upstream or "") or isinstance(cause, errors.RankFailedError):
                raise cause from cause.__cause__
            detail = f"Before that, the store failed: {cause.summary}"
            raise error._with_context(detail=detail, hint=cause.hint or "") from cause

    def _answer(self, method: str, key: bytes, ask: Callable[[bytes], object]) -> _Answer:
        try:
            if self._is_cancelled:
                raise errors.CancelledError("The creation of this client was interrupted.")
            value = ask(self._prefix + key)
            if value is None and method == "try_get":
                return _NO_VALUE
            if not isinstance(value, bytes | bytearray | memoryview):
                raise TypeError(f"it returned {type(value).__name__} instead of bytes")
            return 0, bytes(value), None
        except Exception as failure:
            if method == "try_get" and isinstance(failure, KeyError | errors.NotFoundError):
                return _NO_VALUE
            error = _as_error(failure, method, key)
            self._failure = self._failure or error
            rank = error.rank if isinstance(error, errors.RankFailedError) else None
            text = _TAG + str(error) if rank is None else str(error)
            return error.code, text.encode(errors="backslashreplace"), rank


def _as_error(failure: Exception, method: str, key: bytes) -> errors.Error:
    if isinstance(failure, errors.Error):
        return failure
    error: errors.Error
    if isinstance(failure, TimeoutError):
        error = errors.DeadlineExceededError(
            f"No rank put the key {key!r} in time.",
            hint="Check that every rank creates this client.",
        )
    else:
        error = errors.InternalError(
            f"The store's {method}() of {key!r} failed with {type(failure).__name__}: {failure}"
        )
    error.__cause__ = failure
    return error


def _attempt() -> str:
    """torchrun keeps its store over a restart. Each host counts its own, so one host's will do."""
    restarts = getenv("TORCHELASTIC_RESTART_COUNT") or "0"
    return f"restart-{restarts}/" if restarts != "0" and getenv("GROUP_WORLD_SIZE") == "1" else ""


def _next_number(store: object, plugin_name: str) -> int:
    # By identity, since a store need not be hashable.
    with _lock:
        if id(store) not in _clients_by_store:
            _clients_by_store[id(store)] = Counter()
            try:
                weakref.finalize(store, _clients_by_store.pop, id(store))
            except TypeError:
                _stores_kept.append(store)
        counts = _clients_by_store[id(store)]
        counts[plugin_name] += 1
        return counts[plugin_name]
