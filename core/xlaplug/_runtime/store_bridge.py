"""Serves one client's key-value callbacks from a store."""

import math
import threading
import weakref
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeAlias, TypeVar

from xlaplug import errors
from xlaplug._distributed.stores import as_store
from xlaplug._runtime.peers import Peers
from xlaplug.host import getenv

_T = TypeVar("_T")
# A PJRT status code, the value or the error's text, and the rank that failed, if there is one.
_Reply: TypeAlias = tuple[int, bytes, int | None]
_NO_VALUE: _Reply = (errors.NotFoundError.code, b"The key has no value.", None)
# XLA may change the status of a store's error and keep only its text, so this tag identifies it.
_TAG = "[xlaplug-store] "

_lock = threading.Lock()
_clients_by_store: dict[int, Counter[str]] = {}
_stores_kept: list[object] = []


class StoreBridge:
    """The C++ client calls `get`, `try_get` and `put`, which return errors and never raise them."""

    def __init__(self, store: object, plugin_name: str) -> None:
        self._store = as_store(store)
        # Each rank creates its clients in the same order, so all ranks get the same number.
        number = _next_client_number(store, plugin_name)
        prefix = f"xlaplug/{plugin_name}/{number}/{_restart_prefix()}"
        self._prefix = prefix.encode(errors="surrogateescape")
        self.peers = Peers(self._store, self._prefix)
        self._failure: errors.Error | None = None
        self._is_cancelled = False

    def get(self, key: bytes, timeout_in_ms: int) -> _Reply:
        timeout = math.inf if timeout_in_ms < 0 else timeout_in_ms / 1000
        return self._call_store("get", key, timeout)

    def try_get(self, key: bytes) -> _Reply:
        return self._call_store("try_get", key)

    def put(self, key: bytes, value: bytes) -> _Reply:
        return self._call_store("put", key, value)

    def create(self, make_client: Callable[[], _T]) -> _T:
        """Call `make_client` on another thread, because a waiting plugin ignores Ctrl-C."""
        future: Future[_T] = Future()

        def work() -> None:
            try:
                future.set_result(make_client())
            except BaseException as failure:
                future.set_exception(failure)

        threading.Thread(target=work, name="xlaplug-create", daemon=True).start()
        try:
            while not future.done():
                wait([future], 0.25)
        except BaseException:
            self._is_cancelled = True
            raise
        try:
            return future.result()
        except errors.Error as error:
            if not (cause := self._failure):
                raise
            # Raise the store's original error, because the plugin's copy has lost its fields.
            if _TAG in (error._upstream or "") or isinstance(cause, errors.RankFailedError):
                raise cause from cause.__cause__
            detail = f"Before that, the store failed: {cause.summary}"
            raise error._with_context(detail=detail, hint=cause.hint or "") from cause

    def _call_store(self, method: str, key: bytes, *arguments: object) -> _Reply:
        try:
            if self._is_cancelled:
                raise errors.CancelledError(
                    "The creation of this client was interrupted.", hint="Create it again."
                )
            value = getattr(self._store, method)(self._prefix + key, *arguments)
            if method == "put":
                return 0, b"", None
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
            f"The store's {method}() of {key!r} failed with {type(failure).__name__}: {failure}",
            hint="Check the store that was passed to create_client.",
        )
    error.__cause__ = failure
    return error


def _restart_prefix() -> str:
    """Return a key prefix for this attempt, because torchrun keeps its store across restarts.

    Each host counts its own restarts, so the count is usable only if the job has one host.
    """
    restarts = getenv("TORCHELASTIC_RESTART_COUNT") or "0"
    return f"restart-{restarts}/" if restarts != "0" and getenv("GROUP_WORLD_SIZE") == "1" else ""


def _next_client_number(store: object, plugin_name: str) -> int:
    # The key is the identity, because a store need not be hashable.
    with _lock:
        if id(store) not in _clients_by_store:
            _clients_by_store[id(store)] = Counter()
            try:
                weakref.finalize(store, _clients_by_store.pop, id(store))
            except TypeError:
                # It has no weak references, so keep it alive. Otherwise its id could be reused.
                _stores_kept.append(store)
        counts = _clients_by_store[id(store)]
        counts[plugin_name] += 1
        return counts[plugin_name]
