"""Checks, before each run, that all of a program's processes are about to run its collectives.

gloo pairs messages only by their order. With another program at the other end, it would mix up
their data, or abort. It also waits only 30 s for a rank when it first connects.
"""

import hmac
import secrets
import select
import socket
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from xlaplug import errors

TAG_BYTES = 16
_PASSWORD_BYTES, _RANK_BYTES = 32, 4
_CHECK_SECONDS, _CONNECT_SECONDS = 0.25, 30


class Contact(NamedTuple):
    """How to reach a process. The password keeps out connections from outside the job."""

    host: str
    port: int
    password: str


class LostRankError(errors.AbortedError):
    def __init__(self, rank: int) -> None:
        super().__init__(
            f"Rank {rank} has stopped running programs, while this rank waited for it.",
            hint="Check whether it failed or ended early. Run the same programs on every rank.",
        )


class LaunchOrder:
    """Each rank sends a tag to each other one. `check` raises an error to end a wait."""

    def __init__(self, host: str, rank: int, check: Callable[[], None]) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, 0), family=family, backlog=socket.SOMAXCONN)
        self._listener.settimeout(_CHECK_SECONDS)
        self._rank, self._check = rank, check
        self._to: dict[int, socket.socket] = {}
        self._from: dict[int, socket.socket] = {}
        port = self._listener.getsockname()[1]
        self.contact = Contact(host, port, secrets.token_hex(_PASSWORD_BYTES // 2))
        self.contacts: Sequence[Contact] = ()

    def announce(self, others: Sequence[int], tag: bytes) -> None:
        for rank in others:
            try:
                (self._to.get(rank) or self._connect(rank)).sendall(tag)
            except OSError:
                raise LostRankError(rank) from None

    def have_announced(self, others: Sequence[int], milliseconds: int) -> bool:
        """Wait briefly for ranks that have announced a program before."""
        for rank in others:
            arrival = select.poll()
            arrival.register(self._from[rank], select.POLLIN)
            if not arrival.poll(milliseconds):
                return False
        return True

    def compare(self, others: Sequence[int], tag: bytes) -> None:
        tags = {rank: self._receive(rank) for rank in others}
        if any(other != tag for other in tags.values()):
            raise _different_programs_error({self._rank: tag, **tags})

    def disconnect(self) -> None:
        """Tell the other ranks, even if a forked child has copies of the sockets."""
        for each in self._sockets():
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        for each in self._sockets():
            each.close()

    def _sockets(self) -> list[socket.socket]:
        return [self._listener, *self._to.copy().values(), *self._from.copy().values()]

    def _connect(self, rank: int) -> socket.socket:
        host, port, password = self.contacts[rank]
        try:
            self._to[rank] = connection = socket.create_connection((host, port), _CONNECT_SECONDS)
        except OSError as failure:
            raise errors.UnavailableError(
                f"Cannot reach rank {rank} at {host}, port {port}: {failure}.",
                hint="Check that it is still running, and that no firewall is in the way. "
                "GLOO_SOCKET_IFNAME chooses the network interface.",
            ) from None
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(password.encode() + self._rank.to_bytes(_RANK_BYTES))
        return connection

    def _receive(self, rank: int) -> bytes:
        try:
            while rank not in self._from:
                self._accept(rank)
            return self._read(self._from[rank], TAG_BYTES)
        except OSError:
            raise LostRankError(rank) from None

    def _accept(self, awaited: int) -> None:
        try:
            connection = self._listener.accept()[0]
        except TimeoutError:
            self._check()
            # No rank writes to a connection that it has accepted, so this can only be its end.
            closed = select.poll()
            closed.register(self._to[awaited], select.POLLIN)
            if closed.poll(0):
                raise
            return
        # A stranger that sends nothing must not hold up the job for ever.
        connection.settimeout(_CONNECT_SECONDS)
        with suppress(OSError):
            greeting = connection.recv(_PASSWORD_BYTES + _RANK_BYTES)
            if hmac.compare_digest(greeting[:_PASSWORD_BYTES], self.contact.password.encode()):
                connection.settimeout(_CHECK_SECONDS)
                self._from[int.from_bytes(greeting[_PASSWORD_BYTES:])] = connection
                return
        connection.close()

    def _read(self, connection: socket.socket, size: int) -> bytes:
        data = b""
        while len(data) < size:
            try:
                if not (part := connection.recv(size - len(data))):
                    raise ConnectionResetError
                data += part
            except TimeoutError:
                self._check()
        return data


def _different_programs_error(tags: dict[int, bytes]) -> errors.Error:
    sides = defaultdict(list)
    for rank, tag in sorted(tags.items()):
        sides[tag].append(str(rank))
    named = " against ".join(f"rank{'s' * (len(x) > 1)} {', '.join(x)}" for x in sides.values())
    return errors.FailedPreconditionError(
        f"The job's ranks are about to run programs with different collectives: {named}.",
        hint="Run the same programs, in the same order, on every rank.",
    )
