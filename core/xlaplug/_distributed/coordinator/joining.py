"""Connects a rank to the server, and takes it through the handshake."""

import os
import secrets
import socket
import time
from contextlib import ExitStack, suppress

from xlaplug import errors
from xlaplug._distributed.coordinator import jaxlib_service, wire
from xlaplug._distributed.coordinator.config import STEP_TIMEOUT, Deadline, JoinConfig
from xlaplug._distributed.coordinator.endpoint import resolve
from xlaplug._distributed.coordinator.hosting import ServerProcess
from xlaplug._distributed.coordinator.tls import MutualTls
from xlaplug._distributed.coordinator.wire import SILENCE_LIMIT, Connection

_CONNECT_TIMEOUT = 3


class Joiner:
    def __init__(self, config: JoinConfig, deadline: Deadline) -> None:
        self._config = config
        self._deadline = deadline
        hosts, port = (config.endpoint.host, *config.endpoint.other_hosts), config.endpoint.port
        self._addresses = [(host, port) for host in hosts]
        self._problem = ""

    def join(self) -> tuple[Connection, socket.socket, str]:
        """Return the control connection, the data connection and the job's key."""
        with ExitStack() as stack:
            server = ServerProcess(self._config, stack) if self._config.world.rank == 0 else None
            # Import jaxlib first, because the service drops a connection that is silent for long.
            jaxlib_service.load()
            if server:
                self._addresses = [server.address]
                self._deadline = Deadline(self._deadline.left(STEP_TIMEOUT))
            pause = 0.01
            while True:
                try:
                    return self._attempt()
                except wire.GarbledError:
                    raise errors.UnavailableError(
                        f"The server at {self._config.endpoint} is not an xlaplug coordinator.",
                        hint="On every rank, set XLA_COORDINATOR_PORT to a free port of that host.",
                        variable="XLA_COORDINATOR_PORT",
                    ) from None
                except OSError as failure:
                    if server:
                        server.check_alive()
                    if not self._deadline.left():
                        raise self._time_out_error(failure) from None
                time.sleep(min(pause, self._deadline.left()))
                pause = min(pause * 1.5, 0.25)

    def _attempt(self) -> tuple[Connection, socket.socket, str]:
        config, world = self._config, self._config.world
        key = self._fetch_key(config.tls) if config.tls else str(world.job_id)
        with ExitStack() as on_failure:
            control = self._connect()
            on_failure.enter_context(control.socket)
            wire.set_keepalive(control.socket, config.link_timeout)
            process = {"rank": world.rank, "host": socket.gethostname(), "pid": os.getpid()}
            job = {"size": world.size, "preemption_sync": config.preemption_sync}
            self._handshake(control, "join", key, **process, **job)
            data = on_failure.enter_context(socket.socket(control.socket.family))
            wire.set_keepalive(data, None)
            # The server answers on the control connection, also if it has stopped listening.
            with suppress(OSError):
                data.settimeout(limit := self._deadline.left(SILENCE_LIMIT))
                data.connect(control.socket.getpeername())
                nonce = wire.field(Connection(data).receive("greeting", limit), "nonce", str)
                proof = wire.prove(control.session_key, nonce)
                Connection(data).send("attach", rank=world.rank, proof=proof)
            on_failure.pop_all()
        control.socket.settimeout(None)
        return control, data, key

    def _connect(self) -> Connection:
        self._problem = "its name does not resolve"
        failure, limit = OSError(), self._deadline.left(SILENCE_LIMIT)
        targets = [x for host, port in self._addresses for x in resolve(host, port, limit)]
        for family, *_, target in targets:
            self._problem = "nothing answers there"
            try:
                with ExitStack() as on_failure:
                    candidate = on_failure.enter_context(socket.socket(family))
                    candidate.settimeout(min(self._deadline.left(0.2), _CONNECT_TIMEOUT))
                    candidate.connect(target)
                    # TCP connects a socket to itself if its own port happens to be the target.
                    if candidate.getsockname() == target:
                        raise ConnectionRefusedError("Connection refused")
                    on_failure.pop_all()
                self._problem = "the server there does not answer as a coordinator"
                return Connection(candidate)
            except OSError as refusal:
                failure = refusal
        raise failure

    def _handshake(self, connection: Connection, kind: str, key: str, **fields: object) -> None:
        greeting = connection.receive("greeting", self._deadline.left(SILENCE_LIMIT))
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
        nonce, challenge = secrets.token_hex(16), wire.field(greeting, "nonce", str)
        connection.send(kind, proof=wire.prove(key, "rank", challenge), nonce=nonce, **fields)
        welcome = connection.receive("welcome", self._deadline.left(SILENCE_LIMIT))
        if not wire.is_proven(welcome, key, "server", nonce):
            source = self._config.world._variable("job_id") or "XLAPLUG_JOB_ID"
            raise errors.PermissionDeniedError(
                f"{where} belongs to another job: its job id is not this rank's ({source}).",
                hint="Give each job its own XLA_COORDINATOR_PORT, and all its ranks the same id.",
                variable=source,
            )
        connection.session_key = wire.prove(key, "session", challenge, nonce)

    def _fetch_key(self, tls: MutualTls) -> str:
        import ssl

        plain = self._connect()
        with plain.socket:
            self._handshake(plain, "authenticate", str(self._config.world.job_id))
            context, name = tls._context(server=False), self._config.endpoint.name
            try:
                with context.wrap_socket(plain.socket, server_hostname=name) as secured:
                    tls._check_peer(secured)
                    answer = Connection(secured).receive("key", self._deadline.left(SILENCE_LIMIT))
            except (ssl.SSLError, ConnectionError) as failure:
                raise errors.UnauthenticatedError(
                    f"Mutual TLS with the coordinator at {self._config.endpoint} failed: {failure}",
                    hint=f"Check that both sides trust the issuers of {tls.cert_file} and of rank "
                    f"0's certificate, and that the latter is for {name}.",
                ) from None
        return str(wire.field(answer, "key", str))

    def _time_out_error(self, failure: OSError) -> errors.Error:
        world = self._config.world
        return errors.DeadlineExceededError(
            f"Rank {world.rank} waited {self._config.timeout:g} s for the coordinator of rank 0 at "
            f"{self._config.endpoint}, but {self._problem} ({failure.strerror or failure}).",
            hint="Check that rank 0 started and has not failed, that its host is "
            f"{world._describe('address')} (if not, set MASTER_ADDR), and that no firewall blocks "
            f"port {world._describe('port')}.",
        )
