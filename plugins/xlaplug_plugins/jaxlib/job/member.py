"""This process's part of a client that spans the job.

gloo pairs collectives by their order, and blocks the thread that runs one. So programs that
communicate run one at a time, in the order of their calls, and another thread watches over them.
"""

import atexit
import hashlib
import math
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

from xlaplug import errors, sdk
from xlaplug_plugins.jaxlib import upstream
from xlaplug_plugins.jaxlib.job import gloo, network
from xlaplug_plugins.jaxlib.job.keys import FIRST_PAUSE, Keys
from xlaplug_plugins.jaxlib.job.launch_order import TAG_BYTES, Contact, LaunchOrder, LostRankError

_WATCH_SECONDS = 0.25
# gloo may notice a dead rank before the coordinator, which knows the rank and the cause.
_NOTICE_SECONDS = 2
# At exit, a rank that has failed looks like one that is ahead of the others.
_EXIT_SECONDS = 30
_QUICK_SECONDS, _ARRIVAL_MILLISECONDS = 0.01, 2
_CREATION = b""


class Route(NamedTuple):
    """The other processes that run a program, and a digest of its collectives."""

    others: tuple[int, ...]
    tag: bytes

    @classmethod
    def of(cls, devices: list[Any], collectives: list[str]) -> "Route":
        others = {device.process_index for device in devices} - {devices[0].client.process_index()}
        described = ascii(([device.id for device in devices], collectives))
        return cls(tuple(sorted(others)), hashlib.sha256(described.encode()).digest()[:TAG_BYTES])


class _Call(NamedTuple):
    work: Callable[[], Any]
    route: Route
    is_announced: bool = False
    # A call that runs on its caller's thread has no future.
    future: Future[Any] | None = None


