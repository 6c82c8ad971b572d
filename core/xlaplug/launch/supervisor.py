"""The ranks' parent. It is a process of its own, so that it can clean up if the launcher is killed.

Its request arrives on a socket, followed by a byte for each signal that the launcher gets.
"""

import json
import math
import os
import resource
import select
import signal
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any, NamedTuple

from xlaplug import errors
from xlaplug.distributed import first_failure
from xlaplug.isolation.memory_file import memory_file
from xlaplug.isolation.parent import describe_status, signal_name
from xlaplug.launch.outcome import Outcome, as_exit_status
from xlaplug.launch.output import Output
from xlaplug.launch.processes import Processes

# Time for the survivors to report a failure in their own words.
_SETTLING = 1


class _Failure(NamedTuple):
    rank: int
    exit_status: int
    error: errors.Error


def main(descriptor: int, request_size: int) -> None:
    launcher = socket.socket(fileno=descriptor)
    # The read is not buffered, so that it leaves the bytes of any signals in the socket.
    request = json.loads(launcher.recv(request_size, socket.MSG_WAITALL))
    supervisor = _Supervisor(launcher, request["first_rank"], request["grace"])
    try:
        supervisor.start(request["command"], request["variables"], request["stdout"])
    except OSError as failure:
        supervisor.processes.end_all()
        supervisor.tell(cannot_start=failure.strerror, errno=failure.errno)
    else:
        outcome, error = supervisor.see_through()
        supervisor.tell(outcome=asdict(outcome), error=error and error._to_data())
    os._exit(0)


