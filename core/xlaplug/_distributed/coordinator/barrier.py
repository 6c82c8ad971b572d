"""Barriers built on the key-value store.

jaxlib's own barrier names at most two absent ranks, and keeps waiting for a rank that has died.
"""

import json
import threading
from collections import Counter, defaultdict

from xlaplug import errors
from xlaplug._distributed import first_failure
from xlaplug._distributed.coordinator.config import STEP_TIMEOUT
from xlaplug._distributed.coordinator.keys import Keys
from xlaplug._distributed.ranks import name_ranks

_PASSED = b"passed"
_HINT = "Check what delays the other ranks, or allow a longer time-out."


class Barriers:
    """Each rank counts itself. The last to arrive, or the first to time out, writes the result."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._membership = keys.membership
        self._uses = Counter[bytes]()
        self._locks = defaultdict[bytes, threading.Lock](threading.Lock)

    def wait(self, name: bytes, timeout: float) -> None:
        # Uses of one name must not overlap, because each deletes the keys of the previous one.
        with self._locks[name]:
            self._uses[name] += 1
            self._wait(name, self._uses[name], timeout)

    def _wait(self, name: bytes, use: int, timeout: float) -> None:
        label = f"the barrier {name.decode(errors='backslashreplace')!r}" if name else "the barrier"
        uses = self._keys.folder(name)
        keys = uses.folder(b"%d" % use)
        world = self._membership.config.world

        keys.folder(b"present").put(b"%d" % world.rank, b"")
        if keys.add(b"count", 1) == world.size and keys.put(b"result", _PASSED):
            # Every rank is here, so none still needs the result of the previous use.
            uses.delete(b"%d" % (use - 1))
            keys.delete(b"present")
            return

        result = self._await_result(keys, timeout, label)
        if result is None and keys.put(b"reporter", b""):
            keys.put(b"result", self._time_out_result(keys, timeout, label))
        result = result or self._await_result(keys, STEP_TIMEOUT, label)
        if result is None:
            raise errors.DeadlineExceededError(
                f"No rank reported the result of {label}.", hint=_HINT
            )
        if result != _PASSED:
            raise errors.Error._from_data(json.loads(result))

    def _await_result(self, keys: Keys, timeout: float, label: str) -> bytes | None:
        membership = self._membership
        # A rank that leaves during the wait may have passed, so the result is read once more.
        while True:
            departed = membership.first_departed
            result = keys.wait_for(b"result", timeout, membership.has_departure)
            if result or not membership.has_departure():
                return result
            if departed is not None:
                error = errors.RankFailedError(
                    f"Rank {departed} left the job without reaching {label}.",
                    departed,
                    hint="Check whether it failed, and make every rank call the same barriers.",
                )
                first_failure.record(error, is_certain=False)
                raise error

    def _time_out_result(self, keys: Keys, timeout: float, label: str) -> bytes:
        present = map(int, keys.folder(b"present").items())
        absent = set(range(self._membership.config.world.size)).difference(present)
        if not absent:
            return _PASSED
        error = errors.DeadlineExceededError(
            f"After {timeout:g} s, {name_ranks(absent)} had not reached {label}.", hint=_HINT
        )
        return json.dumps(error._to_data()).encode()
