"""Tracks which ranks are in the job, and tells the other ranks when that changes."""

import asyncio
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from xlaplug import errors
from xlaplug._distributed.coordinator import wire
from xlaplug._distributed.first_failure import as_rank_failure
from xlaplug._distributed.ranks import name_ranks

_REJECTIONS_KEPT = 5
_RESTART_HINT = "See that rank's output for the cause, then restart the job."
_PORT_HINT = "and each job its own XLA_COORDINATOR_PORT."


@dataclass
class RankConnection:
    number: int
    process: str
    control: socket.socket
    ticket: str = field(default_factory=lambda: secrets.token_hex(16))
    data: socket.socket | None = None
    has_left: bool = False

    def send(self, line: bytes) -> None:
        # This cannot block, because a rank gets only a few lines in total.
        with suppress(OSError):
            self.control.sendall(line)

    def error(
        self, event: str, cause: errors.Error | None = None, hint: str = _RESTART_HINT
    ) -> errors.Error:
        """Return the error for the other ranks. It keeps the hint and the fields of `cause`."""
        text = f"Rank {self.number} ({self.process}) {event}"
        if not cause:
            return errors.RankFailedError(f"{text}.", self.number, hint=hint)
        return as_rank_failure(self.number, cause)._with_context(f"{text}: ", hint=hint)


class RankTable:
    def __init__(self, size: int, preemption_sync: bool, stop_accepting: Callable[[], None]):
        self.ranks: dict[int, RankConnection] = {}
        self.all_joined = asyncio.Event()
        self.all_left = asyncio.Event()
        self._size = size
        self._preemption_sync = preemption_sync
        self._stop_accepting = stop_accepting
        self._attached_count = self._left_count = 0
        self._rejections: dict[str, None] = {}
        self._has_fault = self._is_complete = False

    def admit(self, request: wire.Message, control: socket.socket) -> RankConnection:
        rank, size, pid = (wire.field(request, name, int) for name in ("rank", "size", "pid"))
        process = f"process {pid} on {wire.field(request, 'host', str)[:255]}"
        error: errors.Error
        if size != self._size:
            error = errors.InvalidArgumentError(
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
        elif wire.field(request, "preemption_sync", bool) != self._preemption_sync:
            error = errors.InvalidArgumentError(
                f"Rank {rank} ({process}) and rank 0 disagree on preemption_sync.",
                hint="Enable it on every rank or on none.",
            )
        else:
            return self.ranks.setdefault(rank, RankConnection(rank, process, control))
        self.note_rejection(error.summary)
        raise error

    def note_rejection(self, reason: str) -> None:
        if len(self._rejections) < _REJECTIONS_KEPT:
            self._rejections[reason] = None

    def attach(self, request: wire.Message, data: socket.socket) -> None:
        rank = self.ranks.get(wire.field(request, "rank", int))
        if not rank or rank.data or rank.ticket != wire.field(request, "ticket", str):
            raise wire.GarbledError
        rank.data = data
        self._attached_count += 1
        if self._attached_count == self._size:
            self.all_joined.set()

    def announce_complete(self) -> None:
        if not self._has_fault:
            self._is_complete = True
            self._broadcast(wire.encode("complete"))

    def time_out(self, seconds: float) -> None:
        if self._has_fault or self.all_joined.is_set():
            return
        absent = set(range(self._size)) - {x.number for x in self.ranks.values() if x.data}
        summary = (
            f"After {seconds:g} s, {name_ranks(absent)} of {self._size} had not joined the job."
        )
        hint = "Check that they started and can reach rank 0, or allow a longer time-out."
        self.fail(
            errors.DeadlineExceededError(
                "\nRejected: ".join([summary, *self._rejections]), hint=hint
            )
        )

    def remove(self, rank: RankConnection, failure: errors.Error | None) -> None:
        """`failure` is None if the rank left normally."""
        if rank.has_left:
            return
        rank.has_left = True
        self._left_count += 1
        self._stop_accepting()
        if failure or not self._is_complete:
            self.fail(failure or rank.error("left before the job began"))
        elif self._left_count == 1:
            # Once one rank has left, no later barrier can pass, so only the first is announced.
            self._broadcast(wire.encode("left", rank=rank.number))
        self._note_if_empty()

    def fail(self, error: errors.Error) -> None:
        """Announce only the first fault, because later ones are mostly its consequences."""
        if not self._has_fault:
            self._has_fault = True
            self._stop_accepting()
            self._broadcast(wire.encode_error(error))
            self._note_if_empty()

    def _broadcast(self, line: bytes) -> None:
        for rank in self.ranks.values():
            if not rank.has_left:
                rank.send(line)

    def _note_if_empty(self) -> None:
        if self._left_count == len(self.ranks):
            self.all_left.set()