class Member:
    def __init__(
        self, store: sdk.Store, rank: int, size: int, device_count: int, interface: str | None
    ) -> None:
        self._failure: Exception | None = None
        self._keys = Keys(store, rank, size)
        own = network.own_place(interface)
        places = [network.Place(*x) for x in self._keys.meet("place", own)]
        address = network.listening_address(own, places)
        self._order = LaunchOrder(address, rank, self._check)
        self._waiting_since: float | None = None
        # This has the duration of the last run on each route.
        self._seconds: dict[Route, float] = {}
        self._calling = threading.Lock()
        self._queued = self._finished = 0
        self._listeners: set[network.Address] = set()
        self._queue = SimpleQueue[_Call | None]()
        self._running: _Call | None = None
        self._is_connecting = self._is_closed = False
        self._wake = threading.Event()
        self._process = os.getpid()
        self._worker = threading.Thread(target=self._work, name="xlaplug-gloo", daemon=True)
        self._watcher = threading.Thread(target=self._watch, name="xlaplug-watch", daemon=True)
        self._worker.start()
        self._watcher.start()
        atexit.register(self._close_at_exit)
        try:
            self.client = self._new_client(rank, size, device_count, address)
        except BaseException:
            self._fail(_closed_error())
            self.close()
            raise

    def _new_client(self, rank: int, size: int, device_count: int, address: str) -> Any:
        before = network.listeners()
        job = gloo.listen(self._keys.service, address, rank, size)
        own = list(network.listeners() - before), self._order.contact
        listeners, contacts = zip(*self._keys.meet("ports", own), strict=True)
        self._listeners = {(host, port) for listed in listeners for host, port in listed}
        self._order.contacts = [Contact(*x) for x in contacts]

        def create() -> Any:
            with upstream.translating_errors():
                return upstream.new_client(device_count, **job)

        others = tuple(x for x in range(size) if x != rank)
        return self.run(create, Route(others, _CREATION)).result()

    def run(self, work: Callable[[], Any], route: Route) -> Any:
        """Return the result of `work`, or a future of it. It must wait for its own collectives."""
        if self._is_closed or os.getpid() != self._process:
            raise _closed_error() from None
        with self._calling:
            is_idle = self._queued == self._finished and not self._failure
            if not is_idle or self._seconds.get(route, math.inf) > _QUICK_SECONDS:
                return self._enqueue(_Call(work, route))
            # For a quick program, waking the worker would take as long as the collectives.
            call = _Call(work, route, is_announced=True)
            try:
                self._order.announce(*route)
                if not self._order.have_announced(route.others, _ARRIVAL_MILLISECONDS):
                    return self._enqueue(call)
                self._running = call
                return self._perform(call)
            except Exception as failure:
                raise self._explain(failure, call) from None
            except BaseException:
                self._fail(_interrupted_error())
                raise
            finally:
                if self._running is call:
                    self._running = None

    def _enqueue(self, call: _Call) -> Future[Any]:
        future = Future[Any]()
        self._queued += 1
        self._queue.put(call._replace(future=future))
        return future

    def close(self) -> None:
        """Finish the calls that other ranks may wait for, and leave no thread inside jaxlib.

        Python aborts the process if a thread returns from jaxlib while it is exiting.
        """
        if self._is_closed or os.getpid() != self._process:
            return
        self._is_closed = True
        self._queue.put(None)
        atexit.unregister(self._close_at_exit)
        if threading.current_thread() in (self._worker, self._watcher):
            # A garbage collection on one of these threads may be what destroys the client.
            threading.Thread(target=self._finish, name="xlaplug-close").start()
        else:
            self._finish()

    def _close_at_exit(self) -> None:
        # After an uncaught exception, the other ranks may never make the matching calls.
        if hasattr(sys, "last_value") and os.getpid() == self._process:
            self._fail(_closed_error())
        self.close()

    def _finish(self) -> None:
        start = time.monotonic()
        try:
            while self._worker.is_alive() and not self._failure:
                since = self._waiting_since
                if since is not None and time.monotonic() - max(since, start) > _EXIT_SECONDS:
                    break
                self._worker.join(_WATCH_SECONDS)
        finally:
            self._fail(_closed_error())
            self._wake.set()
            self._watcher.join()
            self._keys.service.disconnect()
            # XLA cannot stop a computation, but its next collective now fails.
            self._worker.join()
            self._order.close()
            self._keys.service.release()

    def _work(self) -> None:
        while call := self._queue.get():
            self._running, results, failure = call, None, None
            try:
                results = self._perform(call)
            except Exception as raised:
                failure = self._explain(raised, call)
            self._running = None
            self._finished += 1
            _settle(call, results, failure)
            # The call holds its arguments, which the next call may want to donate.
            del call, results

    def _perform(self, call: _Call) -> Any:
        route = call.route
        if route.others or self._is_closed:
            self._check()
        if route.tag != _CREATION:
            self._waiting_since = time.monotonic()
            if not call.is_announced:
                self._order.announce(*route)
            self._order.compare(*route)
            self._waiting_since = None
        start = time.monotonic()
        results = call.work() if route in self._seconds else self._connect(call)
        self._seconds[route] = time.monotonic() - start
        return results

    def _connect(self, call: _Call) -> Any:
        """gloo connects during the first run, and then needs its keys without delay."""
        self._is_connecting = True
        self._wake.set()
        try:
            with gloo.without_greeting():
                results = call.work()
        finally:
            self._is_connecting = False
        # jaxlib may write a key just before it returns.
        self._keys.copy()
        return results

    def _explain(self, failure: Exception, call: _Call) -> Exception:
        """Any failure leaves the ranks out of step, so it ends all of this client's collectives."""
        if not call.route.others:
            return failure
        is_lost = isinstance(failure, LostRankError | errors.UnavailableError)
        if not self._failure and (is_lost or gloo.has_raised(failure)):
            end = time.monotonic() + _NOTICE_SECONDS
            while not (fault := self._keys.job_fault()) and time.monotonic() < end:
                time.sleep(0.02)
            failure = fault or (failure if is_lost else _lost_connection_error(failure))
        self._fail(failure)
        return self._failure or failure

    def _watch(self) -> None:
        seen, pause = None, _WATCH_SECONDS
        while not (self._is_closed and self._failure):
            if self._wake.wait(pause):
                self._wake.clear()
                pause = FIRST_PAUSE
            else:
                pause = min(pause * 1.2, _WATCH_SECONDS) if self._is_connecting else _WATCH_SECONDS
            # A later call may also connect, if its collective is in a branch.
            call = self._running
            if call and call.route.others and (self._is_connecting or id(call) == seen):
                self._serve(call)
            seen, call = id(call), None

    def _serve(self, call: _Call) -> None:
        try:
            self._keys.copy()
            fault = self._failure or self._keys.job_fault()
        except errors.Error as error:
            fault = error
        if fault:
            self._fail(fault)
            # gloo does not notice its closed sockets while it is still connecting.
            _settle(call, None, self._failure)

    def _fail(self, failure: Exception) -> None:
        # A traceback would only show this file.
        failure.__suppress_context__ = True
        self._failure = self._failure or failure
        self._order.disconnect()
        network.disconnect(self._listeners)

    def _check(self) -> None:
        if self._failure:
            raise self._failure.with_traceback(None) from None


def _settle(call: _Call, results: Any, failure: Exception | None) -> None:
    """Both threads may finish a call, and the first one wins."""
    with suppress(InvalidStateError):
        if call.future and failure:
            call.future.set_exception(failure)
        elif call.future:
            call.future.set_result(results)


def _lost_connection_error(failure: Exception) -> errors.Error:
    return errors.AbortedError(
        f"A collective lost its connection to another rank. {failure}",
        hint="Check whether that rank failed or ended early.",
    )


def _interrupted_error() -> errors.Error:
    return errors.CancelledError(
        "An earlier collective was interrupted, so the ranks are out of step.",
        hint="Restart the job.",
    )


def _closed_error() -> errors.Error:
    return errors.CancelledError(
        "The client is closed, or belongs to the process that this one was forked from.",
        hint="Use a client only in the process that created it.",
    )
