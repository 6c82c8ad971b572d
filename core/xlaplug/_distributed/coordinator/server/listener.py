"""Accepts the job's connections, rejects all others, and watches each rank until it leaves."""

import asyncio
import resource
import secrets
import socket
from contextlib import suppress
from dataclasses import dataclass

from xlaplug import errors
from xlaplug._distributed.coordinator import wire
from xlaplug._distributed.coordinator.server.rank_table import RankConnection, RankTable
from xlaplug._distributed.coordinator.tls import MutualTls

_HANDSHAKE_TIMEOUT = 30
_LINE_LIMIT = 16 << 10


@dataclass
class Listener:
    server_socket: socket.socket
    tls: MutualTls | None
    size: int
    job_id: str
    link_timeout: float
    preemption_sync: bool

    def __post_init__(self) -> None:
        self.table = RankTable(self.size, self.preemption_sync, self._close)
        self._key = secrets.token_hex(32) if self.tls else self.job_id
        self._context = self.tls._context(server=True) if self.tls else None
        # Idle connections must not use up the descriptors that ranks need.
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._max_handshakes = min(descriptors - 4 * self.size - 32, self.size + 1024)
        self._loop = asyncio.get_running_loop()
        self._handshakes: dict[asyncio.Task[None], None] = {}
        self._watchers: list[asyncio.Task[None]] = []
        self.server_socket.setblocking(False)
        self._loop.add_reader(self.server_socket, self._accept)

    def _close(self) -> None:
        """Free the port, so that the ranks of a later job reach that job's server."""
        if self.server_socket.fileno() >= 0:
            self._loop.remove_reader(self.server_socket)
            self.server_socket.close()
            for task in self._handshakes:
                task.cancel()

    def _accept(self) -> None:
        if len(self._handshakes) >= self._max_handshakes:
            next(iter(self._handshakes)).cancel()
            return
        with suppress(OSError):
            connection = self.server_socket.accept()[0]
            connection.setblocking(False)
            task = self._loop.create_task(self._admit_or_close(connection))
            self._handshakes[task] = None
            task.add_done_callback(self._handshakes.pop)

    async def _admit_or_close(self, connection: socket.socket) -> None:
        stays_open = False
        try:
            with suppress(OSError):
                async with asyncio.timeout(_HANDSHAKE_TIMEOUT):
                    try:
                        stays_open = await self._handshake(connection)
                    except errors.Error as rejection:
                        connection.sendall(wire.encode_error(rejection))
        finally:
            if not stays_open:
                self._loop.remove_reader(connection)
                connection.close()

    async def _handshake(self, connection: socket.socket) -> bool:
        nonce, lines = secrets.token_hex(16), wire.Lines(_LINE_LIMIT)
        greeting = wire.encode("greeting", version=wire.VERSION, tls=bool(self.tls), nonce=nonce)
        connection.sendall(greeting)
        request = await self._receive(connection, lines)
        key = self.job_id if request["type"] == "authenticate" else self._key
        peer = f"A process at {connection.getpeername()[0]}"
        if not wire.is_proven(request, key, "rank", nonce):
            self.table.note_rejection(f"{peer} had another job id.")
            raise errors.PermissionDeniedError("This coordinator belongs to another job.")
        proof = wire.prove(key, "server", wire.field(request, "nonce", str))

        match request["type"]:
            case "join":
                wire.set_keepalive(connection, self.link_timeout)
                rank = self.table.admit(request, connection)
                rank.send(wire.encode("welcome", proof=proof, ticket=rank.ticket))
                self._watchers.append(self._loop.create_task(self._watch(rank, lines)))
                return True
            case "attach":
                wire.set_keepalive(connection, None)
                self.table.attach(request, connection)
                with suppress(OSError):
                    connection.sendall(wire.encode("welcome", proof=proof))
                return True
            case "authenticate" if self.tls:
                connection.sendall(wire.encode("welcome", proof=proof))
                if not await self._send_key(connection, self.tls):
                    self.table.note_rejection(f"{peer} failed mutual TLS.")
        return False

    async def _send_key(self, connection: socket.socket, tls: MutualTls) -> bool:
        try:
            transport, _ = await self._loop.connect_accepted_socket(
                asyncio.Protocol, connection.dup(), ssl=self._context
            )
        except OSError:
            return False
        if is_trusted := tls._accepts(transport.get_extra_info("peercert")):
            transport.write(wire.encode("key", key=self._key))
        transport.close()
        return is_trusted

    async def _watch(self, rank: RankConnection, lines: wire.Lines) -> None:
        failure = cause = None
        try:
            while not rank.has_left:
                message = await self._receive(rank.control, lines)
                cause = wire.error_in(message) if message.get("error") else cause
                match message["type"]:
                    case "timeout":
                        self.table.time_out(wire.seconds_in(message))
                    case "leave":
                        self.table.remove(rank, cause and rank.error("failed", cause))
                        rank.send(wire.encode("removed"))
                    case "exit":
                        if status := wire.field(message, "status", int):
                            failure = rank.error(f"exited with status {status}", cause)
                        break
        except (ConnectionError, wire.GarbledError):
            failure = rank.error("failed" if cause else "disconnected unexpectedly", cause)
        except OSError:
            event = f"has been unreachable for {self.link_timeout:g} s"
            failure = rank.error(event, hint=wire.UNREACHABLE_HINT)
        self.table.remove(rank, failure)

    async def _receive(self, connection: socket.socket, lines: wire.Lines) -> wire.Message:
        while (message := lines.take()) is None:
            lines.feed(await self._loop.sock_recv(connection, 4096))
        return message
