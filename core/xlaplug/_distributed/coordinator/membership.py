"""A rank's connection to a running job. It receives fault notices, and then ends every wait."""

import atexit
import copy
import os
import select
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from xlaplug import errors
from xlaplug._base.log import logger
from xlaplug._distributed import first_failure
from xlaplug._distributed.coordinator import jaxlib_service, joining, wire
from xlaplug._distributed.coordinator.config import STEP_TIMEOUT, Deadline, JoinConfig
from xlaplug._distributed.coordinator.jaxlib_client import JaxlibClient
from xlaplug._native import add_exit_report
from xlaplug.host import getenv

_T = TypeVar("_T")

_open: list["Membership"] = []


class Membership:
    def __init__(self, config: JoinConfig) -> None:
        self.config = config
        # The store still answers after a fault or a departure, but not after a fatal error.
        self.fault: errors.Error | None = None
        self.first_departed: int | None = None
        self.fatal_error: errors.Error | None = None
        self._changed = threading.Condition()
        self._is_closed = False
        self._received: set[str] = set()
        self._calls: set[threading.Thread] = set()

        deadline = Deadline(config.timeout)
        rank, size = config.world.rank, config.world.size
        logger.debug("Rank %d of %d is joining the coordinator at %s.", rank, size, config.endpoint)
        first_failure.record(None)
        try:
            self._control, self._data = joining.join(config, deadline)
            self.jaxlib = JaxlibClient(config, self._data, self._notify)
            self._watcher = threading.Thread(target=self._watch, name="xlaplug-watch", daemon=True)
            self._watcher.start()
            _open.append(self)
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
        if not self._wait(lambda: self._received & {"complete", "error"}, deadline):
            self._send("timeout", seconds=self.config.timeout)
            self._wait(lambda: self._received & {"complete", "error"}, Deadline(STEP_TIMEOUT))
        if "complete" in self._received:
            self.jaxlib.connect()
            step_deadline = Deadline(max(deadline.left(), STEP_TIMEOUT))
            self._wait(lambda: self.jaxlib.is_connected or self.fault, step_deadline)
            # Another rank may start and fail before the answer to this rank has arrived.
            if self._wait(lambda: self.jaxlib.is_connected, Deadline(0.5)):
                logger.debug("Rank %d has joined the job.", self.config.world.rank)
                return
        self.check()
        raise errors.DeadlineExceededError(
            f"The coordinator at {self.config.endpoint} admitted rank {self.config.world.rank}, "
            "but the job did not start.",
            hint="Check whether a rank or rank 0's host is paused or overloaded.",
        )

    def check(self) -> None:
        if problem := self.fault or self.fatal_error:
            raise copy.copy(problem)

    def has_departure(self) -> bool:
        return self.first_departed is not None

    def call(
        self,
        function: Callable[[Any], _T],
        deadline: Deadline | None = None,
        give_up: Callable[[], object] = bool,
    ) -> _T:
        """Call jaxlib's client on another thread, so that this one notices faults and Ctrl-C.

        Raises TimeoutError at the deadline, or once `give_up()` is true.
        """
        answer: Future[_T] = Future()

        def work() -> None:
            try:
                answer.set_result(function(self.jaxlib.client))
            except Exception as failure:
                answer.set_exception(jaxlib_service.error_of(failure))
            with self._changed:
                self._calls.discard(worker)
                self._changed.notify_all()

        worker = threading.Thread(target=work, name="xlaplug-call", daemon=True)
        with self._changed:
            if not self.fatal_error:
                self._calls.add(worker)
                worker.start()
        limit = deadline or Deadline(max(self.config.timeout, STEP_TIMEOUT))
        self._wait(lambda: answer.done() or give_up(), limit)
        if answer.done() and not (self.fatal_error and answer.exception()):
            return answer.result()
        if self.fatal_error:
            raise copy.copy(self.fatal_error)
        if deadline:
            raise TimeoutError
        raise errors.DeadlineExceededError(
            f"The coordinator at {self.config.endpoint} gave no answer in {limit.duration:g} s.",
            hint="Check whether rank 0's host is paused or overloaded.",
        )

    def close(self, failure: BaseException | None = None) -> None:
        if not self._begin_closing():
            return
        try:
            self._send("leave", error=None if failure is None else _as_notice(failure))
            # Once the server answers, it has freed its port for the next job.
            limit = 0.3 if isinstance(failure, KeyboardInterrupt) else 2
            self._wait(lambda: "removed" in self._received, Deadline(limit))
            if failure is None and self._exit_wait():
                add_exit_report(self._control.socket.fileno(), self._exit_wait())
        finally:
            self._stop("The coordinator is closed.", "Keep it open while it or a client is in use.")

    def _close_at_exit(self) -> None:
        if self._begin_closing():
            if uncaught := getattr(sys, "last_value", None):
                self._send("exiting", error=_as_notice(uncaught))
            add_exit_report(self._control.socket.fileno(), self._exit_wait())
            self._stop("This process is exiting, and has left the coordinator.")

    def _exit_wait(self) -> float:
        """Return how long rank 0 waits at exit, since a scheduler would then kill the server."""
        hosts_others = self.config.world.rank == 0 and self.config.endpoint.spans_hosts
        if not hosts_others or self.fault or self.fatal_error:
            return 0
        # Under `launch`, a failure on any host ends the job, so no limit is needed.
        return jaxlib_service.FOREVER if getenv(first_failure.VARIABLE) else self.config.timeout

    def _begin_closing(self) -> bool:
        with self._changed:
            was_closed, self._is_closed = self._is_closed, True
        return not was_closed

    def _stop(self, reason: str, hint: str | None = None) -> None:
        logger.debug("Rank %d has left the job.", self.config.world.rank)
        _open.remove(self)
        self._set_fatal_error(errors.FailedPreconditionError(reason, hint=hint))
        with suppress(OSError):
            self._data.shutdown(socket.SHUT_RDWR)
        self._watcher.join(2)
        # A thread that returns from jaxlib while Python exits aborts the process.
        deadline = Deadline(2)
        for worker in list(self._calls):
            with suppress(RuntimeError):
                worker.join(deadline.left())
        self._control.socket.close()
        self._data.close()

    def _set_fatal_error(self, fatal_error: errors.Error) -> None:
        with self._changed:
            self.fatal_error = self.fatal_error or fatal_error
            self._changed.notify_all()
        self.jaxlib.stop()

    def _forget_after_fork(self) -> None:
        self._changed = threading.Condition()
        self._is_closed = True
        self.fault = None
        self.fatal_error = errors.FailedPreconditionError(
            "This coordinator belongs to the process that this one was forked from.",
            hint="Use it there.",
        )
        # If the child kept these open, the server would not notice the parent's death.
        self._control.socket.close()
        self._data.close()
        self.jaxlib.close_socket()

    def _watch(self) -> None:
        poller = select.poll()
        poller.register(self._control.socket, select.POLLIN)
        poller.register(self._data, select.POLLRDHUP)
        try:
            while not self.fatal_error:
                while message := self._control.lines.take():
                    self._handle(message)
                if self._control.socket.fileno() not in dict(poller.poll()):
                    raise ConnectionResetError
                self._control.lines.feed(self._control.socket.recv(65536))
        except OSError as failure:
            lost = self._connection_error(failure)
            # After a rank has finished, the server may have ended only because the job has.
            if not (self.fault or self._is_closed or self.has_departure()):
                first_failure.record(lost)
            self._set_fatal_error(self.fault or lost)

    def _handle(self, message: wire.Message) -> None:
        with self._changed:
            if message["type"] == "left":
                self.first_departed = wire.field(message, "rank", int)
            elif message["type"] == "error" and not self.fault:
                fault = wire.error_in(message)
                if isinstance(fault, errors.RankFailedError):
                    first_failure.record(fault)
                logger.debug("The coordinator reports a fault: %s", fault.summary)
                self.fault = fault
            self._received.add(message["type"])
            self._changed.notify_all()

    def _connection_error(self, failure: OSError) -> errors.RankFailedError:
        where = f"The coordinator at {self.config.endpoint}, which rank 0 started,"
        if isinstance(failure, ConnectionError | wire.GarbledError):
            hint = "Find out what ended rank 0 or its host, then restart the job."
            if self.has_departure():
                hint = "If rank 0 finished long before this rank, end the job with a barrier."
            return errors.RankFailedError(f"{where} is gone.", 0, hint=hint)
        summary = f"{where} has been unreachable for {self.config.link_timeout:g} s."
        return errors.RankFailedError(summary, 0, hint=wire.UNREACHABLE_HINT)

    def _send(self, kind: str, **fields: object) -> None:
        with suppress(OSError):
            self._control.send(kind, **fields)

    def _notify(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _wait(self, condition: Callable[[], object], deadline: Deadline) -> bool:
        with self._changed:
            while not (condition() or self.fatal_error) and (left := deadline.left()):
                # The wait is short, because a signal to another thread does not wake this one.
                self._changed.wait(min(left, 0.25))
            return bool(condition())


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


def _forget_all() -> None:
    while _open:
        _open.pop()._forget_after_fork()


os.register_at_fork(after_in_child=_forget_all)
