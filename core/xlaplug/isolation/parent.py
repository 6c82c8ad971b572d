import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import IO, Any

from xlaplug import errors

# The child imports what this process would, even where sys.path was changed at run time.
_BOOTSTRAP = (
    "import sys, json; request = json.loads(sys.argv[1]); sys.path[:] = request['path']; "
    "from xlaplug.isolation.child import serve; serve(request)"
)
_LOG_LIMIT = 1 << 20
_LOG_PREFIX = re.compile(r"^(?:[IWEF]\d{4} |\d{4}-\d\d-\d\d ).*?:\d+\] ")
_FATAL_LINE = re.compile(r"^F\d{4} |^[\d\-:. ]+ F |^ERROR: |^usage: |what\(\):")


@dataclass(frozen=True)
class Outcome:
    """What a child reported before it ended. `died` is for a crash or an exit, not a time-out."""

    report: dict[str, Any]
    error: errors.Error | None
    died: bool
    log: str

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
) -> Outcome:
    """Call `task(report, **arguments)` in a child. Each `report(name=value)` outlives a crash.

    `task` is "module:function", so that only the child pays for importing it.
    """
    try:
        with tempfile.TemporaryFile() as answers, tempfile.TemporaryFile() as log:
            request = {
                "path": [entry for entry in sys.path if isinstance(entry, str)],
                "task": task,
                "arguments": arguments,
                "answers": answers.fileno(),
                "parent": os.getpid(),
            }
            os.set_inheritable(answers.fileno(), True)
            status = _run(json.dumps(request), 2 if verbose else log.fileno(), timeout)
            report, output = _read_answers(answers), _read_tail(log)
    except OSError as failure:
        raise errors.UnavailableError(
            f"Cannot run a child process: {failure}. Check that TMPDIR is writable and has room."
        ) from failure

    for warning in report.pop("_warnings", ()):
        warnings.warn(warning, stacklevel=2)
    if raised := report.pop("_raised", None):
        kind = getattr(errors, raised["type"], errors.Error)
        return Outcome(report, kind(raised["message"]), False, output)
    if report.pop("_finished", False):
        return Outcome(report, None, False, output)
    return Outcome(report, _death(status, timeout, output), status is not None, output)


def fatal_lines(log: str) -> list[str]:
    """The lines of native output in which a library says why it is about to exit."""
    return [_LOG_PREFIX.sub("", x).strip() for x in log.splitlines() if _FATAL_LINE.search(x)][:3]


def _run(request: str, output: int, timeout: float | None) -> int | None:
    # Descriptors stay open so that a shell's <(...) can be an input file.
    command = [sys.executable, "-P", "-c", _BOOTSTRAP, request]
    with subprocess.Popen(command, stdout=output, stderr=output, close_fds=False) as child:
        try:
            return child.wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        finally:
            child.kill()


def _read_answers(file: IO[bytes]) -> dict[str, Any]:
    file.seek(0)
    report: dict[str, Any] = {}
    for line in file:
        if line.endswith(b"\n"):
            report |= json.loads(line)
    return report


def _read_tail(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_LIMIT))
    return file.read().decode(errors="replace")


def _death(status: int | None, timeout: float | None, log: str) -> errors.Error:
    if status is None:
        return errors.DeadlineExceededError(
            f"The plugin gave no answer within {timeout:g} s and was stopped. Allow it longer with "
            "--timeout, or see its output with --verbose."
        )
    if status < 0:
        name = next((s.name for s in signal.Signals if s == -status), f"signal {-status}")
        ending = f"was killed by {name}"
    else:
        ending = f"exited with status {status}"
    last_words = " ".join(fatal_lines(log) or log.strip().splitlines()[-1:])[:1000]
    return errors.AbortedError(
        f"The plugin's process {ending}" + (f": {last_words}" if last_words else ".") + "\n"
        "Run again with --verbose for all of its output, and report that to the plugin's vendor."
    )
