"""Connects a rank to the server, and takes it through the handshake."""

import os
import secrets
import socket
import time
from contextlib import ExitStack

from xlaplug import errors
from xlaplug._distributed.coordinator import jaxlib_service, wire
from xlaplug._distributed.coordinator.config import STEP_TIMEOUT, Deadline, JoinConfig
from xlaplug._distributed.coordinator.endpoint import resolve
from xlaplug._distributed.coordinator.hosting import ServerProcess

_CONNECT_TIMEOUT = 3
_LINE_LIMIT = 16 << 20


class Connection:
    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        self.lines = wire.Lines(_LINE_LIMIT)
        self._can_peek = type(connected) is socket.socket

    def send(self, kind: str, **fields: object) -> None:
        self.socket.sendall(wire.encode(kind, **fields), socket.MSG_NOSIGNAL)

    def receive(self, kind: str, deadline: Deadline) -> wire.Message:
        while (message := self.lines.take()) is None:
            self.socket.settimeout(max(deadline.left(), 0.2))
            # Read no further than the line, because jaxlib's bytes may follow a welcome.
            ahead = self.socket.recv(65536, socket.MSG_PEEK) if self._can_peek else b""
            self.lines.feed(self.socket.recv(ahead.find(b"\n") + 1 or len(ahead) or 65536))
        if message["type"] == "error":
            raise wire.error_in(message)
        if message["type"] != kind:
            raise wire.GarbledError
        return message


def join(config: JoinConfig, deadline: Deadline) -> tuple[Connection, socket.socket]:
    """Return the control connection and the data connection."""
    with ExitStack() as stack:
        server = ServerProcess(config, stack) if config.world.rank == 0 else None
        # Import jaxlib first, because the service drops a connection that stays silent for long.
        jaxlib_service.load()
        if server:
            deadline = Deadline(max(deadline.left(), STEP_TIMEOUT))
        return _Joiner(config, server).join(deadline)


