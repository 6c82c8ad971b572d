"""Barriers on the store. jaxlib's own names two absentees at most, and outwaits a dead rank."""

import json
import threading
from collections import Counter, defaultdict

from xlaplug import errors
from xlaplug.coordinator.joining import PATIENCE
from xlaplug.coordinator.keys import Keys
from xlaplug.distributed import blame
from xlaplug.distributed.ranks import name_ranks

_PASSED = b"passed"
_HINT = "Check what delays the other ranks, or allow a longer time-out."


class Barriers:
    """Each rank signs in and counts itself. The last, or the first to time out, gives a verdict."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._membership = keys.membership
        self._uses = Counter[bytes]()
        self._turns = defaultdict[bytes, threading.Lock](threading.Lock)

    def wait(self, name: bytes, timeout: float) -> None:
        # One use at a time, since each clears away the one before.
        with self._turns[name]:
            self._uses[name] += 1
            self._wait(name, self._uses[name], timeout)

    def _wait(self, name: bytes, use: int, timeout: float) -> None:
        label = f"the barrier {name.decode(errors='backslashreplace')!r}" if name else "the barrier"
        uses = self._keys.folder(name)
        keys = uses.folder(b"%d" % use)
        world = self._membership.terms.world

        keys.folder(b"present").put(b"%d" % world.rank, b"")
        if keys.add(b"count", 1) == world.size and keys.put(b"verdict", _PASSED):
            # Every rank is here, so none still needs the verdict of the last use.
            uses.delete(b"%d" % (use - 1))
            keys.delete(b"present")
            return

        verdict = self._await_verdict(keys, timeout, label)
        if verdict is None and keys.put(b"judge", b""):
            keys.put(b"verdict", self._judge(keys, timeout, label))
        verdict = verdict or self._await_verdict(keys, PATIENCE, label)
        if verdict is None:
            raise errors.DeadlineExceededError(
                f"No rank reported the result of {label}.", hint=_HINT
            )
        if verdict != _PASSED:
            raise errors.Error._from_data(json.loads(verdict))

    def _await_verdict(self, keys: Keys, timeout: float, label: str) -> bytes | None:
        membership = self._membership
        # Read first: only a rank that left before the last look can be known not to have passed.
        while True:
            leaver = membership.first_to_leave
            verdict = keys.wait_for(b"verdict", timeout, self._someone_left)
            if verdict or not self._someone_left():
                return verdict
            if leaver is not None:
                error = errors.RankFailedError(
                    f"Rank {leaver} left the job without reaching {label}.",
                    leaver,
                    hint="Check whether it failed, and make every rank call the same barriers.",
                )
                blame.record(blame.Blame(leaver, error, is_certain=False))
                raise error

    def _someone_left(self) -> bool:
        return self._membership.first_to_leave is not None

    def _judge(self, keys: Keys, timeout: float, label: str) -> bytes:
        present = map(int, keys.folder(b"present").items())
        absent = set(range(self._membership.terms.world.size)).difference(present)
        if not absent:
            return _PASSED
        error = errors.DeadlineExceededError(
            f"After {timeout:g} s, {name_ranks(absent)} had not reached {label}.", hint=_HINT
        )
        return json.dumps(error._to_data()).encode()
