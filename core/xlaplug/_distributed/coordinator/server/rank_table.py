"""Tracks which ranks are in the job, and tells the other ranks when that changes."""

import socket
from collections.abc import Callable
from dataclasses import dataclass

from xlaplug import errors
from xlaplug._distributed.coordinator import wire
from xlaplug._distributed.coordinator.config import JoinConfig
from xlaplug._distributed.first_failure import as_rank_failure
from xlaplug._distributed.ranks import name_ranks

_REJECTIONS_KEPT = 5
_RESTART_HINT = "See that rank's output for the cause, then restart the job."
_PORT_HINT = "and each job its own XLA_COORDINATOR_PORT."


@dataclass(eq=False)
class RankConnection:
    number: int
    process: str
    control: wire.Connection
    data: socket.socket | None = None
    last_arrival: int = 0
    has_left: bool = False

    def error(
        self, event: str, cause: errors.Error | None = None, hint: str = _RESTART_HINT
    ) -> errors.Error:
        """Return the error for the other ranks. It keeps the hint and the fields of `cause`."""
        text = f"Rank {self.number} ({self.process}) {event}"
        if not cause:
            return errors.RankFailedError(f"{text}.", self.number, hint=hint)
        return as_rank_failure(self.number, cause)._with_context(f"{text}: ", hint=hint)


class RankTable:
    def __init__(self, config: JoinConfig, stop_accepting: Callable[[], None]) -> None:
        self.ranks: dict[int, RankConnection] = {}
        self._config = config
        self._size = config.world.size
        self._stop_accepting = stop_accepting
        self._attached_count = self._left_count = 0
        self._rejections: dict[str, None] = {}
        self._announced: set[str] = set()

    def has_all_joined(self) -> bool:
        return self._attached_count == self._size

    def has_all_left(self) -> bool:
        return not self.is_intact() and self._left_count == len(self.ranks)

    def is_intact(self) -> bool:
        return self._announced.isdisjoint({"error", "left"})

    def admit(self, request: wire.Message, control: wire.Connection) -> RankConnection:
        rank, size, pid = (wire.field(request, name, int) for name in ("rank", "size", "pid"))
        process = f"process {pid} on {wire.field(request, 'host', str)[:255]}"
        if size != self._size:
            error: errors.Error = errors.InvalidArgumentError(
                f"Rank {rank} ({process}) has a world size of {size}, but rank 0 has {self._size}.",
                hint=f"Give every rank the same WORLD_SIZE, {_PORT_HINT}",
                variable="WORLD_SIZE",
            )
        elif not 0 <= rank < size:
            raise wire.GarbledError
        elif first := self.ranks.get(rank):
            error = errors.AlreadyExistsError(
                f"Two processes claim rank {rank}: {first.process}, which keeps it, and {process}.",
                hint=f"Give every rank its own RANK, {_PORT_HINT}",
                variable="RANK",
            )
        elif wire.field(request, "preemption_sync", bool) != self._config.preemption_sync:
            error = errors.InvalidArgumentError(
                f"Rank {rank} ({process}) and rank 0 disagree on preemption_sync.",
                hint="Enable it on every rank or on none.",
            )
        else:
            wire.set_keepalive(control.socket, self._config.link_timeout)
            return self.ranks.setdefault(rank, RankConnection(rank, process, control))
        self.note_rejection(error.summary)
        raise error

    def note_rejection(self, reason: str) -> None:
        if len(self._rejections) < _REJECTIONS_KEPT:
            self._rejections[reason] = None

    def attach(self, request: wire.Message, nonce: str, data: socket.socket) -> None:
        rank = self.ranks.get(wire.field(request, "rank", int))
        if not rank or rank.data or not wire.is_proven(request, rank.control.session_key, nonce):
            raise wire.GarbledError
        wire.set_keepalive(data, None)
        rank.data = data
        self._attached_count += 1

    def time_out(self, seconds: float) -> None:
        if absent := set(range(self._size)) - {x.number for x in self.ranks.values() if x.data}:
            who = f"{name_ranks(absent)} of {self._size}"
            lines = [f"After {seconds:g} s, {who} had not joined the job.", *self._rejections]
            hint = "Check that they started and can reach rank 0, or allow a longer time-out."
            self.fail(errors.DeadlineExceededError("\nRejected: ".join(lines), hint=hint))

    def remove(self, rank: RankConnection, failure: errors.Error | None) -> None:
        """`failure` is None if the rank left normally."""
        if not rank.has_left:
            rank.has_left = True
            self._left_count += 1
            if failure or not self.has_all_joined():
                self.fail(failure or rank.error("left before the job began"))
            else:
                self.announce("left", rank=rank.number)

    def fail(self, error: errors.Error) -> None:
        self.announce("error", error=error._to_data())

    def announce(self, kind: str, **fields: object) -> None:
        """Tell all ranks of the first event of a kind. Later ones are mostly its consequences."""
        if kind not in self._announced:
            self._announced.add(kind)
            for rank in self.ranks.values():
                if not rank.has_left:
                    rank.control.send(kind, **fields)
        # This comes last, so that a rank whose data connection it drops has been told why.
        if not self.is_intact():
            self._stop_accepting()
