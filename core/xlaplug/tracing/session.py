import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from xlaplug import errors, files, layer
from xlaplug.isolation.lifetime import die_with_parent
from xlaplug.isolation.parent import cannot_start, describe_status
from xlaplug.plugins.hooks import absolute_path
from xlaplug.tracing.chrome import trace_text
from xlaplug.tracing.records import Process, read_processes
from xlaplug.tracing.summary import summarize

DEFAULT_LIMIT = 500_000
_PASSED_ON = {
    signal.SIGINT,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGUSR1,
    signal.SIGUSR2,
}
_FROM_THE_TERMINAL = 0x80  # SI_KERNEL


def trace(
    command: Sequence[str], output: str, *, validate: bool, limit: int, stdout: int
) -> dict[str, Any]:
    """Run a command, write its trace, and return the summary."""
    target = absolute_path(output)
    _check_writable(target)
    with _make_folder() as folder:
        preload = str(_without_separators(layer.preload_path(), folder))
        variables = {
            "LD_PRELOAD": ":".join(filter(None, [os.environ.get("LD_PRELOAD"), preload])),
            "_XLAPLUG_TRACE_FOLDER": folder,
            "_XLAPLUG_TRACE_LIMIT": str(limit),
            **({"XLAPLUG_LAYER_VALIDATE": "1"} if validate else {}),
        }
        start = time.monotonic_ns()
        status = _run(command, variables, stdout)
        end = time.monotonic_ns()
        processes, lost = read_processes(Path(folder))
        # A shell or a launcher reports a signal as a status above 128.
        summary = summarize(processes, was_killed=not 0 <= status <= 128)
        # An earlier trace is worth more than one from which every process is missing.
        failure = _write(target, processes, start, end) if processes or not lost else None
        written = bool(processes or not lost) and not failure

    if lost and not failure:
        failure = (
            f"{lost} process(es) could not be recorded in {Path(folder).parent}, so "
            f"{target} {'lacks them' if written else 'was not written'}. Free some space there, "
            "set TMPDIR to another folder, or lower --limit."
        )
    faulty = failure or any(found["severity"] == "error" for found in summary["violations"])
    return {
        "file": str(target) if written else None,
        "problem": failure,
        "ending": describe_status(status),
        "exit_status": 128 - status if status < 0 else status or int(bool(faulty)),
        "validated": validate,
        **summary,
    }


def _write(target: Path, processes: Sequence[Process], start: int, end: int) -> str | None:
    """What went wrong, if anything."""
    try:
        with files.replacing() as replacement, replacement.open(target) as file:
            file.writelines(piece.encode() for piece in trace_text(processes, start, end))
    except OSError as failure:
        why = files.why_not_written(failure, "choose another --output")
        return f"Cannot write {target}: {why}"
    return None


def _check_writable(target: Path) -> None:
    """Before the run, which may be long."""
    folder = os.path.dirname(os.path.realpath(target))
    has_place = files.is_stream(target) or (os.path.isdir(folder) and os.access(folder, os.W_OK))
    is_protected = os.path.exists(target) and not os.access(target, os.W_OK)
    if os.path.isdir(target) or is_protected or not has_place:
        raise errors.FailedPreconditionError(
            f"Cannot write the trace to {target}.",
            hint="Name a file in a writable folder with --output.",
        )


def _make_folder() -> "tempfile.TemporaryDirectory[str]":
    try:
        usual = tempfile.gettempdir()
        parent = "/tmp" if re.search("[ :]", usual) else usual
        return tempfile.TemporaryDirectory("", "xlaplug-trace-", parent, ignore_cleanup_errors=True)
    except OSError as failure:
        raise errors.UnavailableError(
            f"Cannot make a folder for the records: {failure}.",
            hint="Check that TMPDIR is writable and has room.",
        ) from None


def _without_separators(library: Path, folder: str) -> Path:
    """LD_PRELOAD has no way to quote a space or a colon."""
    if not re.search("[ :]", str(library)):
        return library
    link = Path(folder, library.name)
    link.symlink_to(library)
    return link


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return False
    return True


def _run(command: Sequence[str], variables: Mapping[str, str], stdout: int) -> int:
    """Signals go to the command, so that this process outlives it and writes the trace."""
    awaited = {*_PASSED_ON, signal.SIGCHLD}
    # A supervisor signals this whole group, and the command should not get that twice. At a
    # terminal it has to stay in the group, to read input and to be suspended.
    apart = not _has_terminal()

    def prepare_child() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        die_with_parent()

    before = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        try:
            child = subprocess.Popen(
                command,
                env={**os.environ, **variables},
                stdout=stdout,
                close_fds=False,
                preexec_fn=prepare_child,
                process_group=0 if apart else None,
            )
        except OSError as failure:
            raise cannot_start(command[0], failure.errno or 0, failure.strerror or "") from None
        while child.poll() is None:
            received = signal.sigtimedwait(awaited, 1)
            # The terminal has sent it to the command as well.
            if (
                received
                and received.si_signo in _PASSED_ON
                and received.si_code != _FROM_THE_TERMINAL
            ):
                (os.killpg if apart else os.kill)(child.pid, received.si_signo)
        while signal.sigtimedwait(_PASSED_ON, 0):
            pass
        return child.returncode
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
