"""The protocol between the ranks and the server: lines of JSON, each an object with a "type".

The server sends a greeting, and the rank sends one of these:

- join gets a welcome or an error, and makes it the control connection, on which every later message
  is signed. `Listener._watch` handles the rank's messages, and `Membership._handle` the server's.
- attach makes it the data connection, which carries jaxlib's bytes.
- authenticate gets a welcome and switches to TLS, over which the server sends the key for a join.
"""

import hmac
import json
import socket
from typing import Any, TypeAlias

from xlaplug import errors
from xlaplug._base.text import parse_json

Message: TypeAlias = dict[str, Any]

VERSION = 3
# After a time-out, a server that says nothing for this long counts as paused and not just busy.
SILENCE_LIMIT = 1.5
UNREACHABLE_HINT = "Check its host and the network, or raise XLAPLUG_COORDINATOR_LINK_TIMEOUT."


class GarbledError(OSError):
    """The peer does not follow this protocol."""


class Lines:
    """Splits a stream into messages."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._pending = bytearray()

    def feed(self, data: bytes) -> None:
        if not data:
            raise ConnectionResetError("the connection was closed")
        self._pending += data

    def take(self) -> Message | None:
        line, is_whole, rest = self._pending.partition(b"\n")
        if len(line) > self._limit or not b"{".startswith(self._pending[:1]):
            raise GarbledError
        if not is_whole:
            return None
        self._pending = rest
        try:
            message: Message = parse_json(line.decode())
        except ValueError:
            raise GarbledError from None
        field(message, "type", str)
        return message


class Connection:
    def __init__(self, connected: socket.socket, line_limit: int = 16 << 20) -> None:
        self.socket = connected
        self.lines = Lines(line_limit)
        # TLS does not cover a control connection, so its messages are signed with this.
        self.session_key = ""

    def send(self, kind: str, **fields: object) -> None:
        if self.session_key:
            fields["proof"] = prove(self.session_key, {"type": kind, **fields})
        try:
            self.socket.sendall(encode(kind, **fields), socket.MSG_NOSIGNAL)
        except OSError as failure:
            # The reader reports a broken socket. An error without a number is a signal handler's.
            if not failure.errno:
                raise

    def take(self) -> Message | None:
        message = self.lines.take()
        # C++ sends the exit status, without the key. Forging it is no worse than cutting the link.
        if message and self.session_key and message["type"] != "exit":
            signed = {name: value for name, value in message.items() if name != "proof"}
            if not is_proven(message, self.session_key, signed):
                raise GarbledError
        return message

    def receive(self, kind: str, timeout: float) -> Message:
        self.socket.settimeout(timeout)
        while (message := self.take()) is None:
            self.lines.feed(self.socket.recv(65536))
        if message["type"] == "error":
            raise error_in(message)
        if message["type"] != kind:
            raise GarbledError
        return message


def encode(kind: str, **fields: object) -> bytes:
    return json.dumps({"type": kind, **fields}).encode() + b"\n"


def field(message: Message, name: str, kind: type) -> Any:
    if type(message.get(name)) is not kind:
        raise GarbledError
    return message[name]


def seconds_in(message: Message) -> float:
    if not isinstance(seconds := message.get("seconds"), int | float) or not 0 <= seconds < 2**63:
        raise GarbledError
    return seconds


def error_in(message: Message) -> errors.Error:
    return errors.Error._from_data(field(message, "error", dict))


def prove(key: str, *claim: object) -> str:
    """Return proof that the claim comes from someone who knows the key, without sending the key."""
    return hmac.new(ascii(key).encode(), json.dumps(claim).encode(), "sha256").hexdigest()


def is_proven(message: Message, key: str, *claim: object) -> bool:
    proof = field(message, "proof", str)
    return proof.isascii() and hmac.compare_digest(proof, prove(key, *claim))


def set_keepalive(connection: socket.socket, link_timeout: float | None) -> None:
    """Let the kernel probe the peer, so that a busy or paused rank does not count as dead.

    Without a time-out, probes only keep a firewall from forgetting the connection.
    """
    interval = min(max(1, int(link_timeout // 5)), 60) if link_timeout else 60
    milliseconds = int(min(link_timeout or 0, 2e6) * 1000)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, interval)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, interval)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 127)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
