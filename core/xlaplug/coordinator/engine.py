"""One rank's jaxlib client, connected through a relay so that it never sees a connection end."""

import base64
import ctypes
import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from xlaplug._native import Relay
from xlaplug.coordinator import jaxlib_service
from xlaplug.coordinator.endpoint import host_and_port
from xlaplug.coordinator.terms import Terms

_ACCEPT_LIMIT = 30


class Engine:
    def __init__(self, terms: Terms, upstream: socket.socket) -> None:
        self.client: Any = None
        self.is_connected = False
        self._terms = terms
        self._upstream = upstream
        self._relay = Relay()
        self._local: socket.socket | None = None
        self._connecting: threading.Thread | None = None
        self._lock = threading.RLock()
        self._is_stopped = False

    def connect(self, on_connected: Callable[[], None]) -> None:
        """Returns at once. The client is connected when every rank has got this far."""
        if self._terms.tls:
            self._local = self._connect_as_proxy(on_connected)
        else:
            self._local = self._connect_by_file(on_connected)
        self._relay.join(self._local.fileno(), self._upstream.fileno())

    def _connect_by_file(self, on_connected: Callable[[], None]) -> socket.socket:
        with (
            jaxlib_service.private_socket_path() as path,
            socket.create_server(path, family=socket.AF_UNIX) as listener,
        ):
            self._start_client(f"unix:{path}", None, on_connected)
            listener.settimeout(_ACCEPT_LIMIT)
            return listener.accept()[0]

    def _connect_as_proxy(self, on_connected: Callable[[], None]) -> socket.socket:
        """gRPC checks the certificate against the name that it dials, so it dials the real one."""
        password = f"xlaplug:{secrets.token_hex(16)}"
        with socket.create_server(("127.0.0.1", 0)) as listener:
            proxy = f"http://{password}@127.0.0.1:{listener.getsockname()[1]}"
            endpoint = self._terms.endpoint
            self._start_client(
                host_and_port(endpoint.name, endpoint.port or 1), proxy, on_connected
            )
            listener.settimeout(_ACCEPT_LIMIT)
            while True:
                local = listener.accept()[0]
                with suppress(OSError):
                    local.settimeout(1)
                    if base64.b64encode(password.encode()) in local.recv(4096):
                        local.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
                        return local
                local.close()

    def _start_client(self, target: str, proxy: str | None, done: Callable[[], None]) -> None:
        terms = self._terms
        self.client = jaxlib_service.make_client(target, terms.world.rank, terms.tls, proxy)
        # Its destructor hangs in a forked child, and calls that were cut short still point at it.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.client))

        def connect() -> None:
            self.client.connect()
            with self._lock:
                self.is_connected = True
                if self._is_stopped:
                    self._disconnect()
            done()

        self._connecting = threading.Thread(target=connect, name="xlaplug-connect", daemon=True)
        self._connecting.start()

    def stop(self) -> None:
        """Makes every call that is under way, and every later one, fail."""
        with self._lock:
            if self._is_stopped:
                return
            self._is_stopped = True
            self._relay.stop()
            if self.is_connected:
                self._disconnect()
        # A connect() cannot be cancelled. Unless its answer is already here, it waits for ever.
        if self._connecting and self._connecting.is_alive():
            self._connecting.join(0.2)

    def _disconnect(self) -> None:
        self.client.shutdown()
        if self._local:
            self._local.close()

    def forget_after_fork(self) -> None:
        if self._local:
            self._local.close()
