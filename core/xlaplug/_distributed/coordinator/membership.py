"""A rank's connection to a running job. It receives fault notices, and then ends every wait."""

import atexit
import copy
import os
import queue
import select
import socket
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from xlaplug import errors
from xlaplug._base.log import logger
from xlaplug._distributed import first_failure
from xlaplug._distributed.coordinator import jaxlib_service, wire
from xlaplug._distributed.coordinator.config import STEP_TIMEOUT, Deadline, JoinConfig
from xlaplug._distributed.coordinator.jaxlib_client import JaxlibClient
from xlaplug._distributed.coordinator.joining import Joiner
from xlaplug._native import add_exit_report
from xlaplug.host import getenv

# Waits are this short, because a signal to another thread does not wake the main one.
_SLICE = 0.25

_open: list["Membership"] = []


class Membership:
    def __init__(self, config: JoinConfig) -> None:
        self.config = config
        # The store still answers after a fault or a departure, but not after a fatal error.
        self.fault: errors.Error | None = None
        self.first_departed: int | None = None
        self.fatal_error: errors.Error | None = None
        # The watcher fills in the answer to each request, by the request's number.
        self.answers: dict[int, wire.Message] = {}
        self.received = Counter[str]()
        self._waiters: set[queue.SimpleQueue[None]] = set()
        self._closing = threading.Lock()

        deadline = Deadline(config.timeout)
        rank, size = config.world.rank, config.world.size
        logger.debug("Rank %d of %d is joining the coordinator at %s.", rank, size, config.endpoint)
        first_failure.record(None)
        try:
            self.control, self._data, self.key = Joiner(config, deadline).join()
            self.jaxlib = JaxlibClient(config, self._notify)
            self._watcher = threading.Thread(target=self._watch, name="xlaplug-watch", daemon=True)
            self._watcher.start()
            _open.append(self)
            os.register_at_fork(after_in_child=self._forget_after_fork)
            try:
                self._wait_for_start(deadline)
            except BaseException as failure:
                self.close(failure)
                raise
        except OSError as failure:
            raise errors.UnavailableError(
                f"Cannot join the coordinator: {failure}.",
                hint="Check the limits on open files and processes, and that TMPDIR is writable.",
            ) from failure

    def _wait_for_start(self, deadline: Deadline) -> None:
        if not self.wait(lambda: self.received["complete"] or self.fault, deadline):
            self.control.send("timeout", seconds=self.config.timeout)
            self.wait_for_server(lambda: self.received["complete"] or self.fault, deadline)
        if self.received["complete"]:
            self.jaxlib.connect(self._data)
            self.wait_for_server(lambda: self.jaxlib.is_connected or self.fault, deadline)
            # Another rank may start and fail before the answer to this rank has arrived.
            if self.wait(lambda: self.jaxlib.is_connected, Deadline(0.5)):
                logger.debug("Rank %d has joined the job.", self.config.world.rank)
                return
        raise self.no_answer_error()

    def check(self) -> None:
        if problem := self.fault or self.fatal_error:
            raise copy.copy(problem)

    def has_ended(self) -> bool:
        """Return whether any rank has failed or left, so that no barrier can pass."""
        return bool(self.fault or self.received["left"])

    def no_answer_error(self) -> errors.Error:
        return copy.copy(self.fatal_error or self.fault) or errors.DeadlineExceededError(
            f"The coordinator at {self.config.endpoint} gave no answer in time.",
            hint="Check whether a rank or rank 0's host is paused or overloaded.",
        )

    def wait(self, condition: Callable[[], object], deadline: Deadline) -> bool:
        # An exception from a signal handler can leave a Condition locked, but not this queue.
        wakeups = queue.SimpleQueue[None]()
        is_main = threading.current_thread() is threading.main_thread()
        try:
            self._waiters.add(wakeups)
            while not (condition() or self.fatal_error) and (left := deadline.left()):
                with suppress(queue.Empty):
                    wakeups.get(timeout=min(left, _SLICE) if is_main else left)
            return bool(condition())
        finally:
            self._waiters.discard(wakeups)

    def wait_for_server(self, condition: Callable[[], object], deadline: Deadline) -> bool:
        """Wait for what a running server is sure to answer, even late if it is only busy."""
        self.wait(condition, deadline)
        overtime, pongs = Deadline(STEP_TIMEOUT), -1
        while not condition() and overtime.left() and pongs < self.received["pong"]:
            pongs = self.received["pong"]
            self.control.send("ping")
            # Counting slices and not the clock keeps a pause of this process out of the silence.
            for _ in range(round(wire.SILENCE_LIMIT / _SLICE)):
                self.wait(condition, Deadline(_SLICE))
        return bool(condition())

    def close(self, failure: BaseException | None = None) -> None:
        if not self._closing.acquire(blocking=False):
            return
        try:
            self.control.send("leave", error=None if failure is None else _as_notice(failure))
            # Once the server answers, it has freed its port for the next job.
            limit = 0.3 if isinstance(failure, KeyboardInterrupt) else 2
            self.wait(lambda: self.received["removed"], Deadline(limit))
            if failure is None and self._exit_wait():
                add_exit_report(self.control.socket.fileno(), self._exit_wait())
        finally:
            self._stop("The coordinator is closed.", "Keep it open while it or a client is in use.")

    def _close_at_exit(self) -> None:
        if self._closing.acquire(blocking=False):
            if uncaught := getattr(sys, "last_value", None):
                self.control.send("exiting", error=_as_notice(uncaught))
            add_exit_report(self.control.socket.fileno(), self._exit_wait())
            self._stop("This process is exiting, and has left the coordinator.")

    def _exit_wait(self) -> float:
        """Return how long rank 0 waits at exit, since a scheduler would then kill the server."""
        hosts_others = self.config.world.rank == 0 and self.config.endpoint.spans_hosts
        if not hosts_others or self.fault or self.fatal_error:
            return 0
        # Under `launch`, a failure on any host ends the job, so no limit is needed.
        return jaxlib_service.FOREVER if getenv(first_failure.VARIABLE) else self.config.timeout

    def _stop(self, reason: str, hint: str | None = None) -> None:
        logger.debug("Rank %d has left the job.", self.config.world.rank)
        _open.remove(self)
        self._set_fatal_error(errors.FailedPreconditionError(reason, hint=hint))
        with suppress(OSError):
            self._data.shutdown(socket.SHUT_RDWR)
        self._watcher.join(2)
        self.control.socket.close()
        self._data.close()

    def _set_fatal_error(self, fatal_error: errors.Error) -> None:
        self.fatal_error = self.fatal_error or fatal_error
        self._notify()
        self.jaxlib.stop()

    def _forget_after_fork(self) -> None:
        self._closing.acquire(blocking=False)
        self.fault = None
        self.fatal_error = errors.FailedPreconditionError(
            "This coordinator belongs to the process that this one was forked from.",
            hint="Use it there.",
        )
        # If the child kept these open, the server would not notice the parent's death.
        self.control.socket.close()
        self._data.close()
        self.jaxlib.forget_after_fork()

    def _watch(self) -> None:
        poller = select.poll()
        poller.register(self.control.socket, select.POLLIN)
        poller.register(self._data, select.POLLRDHUP)
        try:
            while not self.fatal_error:
                while message := self.control.take():
                    self._handle(message)
                if self.control.socket.fileno() not in dict(poller.poll()):
                    raise ConnectionResetError
                self.control.lines.feed(self.control.socket.recv(65536))
        except OSError as failure:
            lost = self._connection_error(failure)
            # After a rank has finished, the server may have ended only because the job has.
            if not (self.has_ended() or self._closing.locked()):
                first_failure.record(lost)
            # The server ends once it has removed the last rank, whose `close` gives the reason.
            if self.fault or not self.received["removed"]:
                self._set_fatal_error(self.fault or lost)

    def _handle(self, message: wire.Message) -> None:
        if "number" in message:
            self.answers.pop(wire.field(message, "number", int), {}).update(message)
        elif message["type"] == "left":
            self.first_departed = wire.field(message, "rank", int)
        elif message["type"] == "error" and not self.fault:
            fault = wire.error_in(message)
            if isinstance(fault, errors.RankFailedError):
                first_failure.record(fault)
            logger.debug("The coordinator reports a fault: %s", fault.summary)
            self.fault = fault
        self.received[message["type"]] += 1
        self._notify()

    def _connection_error(self, failure: OSError) -> errors.RankFailedError:
        where = f"The coordinator at {self.config.endpoint}, which rank 0 started,"
        if isinstance(failure, ConnectionError | wire.GarbledError):
            hint = "Find out what ended rank 0 or its host, then restart the job."
            if self.received["left"]:
                hint = "If rank 0 finished long before this rank, end the job with a barrier."
            return errors.RankFailedError(f"{where} is gone.", 0, hint=hint)
        summary = f"{where} has been unreachable for {self.config.link_timeout:g} s."
        return errors.RankFailedError(summary, 0, hint=wire.UNREACHABLE_HINT)

    def _notify(self) -> None:
        for wakeups in list(self._waiters):
            wakeups.put(None)


def _as_notice(failure: BaseException) -> dict[str, Any]:
    """Describe an exception for the other ranks, briefly enough for the server's line limit."""
    if not isinstance(failure, errors.Error):
        line = next(x for x in traceback.format_exception_only(failure) if x[0] != " ")
        return {"summary": line.partition("\n")[0][:500]}
    kind = type(failure)
    return {
        "summary": f"{kind.__module__}.{kind.__name__}: {failure.summary}"[:500],
        "hint": failure.hint and failure.hint[:500],
        "variable": failure.variable,
        "options": [name[:100] for name in failure.options[:8]],
        "requirement": failure.requirement,
    }


@atexit.register
def _leave_all() -> None:
    for membership in list(_open):
        membership._close_at_exit()
