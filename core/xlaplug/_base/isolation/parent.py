import errno
import fcntl
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import IO, Any

from xlaplug import errors
from xlaplug._base import escaping
from xlaplug._base.isolation import child as child_side
from xlaplug._base.isolation.bootstrap import python_command
from xlaplug._base.upstream import Upstream

_LOG_LIMIT = 1 << 20


@dataclass(frozen=True)
class Outcome:
    """What a child reported before it ended. `died` means a crash or an exit, not a time-out."""

    report: dict[str, Any]
    error: errors.Error | None
    died: bool
    log: str
    status: int | None

    def checked(self) -> dict[str, Any]:
        if self.error:
            raise self.error
        return self.report


def run_isolated(
    task: str,
    arguments: Mapping[str, Any],
    *,
    timeout: float | None,
    verbose: bool = False,
    variables: Mapping[str, str] | None = None,
    on_report: Callable[[dict[str, Any]], None] | None = None,
) -> Outcome:
    """Call `task(report, **arguments)` in a child. Each `report(name=value)` survives a crash.

    `task` is "module:function", so that only the child imports it. `on_report` is called many
    times a second, with all values that were reported so far.
    """
    try:
        with ExitStack() as stack:
            debug = None
            # This comes first, because a new file would take the number of a closed standard error.
            with suppress(OSError, ValueError):
                debug = child_side.debug_stream and _inheritable(child_side.debug_stream, stack)
            answers = stack.enter_context(tempfile.TemporaryFile())
            log = stack.enter_context(tempfile.TemporaryFile())
            request = {
                "task": task,
                "arguments": arguments,
                "answers": _inheritable(answers, stack),
                "debug": debug,
                "parent": os.getpid(),
            }
            command = python_command(f"{child_side.__name__}:serve", request)
            env, out = {**os.environ, **(variables or {})}, 2 if verbose else log.fileno()
            # Descriptors stay open so that a shell's <(...) can be an input file.
            child = subprocess.Popen(command, env=env, stdout=out, stderr=out, close_fds=False)
            with child:
                try:
                    status = _wait(child, timeout, answers, on_report)
                finally:
                    child.kill()
            report, output = read_answers(answers), read_tail(log)
    except OSError as failure:
        raise errors.UnavailableError(
            f"Cannot run a child process: {failure}.",
            hint="Check that TMPDIR is writable and has room.",
        ) from failure

    for warning in report.pop("_warnings", ()):
        warnings.warn(escaping.printable(warning), stacklevel=2)
    if raised := report.pop("_raised", None):
        return Outcome(report, errors.Error._from_data(raised), False, output, status)
    if report.pop("_finished", False):
        return Outcome(report, None, False, output, status)
    error = _unfinished_error(status, timeout, output)
    return Outcome(report, error, status is not None, output, status)


def fatal_lines(log: str) -> list[str]:
    """Return the lines of native output in which a library says why it is about to exit."""
    fatal = _logged(Upstream.FATAL_LINE, log)
    # Only an earlier line says which flag has the bad value.
    return fatal and list(dict.fromkeys([*_logged(Upstream.BAD_FLAG_VALUE, log), *fatal]))


def error_lines(log: str) -> list[str]:
    return _logged(Upstream.ERROR_LINE, log)


def _logged(level: Upstream, log: str) -> list[str]:
    lines = [line for line in log.splitlines() if level.search(line)]
    return [Upstream.LOG_PREFIX.remove_from(line).strip() for line in lines[:3]]


def signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")


def describe_status(status: int) -> str:
    return f"was killed by {signal_name(-status)}" if status < 0 else f"exited with status {status}"


def _inheritable(file: IO[Any], stack: ExitStack) -> int:
    """Return a copy of the descriptor, numbered so that the child's streams do not replace it."""
    descriptor = fcntl.fcntl(file, fcntl.F_DUPFD, 3)
    stack.callback(os.close, descriptor)
    return descriptor


def _wait(
    child: "subprocess.Popen[bytes]",
    timeout: float | None,
    answers: IO[bytes],
    on_report: Callable[[dict[str, Any]], None] | None,
) -> int | None:
    """Return the child's status, or None at the time-out."""
    end = time.monotonic() + (timeout or float("inf"))
    while child.poll() is None and time.monotonic() < end:
        with suppress(subprocess.TimeoutExpired):
            child.wait(0.02)
        if on_report:
            on_report(read_answers(answers))
    return child.returncode


def read_answers(file: IO[bytes]) -> dict[str, Any]:
    # pread does not move the file's position, which the child shares.
    *lines, _ = os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).split(b"\n")
    return {name: value for line in lines for name, value in json.loads(line).items()}


def read_tail(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_LIMIT))
    return file.read().decode(errors="replace")


def _unfinished_error(status: int | None, timeout: float | None, log: str) -> errors.Error:
    if status is None:
        return errors.DeadlineExceededError(
            f"The plugin gave no answer within {timeout:g} s and was stopped.",
            hint="Allow it longer with --timeout, or see its output with --verbose.",
        )
    ending = describe_status(status)
    last_line = " ".join(fatal_lines(log) or log.strip().splitlines()[-1:])[:1000]
    return errors.AbortedError(
        f"The plugin's process {ending}" + (f": {last_line}" if last_line else "."),
        hint="Run again with --verbose for all of its output, and report that to its vendor.",
    )._quoting(last_line)


def cannot_start(program: str, number: int, reason: str) -> errors.Error:
    if number not in (errno.ENOENT, errno.EACCES, errno.ENOEXEC):
        return errors.UnavailableError(
            f"Cannot start {program}: {reason}.",
            hint="Check the limits on processes and open files.",
        )
    hint = "Check its name, its permissions and PATH."
    # The system also says "No such file" of a file that is not on PATH, or lacks its interpreter.
    if number == errno.ENOENT and shutil.which(program):
        reason = "The file exists, but its interpreter does not"
        hint = "Check its #! line, which must not have a Windows line ending."
    elif number == errno.ENOENT and os.path.isfile(program):
        reason = "The file is in this folder, but commands are looked up on PATH"
        hint = f"Give its path: ./{escaping.quote_path(program)}"
    if " " in program and not os.path.exists(program):
        hint = "Give the command and its arguments as separate words, without quotes around all."
    elif program.endswith(".py"):
        hint = f"Put the interpreter first: python {escaping.quote_path(program)}"
    return errors.NotFoundError(f"Cannot run {program!r}: {reason}.", hint=hint)
