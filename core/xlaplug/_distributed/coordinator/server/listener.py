"""Accepts the job's connections, rejects all others, and watches each rank until it leaves.

Each connection is served by a generator, which yields when it needs more bytes.
"""

import resource
import secrets
import selectors
import socket
import ssl
import sys
import time
from collections.abc import Generator, Iterator
from contextlib import suppress

from xlaplug import errors
from xlaplug._distributed.coordinator import wire
from xlaplug._distributed.coordinator.config import STEP_TIMEOUT, JoinConfig
from xlaplug._distributed.coordinator.server.barrier_table import BarrierTable
from xlaplug._distributed.coordinator.server.rank_table import RankConnection, RankTable

_LINE_LIMIT = 16 << 10


class Listener:
    def __init__(self, bound: socket.socket, config: JoinConfig) -> None:
        self._socket = bound
        self._config = config
        self._key = secrets.token_hex(32) if config.tls else config.world.job_id
        self._context = config.tls._context(server=True) if config.tls else None
        self.table = RankTable(config, self._close)
        self._barriers = BarrierTable(config.world.size)
        # Idle connections must not use up the descriptors that ranks need.
        descriptors, size = resource.getrlimit(resource.RLIMIT_NOFILE)[0], config.world.size
        self._max_handshakes = min(descriptors - 4 * size - 32, size + 1024)
        self._handshakes: dict[wire.Connection, float] = {}
        bound.setblocking(False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(bound, selectors.EVENT_READ, self._accept())
        self._selector.register(sys.stdin, selectors.EVENT_READ, self._on_input_closed())

    def poll(self) -> None:
        """Wait for messages, and handle all that have arrived."""
        for key, _ in self._selector.select(1 if self._handshakes else None):
            next(key.data, None)
        self._barriers.decide(self.table.is_intact())
        while self._handshakes:
            oldest, end = next(iter(self._handshakes.items()))
            if len(self._handshakes) < self._max_handshakes and time.monotonic() < end:
                break
            self._drop(oldest)

    def _on_input_closed(self) -> Iterator[None]:
        self._selector.unregister(sys.stdin)
        if 0 not in self.table.ranks:
            hint = "See its output for the cause."
            self.table.fail(errors.RankFailedError("Rank 0 failed while it started.", 0, hint=hint))
        yield

    def _close(self) -> None:
        """Free the port, so that the ranks of a later job reach that job's server."""
        if self._socket.fileno() >= 0:
            self._selector.unregister(self._socket)
            self._socket.close()
            for peer in list(self._handshakes):
                self._drop(peer)

    def _drop(self, peer: wire.Connection) -> None:
        if self._handshakes.pop(peer, None):
            self._selector.unregister(peer.socket)
            peer.socket.close()

    def _accept(self) -> Iterator[None]:
        while True:
            with suppress(OSError):
                connection, address = self._socket.accept()
                connection.setblocking(False)
                steps = self._serve(peer := wire.Connection(connection, _LINE_LIMIT), address[0])
                self._selector.register(connection, selectors.EVENT_READ, steps)
                self._handshakes[peer] = time.monotonic() + STEP_TIMEOUT
                next(steps, None)
            yield

    def _serve(self, peer: wire.Connection, host: str) -> Iterator[None]:
        try:
            with suppress(OSError):
                yield from self._converse(peer, host)
        except errors.Error as rejection:
            peer.send("error", error=rejection._to_data())
        self._drop(peer)

    def _converse(self, peer: wire.Connection, host: str) -> Iterator[None]:
        nonce = secrets.token_hex(16)
        peer.send("greeting", version=wire.VERSION, tls=bool(self._context), nonce=nonce)
        request = yield from _receive(peer)
        key = self._config.world.job_id if request["type"] == "authenticate" else self._key
        if request["type"] == "attach":
            self.table.attach(request, nonce, peer.socket)
            del self._handshakes[peer]
            self._selector.unregister(peer.socket)
        elif not wire.is_proven(request, key, "rank", nonce):
            self.table.note_rejection(f"A process at {host} had another job id.")
            peer.send("welcome", proof="")
        elif request["type"] == "join":
            challenge = wire.field(request, "nonce", str)
            rank = self.table.admit(request, peer)
            del self._handshakes[peer]
            peer.send("welcome", proof=wire.prove(key, "server", challenge))
            peer.session_key = wire.prove(key, "session", nonce, challenge)
            yield from self._watch(rank)
            self._selector.unregister(peer.socket)
        elif request["type"] == "authenticate" and self._context:
            peer.send("welcome", proof=wire.prove(key, "server", wire.field(request, "nonce", str)))
            yield from self._send_key(peer.socket, host)

    def _send_key(self, plain: socket.socket, host: str) -> Iterator[None]:
        assert self._config.tls and self._context
        try:
            with self._context.wrap_socket(plain.dup(), True, do_handshake_on_connect=False) as tls:
                while True:
                    yield
                    with suppress(ssl.SSLWantReadError):
                        tls.do_handshake()
                        break
                self._config.tls._check_peer(tls)
                tls.sendall(wire.encode("key", key=self._key))
        except OSError:
            self.table.note_rejection(f"A process at {host} failed mutual TLS.")

    def _watch(self, rank: RankConnection) -> Iterator[None]:
        failure = cause = None
        try:
            while not rank.has_left:
                message = yield from _receive(rank.control)
                cause = wire.error_in(message) if message.get("error") else cause
                match message["type"]:
                    case "arrive":
                        self._barriers.arrive(rank, message)
                    case "expire" | "withdraw":
                        self._barriers.give_up(rank, message)
                    case "ping":
                        rank.control.send("pong")
                    case "preempt":
                        self.table.announce("preempt")
                    case "timeout" if self.table.is_intact():
                        self.table.time_out(wire.seconds_in(message))
                    case "leave":
                        self.table.remove(rank, cause and rank.error("failed", cause))
                        rank.control.send("removed")
                    case "exit":
                        if status := wire.field(message, "status", int):
                            failure = rank.error(f"exited with status {status}", cause)
                        break
        except (ConnectionError, wire.GarbledError):
            failure = rank.error("failed" if cause else "disconnected unexpectedly", cause)
        except OSError:
            event = f"has been unreachable for {self._config.link_timeout:g} s"
            failure = rank.error(event, hint=wire.UNREACHABLE_HINT)
        self.table.remove(rank, failure)


def _receive(peer: wire.Connection) -> Generator[None, None, wire.Message]:
    while (message := peer.take()) is None:
        yield
        peer.lines.feed(peer.socket.recv(65536))
    return message
