"""Accepts connections, turns away all but the job's own, and follows each rank until it goes."""

import asyncio
import secrets
import socket
from contextlib import suppress

from xlaplug import errors
from xlaplug.coordinator import wire
from xlaplug.coordinator.server.roll import Roll, Seat
from xlaplug.coordinator.tls import MutualTls

_HANDSHAKE_LIMIT = 30
_LINE_LIMIT = 16 << 10


class Door:
    def __init__(
        self,
        listener: socket.socket,
        size: int,
        job_id: str,
        link_timeout: float,
        preemption_sync: bool,
        tls: MutualTls | None,
        max_strangers: int,
    ) -> None:
        self.roll = Roll(size, preemption_sync, self._close)
        self._listener = listener
        self._job_id = job_id
        self._key = secrets.token_hex(32) if tls else job_id
        self._link_timeout = link_timeout
        self._tls = tls
        self._context = tls._context(server=True) if tls else None
        self._max_strangers = max_strangers
        self._loop = asyncio.get_running_loop()
        self._strangers: dict[asyncio.Task[None], None] = {}
        self._followers: list[asyncio.Task[None]] = []
        listener.setblocking(False)
        self._loop.add_reader(listener, self._accept)

    def _close(self) -> None:
        """Frees the port. Whoever comes now is of a later job, and finds that job's server."""
        if self._listener.fileno() >= 0:
            self._loop.remove_reader(self._listener)
            self._listener.close()
            for task in self._strangers:
                task.cancel()

    def _accept(self) -> None:
        # Idle connections must not use up the descriptors that ranks need.
        if len(self._strangers) >= self._max_strangers:
            next(iter(self._strangers)).cancel()
            return
        with suppress(OSError):
            connection = self._listener.accept()[0]
            connection.setblocking(False)
            task = self._loop.create_task(self._receive(connection))
            self._strangers[task] = None
            task.add_done_callback(self._strangers.pop)

    async def _receive(self, connection: socket.socket) -> None:
        is_kept = False
        try:
            with suppress(OSError):
                async with asyncio.timeout(_HANDSHAKE_LIMIT):
                    try:
                        is_kept = await self._shake_hands(connection)
                    except errors.Error as refusal:
                        connection.sendall(wire.encode_error(refusal))
        finally:
            if not is_kept:
                self._loop.remove_reader(connection)
                connection.close()

    async def _shake_hands(self, connection: socket.socket) -> bool:
        nonce, lines = secrets.token_hex(16), wire.Lines(_LINE_LIMIT)
        greeting = wire.encode("greeting", version=wire.VERSION, tls=bool(self._tls), nonce=nonce)
        connection.sendall(greeting)
        request = await self._next(connection, lines)
        key = self._job_id if request["type"] == "authenticate" else self._key
        if not wire.is_proven(request, key, "rank", nonce):
            self.roll.note_refusal(
                f"A process at {connection.getpeername()[0]} had another job id."
            )
            raise errors.PermissionDeniedError("This coordinator belongs to another job.")
        proof = wire.prove(key, "server", wire.field(request, "nonce", str))

        match request["type"]:
            case "join":
                wire.tune(connection, self._link_timeout)
                seat = self.roll.admit(request, connection)
                seat.tell(wire.encode("welcome", proof=proof, ticket=seat.ticket))
                self._followers.append(self._loop.create_task(self._follow(seat, lines)))
                return True
            case "attach":
                wire.tune(connection, None)
                self.roll.attach(request, connection)
                with suppress(OSError):
                    connection.sendall(wire.encode("welcome", proof=proof))
                return True
            case "authenticate" if self._tls:
                connection.sendall(wire.encode("welcome", proof=proof))
                await self._hand_over_key(connection, self._tls)
        return False

    async def _hand_over_key(self, connection: socket.socket, tls: MutualTls) -> None:
        refusal = f"A process at {connection.getpeername()[0]} failed mutual TLS."
        try:
            transport, _ = await self._loop.connect_accepted_socket(
                asyncio.Protocol, connection.dup(), ssl=self._context
            )
        except OSError:
            self.roll.note_refusal(refusal)
            raise
        if tls._accepts(transport.get_extra_info("peercert")):
            transport.write(wire.encode("key", key=self._key))
        else:
            self.roll.note_refusal(refusal)
        transport.close()

    async def _follow(self, seat: Seat, lines: wire.Lines) -> None:
        uncaught = None
        try:
            while not seat.is_gone:
                message = await self._next(seat.control, lines)
                match message["type"]:
                    case "timeout":
                        self.roll.time_out(wire.seconds_in(message))
                    case "exiting":
                        uncaught = wire.error_in(message)
                    case "leave":
                        failure = wire.error_in(message) if message.get("error") else None
                        self.roll.depart(seat, failure and seat.failure("failed", failure))
                        seat.tell(wire.encode("farewell"))
                    case "exit":
                        status = wire.field(message, "status", int)
                        failure = seat.failure(f"exited with status {status}", uncaught)
                        self.roll.depart(seat, failure if status else None)
        except (ConnectionError, wire.GarbledError):
            event = "failed" if uncaught else "disconnected unexpectedly"
            self.roll.depart(seat, seat.failure(event, uncaught))
        except OSError:
            event = f"has been unreachable for {self._link_timeout:g} s"
            self.roll.depart(seat, seat.failure(event, hint=wire.UNREACHABLE_HINT))

    async def _next(self, connection: socket.socket, lines: wire.Lines) -> wire.Message:
        while (message := lines.take()) is None:
            lines.feed(await self._loop.sock_recv(connection, 4096))
        return message
