"""Starts and ends the ranks' processes, and every process that they start."""

import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

import psutil

from xlaplug._base.isolation.libc import adopt_orphans, die_with_parent


class Processes:
    def __init__(self) -> None:
        self.ranks: list[subprocess.Popen[bytes]] = []
        # These hold indices into `ranks`: in the order of failure, and by process id.
        self.failed: list[int] = []
        self.running: dict[int, int] = {}
        # The process groups that are being stopped. A rank's group may outlive the rank.
        self._stopping: dict[int, int] = {}
        adopt_orphans()

    def start(
        self, command: Sequence[str], variables: Mapping[str, str | None], *, reads_input: bool
    ) -> "subprocess.Popen[bytes]":
        """Call this before starting any thread, because `preexec_fn` is unsafe with threads."""
        process = subprocess.Popen(
            command,
            env={k: v for k, v in {**os.environ, **variables}.items() if v is not None},
            stdin=None if reads_input else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=die_with_parent,
        )
        self.running[process.pid] = len(self.ranks)
        self.ranks.append(process)
        return process

    def reap(self) -> bool:
        """Record which ranks have ended, and return whether any child process is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            if (index := self.running.pop(pid, None)) is not None:
                self.ranks[index].returncode = os.waitstatus_to_exitcode(status)
                if status:
                    self.failed.append(index)

    def ask_to_stop(self, number: int) -> None:
        # A shell script dies of SIGTERM at once, while its program may still be saving. After
        # SIGINT a shell waits for its program, and its background jobs ignore the signal.
        if number == signal.SIGTERM:
            self._stopping = dict(self.running)
        for pid in self.running:
            _signal_group(pid, number)
            _signal_group(pid, signal.SIGCONT)

    def unfinished(self) -> dict[int, int]:
        """Return the index of each rank that has not finished stopping, by its process group."""
        self._stopping = {pid: x for pid, x in self._stopping.items() if _signal_group(pid, 0)}
        return self.running | self._stopping

    def kill_unfinished(self) -> list[int]:
        """Return the indices of the ranks that had to be killed."""
        self.reap()
        groups = self.unfinished()
        return sorted(index for pid, index in groups.items() if _signal_group(pid, signal.SIGKILL))

    def end_all(self) -> None:
        for number, seconds in ((signal.SIGTERM, 0.3), *[(signal.SIGKILL, 0.1)] * 100):
            if not self.reap():
                return
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    process.send_signal(number)
            end = time.monotonic() + seconds
            while self.reap() and time.monotonic() < end:
                time.sleep(0.005)


def _signal_group(pid: int, number: int) -> bool:
    """Return whether the group still has a process."""
    try:
        os.killpg(pid, number)
    except OSError:
        return False
    return True
