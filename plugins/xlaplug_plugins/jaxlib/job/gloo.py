"""The private names of jaxlib, and the facts about it, that connect a client to gloo."""

import ctypes
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

_jax = import_module("jaxlib._jax")

_LOCAL_TOPOLOGY, _GLOBAL_TOPOLOGY = "cpu:local_topology/cpu", "cpu:global_topology/cpu"
_FOLDERS = ("cpu:local_topology", "cpu:global_topology", "cpu:gloo")
# The offset is that of `_fileno` in glibc's FILE, on the 64-bit systems that jaxlib supports.
_STDOUT, _DESCRIPTOR_OFFSET = 1, 112
# A missed heartbeat aborts the process, as it would after any long pause.
_FOREVER = 10**9

_muting, _mutes = threading.Lock(), 0


class PrivateService:
    """A coordination service in this process, of which only the key-value store is used."""

    def __init__(self) -> None:
        with tempfile.TemporaryDirectory(prefix="xlaplug-") as folder:
            parent = os.open(folder, os.O_PATH)
            try:
                # The path goes through a descriptor, because it may have at most 107 bytes.
                path = f"/proc/self/fd/{parent}/socket"
                self._service = _jax.get_distributed_runtime_service(
                    f"unix:{path}", 1, heartbeat_timeout=_FOREVER
                )
                # gRPC reconnects after an idle time, when only this still leads to the socket.
                self._socket = os.open(path, os.O_PATH)
            finally:
                os.close(parent)
        self.client = _jax.get_distributed_runtime_client(
            f"unix:/proc/self/fd/{self._socket}",
            0,
            heartbeat_timeout=_FOREVER,
            shutdown_on_destruction=False,
        )
        # The destructors hang in a forked child, so only `release` allows them.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        self.client.connect()

    def items(self) -> list[tuple[str, bytes]]:
        return [item for folder in _FOLDERS for item in self.client.key_value_dir_get_bytes(folder)]

    def put(self, key: str, value: bytes) -> None:
        self.client.key_value_set_bytes(key, value, allow_overwrite=True)

    def disconnect(self) -> None:
        """This also ends jaxlib's waits for keys."""
        self.client.shutdown()

    def release(self) -> None:
        self._service.shutdown()
        os.close(self._socket)
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(self))


def keys_read_after(key: str, size: int) -> list[str]:
    """Return the keys that jaxlib waits for after it has written this one."""
    folder, _, index = key.rpartition("/")
    if folder == _LOCAL_TOPOLOGY:
        return [f"{folder}/{x}" for x in range(size)] if index == "0" else [_GLOBAL_TOPOLOGY]
    if folder.startswith("cpu:gloo/"):
        # The folder's name lists the devices of a group, and each has a key in it.
        return [f"{folder}/{x}" for x in range(folder.count(",") + 1)]
    return []


def listen(service: PrivateService, address: str, rank: int, size: int) -> dict[str, Any]:
    """Open gloo's port, and return the arguments for a client that uses it."""
    return {
        "collectives": _jax.make_gloo_tcp_collectives(service.client, hostname=address),
        "distributed_client": service.client,
        "node_id": rank,
        "num_nodes": size,
    }


def has_raised(failure: Exception) -> bool:
    return "gloo" in str(failure).lower()


@contextmanager
def without_greeting() -> Iterator[None]:
    """Drop what C code prints on standard output, where gloo reports each connection.

    This changes the descriptor inside C's stream, because Python's own output must go on.
    """
    global _mutes
    with _muting:
        _mutes += 1
        _redirect_stdout(_null_descriptor())
    try:
        yield
    finally:
        with _muting:
            _mutes -= 1
            if not _mutes:
                _redirect_stdout(_STDOUT)


@cache
def _null_descriptor() -> int:
    return os.open(os.devnull, os.O_WRONLY)


def _redirect_stdout(descriptor: int) -> None:
    libc = ctypes.CDLL(None)
    stream = ctypes.c_void_p.in_dll(libc, "stdout")
    libc.fflush(stream)
    ctypes.c_int.from_address((stream.value or 0) + _DESCRIPTOR_OFFSET).value = descriptor
