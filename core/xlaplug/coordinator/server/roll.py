"""Who is in the job, and what each rank must be told when that changes."""

import asyncio
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from xlaplug import errors
from xlaplug.coordinator import wire
from xlaplug.distributed.blame import rank_failure
from xlaplug.distributed.ranks import name_ranks

_REFUSALS_KEPT = 5
_RESTART_HINT = "See that rank's output for the cause, then restart the job."


@dataclass
class Seat:
    rank: int
    process: str
    control: socket.socket
    ticket: str = field(default_factory=lambda: secrets.token_hex(16))
    data: socket.socket | None = None
    is_gone: bool = False

    def tell(self, line: bytes) -> None:
        # A rank gets only a few lines in all, so its buffer has room.
        with suppress(OSError):
            self.control.sendall(line)

    def failure(
        self, event: str, cause: errors.Error | None = None, hint: str = _RESTART_HINT
    ) -> errors.Error:
        """Return the error for the other ranks. It keeps the hint and the fields of `cause`."""
        text = f"Rank {self.rank} ({self.process}) {event}"
        if not cause:
            return errors.RankFailedError(f"{text}.", self.rank, hint=hint)
        return rank_failure(self.rank, cause)._with_context(f"{text}: ", hint=hint)


class Roll:
    def __init__(self, size: int, preemption_sync: bool, close_door: Callable[[], None]) -> None:
        self.seats: dict[int, Seat] = {}
        self.all_present = asyncio.Event()
        self.all_gone = asyncio.Event()
        self._size = size
        self._preemption_sync = preemption_sync
        self._close_door = close_door
        self._attached = self._gone = 0
        self._refusals: dict[str, None] = {}
        self._has_fault = self._has_leaver = self._is_complete = False

    def admit(self, request: wire.Message, control: socket.socket) -> Seat:
        rank, size, pid = (wire.field(request, name, int) for name in ("rank", "size", "pid"))
        process = f"process {pid} on {wire.field(request, 'host', str)[:255]}"
        if size != self._size:
            raise self._refusal(
                errors.InvalidArgumentError(
                    f"Rank {rank} ({process}) has a world size of {size}, but rank 0 has "
                    f"{self._size}.",
                    hint="Give every rank the same WORLD_SIZE, and each job its own "
                    "XLA_COORDINATOR_PORT.",
                    variable="WORLD_SIZE",
                )
            )
        if not 0 <= rank < size:
            raise wire.GarbledError
        if rank in self.seats:
            raise self._refusal(
                errors.AlreadyExistsError(
                    f"Two processes claim rank {rank}: {self.seats[rank].process}, which keeps it, "
                    f"and {process}.",
                    hint="Give every rank its own RANK, and each job its own XLA_COORDINATOR_PORT.",
                    variable="RANK",
                )
            )
        if wire.field(request, "preemption_sync", bool) != self._preemption_sync:
            raise self._refusal(
                errors.InvalidArgumentError(
                    f"Rank {rank} ({process}) and rank 0 disagree on preemption_sync.",
                    hint="Ask for it on every rank or on none.",
                )
            )
        self.seats[rank] = Seat(rank, process, control)
        return self.seats[rank]

    def note_refusal(self, problem: str) -> None:
        if len(self._refusals) < _REFUSALS_KEPT:
            self._refusals[problem] = None

    def _refusal(self, error: errors.Error) -> errors.Error:
        self.note_refusal(error.summary)
        return error

    def attach(self, request: wire.Message, data: socket.socket) -> None:
        seat = self.seats.get(wire.field(request, "rank", int))
        if not seat or seat.data or seat.ticket != wire.field(request, "ticket", str):
            raise wire.GarbledError
        seat.data = data
        self._attached += 1
        if self._attached == self._size:
            self.all_present.set()

    def announce_complete(self) -> None:
        if not self._has_fault:
            self._is_complete = True
            self._broadcast(wire.encode("complete"))

    def time_out(self, seconds: float) -> None:
        if self._has_fault or self.all_present.is_set():
            return
        absent = [r for r in range(self._size) if r not in self.seats or not self.seats[r].data]
        self.fail(
            errors.DeadlineExceededError(
                f"After {seconds:g} s, {name_ranks(absent)} of {self._size} had not joined the job."
                + "".join(f"\nTurned away: {problem}" for problem in self._refusals),
                hint="Check that they started and can reach rank 0, or allow a longer time-out.",
            )
        )

    def depart(self, seat: Seat, failure: errors.Error | None) -> None:
        """`failure` is None if the rank left normally."""
        if seat.is_gone:
            return
        seat.is_gone = True
        self._gone += 1
        self._close_door()
        if failure or not self._is_complete:
            self.fail(failure or seat.failure("left before the job began"))
        elif not self._has_leaver:
            # One leaver dooms every later barrier, so the rest need no announcement.
            self._has_leaver = True
            self._broadcast(wire.encode("left", rank=seat.rank))
        self._note_if_empty()

    def fail(self, error: errors.Error) -> None:
        """Only the first fault is announced: later ones are mostly its consequences."""
        if not self._has_fault:
            self._has_fault = True
            self._close_door()
            self._broadcast(wire.encode_error(error))
            self._note_if_empty()

    def _broadcast(self, line: bytes) -> None:
        for seat in self.seats.values():
            if not seat.is_gone:
                seat.tell(line)

    def _note_if_empty(self) -> None:
        if self._gone == len(self.seats):
            self.all_gone.set()
