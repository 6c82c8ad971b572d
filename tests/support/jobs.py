"""Real processes as the ranks of a job. Their time-outs are far longer than a test may take."""

import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from textwrap import dedent

import psutil
import pytest

PATIENCE = 60

PRELUDE = """
import os, signal, sys, time, xlaplug
from xlaplug import Coordinator, errors
rank = xlaplug.World.from_env().rank

def say(*words):
    os.write(1, (" ".join(map(str, words)) + "\\n").encode())

def report(kind, error, trace, show=sys.excepthook):
    if isinstance(error, xlaplug.Error):
        say("raised", kind.__name__, getattr(error, "rank", None), repr(str(error)))
    else:
        show(kind, error, trace)

sys.excepthook = report
"""


def script(*parts):
    return "\n".join(map(dedent, (PRELUDE, *parts)))


def eventually(condition):
    end = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.02)
    return result


def on_each(ranks, function):
    with ThreadPoolExecutor(len(ranks)) as pool:
        return list(pool.map(function, ranks))


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def require(available, what):
    """Something that CI has, and a developer may lack."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


class Process:
    def __init__(self, command, variables):
        self.popen = subprocess.Popen(
            list(map(str, command)),
            env={**os.environ, **{name: str(value) for name, value in variables.items()}},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.handle = psutil.Process(self.popen.pid)
        self.out = self.err = ""
        self._readers = [
            threading.Thread(target=self._read, args=pair, daemon=True)
            for pair in (("out", self.popen.stdout), ("err", self.popen.stderr))
        ]
        for reader in self._readers:
            reader.start()

    def _read(self, name, pipe):
        with pipe:
            for line in pipe:
                setattr(self, name, getattr(self, name) + line)

    def hear(self, text, times=1):
        eventually(lambda: self.out.count(text) >= times or not self._readers[0].is_alive())
        assert self.out.count(text) >= times, self.out + self.err

    def go_on(self):
        print(file=self.popen.stdin, flush=True)

    def end(self):
        status = self.popen.wait(PATIENCE)
        for reader in self._readers:
            reader.join(PATIENCE)
        return status

    def succeeds(self):
        assert (self.end(), self.err) == (0, ""), self.out + self.err
        return self.out

    def raises(self, kind, rank=None):
        """The error's text. Anything on standard error, such as an abort, fails the test."""
        assert (self.end(), self.err) == (1, ""), self.out + self.err
        assert f"raised {kind} {rank} " in self.out
        return self.out.partition(f"raised {kind} {rank} ")[2]

    def server(self):
        """The coordinator's process, if this is rank 0."""
        return eventually(self.handle.children)[0]


class Job:
    def __init__(self):
        self._reservation = socket.socket()
        self._reservation.bind(("127.0.0.1", 0))
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.port = self._reservation.getsockname()[1]
        self._processes = []

    def run(self, *command, **variables):
        self._processes.append(Process(command, {"XLAPLUG_COORDINATOR_TIMEOUT": 600, **variables}))
        return self._processes[-1]

    def rank(self, rank, size, *parts, on=(), **variables):
        variables = {
            "RANK": rank,
            "WORLD_SIZE": size,
            "XLA_COORDINATOR_PORT": self.port,
        } | variables
        return self.run(*on, sys.executable, "-c", script(*parts), **variables)

    def ranks(self, size, *parts, **variables):
        return [self.rank(rank, size, *parts, **variables) for rank in range(size)]

    def ranks_on_one_host(self, size, *parts, **variables):
        """With the variables by which the ranks share out the host's chips."""
        local = {"LOCAL_WORLD_SIZE": size, **variables}
        return [self.rank(rank, size, *parts, LOCAL_RANK=rank, **local) for rank in range(size)]

    def launch(self, *arguments, code=None, on=(), **variables):
        command = () if code is None else ("--", sys.executable, "-c", script(code))
        cli = (sys.executable, "-m", "xlaplug_cli", "launch")
        return self.run(*on, *cli, *arguments, *command, **variables)

    def wait_for_ranks(self, server, count):
        """Until that many ranks have made their two connections."""

        def connected():
            uses = server.net_connections("tcp")
            return sum(use.status == psutil.CONN_ESTABLISHED for use in uses) == 2 * count

        eventually(connected)

    def close(self):
        for process in self._processes:
            with suppress(psutil.Error):
                for doomed in [*process.handle.children(recursive=True), process.handle]:
                    with suppress(psutil.Error):
                        doomed.kill()
            process.popen.wait()
            with suppress(OSError):
                process.popen.stdin.close()
        self._reservation.close()
