"""Starts the server for rank 0, in a process of its own so that the job can outlive rank 0."""

import fcntl
import os
import pickle
import resource
import socket
import subprocess
import threading
from contextlib import ExitStack
from dataclasses import replace

from xlaplug._base.isolation.bootstrap import python_command
from xlaplug._base.isolation.libc import memory_file
from xlaplug._base.isolation.parent import read_tail
from xlaplug._base.log import logger
from xlaplug._distributed.coordinator.config import JoinConfig
from xlaplug._distributed.coordinator.endpoint import SERVER_MAIN, listen
from xlaplug._distributed.coordinator.tls import MutualTls
from xlaplug._distributed.world import World
from xlaplug.errors import ResourceExhaustedError, UnavailableError

_DESCRIPTORS_PER_RANK = 4
_EXTRA_DESCRIPTORS = 64


class ServerProcess:
    """If `stack` is closed before rank 0 has joined, the server fails the job and exits."""

    def __init__(self, config: JoinConfig, stack: ExitStack) -> None:
        size, limit = config.world.size, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        if 0 <= limit < (needed := size * _DESCRIPTORS_PER_RANK + _EXTRA_DESCRIPTORS):
            raise ResourceExhaustedError(
                f"A coordinator for {size} ranks needs {needed} open files, and may have {limit}.",
                hint=f"Raise the hard limit for rank 0: ulimit -Hn {needed}",
            )
        self._log = stack.enter_context(open(memory_file("coordinator"), "w+b"))  # noqa: SIM115
        # If a standard stream is closed, the socket gets its number, and the server would lose it.
        with listen(config.endpoint) as bound:
            descriptor = fcntl.fcntl(bound, fcntl.F_DUPFD_CLOEXEC, 3)
        with socket.socket(fileno=descriptor) as server_socket:
            host, port = server_socket.getsockname()[:2]
            # The server holds none of this process's pipes, and Ctrl-C does not reach it.
            self._process = subprocess.Popen(
                python_command(SERVER_MAIN, {"descriptor": descriptor}),
                # A debug line at the end of its output would be reported as the cause of a crash.
                # jaxlib imports NumPy, which would start a spinning thread on every core.
                env={**os.environ, "XLAPLUG_DEBUG": "0", "OPENBLAS_NUM_THREADS": "1"},
                stdin=subprocess.PIPE,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[descriptor],
                start_new_session=True,
                bufsize=0,
            )
        pid = self._process.pid
        logger.debug("Process %d hosts the coordinator, on %s port %d.", pid, host, port)
        self.address = "127.0.0.1" if host in ("::", "0.0.0.0") else host, port
        threading.Thread(target=self._process.wait, name="xlaplug-reaper", daemon=True).start()
        # The server cannot import a caller's subclasses, so it gets plain copies.
        world = World(size=size, job_id=str(config.world.job_id))
        request = replace(config, world=world, tls=config.tls and MutualTls(**config.tls._fields()))
        assert self._process.stdin
        stack.enter_context(self._process.stdin).write(pickle.dumps(request))

    def check_alive(self) -> None:
        if (status := self._process.returncode) is not None:
            last_line = read_tail(self._log).strip().rpartition("\n")[2]
            raise UnavailableError(
                f"The coordinator's process ended with status {status} before rank 0 could join. "
                f"{last_line}",
                hint="Start the job again, and check whether another rank failed first.",
            )._quoting(last_line)