class _Joiner:
    def __init__(self, config: JoinConfig, server: ServerProcess | None) -> None:
        self._config = config
        self._server = server
        hosts, port = (config.endpoint.host, *config.endpoint.other_hosts), config.endpoint.port
        self._addresses = [server.address] if server else [(host, port) for host in hosts]
        self._key = str(config.world.job_id)
        self._problem = ""

    def join(self, deadline: Deadline) -> tuple[Connection, socket.socket]:
        pause = 0.01
        while True:
            try:
                return self._attempt(deadline)
            except wire.GarbledError:
                raise errors.UnavailableError(
                    f"The server at {self._config.endpoint} is not an xlaplug coordinator.",
                    hint="On every rank, set XLA_COORDINATOR_PORT to a free port of rank 0's host.",
                    variable="XLA_COORDINATOR_PORT",
                ) from None
            except OSError as failure:
                if self._server:
                    self._server.check_alive()
                if not deadline.left():
                    raise self._time_out_error(failure) from None
            time.sleep(min(pause, deadline.left()))
            pause = min(pause * 1.5, 0.25)

    def _attempt(self, deadline: Deadline) -> tuple[Connection, socket.socket]:
        config, world = self._config, self._config.world
        key = self._fetch_key(deadline) if config.tls else self._key
        with ExitStack() as on_failure:
            control = self._connect(deadline, on_failure)
            wire.set_keepalive(control.socket, config.link_timeout)
            process = {"rank": world.rank, "host": socket.gethostname(), "pid": os.getpid()}
            job = {"size": world.size, "preemption_sync": config.preemption_sync}
            welcome = self._handshake(control, "join", key, deadline, **process, **job)
            identity = {"rank": world.rank, "ticket": wire.field(welcome, "ticket", str)}
            try:
                step_deadline = Deadline(STEP_TIMEOUT)
                data = self._connect(step_deadline, on_failure, control.socket.getpeername()[:2])
                wire.set_keepalive(data.socket, None)
                self._handshake(data, "attach", key, step_deadline, **identity)
            except OSError:
                # If the server has stopped listening, it sends the reason on this connection.
                control.receive("error", Deadline(1))
                raise
            on_failure.pop_all()
        control.socket.settimeout(STEP_TIMEOUT)
        return control, data.socket

    def _connect(
        self, deadline: Deadline, stack: ExitStack, address: tuple[str, int] | None = None
    ) -> Connection:
        self._problem = "its name does not resolve"
        failure = OSError()
        addresses = [address] if address else self._addresses
        limit = max(deadline.left(), 1)
        targets = [x for host, port in addresses for x in resolve(host, port, limit)]
        for family, *_, target in targets:
            self._problem = "nothing answers there"
            try:
                with ExitStack() as on_failure:
                    candidate = on_failure.enter_context(socket.socket(family))
                    candidate.settimeout(min(max(deadline.left(), 0.2), _CONNECT_TIMEOUT))
                    candidate.connect(target)
                    # TCP connects a socket to itself if its own port happens to be the target.
                    if candidate.getsockname() == candidate.getpeername():
                        raise ConnectionRefusedError("Connection refused")
                    stack.push(on_failure.pop_all())
            except OSError as refusal:
                failure = refusal
            else:
                self._problem = "the server there does not answer as a coordinator"
                return Connection(candidate)
        raise failure

    def _handshake(
        self, connection: Connection, kind: str, key: str, deadline: Deadline, **fields: object
    ) -> wire.Message:
        greeting = connection.receive("greeting", deadline)
        self._check_greeting(greeting)
        nonce = secrets.token_hex(16)
        proof = wire.prove(key, "rank", wire.field(greeting, "nonce", str))
        connection.send(kind, proof=proof, nonce=nonce, **fields)
        try:
            welcome = connection.receive("welcome", Deadline(STEP_TIMEOUT))
        except errors.PermissionDeniedError:
            raise self._wrong_job_error() from None
        if not wire.is_proven(welcome, key, "server", nonce):
            raise self._wrong_job_error()
        return welcome

    def _check_greeting(self, greeting: wire.Message) -> None:
        where = f"The coordinator at {self._config.endpoint}"
        if wire.field(greeting, "version", int) != wire.VERSION:
            raise errors.FailedPreconditionError(
                f"{where} runs another release of xlaplug.",
                hint="Install the same release on every host.",
            )
        if (secure := wire.field(greeting, "tls", bool)) != bool(self._config.tls):
            raise errors.UnauthenticatedError(
                f"{where} {'requires' if secure else 'does not use'} mutual TLS, unlike this rank.",
                hint="Set the JAX_MTLS_ variables on every rank or on none.",
            )

    def _fetch_key(self, deadline: Deadline) -> str:
        import ssl

        tls = self._config.tls
        assert tls
        with ExitStack() as stack:
            plain = self._connect(deadline, stack)
            self._handshake(plain, "authenticate", self._key, deadline)
            try:
                secured = tls._context(server=False).wrap_socket(
                    plain.socket, server_hostname=self._config.endpoint.name
                )
                stack.enter_context(secured)
                if not tls._accepts(secured.getpeercert()):
                    raise ssl.SSLError(f"its certificate has no URI under {tls.peer_uri_prefix}")
                answer = Connection(secured).receive("key", Deadline(STEP_TIMEOUT))
            except (ssl.SSLError, ConnectionError) as failure:
                raise errors.UnauthenticatedError(
                    f"Mutual TLS with the coordinator at {self._config.endpoint} failed: {failure}",
                    hint=f"Check that both sides trust the issuers of {tls.cert_file} and of rank "
                    f"0's certificate, and that the latter is for {self._config.endpoint.name}.",
                ) from None
        return str(wire.field(answer, "key", str))

    def _wrong_job_error(self) -> errors.Error:
        source = self._config.world._variable("job_id") or "XLAPLUG_JOB_ID"
        return errors.PermissionDeniedError(
            f"The coordinator at {self._config.endpoint} belongs to another job: its job id is not "
            f"this rank's ({source}).",
            hint="Give each job its own XLA_COORDINATOR_PORT, and all of its ranks the same id.",
            variable=source,
        )

    def _time_out_error(self, failure: OSError) -> errors.Error:
        world = self._config.world
        return errors.DeadlineExceededError(
            f"Rank {world.rank} waited {self._config.timeout:g} s for the coordinator of rank 0 at "
            f"{self._config.endpoint}, but {self._problem} ({failure.strerror or failure}).",
            hint="Check that rank 0 started and has not failed, that its host is "
            f"{world._describe('address')} (if not, set MASTER_ADDR), and that no firewall blocks "
            f"port {world._describe('port')}.",
        )
