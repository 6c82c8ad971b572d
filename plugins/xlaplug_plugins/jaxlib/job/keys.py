"""Passes keys between the job's store and the coordination service that jaxlib's client uses.

jaxlib takes no store but its own service, and uses the same keys for every client. So each client
has a service to itself, whose keys are copied to and from the client's part of the job's store.
"""

import json
import threading
import time
from typing import Any

from xlaplug import Option, errors, sdk
from xlaplug_plugins.jaxlib.job import gloo

_TIMEOUT = Option("timeout", float, minimum=0, env="XLAPLUG_COORDINATOR_TIMEOUT")
_DEFAULT_TIMEOUT = 300
FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.05


class Keys:
    def __init__(self, store: sdk.Store, rank: int, size: int) -> None:
        self._store, self._rank, self._size = store, rank, size
        self.service = gloo.PrivateService()
        self._copied: set[str] = set()
        self._wanted: set[str] = set()
        self._copying = threading.Lock()

    def meet(self, name: str, value: Any) -> list[Any]:
        """Publish a value, and return that of each rank."""
        self._store.put(f"{name}/{self._rank}", json.dumps(value))
        timeout = _TIMEOUT.from_env()
        timeout = timeout if isinstance(timeout, float) else _DEFAULT_TIMEOUT
        end, pause, values = time.monotonic() + timeout, FIRST_PAUSE, []
        for rank in range(self._size):
            # This polls, because a thread that waits inside the store cannot be stopped at exit.
            while (found := self._store.try_get(f"{name}/{rank}")) is None:
                if time.monotonic() > end:
                    raise errors.DeadlineExceededError(
                        f"After {timeout:g} s, rank {rank} had not begun to create this client.",
                        hint="Create it on every rank, or raise XLAPLUG_COORDINATOR_TIMEOUT. For a "
                        "client of this process alone, pass the option num_nodes=1.",
                    ) from None
                time.sleep(pause)
                pause = min(pause * 1.5, _LONGEST_PAUSE)
            values.append(json.loads(found))
        return values

    def copy(self) -> None:
        """Publish the keys that jaxlib has written, and fetch those that it waits for."""
        with self._copying:
            for key, value in self.service.items():
                if key not in self._copied:
                    self._store.put(key, value)
                    self._copied.add(key)
                    self._wanted.update(gloo.keys_read_after(key, self._size))
            for key in self._wanted - self._copied:
                if (found := self._store.try_get(key)) is not None:
                    self.service.put(key, found)
                    self._copied.add(key)

    def job_fault(self) -> errors.Error | None:
        """Return the failure of a rank, which the coordinator raises for any missing key."""
        try:
            self._store.try_get("absent")
        except errors.Error as error:
            # A running program may outlive a coordinator that was closed.
            if isinstance(error, errors.AbortedError):
                return error
        return None
