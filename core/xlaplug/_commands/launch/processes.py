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

    def signal_ranks(self, number: int) -> None:
        for pid in self.running:
            with suppress(OSError):
                os.killpg(pid, number)
                os.killpg(pid, signal.SIGCONT)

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
