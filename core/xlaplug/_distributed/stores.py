"""The stores that can serve a plugin's key-value callbacks."""

import time
from contextlib import suppress
from typing import Any, Protocol, cast
from urllib.parse import quote_from_bytes

from xlaplug import errors


class Store(Protocol):
    """A key-value store that all ranks share. A plugin calls it from several threads at once."""

    def put(self, key: bytes, value: bytes, /) -> None: ...

    def get(self, key: bytes, timeout: float, /) -> bytes:
        """Wait up to `timeout` seconds, which may be infinite, then raise TimeoutError."""

    def try_get(self, key: bytes, /) -> bytes | None: ...


def as_store(store: Any) -> Store:
    def has(*methods: str) -> bool:
        return all(callable(getattr(store, method, None)) for method in methods)

    if has("put", "get", "try_get"):
        return cast(Store, store)
    if has("set", "get", "check"):
        return _TorchStore(store)
    raise errors.InvalidArgumentError(
        f"A {type(store).__name__} is not a store.",
        hint="Give a Coordinator, a torch.distributed store, or an object with put(key, value), "
        "get(key, timeout) and try_get(key).",
    )


class _TorchStore:
    def __init__(self, store: Any) -> None:
        self._store = store

    def put(self, key: bytes, value: bytes, /) -> None:
        self._store.set(quote_from_bytes(key, safe="/:"), value)

    def get(self, key: bytes, timeout: float, /) -> bytes:
        # A thread that waits inside a TCPStore blocks all other threads that use it.
        return _poll(self, key, timeout)

    def try_get(self, key: bytes, /) -> bytes | None:
        name = quote_from_bytes(key, safe="/:")
        return bytes(self._store.get(name)) if self._store.check([name]) else None

    def delete(self, key: bytes, /) -> None:
        # Some of PyTorch's stores cannot delete, and then the key only takes up room.
        with suppress(AttributeError, RuntimeError):
            self._store.delete_key(quote_from_bytes(key, safe="/:"))


class LoneStore:
    """The store of a client that is only inspected, and must not take a rank's place in a job."""

    def __init__(self) -> None:
        values: dict[bytes, bytes] = {}
        self.put, self.try_get = values.__setitem__, values.get

    def get(self, key: bytes, timeout: float, /) -> bytes:
        try:
            return _poll(self, key, min(timeout, 1))
        except TimeoutError:
            raise errors.FailedPreconditionError(
                f"The plugin waits for {key!r} from another rank, but it is being tried alone.",
                hint="Try it without the job's variables, or give it a probe_options() for one "
                "process.",
            ) from None


def _poll(store: _TorchStore | LoneStore, key: bytes, timeout: float) -> bytes:
    end, pause = time.monotonic() + timeout, 0.001
    while (value := store.try_get(key)) is None:
        if time.monotonic() >= end:
            raise TimeoutError
        time.sleep(pause)
        pause = min(pause * 2, 0.1)
    return value
