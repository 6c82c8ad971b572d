"""Runs the commands of one step within its time limit, and keeps what they print."""

import json
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# After an interrupt, pytest needs this long to print the failures so far.
_SECONDS_TO_STOP = 4
# A process that is stuck in a GPU's driver may not die at all.
_SECONDS_TO_DIE = 1


class StepFailedError(Exception):
    pass


@dataclass
class Step:
    title: str
    verdict: str = "not run"
    note: str = "The script did not get this far."
    seconds: float = 0
    output: str = ""

    def perform(
        self, work: "Callable[[Shell], str]", limit: float, folder: Path, env: Mapping[str, str]
    ) -> None:
        """`work` returns a sentence on what it found."""
        start = time.monotonic()
        shell = Shell(limit, folder, env)
        self.verdict, self.note = "FAILED", "The script was interrupted."
        try:
            self.verdict, self.note = "passed", work(shell)
        except StepFailedError as failure:
            self.note = str(failure)
        except Exception as failure:
            self.note = f"The script could not finish this step: {failure!r}"
        finally:
            self.seconds, self.output = time.monotonic() - start, shell.transcript


class Shell:
    def __init__(self, limit: float, folder: Path, env: Mapping[str, str]) -> None:
        self._limit, self._deadline = limit, time.monotonic() + limit
        self._folder, self._env = folder, env
        self.transcript = ""

    def run(self, *command: str | Path, allow: tuple[int, ...] = (0,)) -> str:
        """Return what the command printed. Raise StepFailedError unless its status is allowed."""
        self.transcript += f"$ {shlex.join(map(str, command))}\n"
        # This is a file, because a process that is left behind would hold a pipe open.
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            process = subprocess.Popen(
                command,
                cwd=self._folder,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            try:
                status = process.wait(self._deadline - time.monotonic())
            except subprocess.TimeoutExpired:
                raise StepFailedError(
                    f"It was stopped at its limit of {self._limit:.0f} s. If it is only slow, "
                    "raise --time-limit."
                ) from None
            finally:
                _end(process)
                log.seek(0)
                self.transcript += (output := log.read())
        if status < 0:
            raise StepFailedError(f"It was killed by a signal: {signal.strsignal(-status)}.")
        if status not in allow:
            raise StepFailedError(f"It exited with status {status}.")
        return output

    def ask(self, *command: str | Path) -> Any:
        """Return the JSON that the command prints, and leave it out of the report."""
        before = self.transcript
        document = json.loads(self.run(*command, allow=(0, 1)))
        self.transcript = before
        return document


def _end(process: "subprocess.Popen[bytes]") -> None:
    groups = {process.pid}
    try:
        if process.poll() is None:
            groups |= _groups_below(process.pid)
            process.send_signal(signal.SIGINT)
            process.wait(_SECONDS_TO_STOP)
    except subprocess.TimeoutExpired:
        groups |= _groups_below(process.pid)
    finally:
        for group in groups:
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)
    with suppress(subprocess.TimeoutExpired):
        process.wait(_SECONDS_TO_DIE)


def _groups_below(ancestor: int) -> set[int]:
    """Return the process groups of all descendants, since each rank of a job has its own."""
    children: dict[int, list[tuple[int, int]]] = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, ValueError):
            _, parent, group, *_ = path.read_bytes().rpartition(b")")[2].split()
            children.setdefault(int(parent), []).append((int(path.parent.name), int(group)))
    found = children.pop(ancestor, [])
    for pid, _group in found:
        found += children.pop(pid, [])
    return {group for _pid, group in found}
