"""A rank's place in a running job: it hears of faults, and ends every wait when one comes."""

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
from xlaplug._native import add_farewell
from xlaplug.coordinator import jaxlib_service, joining, wire
from xlaplug.coordinator.engine import Engine
from xlaplug.coordinator.terms import Deadline, Terms
from xlaplug.distributed import blame
from xlaplug.host import getenv
from xlaplug.log import logger

_T = TypeVar("_T")

_open: list["Membership"] = []


class Membership:
    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        # The store still answers after a fault or a departure, but not after an ending.
        self.fault: errors.Error | None = None
        self.first_to_leave: int | None = None
        self.ending: errors.Error | None = None
        self._changed = threading.Condition()
        self._is_complete = self._was_dismissed = self._is_closed = False
        self._calls: set[threading.Thread] = set()

        deadline = Deadline(terms.timeout)
        logger.debug(
            "Rank %d of %d is joining the coordinator at %s.",
            terms.world.rank,
            terms.world.size,
            terms.endpoint,
        )
        blame.record(None)
        try:
            self._control, self._data = joining.join(terms, deadline)
            self._engine = Engine(terms, self._data)
            self._watcher = threading.Thread(target=self._watch, name="xlaplug-watch", daemon=True)
            self._watcher.start()
            _open.append(self)
            try:
                self._assemble(deadline)
            except BaseException as failure:
                self.close(failure)
                raise
        except OSError as failure:
            raise errors.UnavailableError(
                f"Cannot join the coordinator: {failure}.",
                hint="Check the limits on open files and processes, and that TMPDIR is writable.",
            ) from failure

    def _assemble(self, deadline: Deadline) -> None:
        if not self._wait(lambda: self._is_complete or self.fault, deadline):
            self._tell("timeout", seconds=self.terms.timeout)
            self._wait(lambda: self._is_complete or self.fault, Deadline(joining.PATIENCE))
        if self._is_complete:
            self._engine.connect(self._notify)
            patience = Deadline(max(deadline.left(), joining.PATIENCE))
            self._wait(lambda: self._engine.is_connected or self.fault, patience)
            # A rank may fail just after its own start, while this one's answer is on its way.
            if self._wait(lambda: self._engine.is_connected, Deadline(0.5)):
                logger.debug("Rank %d has joined the job.", self.terms.world.rank)
                return
        self.check()
        raise errors.DeadlineExceededError(
            f"The coordinator at {self.terms.endpoint} admitted rank {self.terms.world.rank}, but "
            "the job did not start.",
            hint="Check whether a rank or rank 0's host is paused or overloaded.",
        )

    def check(self) -> None:
        if problem := self.fault or self.ending:
            raise copy.copy(problem)

    def call(
        self,
        function: Callable[[Any], _T],
        deadline: Deadline | None = None,
        give_up: Callable[[], object] = bool,
    ) -> _T:
        """Call jaxlib's client on another thread, so that this one can heed faults and Ctrl-C.

        Raises TimeoutError at the deadline, or when `give_up` holds.
        """
        answer: Future[_T] = Future()

        def work() -> None:
            try:
                answer.set_result(function(self._engine.client))
            except Exception as failure:
                answer.set_exception(jaxlib_service.error_of(failure))
            with self._changed:
                self._calls.discard(worker)
                self._changed.notify_all()

        worker = threading.Thread(target=work, name="xlaplug-call", daemon=True)
        with self._changed:
            if not self.ending:
                self._calls.add(worker)
                worker.start()
        limit = deadline or Deadline(max(self.terms.timeout, joining.PATIENCE))
        self._wait(lambda: answer.done() or give_up(), limit)
        if answer.done() and not (self.ending and answer.exception()):
            return answer.result()
        if self.ending:
            raise copy.copy(self.ending)
        if deadline:
            raise TimeoutError
        raise errors.DeadlineExceededError(
            f"The coordinator at {self.terms.endpoint} gave no answer in {limit.duration:g} s.",
            hint="Check whether rank 0's host is paused or overloaded.",
        )

    def close(self, failure: BaseException | None = None) -> None:
        if not self._begin_closing():
            return
        try:
            self._tell("leave", error=None if failure is None else _as_notice(failure))
            # Once the server answers, it has freed its port for the next job.
            patience = 0.3 if isinstance(failure, KeyboardInterrupt) else 2
            self._wait(lambda: self._was_dismissed, Deadline(patience))
            if failure is None and self._linger():
                add_farewell(self._control.socket.fileno(), self._linger())
        finally:
            self._stop(
                "The coordinator is closed.", "Use it, and its clients, before you close it."
            )

    def _close_at_exit(self) -> None:
        if self._begin_closing():
            if uncaught := getattr(sys, "last_value", None):
                self._tell("exiting", error=_as_notice(uncaught))
            add_farewell(self._control.socket.fileno(), self._linger())
            self._stop("This process is exiting, and has left the coordinator.")

    def _linger(self) -> float:
        """A scheduler ends what a host's ranks leave behind, and others may need the server."""
        hosts_others = self.terms.world.rank == 0 and self.terms.endpoint.spans_hosts
        if not hosts_others or self.fault or self.ending:
            return 0
        # Under `launch`, a failure on any host ends the job, so no limit is needed.
        return jaxlib_service.FOREVER if getenv(blame.VARIABLE) else self.terms.timeout

    def _begin_closing(self) -> bool:
        with self._changed:
            was_closed, self._is_closed = self._is_closed, True
        return not was_closed

    def _stop(self, reason: str, hint: str | None = None) -> None:
        logger.debug("Rank %d has left the job.", self.terms.world.rank)
        _open.remove(self)
        self._end(errors.FailedPreconditionError(reason, hint=hint))
        with suppress(OSError):
            self._data.shutdown(socket.SHUT_RDWR)
        self._watcher.join(2)
        # A thread that comes back from jaxlib while Python exits aborts the process.
        deadline = Deadline(2)
        for worker in list(self._calls):
            with suppress(RuntimeError):
                worker.join(deadline.left())
        self._control.socket.close()
        self._data.close()

    def _end(self, ending: errors.Error) -> None:
        with self._changed:
            self.ending = self.ending or ending
            self._changed.notify_all()
        self._engine.stop()

    def _forget_after_fork(self) -> None:
        self._changed = threading.Condition()
        self._is_closed = True
        self.fault = None
        self.ending = errors.FailedPreconditionError(
            "This coordinator belongs to the process that this one was forked from.",
            hint="Use it there.",
        )
        # Left open here, they would hide the parent's death.
        self._control.socket.close()
        self._data.close()
        self._engine.forget_after_fork()

    def _watch(self) -> None:
        poller = select.poll()
        poller.register(self._control.socket, select.POLLIN)
        poller.register(self._data, select.POLLRDHUP)
        try:
            while not self.ending:
                while message := self._control.lines.take():
                    self._heed(message)
                if self._control.socket.fileno() not in dict(poller.poll()):
                    raise ConnectionResetError
                self._control.lines.feed(self._control.socket.recv(65536))
        except OSError as failure:
            lost = self._lost(failure)
            # After a rank has finished, the server's end may be no more than the job's.
            if not (self.fault or self._is_closed or self.first_to_leave is not None):
                blame.record(blame.Blame(0, lost))
            self._end(self.fault or lost)

    def _heed(self, message: wire.Message) -> None:
        with self._changed:
            match message["type"]:
                case "complete":
                    self._is_complete = True
                case "left":
                    self.first_to_leave = wire.field(message, "rank", int)
                case "farewell":
                    self._was_dismissed = True
                case "error" if not self.fault:
                    fault = wire.error_in(message)
                    if isinstance(fault, errors.RankFailedError) and fault.rank is not None:
                        blame.record(blame.Blame(fault.rank, fault))
                    logger.debug("The coordinator reports a fault: %s", fault.summary)
                    self.fault = fault
            self._changed.notify_all()

    def _lost(self, failure: OSError) -> errors.Error:
        where = f"The coordinator at {self.terms.endpoint}, which rank 0 started,"
        if isinstance(failure, ConnectionError | wire.GarbledError):
            advice = "See what ended rank 0 or its host, then restart the job."
            if self.first_to_leave is not None:
                advice = "If rank 0 finished long before this one, end the job with a barrier."
            return errors.RankFailedError(f"{where} is gone.", 0, hint=advice)
        return errors.RankFailedError(
            f"{where} has been unreachable for {self.terms.link_timeout:g} s.",
            0,
            hint=wire.UNREACHABLE_HINT,
        )

    def _tell(self, kind: str, **fields: object) -> None:
        with suppress(OSError):
            self._control.send(kind, **fields)

    def _notify(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _wait(self, holds: Callable[[], object], deadline: Deadline) -> bool:
        with self._changed:
            while not (holds() or self.ending) and (left := deadline.left()):
                # In slices, since a signal that lands on another thread does not wake this one.
                self._changed.wait(min(left, 0.25))
            return bool(holds())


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
