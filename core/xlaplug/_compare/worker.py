"""Drives a plugin in a child process, which is started again after a crash or a hang."""

import itertools
import socket
import subprocess
import tempfile
import time
import warnings
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from types import MappingProxyType
from typing import Any, NamedTuple

from xlaplug._base.escaping import printable
from xlaplug._base.isolation.bootstrap import python_command
from xlaplug._base.isolation.parent import describe_status, fatal_lines, read_tail
from xlaplug._base.log import logger
from xlaplug._base.upstream import Upstream
from xlaplug._compare.results import Array, Fault, Kind
from xlaplug._compare.runnable import Runnable
from xlaplug._discovery.base import DevicePlugin
from xlaplug._discovery.request import Request
from xlaplug._programs.compile_options import Flags
from xlaplug.errors import (
    AbortedError,
    Error,
    FailedPreconditionError,
    InternalError,
    UnimplementedError,
)

_START_SECONDS = 120
# Each executable maps several regions of memory, and the kernel limits their number.
_MAX_EXECUTABLES = 1024
_POLL_SECONDS = 0.1


class Side(NamedTuple):
    """One of the two plugins. `instance` takes the place of the request's name."""

    request: Request
    flags: Flags = MappingProxyType({})
    instance: DevicePlugin | None = None

    @property
    def settings(self) -> object:
        """Two sides with equal settings can differ only by chance."""
        return self.request.plugin, self.instance, list(self.request.options), dict(self.flags)


class FaultError(Exception):
    """The plugin refused a program, crashed or hung."""

    def __init__(self, fault: Fault, error: Error | None = None) -> None:
        super().__init__(fault.message)
        self.fault, self.error = fault, error

    def refused_flag(self, flags: Flags) -> str | None:
        """Return the one of these flags that was refused, if that was the failure."""
        said = (self.error and self.error._upstream) or ""
        named = [x for x in flags if x in said and Upstream.BAD_COMPILE_OPTION.search(said)]
        return max(named, key=len, default=None)


