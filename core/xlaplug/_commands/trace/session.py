"""Runs a command with the layer preloaded, and writes its trace."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from xlaplug import errors, layer
from xlaplug._base import files
from xlaplug._base.isolation.libc import die_with_parent
from xlaplug._base.isolation.parent import cannot_start, describe_status
from xlaplug._base.log import logger
from xlaplug._commands.trace.lifetimes import POLLING_SECONDS, Lifetimes
from xlaplug._commands.trace.output import TraceFile
from xlaplug._commands.trace.profiles import summarize_profiles
from xlaplug._commands.trace.recording import RecordingFolder, Request
from xlaplug._commands.trace.records import read_processes
from xlaplug._commands.trace.summary import summarize

DEFAULT_LIMIT = 500_000
_FORWARDED = {
    signal.SIGINT,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGUSR1,
    signal.SIGUSR2,
}
_SI_KERNEL = 0x80


def trace(
    command: Sequence[str],
    output: str,
    *,
    validate: bool,
    limit: int,
    stdout: int,
    record: Request | None = None,
    profile: bool = False,
) -> dict[str, Any]:
    """Run a command, write its trace, and return the summary."""
    target = TraceFile(output)
    values = (word.partition("=")[2] for word in command)
    named = [shutil.which(command[0]), *command, *values]
    for path in (target.path, *target.copies):
        files.check_not_an_input(path, "a file that the command names", named)
    with _make_folder() as folder:
        preload = str(_without_separators(layer.preload_path(), folder))
        variables: dict[str, str | None] = {
            "LD_PRELOAD": ":".join(filter(None, [os.environ.get("LD_PRELOAD"), preload])),
            "_XLAPLUG_TRACE_FOLDER": folder,
            "_XLAPLUG_TRACE_LIMIT": str(limit),
            "_XLAPLUG_TRACE_PROFILE": "1" if profile else None,
            **({"XLAPLUG_LAYER_VALIDATE": "1"} if validate else {}),
        }
        logger.debug("Preloading %s, which records into %s.", preload, folder)
        recording = RecordingFolder(record) if record else None
        variables |= recording.variables() if recording else {}
        lifetimes = Lifetimes(Path(folder))
        start = time.monotonic_ns()
        try:
            status = _run(command, variables, stdout, lifetimes)
        except errors.Error:
            if recording:
                recording.remove()
            raise
        end = time.monotonic_ns()
        processes, lost = read_processes(Path(folder), lifetimes.last_seen)
        # A shell or a launcher reports a signal as a status above 128.
        summary = summarize(processes, was_killed=not 0 <= status <= 128)
        summary["profile"] = summarize_profiles(processes, start) if profile else None
        # Do not replace an earlier trace with an empty one.
        is_usable = bool(summary["calls"]) or not (lost or files.has_content(target.path))
        failure = target.write(processes, start, end) if is_usable else None
        written = is_usable and not failure

    recorded = recording.finish(bool(summary["plugins"])) if recording else None
    if lost and not failure:
        failure = (
            f"{lost} process(es) could not be recorded in {Path(folder).parent}, so "
            f"{target.path} {'omits them' if written else 'was not written'}. Free some space "
            "there, set TMPDIR to another folder, or lower --limit."
        )
    has_failed = failure or any(found["severity"] == "error" for found in summary["violations"])
    if not (written or failure):
        # This is no failure of ours, so it does not change the command's status.
        failure = f"No call was recorded, so {target.path} was left as it is."
    return {
        "file": str(target.path) if written else None,
        "problem": failure,
        "ending": describe_status(status),
        "exit_status": 128 - status if status < 0 else status or int(bool(has_failed)),
        "validated": validate,
        "processes_lost": lost,
        "recording": recorded,
        **summary,
    }


def _make_folder() -> "tempfile.TemporaryDirectory[str]":
    try:
        default = tempfile.gettempdir()
        parent = "/tmp" if re.search("[ :]", default) else default
        return tempfile.TemporaryDirectory("", "xlaplug-trace-", parent, ignore_cleanup_errors=True)
    except OSError as failure:
        raise errors.UnavailableError(
            f"Cannot make a folder for the records: {failure}.",
            hint="Check that TMPDIR is writable and has free space.",
            variable="TMPDIR",
        ) from None


def _without_separators(library: Path, folder: str) -> Path:
    """Return a path to the library without a space or a colon, which LD_PRELOAD cannot quote."""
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


def _run(
    command: Sequence[str], variables: Mapping[str, str | None], stdout: int, lifetimes: Lifetimes
) -> int:
    """Run the command and forward signals to it, so that this process lives to write the trace."""
    awaited = {*_FORWARDED, signal.SIGCHLD}
    # A supervisor signals the whole process group, so the command would get each signal twice.
    # At a terminal, the command must stay in this group, to read input and to be suspended.
    own_group = not _has_terminal()

    def prepare_child() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, old_mask)
        die_with_parent()

    old_mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        try:
            child = subprocess.Popen(
                command,
                env={k: v for k, v in {**os.environ, **variables}.items() if v is not None},
                stdout=stdout,
                close_fds=False,
                preexec_fn=prepare_child,
                process_group=0 if own_group else None,
            )
        except OSError as failure:
            raise cannot_start(command[0], failure.errno or 0, failure.strerror or "") from None
        while child.poll() is None:
            lifetimes.poll()
            received = signal.sigtimedwait(awaited, POLLING_SECONDS)
            # A signal from the kernel came from the terminal, which also sent it to the command.
            if received and received.si_signo in _FORWARDED and received.si_code != _SI_KERNEL:
                (os.killpg if own_group else os.kill)(child.pid, received.si_signo)
        while signal.sigtimedwait(_FORWARDED, 0):
            pass
        return child.returncode
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, old_mask)
