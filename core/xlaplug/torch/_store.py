import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from xlaplug import errors
from xlaplug._distributed.coordinator.api import Coordinator
from xlaplug._distributed.coordinator.config import Deadline
from xlaplug._distributed.coordinator.jaxlib_service import FOREVER
from xlaplug._distributed.coordinator.keys import Keys
from xlaplug.torch._tensors import torch

# torch keeps only a store's C++ object alive, but the methods are in the Python object.
_keep_alive: list["CoordinatorStore"] = []


class CoordinatorStore(torch.distributed.Store):  # type: ignore[misc]
    """The coordinator as a `torch.distributed.Store`, for `init_process_group(store=...)`.

    Its keys are separate from those of `Coordinator.put`. `get` and `wait` raise
    `DeadlineExceededError` on a timeout, and `RankFailedError` if a rank has failed.

    Args:
        coordinator: An open coordinator. Its timeout becomes the store's.
    """

    def __init__(self, coordinator: Coordinator) -> None:
        super().__init__()
        if not isinstance(coordinator, Coordinator):
            raise errors.InvalidArgumentError(
                f"Expected a Coordinator, got {coordinator!r}.", hint="Use Coordinator.start()."
            )
        self._coordinator = coordinator
        self._keys = Keys(coordinator._membership, "xlaplug/torch")
        self.set_timeout(timedelta(seconds=coordinator._seconds(None)))
        _keep_alive.append(self)

    def set(self, key: str, value: str | bytes) -> None:
        """Store a value, replacing any that the key has."""
        self._keys.put(key.encode(), _bytes(value), overwrite=True)

    def get(self, key: str) -> bytes:
        """Wait until the key has a value, and return it."""
        return self._get(key, self.timeout.total_seconds())

    def add(self, key: str, amount: int) -> int:
        """Add to the key's counter, which starts at 0, and return the new count."""
        path = self._keys.path_of(key.encode())
        return int(self._keys.call(lambda c: c.key_value_increment(path, amount), is_write=True))

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        """Wait until every key has a value. `timeout` defaults to the store's."""
        end = time.monotonic() + (timeout or self.timeout).total_seconds()
        for key in keys:
            self._get(key, max(0, end - time.monotonic()))

    def check(self, keys: Sequence[str]) -> bool:
        """Return whether every key has a value, without waiting for one."""
        if not (found := all(self._keys.try_get(key.encode()) is not None for key in keys)):
            self._coordinator.check()
        return found

    def compare_set(self, key: str, expected: str | bytes, desired: str | bytes) -> bytes:
        """Store `desired` if the key's value is `expected`. An absent key counts as empty.

        Returns:
            The value that the key then has, or `expected` if it has none.
        """
        name, wanted, value = key.encode(), _bytes(expected), _bytes(desired)

        def change(keys: Keys) -> bytes:
            current = keys.try_get(name)
            if (current or b"") != wanted:
                return wanted if current is None else current
            keys.put(name, value, overwrite=True)
            return value

        return bytes(self._while_locked(key, change))

    def delete_key(self, key: str) -> bool:
        """Remove the key, and return whether it had a value."""

        def change(keys: Keys) -> bool:
            existed = keys.try_get(key.encode()) is not None
            keys.delete(key.encode())
            return existed

        return bool(self._while_locked(key, change))

    def num_keys(self) -> int:
        """Return the number of keys that have a value."""
        return len(self._keys.call(lambda c: c.key_value_dir_get_bytes(self._keys.path)))

    deleteKey = delete_key
    """`delete_key`, under the name that torch's C++ code looks up."""
    getNumKeys = num_keys
    """`num_keys`, under the name that torch's C++ code looks up."""

    def clone(self) -> "CoordinatorStore":
        """Return this same store, which threads may share."""
        return self

    def _while_locked(self, key: str, change: Callable[[Keys], object]) -> Any:
        """The service cannot read and write in one step, so the ranks take turns with a key."""
        keys = replace(self._keys, timeout=FOREVER)
        locks = replace(keys, path="xlaplug/torch-locks")
        deadline = Deadline(self._coordinator._seconds(None))

        def run(_client: object) -> object:
            while not locks.put(key.encode(), b""):
                self._coordinator.check()
                if not deadline.left():
                    raise errors.DeadlineExceededError(
                        f"Another rank did not finish changing the key {key!r} in time.",
                        hint="Check whether a rank is paused.",
                    )
                time.sleep(0.002)
            try:
                return change(keys)
            finally:
                locks.delete(key.encode())

        # As one call, this releases the lock even if the caller has timed out or was interrupted.
        return self._keys.call(run)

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
