"""Runs the ranks of a job as processes or threads, with time-outs that a test never reaches."""

import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from textwrap import dedent

import psutil
import pytest

from xlaplug import Coordinator, World
from xlaplug._distributed.coordinator.endpoint import SERVER_MAIN

PATIENCE = 60
MORE_RANKS_THAN_CORES_AS_ROOT = {
    "OMPI_ALLOW_RUN_AS_ROOT": 1,
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
    "OMPI_MCA_rmaps_base_oversubscribe": 1,
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}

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
        assert time.monotonic() < end, "The condition never became true."
        time.sleep(0.02)
    return result


def on_each(ranks, function):
    with ThreadPoolExecutor(len(ranks)) as pool:
        return list(pool.map(function, ranks))


def stored_keys(coordinator):
    """Return every key that xlaplug has in the job's service."""
    return {
        key for key, _ in coordinator._keys.call(lambda c: c.key_value_dir_get_bytes("xlaplug"))
    }


@contextmanager
def paused(process):
    process.suspend()
    try:
        eventually(lambda: process.status() == psutil.STATUS_STOPPED)
        yield
    finally:
        process.resume()


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def require(available, what):
    """Skip the test if something is missing, but fail in CI, which must have it."""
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
        self._out, self._err = [], []
        self._readers = [
            threading.Thread(target=self._read, args=pair, daemon=True)
            for pair in ((self._out, self.popen.stdout), (self._err, self.popen.stderr))
        ]
        for reader in self._readers:
            reader.start()

    @property
    def out(self):
        return "".join(self._out)

    @property
    def err(self):
        return "".join(self._err)

    def _read(self, lines, pipe):
        with pipe:
            for line in pipe:
                lines.append(line)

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
        """Return the error's text. Anything on standard error, such as an abort, fails the test."""
        assert (self.end(), self.err) == (1, ""), self.out + self.err
        assert f"raised {kind} {rank} " in self.out
        return self.out.partition(f"raised {kind} {rank} ")[2]

    def server(self):
        """Return the coordinator's process, if this is rank 0."""
        return eventually(self.handle.children)[0]


class Job:
    def __init__(self):
        self._reservation = socket.socket()
        self._reservation.bind(("127.0.0.1", 0))
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.port = self._reservation.getsockname()[1]
        self._processes = []
        self._threads = ThreadPoolExecutor(8)
        self._joins, self._futures = [], []
        self._earlier_children = set(psutil.Process().children())

    def join(self, rank, size, timeout=PATIENCE, job_id="", **options):
        """Join from the test's own process, and return the coordinator. `close` closes it."""
        world = World(rank=rank, size=size, port=self.port, job_id=job_id)
        self._joins.append(coordinator := Coordinator.start(world, timeout, **options))
        return coordinator

    def join_all(self, size, **options):
        """Join as every rank, and return the coordinators."""
        return on_each(range(size), lambda rank: self.join(rank, size, **options))

    def on_thread(self, function, *arguments):
        return self._threads.submit(function, *arguments)

    def join_on_thread(self, *arguments, **options):
        """Return a future of `join`."""
        self._futures.append(self._threads.submit(self.join, *arguments, **options))
        return self._futures[-1]

    def server(self):
        """Return the coordinator's process, once a thread has started it as rank 0."""
        return eventually(self._own_servers)[0]

    def _own_servers(self):
        servers = []
        for child in set(psutil.Process().children()) - self._earlier_children:
            with suppress(psutil.Error):
                servers += [child] if SERVER_MAIN in " ".join(child.cmdline()) else []
        return servers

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
        """Also set the variables with which the ranks divide the host's chips."""
        local = {"LOCAL_WORLD_SIZE": size, **variables}
        return [self.rank(rank, size, *parts, LOCAL_RANK=rank, **local) for rank in range(size)]

    def launch(self, *arguments, code=None, on=(), **variables):
        command = () if code is None else ("--", sys.executable, "-c", script(code))
        cli = (sys.executable, "-m", "xlaplug_cli", "launch")
        return self.run(*on, *cli, *arguments, *command, **variables)

    def wait_for_ranks(self, server, count):
        """Wait until that many ranks have made their two connections."""

        def connected():
            uses = server.net_connections("tcp")
            return sum(use.status == psutil.CONN_ESTABLISHED for use in uses) == 2 * count

        eventually(connected)

    def close(self):
        for process in self._processes:
            with suppress(psutil.Error):
                for each in [*process.handle.children(recursive=True), process.handle]:
                    with suppress(psutil.Error):
                        each.kill()
            process.popen.wait()
            with suppress(OSError):
                process.popen.stdin.close()
        if not all(future.done() for future in self._futures):
            for server in self._own_servers():
                server.kill()
        self._threads.shutdown()
        for coordinator in self._joins:
            coordinator.close()
        self._reservation.close()