class Worker:
    """Work is sent and awaited in separate steps, so that two workers can work at once."""

    # The class whose methods the child calls.
    _server_class = "xlaplug._compare.serving:Server"

    def __init__(self, side: Side, on_wait: Callable[[], None]) -> None:
        self.side, self._on_wait = side, on_wait
        self.name, self.platform, self.device_count = "", "", 0
        # The number of times that a crash or a hang has ended the child.
        self.deaths = 0
        self._wanted_devices = 0
        self._child: subprocess.Popen[bytes] | None = None
        self._is_starting = False
        self._keys = itertools.count()
        self._compiled: OrderedDict[object, int] = OrderedDict()
        self._failed: dict[object, FaultError] = {}
        self._compiling: tuple[object, int] | None = None
        self._warned: set[str] = set()

    def launch(self) -> None:
        """Start the child without waiting for it."""
        request = self.side.request
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        ours, theirs = socket.socketpair()
        with theirs:
            arguments = {"descriptor": theirs.fileno(), "server_class": self._server_class}
            output = 2 if request.verbose else self._log.fileno()
            self._child = subprocess.Popen(
                python_command("xlaplug._compare.serving:serve", arguments),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
            )
        self._connection = Connection(ours.detach())
        # This also sends a class that is defined in a test or a notebook.
        plugin = import_module("cloudpickle").dumps(self.side.instance or request.plugin)
        self._send("start", plugin, list(request.options), self._wanted_devices)
        self._is_starting = True

    def wait_until_started(self) -> None:
        if self._child is None:
            self.launch()
        if self._is_starting:
            self._is_starting = False
            try:
                started = self._receive(_START_SECONDS, "starting")
                self.name, self.platform, self.device_count = started
            except FaultError as failure:
                self.close()
                name = self.side.request.plugin
                raise failure.error or AbortedError(
                    f"The plugin{f' {name}' if name else ''} does not start. {failure}",
                    hint="Run `xlaplug doctor` to find the cause.",
                ) from None

    def require_devices(self, count: int) -> None:
        """A plugin for the processor is started again with as many devices as are needed."""
        self.wait_until_started()
        if count > max(self.device_count, self._wanted_devices):
            self.close()
            self._wanted_devices = count
            self.wait_until_started()
        if count > self.device_count:
            raise FailedPreconditionError(
                f"The program is for {count} devices, and {self.name} has {self.device_count}.",
                hint="Give the plugin more devices, or lower the program for fewer.",
            )

    def begin_compile(self, runnable: Runnable, flags: Flags) -> None:
        """Have the program compiled, unless it has been. `begin_run` waits for it."""
        identity = _identity(runnable, flags)
        if identity in self._compiled or identity in self._failed or self._compiling:
            return
        self.wait_until_started()
        is_full = len(self._compiled) >= _MAX_EXECUTABLES
        dropped = self._compiled.popitem(last=False)[1] if is_full else None
        self._compiling = identity, next(self._keys)
        settings = {
            "replicas": runnable.replicas,
            "partitions": runnable.partitions,
            "flags": {**flags, **self.side.flags},
        }
        self._send("compile", self._compiling[1], dropped, runnable.code, settings)

    def compile(self, runnable: Runnable, flags: Flags, seconds: float) -> int:
        """Return the child's key for the executable. Raises FaultError."""
        identity = _identity(runnable, flags)
        while identity not in self._compiled and identity not in self._failed:
            self.begin_compile(runnable, flags)
            self._finish_compile(seconds)
        if identity in self._failed:
            raise self._failed[identity].with_traceback(None)
        self._compiled.move_to_end(identity)
        return self._compiled[identity]

    def run(
        self, runnable: Runnable, flags: Flags, arguments: Sequence[Sequence[Array]], seconds: float
    ) -> list[list[Array]]:
        """Return an array for each device of each result. Raises FaultError."""
        self._finish_compile(seconds)
        self._send("run", self.compile(runnable, flags, seconds), arguments)
        results: list[list[Array]] = self._receive(seconds, "running")
        return results

    def close(self) -> None:
        if self._child is not None:
            self._child.kill()
            self._child.wait()
            self._connection.close()
            self._log.close()
        self._child = self._compiling = None
        self._compiled.clear()

    def _finish_compile(self, seconds: float) -> None:
        if self._compiling:
            (identity, key), self._compiling = self._compiling, None
            try:
                self._receive(seconds, "compiling")
                self._compiled[identity] = key
            except FaultError as failure:
                if failure.error and failure.refused_flag(self.side.flags):
                    # Every operation would be blamed for the user's flag.
                    raise failure.error._with_context(f"{self.name} refuses a flag. ") from None
                self._failed[identity] = failure

    def _send(self, method: str, *arguments: object) -> None:
        # If the child has died, waiting for its answer reports that.
        with suppress(OSError):
            self._connection.send((method, arguments))

    def _receive(self, seconds: float, doing: str) -> Any:
        assert self._child is not None
        end = time.monotonic() + seconds
        while True:
            try:
                if self._connection.poll(_POLL_SECONDS):
                    tag, content = self._connection.recv()
                elif self._child.poll() is not None:
                    # A process that the plugin started may hold the connection open.
                    raise EOFError
                elif time.monotonic() < end:
                    self._on_wait()
                    continue
                else:
                    self.close()
                    self.deaths += 1
                    message = f"It gave no answer within {seconds:.3g} s while {doing}."
                    raise FaultError(Fault("hang", f"{message} If it is slow, raise --timeout."))
            except (EOFError, OSError):
                raise FaultError(self._crash(doing)) from None
            if tag == "done":
                return content
            if tag == "error":
                raise _refusal(Error._from_data(content), doing)
            if content not in self._warned:
                self._warned.add(content)
                warnings.warn(printable(content), stacklevel=1)

    def _crash(self, doing: str) -> Fault:
        assert self._child is not None
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(5)
        self._child.kill()
        ending, log = describe_status(self._child.wait()), read_tail(self._log)
        self.close()
        self.deaths += 1
        logger.debug("The process of %s %s, and will be started again.", self.name, ending)
        said = " ".join(fatal_lines(log))[:500]
        return Fault("crash", f"Its process {ending} while {doing}. {said}".strip())


def _refusal(error: Error, doing: str) -> FaultError:
    summary = error.summary
    if len(summary) > 1000:
        # Some compilers print the program before the reason, and others after it.
        summary = f"{summary[:500]} ... {summary[-500:]}"
    if doing == "running":
        # A plugin may refuse a dtype only when it is given an array of it.
        kind: Kind = "refused" if isinstance(error, UnimplementedError) else "crash"
        return FaultError(Fault(kind, f"It failed while running: {summary}"), error)
    if isinstance(error, InternalError):
        # This is a bug in the compiler, which must not pass as an operation that it lacks.
        return FaultError(Fault("crash", f"It failed while compiling: {summary}"), error)
    return FaultError(Fault("refused", f"It refused to compile: {summary}"), error)


def _identity(runnable: Runnable, flags: Mapping[str, object]) -> object:
    return runnable.code, runnable.replicas, runnable.partitions, *flags.items()
