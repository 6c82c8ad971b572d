"""A rank's side of barriers. The server decides their results, in `server/barrier_table.py`.

jaxlib's own barrier names at most two absent ranks, and keeps waiting for a rank that has died.
"""

import itertools
import threading
from dataclasses import dataclass

from xlaplug import errors
from xlaplug._distributed import first_failure
from xlaplug._distributed.coordinator import wire
from xlaplug._distributed.coordinator.config import Deadline
from xlaplug._distributed.coordinator.membership import Membership


@dataclass
class _Arrival:
    request: wire.Message
    answer: wire.Message
    has_timed_out: bool = False


class Barriers:
    def __init__(self, membership: Membership) -> None:
        self.membership = membership
        self._numbers = itertools.count(1)
        self._lock = threading.RLock()
        # A barrier may pass before the server hears of a withdrawal. The retry must know that.
        self._abandoned: dict[bytes, _Arrival] = {}

    def wait(self, name: bytes, timeout: float, value: int = 0) -> int:
        """Return the highest value that any rank gave."""
        membership, deadline, arrival = self.membership, Deadline(timeout), None
        # The control connection is not encrypted, and its lines are short.
        digest = wire.prove(membership.key, "barrier", name.hex())
        try:
            arrival = self._abandoned.pop(name, None)
            if not arrival or self._must_arrive_again(arrival, deadline):
                with self._lock:
                    number = next(self._numbers)
                    request = {"name": digest, "number": number, "value": value, "seconds": timeout}
                    arrival = _Arrival(request, membership.answers.setdefault(number, {}))
                    membership.control.send("arrive", **request)
                self._await_answer(arrival, deadline)
            if arrival.answer["type"] == "passed":
                return int(arrival.answer["value"])
        except BaseException:
            if arrival:
                self._abandoned[name] = arrival
                membership.control.send("withdraw", **arrival.request)
            raise
        raise self._error(arrival.answer, name)

    def _await_answer(self, arrival: _Arrival, deadline: Deadline) -> None:
        self.membership.wait(lambda: arrival.answer or self.membership.has_ended(), deadline)
        if not arrival.answer:
            kind = "withdraw" if self.membership.has_ended() else "expire"
            self.membership.control.send(kind, **arrival.request)
        if not self.membership.wait_for_server(lambda: arrival.answer, Deadline(0)):
            arrival.has_timed_out = True
            raise self.membership.no_answer_error()

    def _must_arrive_again(self, arrival: _Arrival, deadline: Deadline) -> bool:
        if not self.membership.wait_for_server(lambda: arrival.answer, deadline):
            raise self.membership.no_answer_error()
        if arrival.has_timed_out and arrival.answer["type"] == "passed":
            raise errors.AbortedError(
                "The other ranks passed this barrier when it timed out here, so it is out of step.",
                hint="Check the network and rank 0's host, then restart the job.",
            )
        return arrival.has_timed_out or arrival.answer["type"] == "withdrawn"

    def _error(self, answer: wire.Message, name: bytes) -> errors.Error:
        label = f"the barrier {name.decode(errors='backslashreplace')!r}" if name else "the barrier"
        if absent := answer.get("absent"):
            return errors.DeadlineExceededError(
                f"After {answer['seconds']:g} s, {absent} had not reached {label}.",
                hint="Check what delays the other ranks, or allow a longer time-out.",
            )
        if self.membership.fault or (departed := self.membership.first_departed) is None:
            return self.membership.no_answer_error()
        error = errors.RankFailedError(
            f"Rank {departed} left the job without reaching {label}.",
            departed,
            hint="Check whether it failed, and make every rank call the same barriers.",
        )
        first_failure.record(error, is_certain=False)
        return error
