"""The ranks' parent. It is a separate process, so that it can clean up if the launcher is killed.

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
from typing import Any

from xlaplug import errors
from xlaplug._base.isolation.libc import memory_file
from xlaplug._base.isolation.parent import cannot_start, describe_status, signal_name
from xlaplug._commands.launch.output import Output
from xlaplug._commands.launch.processes import Processes
from xlaplug._distributed import first_failure
from xlaplug._distributed.ranks import name_ranks

# After a failure, the other ranks get this many seconds to report it themselves.
_REPORT_TIME = 1
# A rank that gets SIGKILL prints nothing, so its output cannot tell the cause.
_AFTER_SIGKILL = "If nobody sent that signal, check the system's log for a lack of memory."


def main(descriptor: int, request_size: int) -> None:
    launcher = socket.socket(fileno=descriptor)
    # The read is not buffered, so that it leaves the bytes of any signals in the socket.
    request = json.loads(launcher.recv(request_size, socket.MSG_WAITALL))
    supervisor = _Supervisor(launcher, request["first_rank"], request["grace"])
    try:
        supervisor.start(request["command"], request["variables"], request["stdout"])
    except OSError as failure:
        supervisor.processes.end_all()
        error = cannot_start(request["command"][0], failure.errno or 0, str(failure.strerror))
        supervisor.send(error=error)
    else:
        supervisor.run()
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

        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_writer.setblocking(False)
        signal.set_wakeup_fd(self._wakeup_writer.fileno(), warn_on_full_buffer=False)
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
        self.send(pids=[process.pid for process in self.processes.ranks])
        self._output.thread.start()

    def run(self) -> None:
        """Wait for the job to end or fail, stop every process, and send the outcome."""
        error, status = self._wait_for_failure()
        killed, notice = self._stop_ranks()
        self._drain_output()

        codes = (process.returncode for process in self.processes.ranks)
        outcome: dict[str, Any] = {"statuses": [-signal.SIGKILL if x is None else x for x in codes]}
        if error:
            exit_status = 128 - status if status < 0 else status
            outcome.update(failed_rank=getattr(error, "rank", None), exit_status=exit_status)
        elif self._output_failure and not isinstance(self._output_failure, BrokenPipeError):
            outcome.update(exit_status=1)
            error = errors.CancelledError(
                f"Cannot forward the ranks' output: {self._output_failure}.",
                hint="Check the file or device that it is redirected to.",
            )
        elif self._signals:
            outcome.update(stopped_by=self._signals[0], exit_status=128 + self._signals[0])
            error = errors.CancelledError(f"Stopped by {signal_name(self._signals[0])}.")
        if error and notice:
            error = error._with_context(detail=notice.summary, hint=notice.hint or "")
        self.send(outcome={**outcome, "killed_ranks": killed}, error=error)

    def _stop_ranks(self) -> tuple[list[int], errors.Error | None]:
        """End every process. Return the ranks that had to be killed, and the words for that."""
        interrupted = self._signals[:1] == [signal.SIGINT]
        self.processes.ask_to_stop(signal.SIGINT if interrupted else signal.SIGTERM)
        self._wait(lambda: self._is_interrupted_twice() or self._is_orphaned, self._grace)
        if self._is_orphaned:
            self._wait(lambda: False, min(self._grace, 1))
        killed = [self._first_rank + index for index in self.processes.kill_unfinished()]
        cause, hint = "at the second Ctrl-C", None
        if not self._is_interrupted_twice():
            cause = f"after the grace period of {self._grace:g} s"
            hint = "To allow more time, as for a checkpoint, raise --grace (`grace` in spawn)."
        self.processes.end_all()
        if not killed:
            return [], None
        who = name_ranks(killed).capitalize() + (" was" if len(killed) == 1 else " were")
        return killed, errors.Error(f"{who} killed with SIGKILL {cause}.", hint=hint)

    def _is_interrupted_twice(self) -> bool:
        return self._signals.count(signal.SIGINT) > 1

    def send(self, **answers: Any) -> None:
        line = json.dumps(answers, default=errors.Error._to_data)
        with suppress(OSError):
            self._launcher.sendall(line.encode() + b"\n")

    def _wait_for_failure(self) -> tuple[errors.Error | None, int]:
        """Return the job's error and status, or no error after a signal or if all ranks succeed."""
        while True:
            self._wait(lambda: self._signals or self.processes.failed or self._remote_error())
            if self._signals:
                return None, 0
            self._wait(lambda: self._signals, self._grace if self._remote_error() else _REPORT_TIME)
            self._wait(lambda: self._signals or not self._reported_rank_runs(), self._grace)
            # The ranks may have recovered from another host's fault in the meantime.
            if (failure := self._failure()) or not self.processes.running:
                return failure or (None, 0)

    def _failure(self) -> tuple[errors.Error, int] | None:
        ranks, failed = self.processes.ranks, self.processes.failed
        if (remote := self._remote_error()) and (failed or self.processes.running):
            status = ranks[failed[0]].returncode if failed else 1
            return remote._with_context("The job failed on another host. "), status
        if not failed:
            return None
        report, reported = self._report()
        if report and report.is_certain and reported in self.processes.running.values():
            detail = "It did not exit by itself, and was stopped."
            return report.error._with_context(detail=detail), 1
        index = reported if reported in failed else failed[0]
        rank, status = self._first_rank + index, ranks[index].returncode
        others = " The other ranks were stopped." if self.processes.running else ""
        summary = f"Rank {rank} {describe_status(status)}.{others}"
        hint = _AFTER_SIGKILL if status == -signal.SIGKILL else None
        return errors.RankFailedError(summary, rank, hint=hint), status

    def _report(self) -> tuple[first_failure.Failure | None, int]:
        """Return the first failure that a rank reported, and the failed rank's local index."""
        report = first_failure.read(self._failure_file)
        return report, report.rank - self._first_rank if report else -1

    def _reported_rank_runs(self) -> bool:
        return self._report()[1] in self.processes.running.values()

    def _remote_error(self) -> errors.Error | None:
        report, index = self._report()
        is_local = 0 <= index < len(self.processes.ranks)
        return report.error if report and report.is_certain and not is_local else None

    def _wait(self, condition: Callable[[], object], seconds: float = math.inf) -> None:
        """Wait until the condition holds, the time is over, or the last rank has ended."""
        end = time.monotonic() + seconds
        while True:
            self.processes.reap()
            left = end - time.monotonic()
            if not self.processes.unfinished() or condition() or left <= 0:
                return
            self._listen(min(left, 0.5))

    def _listen(self, seconds: float) -> None:
        sources = [self._wakeup_reader, *([] if self._is_orphaned else [self._launcher])]
        ready = select.select(sources, [], [], seconds)[0]
        if self._wakeup_reader in ready:
            self._wakeup_reader.recv(4096)
        if self._launcher in ready:
            forwarded = b""
            with suppress(OSError):
                forwarded = self._launcher.recv(64)
            self._signals += forwarded or [signal.SIGHUP]
            self._is_orphaned = not forwarded

    def _drain_output(self) -> None:
        """Wait until a slow reader has all the output, unless a signal says to stop."""
        self._output.ranks_have_ended = True
        while self._output.thread.is_alive() and not self._signals:
            self._output.thread.join(0.05)
            self._listen(0)
        self._output.thread.join(1)

    def _on_output_failure(self, failure: OSError) -> None:
        if not self._output_failure:
            self._output_failure = failure
            self._signals.append(signal.SIGPIPE)
