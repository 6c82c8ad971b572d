"""The protocol between the ranks and the server: lines of JSON, each an object with a "type".

The server sends a greeting, the rank answers with one of these, and gets a welcome or an error:

- join makes it the control connection. The server may then send complete, left, error and removed,
  and the rank may send timeout, leave, exiting and exit.
- attach makes it the data connection, which carries jaxlib's bytes.
- authenticate switches it to TLS, over which the server sends the key that a join needs.
"""

import hmac
import json
import socket
from typing import Any, TypeAlias

from xlaplug import errors
from xlaplug._base.text import parse_json

Message: TypeAlias = dict[str, Any]

VERSION = 2
UNREACHABLE_HINT = "Check its host and the network, or raise XLAPLUG_COORDINATOR_LINK_TIMEOUT."


class GarbledError(OSError):
    """The peer does not follow this protocol."""


class Lines:
    """Splits a stream into messages."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._pending = bytearray()
        self._searched = 0

    def feed(self, data: bytes) -> None:
        if not data:
            raise ConnectionResetError("the connection was closed")
        self._pending += data

    def take(self) -> Message | None:
        end = self._pending.find(b"\n", self._searched)
        self._searched = len(self._pending) if end < 0 else end
        if self._searched > self._limit or not b"{".startswith(self._pending[:1]):
            raise GarbledError
        if end < 0:
            return None
        line, self._searched = self._pending[:end], 0
        del self._pending[: end + 1]
        try:
            message: Message = parse_json(line.decode())
        except ValueError:
            raise GarbledError from None
        field(message, "type", str)
        return message


def encode(kind: str, **fields: object) -> bytes:
    return json.dumps({"type": kind, **fields}).encode() + b"\n"


def field(message: Message, name: str, kind: type) -> Any:
    if type(message.get(name)) is not kind:
        raise GarbledError
    return message[name]


def seconds_in(message: Message) -> float:
    seconds = message.get("seconds")
    if not isinstance(seconds, int | float) or not 0 <= seconds < 2**63:
        raise GarbledError
    return seconds


def encode_error(error: errors.Error) -> bytes:
    return encode("error", error=error._to_data())


def error_in(message: Message) -> errors.Error:
    return errors.Error._from_data(field(message, "error", dict))


def prove(key: str, side: str, nonce: str) -> str:
    """Return proof that `side` knows the job's key, without sending it."""
    secret, text = (x.encode(errors="backslashreplace") for x in (key, f"{side}:{nonce}"))
    return hmac.new(secret, text, "sha256").hexdigest()


def is_proven(message: Message, key: str, side: str, nonce: str) -> bool:
    proof = field(message, "proof", str)
    return proof.isascii() and hmac.compare_digest(proof, prove(key, side, nonce))


def set_keepalive(connection: socket.socket, link_timeout: float | None) -> None:
    """Let the kernel probe the peer, so that a busy or paused rank does not count as dead.

    Without a time-out, probes only keep a firewall from forgetting the connection.
    """
    interval = min(max(1, int(link_timeout // 5)), 60) if link_timeout else 60
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in (
        (socket.TCP_NODELAY, 1),
        (socket.TCP_KEEPIDLE, interval),
        (socket.TCP_KEEPINTVL, interval),
        (socket.TCP_KEEPCNT, 127),
        (socket.TCP_USER_TIMEOUT, int(min(link_timeout or 0, 2e6) * 1000)),
    ):
        connection.setsockopt(socket.IPPROTO_TCP, option, value)