class _Supervisor:
    def __init__(self, launcher: socket.socket, first_rank: int, grace: float) -> None:
        self.processes = Processes()
        self._launcher = launcher
        self._first_rank = first_rank
        self._grace = grace
        self._output = Output(self._on_output_failure)
        self._output_failure: OSError | None = None
        self._failure_file = f"/proc/{os.getpid()}/fd/{memory_file('failures')}"
        self._signals: list[int] = []
        self._is_orphaned = False

        self._alarm, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        signal.set_wakeup_fd(self._bell.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda received, _: self._signals.append(received))

    def start(
        self, command: Sequence[str], variables: Sequence[Mapping[str, str | None]], stdout: int
    ) -> None:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft < (needed := 2 * len(variables) + 64) <= hard:
            resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
        for rank, own in enumerate(variables, self._first_rank):
            process = self.processes.start(
                command, {**own, first_failure.VARIABLE: self._failure_file}, reads_input=rank == 0
            )
            assert process.stdout and process.stderr
            self._output.add(process.stdout, rank, stdout)
            self._output.add(process.stderr, rank, 2)
        self.tell(pids=[process.pid for process in self.processes.ranks])
        self._output.thread.start()

    def see_through(self) -> tuple[Outcome, errors.Error | None]:
        processes = self.processes
        failure = self._await_failure()

        interrupted = self._signals[:1] == [signal.SIGINT]
        processes.signal_ranks(signal.SIGINT if interrupted else signal.SIGTERM)
        self._wait(lambda: self._signals.count(signal.SIGINT) > 1 or self._is_orphaned, self._grace)
        if self._is_orphaned:
            self._wait(bool, min(self._grace, 1))
        processes.signal_ranks(signal.SIGKILL)
        processes.end_all()
        self._drain_output()
        return self._outcome(failure)

    def _await_failure(self) -> _Failure | None:
        processes = self.processes
        while True:
            self._wait(
                lambda: self._signals or processes.first_failed is not None or self._remote()
            )
            if self._signals:
                return None
            self._wait(lambda: self._signals, self._grace if self._remote() else _SETTLING)
            self._wait(lambda: self._signals or self._blamed_has_ended(), self._grace)
            # The ranks may have recovered from another host's fault meanwhile.
            if (failure := self._failure()) or not processes.any_rank_runs:
                return failure

    def tell(self, **answers: Any) -> None:
        with suppress(OSError):
            self._launcher.sendall(json.dumps(answers).encode() + b"\n")

    def _outcome(self, failure: _Failure | None) -> tuple[Outcome, errors.Error | None]:
        statuses = [
            -signal.SIGKILL if process.returncode is None else process.returncode
            for process in self.processes.ranks
        ]
        rank = stopped_by = None
        if failure:
            rank, exit_status, error = failure
        elif self._output_failure and not isinstance(self._output_failure, BrokenPipeError):
            exit_status = 1
            error = errors.CancelledError(
                f"Cannot forward the ranks' output: {self._output_failure}.",
                hint="Check where it goes.",
            )
        elif self._signals:
            stopped_by = int(self._signals[0])
            exit_status = 128 + stopped_by
            error = errors.CancelledError(f"Stopped by {signal_name(stopped_by)}.")
        else:
            return Outcome(statuses), None
        return Outcome(statuses, rank, stopped_by, str(error), exit_status), error

    def _failure(self) -> _Failure | None:
        ranks, index, remote = self.processes.ranks, self.processes.first_failed, self._remote()
        if remote and (index is not None or self.processes.any_rank_runs):
            status = 1 if index is None else as_exit_status(ranks[index].returncode)
            return _Failure(
                remote.rank, status, remote.error._with_context("The job failed on another host. ")
            )
        if index is None:
            return None
        first, blamed = first_failure.read(self._failure_file), self._blamed_index()
        if blamed is not None and ranks[blamed].returncode:
            index = blamed
        elif first and first.is_certain and blamed is not None and ranks[blamed].returncode is None:
            return _Failure(
                first.rank,
                1,
                first.error._with_context(detail="It did not exit by itself, and was stopped."),
            )
        rank, status = self._first_rank + index, ranks[index].returncode
        others = " The other ranks were stopped." if self.processes.any_rank_runs else ""
        error = errors.RankFailedError(f"Rank {rank} {describe_status(status)}.{others}", rank)
        return _Failure(rank, as_exit_status(status), error)

    def _blamed_index(self) -> int | None:
        first = first_failure.read(self._failure_file)
        is_here = first and 0 <= first.rank - self._first_rank < len(self.processes.ranks)
        return first.rank - self._first_rank if first and is_here else None

    def _blamed_has_ended(self) -> bool:
        index = self._blamed_index()
        return index is None or self.processes.ranks[index].returncode is not None

    def _remote(self) -> first_failure.Failure | None:
        first = first_failure.read(self._failure_file)
        return first if first and first.is_certain and self._blamed_index() is None else None

    def _wait(self, holds: Callable[[], object], seconds: float = math.inf) -> None:
        """Also ends when the last rank has."""
        end = time.monotonic() + seconds
        while True:
            self.processes.reap()
            left = end - time.monotonic()
            if not self.processes.any_rank_runs or holds() or left <= 0:
                return
            self._listen(min(left, 0.5))

    def _listen(self, seconds: float) -> None:
        sources = [self._alarm] if self._is_orphaned else [self._alarm, self._launcher]
        ready = select.select(sources, [], [], seconds)[0]
        if self._alarm in ready:
            self._alarm.recv(4096)
        if self._launcher in ready:
            forwarded = b""
            with suppress(OSError):
                forwarded = self._launcher.recv(64)
            self._signals += forwarded or [signal.SIGHUP]
            self._is_orphaned = not forwarded

    def _drain_output(self) -> None:
        """A slow reader gets everything, unless the user has asked for an end."""
        self._output.finish()
        while self._output.thread.is_alive() and not self._signals:
            self._output.thread.join(0.05)
            self._listen(0)
        self._output.thread.join(1)

    def _on_output_failure(self, failure: OSError) -> None:
        if not self._output_failure:
            self._output_failure = failure
            self._signals.append(signal.SIGPIPE)
