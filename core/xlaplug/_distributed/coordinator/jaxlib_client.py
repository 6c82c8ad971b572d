"""One rank's jaxlib client. It aborts if its connection closes, so it connects through a relay."""

import base64
import ctypes
import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from xlaplug._distributed.coordinator import jaxlib_service
from xlaplug._distributed.coordinator.config import STEP_TIMEOUT, JoinConfig
from xlaplug._distributed.coordinator.endpoint import host_and_port
from xlaplug._native import Relay


class JaxlibClient:
    def __init__(
        self, config: JoinConfig, data: socket.socket, on_connected: Callable[[], None]
    ) -> None:
        self.client: Any = None
        self.is_connected = False
        self._config = config
        self._data = data
        self._on_connected = on_connected
        self._relay = Relay()
        self._local: socket.socket | None = None
        self._connecting: threading.Thread | None = None
        self._lock = threading.RLock()
        self._is_stopped = False

    def connect(self) -> None:
        """Return at once. The client becomes connected when every rank has called this."""
        self._local = self._connect_as_proxy() if self._config.tls else self._connect_by_file()
        self._relay.join(self._local.fileno(), self._data.fileno())

    def _connect_by_file(self) -> socket.socket:
        with (
            jaxlib_service.private_socket_path() as path,
            socket.create_server(path, family=socket.AF_UNIX) as listener,
        ):
            self._start_client(f"unix:{path}", None)
            listener.settimeout(STEP_TIMEOUT)
            return listener.accept()[0]

    def _connect_as_proxy(self) -> socket.socket:
        """gRPC checks the certificate against its target, so that must be the real host name."""
        password = f"xlaplug:{secrets.token_hex(16)}"
        with socket.create_server(("127.0.0.1", 0)) as listener:
            proxy = f"http://{password}@127.0.0.1:{listener.getsockname()[1]}"
            endpoint = self._config.endpoint
            self._start_client(host_and_port(endpoint.name, endpoint.port or 1), proxy)
            listener.settimeout(STEP_TIMEOUT)
            while True:
                local = listener.accept()[0]
                with suppress(OSError):
                    local.settimeout(1)
                    if base64.b64encode(password.encode()) in local.recv(4096):
                        local.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
                        return local
                local.close()

    def _start_client(self, target: str, proxy: str | None) -> None:
        config = self._config
        self.client = jaxlib_service.make_client(target, config.world.rank, config.tls, proxy)
        # Its destructor hangs in a forked child, and interrupted calls still refer to it.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.client))

        def connect() -> None:
            self.client.connect()
            with self._lock:
                self.is_connected = True
                if self._is_stopped:
                    self._disconnect()
            self._on_connected()

        self._connecting = threading.Thread(target=connect, name="xlaplug-connect", daemon=True)
        self._connecting.start()

    def stop(self) -> None:
        """Make every running call, and every later one, fail."""
        with self._lock:
            if self._is_stopped:
                return
            self._is_stopped = True
            self._relay.stop()
            if self.is_connected:
                self._disconnect()
        # A connect() cannot be cancelled. Unless its answer has already arrived, it waits forever.
        if self._connecting and self._connecting.is_alive():
            self._connecting.join(0.2)

    def _disconnect(self) -> None:
        self.client.shutdown()
        self.close_socket()

    def close_socket(self) -> None:
        if self._local:
            self._local.close()
