"""What a plugin's key-value callbacks can be served by."""

import time
from typing import Any, Protocol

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
        checked: Store = store
        return checked
    if has("set", "get", "check"):
        return _TorchStore(store)
    raise errors.InvalidArgumentError(
        f"A {type(store).__name__} is not a store.",
        hint="Give a Coordinator, a torch.distributed store, or an object with put(key, value), "
        "get(key, timeout) and try_get(key).",
    )


class _Polled:
    def try_get(self, key: bytes, /) -> bytes | None:
        raise NotImplementedError

    def get(self, key: bytes, timeout: float, /) -> bytes:
        end, pause = time.monotonic() + timeout, 0.001
        while (value := self.try_get(key)) is None:
            if time.monotonic() >= end:
                raise TimeoutError
            time.sleep(pause)
            pause = min(pause * 2, 0.1)
        return value


class _TorchStore(_Polled):
    """Polled, since a thread that waits in a TCPStore keeps all others out of it."""

    def __init__(self, store: Any) -> None:
        self._store = store

    def put(self, key: bytes, value: bytes, /) -> None:
        self._store.set(self._text(key), value)

    def try_get(self, key: bytes, /) -> bytes | None:
        name = self._text(key)
        return bytes(self._store.get(name)) if self._store.check([name]) else None

    @staticmethod
    def _text(key: bytes) -> str:
        from urllib.parse import quote_from_bytes

        return quote_from_bytes(key, safe="/:")


class LoneStore(_Polled):
    """For a client that is only looked at, and must not take a rank's place in a job."""

    def __init__(self) -> None:
        self._values: dict[bytes, bytes] = {}

    def put(self, key: bytes, value: bytes, /) -> None:
        self._values[key] = value

    def try_get(self, key: bytes, /) -> bytes | None:
        return self._values.get(key)

    def get(self, key: bytes, timeout: float, /) -> bytes:
        try:
            return super().get(key, min(timeout, 1))
        except TimeoutError:
            raise errors.FailedPreconditionError(
                f"The plugin waits for {key!r} from another rank, but it is being tried alone.",
                hint="Try it without the job's variables, or give it a probe_options() for one "
                "process.",
            ) from None
