import time
from collections.abc import Sequence
from datetime import timedelta

from xlaplug import errors
from xlaplug._distributed.coordinator.api import Coordinator
from xlaplug.torch._tensors import torch

# torch keeps only a store's C++ object alive, but the methods are in the Python object.
_keep_alive: list["CoordinatorStore"] = []


class CoordinatorStore(torch.distributed.Store):  # type: ignore[misc]
    """The coordinator as a `torch.distributed.Store`, for `init_process_group(store=...)`.

    The methods take and return what those of the base class do. `get` and `wait` raise
    `DeadlineExceededError` on a timeout, and `RankFailedError` if a rank has failed.
    """

    def __init__(self, coordinator: Coordinator) -> None:
        super().__init__()
        if not isinstance(coordinator, Coordinator):
            raise errors.InvalidArgumentError(
                f"Expected a Coordinator, got {coordinator!r}.", hint="Use Coordinator.start()."
            )
        self._coordinator = coordinator
        self._keys = coordinator._root.folder(b"torch")
        self._locks = coordinator._root.folder(b"torch-locks")
        self.set_timeout(timedelta(seconds=coordinator._seconds(None)))
        _keep_alive.append(self)

    def set(self, key: str, value: str | bytes) -> None:
        self._keys.put(key.encode(), _bytes(value), overwrite=True)

    def get(self, key: str) -> bytes:
        return self._get(key, self.timeout.total_seconds())

    def add(self, key: str, amount: int) -> int:
        return self._keys.add(key.encode(), amount)

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        end = time.monotonic() + (timeout or self.timeout).total_seconds()
        for key in keys:
            self._get(key, max(0, end - time.monotonic()))

    def check(self, keys: Sequence[str]) -> bool:
        if not (found := all(self._keys.try_get(key.encode()) is not None for key in keys)):
            self._coordinator.check()
        return found

    def compare_set(self, key: str, expected: str | bytes, desired: str | bytes) -> bytes:
        while not self._locks.put(key.encode(), b""):
            self._coordinator.check()
            time.sleep(0.002)
        try:
            current = self._keys.try_get(key.encode())
            if (current or b"") != _bytes(expected):
                return _bytes(expected) if current is None else current
            self.set(key, desired)
            return _bytes(desired)
        finally:
            self._locks.delete(key.encode())

    def delete_key(self, key: str) -> bool:
        existed = self._keys.try_get(key.encode()) is not None
        self._keys.delete(key.encode())
        return existed

    def num_keys(self) -> int:
        return len(self._keys.items())

    # torch's C++ code looks these two methods up under other names.
    deleteKey = delete_key
    getNumKeys = num_keys

    def clone(self) -> "CoordinatorStore":
        return self

    def _get(self, key: str, timeout: float) -> bytes:
        value = self._keys.wait_for(key.encode(), self._coordinator._seconds(timeout))
        if value is None:
            raise errors.DeadlineExceededError(
                f"No rank set the key {key!r} in time.",
                hint="Check that every rank makes the same calls.",
            )
        return value


def _bytes(value: str | bytes) -> bytes:
    return value.encode() if isinstance(value, str) else bytes(value)
