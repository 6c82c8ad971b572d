"""Rank 0 starts the server, in a process of its own so that the job can outlast rank 0."""

import fcntl
import json
import os
import resource
import socket
import subprocess
import threading
from typing import Self

from xlaplug.coordinator.endpoint import SERVER_MAIN, host_and_port, listen, own_address
from xlaplug.coordinator.terms import Terms
from xlaplug.errors import ResourceExhaustedError, UnavailableError
from xlaplug.isolation.bootstrap import python_command
from xlaplug.isolation.memory_file import memory_file
from xlaplug.log import logger

_DESCRIPTORS_PER_RANK = 4
_SPARE_DESCRIPTORS = 64


class Hosting:
    """Lasts until rank 0 has joined. If it ends sooner, so does the server."""

    def __init__(self, terms: Terms) -> None:
        _check_descriptors(terms.world.size)
        with listen(terms.endpoint) as bound, _above_standard_streams(bound) as listener:
            self.address = own_address(listener)
            listening_on = host_and_port(*listener.getsockname()[:2])
            request = {
                "size": terms.world.size,
                "job_id": str(terms.world.job_id),
                "link_timeout": terms.link_timeout,
                "preemption_sync": terms.preemption_sync,
                "tls": terms.tls and terms.tls._fields(),
            }
            # It holds none of this process's pipes, and is out of reach of the terminal's Ctrl-C.
            self._log = open(memory_file("coordinator"), "w+b")  # noqa: SIM115
            self._process = subprocess.Popen(
                python_command(SERVER_MAIN, {"listener": listener.fileno()}),
                # A debug line at the end of the output would be reported as the cause of a crash.
                env={**os.environ, "XLAPLUG_DEBUG": "0"},
                stdin=subprocess.PIPE,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[listener.fileno()],
                start_new_session=True,
                bufsize=0,
            )
        logger.debug(
            "Rank 0 hosts the coordinator in process %d, which listens on %s.",
            self._process.pid,
            listening_on,
        )
        assert self._process.stdin
        self._lifeline = self._process.stdin
        threading.Thread(target=self._process.wait, name="xlaplug-reaper", daemon=True).start()
        self._lifeline.write(json.dumps(request).encode() + b"\n")

    def check_alive(self) -> None:
        if (status := self._process.returncode) is not None:
            self._log.seek(0)
            last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise UnavailableError(
                f"The coordinator's process ended with status {status} before rank 0 could join. "
                f"{last_words}",
                hint="Start the job again, and see whether another rank failed first.",
            )._quoting(last_words)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lifeline.close()
        self._log.close()


def _above_standard_streams(listener: socket.socket) -> socket.socket:
    """With one of those closed, it gets that number, which the server's own stream would take."""
    return socket.socket(fileno=fcntl.fcntl(listener, fcntl.F_DUPFD_CLOEXEC, 3))


def _check_descriptors(size: int) -> None:
    needed = size * _DESCRIPTORS_PER_RANK + _SPARE_DESCRIPTORS
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if 0 <= limit < needed:
        raise ResourceExhaustedError(
            f"A coordinator for {size} ranks needs {needed} open files, and the hard limit is "
            f"{limit}.",
            hint=f"Raise it for rank 0: ulimit -Hn {needed}",
        )
