"""One rank's jaxlib client. It aborts if its connection closes, so it connects through a relay."""

import base64
import ctypes
import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from xlaplug import errors
from xlaplug._distributed.coordinator import jaxlib_service
from xlaplug._distributed.coordinator.config import STEP_TIMEOUT, Deadline, JoinConfig
from xlaplug._distributed.coordinator.endpoint import host_and_port
from xlaplug._native import Relay


class Call(threading.Thread):
    """A call of jaxlib on a thread of its own, so that the caller notices faults and Ctrl-C."""

    result: Any = None
    error: errors.Error | None = None
    is_done = False


class JaxlibClient:
    def __init__(self, config: JoinConfig, on_done: Callable[[], None]) -> None:
        self.client: Any = None
        self._sockets = ExitStack()
        self.is_connected = self._is_stopped = False
        self._config = config
        self._on_done = on_done
        self._relay = Relay()
        self._calls: set[Call] = set()
        self._last_write: Call | None = None
        self._lock = threading.RLock()

    def connect(self, data: socket.socket) -> None:
        """Return at once. The client becomes connected when every rank has called this."""
        local = self._connect_as_proxy() if self._config.tls else self._connect_by_file()
        self._relay.join(self._sockets.enter_context(local).fileno(), data.fileno())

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
        self.start_call(self._connect)

    def _connect(self, client: Any) -> None:
        client.connect()
        with self._lock:
            self.is_connected = True
            self._disconnect_if_stopped()

    def start_call(self, function: Callable[[Any], object], *, is_write: bool = False) -> Call:
        """Writes run in order, so that one that timed out cannot undo a later one."""

        def work(earlier: Call | None) -> None:
            if earlier:
                earlier.join()
            try:
                call.result = function(self.client)
            except Exception as failure:
                call.error = jaxlib_service.error_of(failure)
            call.is_done = True
            self._calls.discard(call)
            self._on_done()

        with self._lock:
            earlier = self._last_write if is_write else None
            call = Call(target=work, args=[earlier], name="xlaplug-call", daemon=True)
            if not (self._is_stopped and self.is_connected):
                self._calls.add(call)
                call.start()
                self._last_write = call if is_write else self._last_write
        return call

    def stop(self) -> None:
        """Make every running call fail, and start no more."""
        with self._lock:
            if not self._is_stopped:
                self._is_stopped = True
                self._relay.stop()
                self._disconnect_if_stopped()
        # A thread that returns from jaxlib while Python exits aborts the process. A connect()
        # cannot be cancelled. Unless its answer has already arrived, it waits forever.
        deadline = Deadline(2 if self.is_connected else 0.2)
        for call in list(self._calls):
            with suppress(RuntimeError):
                call.join(deadline.left())

    def _disconnect_if_stopped(self) -> None:
        if self._is_stopped and self.is_connected:
            self.client.shutdown()
            self._sockets.close()

    def forget_after_fork(self) -> None:
        self._lock, self._is_stopped = threading.RLock(), True
        self._sockets.close()
