"""A rank's way to the server: finding it, and being admitted."""

import os
import secrets
import socket
import time
from contextlib import ExitStack, nullcontext

from xlaplug import errors
from xlaplug.coordinator import jaxlib_service, wire
from xlaplug.coordinator.hosting import Hosting
from xlaplug.coordinator.resolver import resolve
from xlaplug.coordinator.terms import Deadline, Terms

# For a step that only a machine's load can delay, however short the caller's time-out is.
PATIENCE = 30
_CONNECT_LIMIT = 3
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
            # Not beyond the line, since what follows a welcome may be jaxlib's.
            ahead = self.socket.recv(65536, socket.MSG_PEEK) if self._can_peek else b""
            self.lines.feed(self.socket.recv(ahead.find(b"\n") + 1 or len(ahead) or 65536))
        if message["type"] == "error":
            raise wire.error_in(message)
        if message["type"] != kind:
            raise wire.GarbledError
        return message


def join(terms: Terms, deadline: Deadline) -> tuple[Connection, socket.socket]:
    """The connection that shows this rank to be alive, and the one for jaxlib's traffic."""
    with Hosting(terms) if terms.world.rank == 0 else nullcontext() as hosting:
        # Before the roll call: the service drops a connection on which a client is slow to speak.
        jaxlib_service.load()
        if hosting:
            deadline = Deadline(max(deadline.left(), PATIENCE))
        return _Applicant(terms, hosting).join(deadline)


class _Applicant:
    def __init__(self, terms: Terms, hosting: Hosting | None) -> None:
        self._terms = terms
        self._hosting = hosting
        hosts, port = (terms.endpoint.host, *terms.endpoint.other_hosts), terms.endpoint.port
        self._addresses = [hosting.address] if hosting else [(host, port) for host in hosts]
        self._key = str(terms.world.job_id)
        self._obstacle = ""

    def join(self, deadline: Deadline) -> tuple[Connection, socket.socket]:
        pause = 0.01
        while True:
            try:
                return self._attempt(deadline)
            except wire.GarbledError:
                raise errors.UnavailableError(
                    f"What listens at {self._terms.endpoint} is not an xlaplug coordinator.",
                    hint="Set XLA_COORDINATOR_PORT to a port that is free on rank 0's host, on "
                    "every rank.",
                    variable="XLA_COORDINATOR_PORT",
                ) from None
            except OSError as failure:
                if self._hosting:
                    self._hosting.check_alive()
                if not deadline.left():
                    raise self._never_answered(failure) from None
            time.sleep(min(pause, deadline.left()))
            pause = min(pause * 1.5, 0.25)

    def _attempt(self, deadline: Deadline) -> tuple[Connection, socket.socket]:
        terms, world = self._terms, self._terms.world
        key = self._fetch_key(deadline) if terms.tls else self._key
        with ExitStack() as on_failure:
            control = self._connect(deadline, on_failure)
            wire.tune(control.socket, terms.link_timeout)
            welcome = self._apply(
                control,
                "join",
                key,
                deadline,
                rank=world.rank,
                size=world.size,
                host=socket.gethostname(),
                pid=os.getpid(),
                preemption_sync=terms.preemption_sync,
            )
            seat = {"rank": world.rank, "ticket": wire.field(welcome, "ticket", str)}
            try:
                patience = Deadline(PATIENCE)
                data = self._connect(patience, on_failure, control.socket.getpeername()[:2])
                wire.tune(data.socket, None)
                self._apply(data, "attach", key, patience, **seat)
            except OSError:
                # A server that has stopped listening has a reason, which it sends here.
                control.receive("error", Deadline(1))
                raise
            on_failure.pop_all()
        control.socket.settimeout(PATIENCE)
        return control, data.socket

    def _connect(
        self, deadline: Deadline, stack: ExitStack, address: tuple[str, int] | None = None
    ) -> Connection:
        self._obstacle = "its name does not resolve"
        failure = OSError()
        addresses = [address] if address else self._addresses
        targets = [x for each in addresses for x in resolve(*each, max(deadline.left(), 1))]
        for family, *_, target in targets:
            self._obstacle = "nothing answers there"
            try:
                with ExitStack() as on_failure:
                    candidate = on_failure.enter_context(socket.socket(family))
                    candidate.settimeout(min(max(deadline.left(), 0.2), _CONNECT_LIMIT))
                    candidate.connect(target)
                    # TCP lets a socket that is given the very port it dials connect to itself.
                    if candidate.getsockname() == candidate.getpeername():
                        raise ConnectionRefusedError("Connection refused")
                    stack.push(on_failure.pop_all())
            except OSError as refusal:
                failure = refusal
            else:
                self._obstacle = "what listens there does not answer as a coordinator"
                return Connection(candidate)
        raise failure

    def _apply(
        self, connection: Connection, kind: str, key: str, deadline: Deadline, **fields: object
    ) -> wire.Message:
        greeting = connection.receive("greeting", deadline)
        self._check_greeting(greeting)
        nonce = secrets.token_hex(16)
        proof = wire.prove(key, "rank", wire.field(greeting, "nonce", str))
        connection.send(kind, proof=proof, nonce=nonce, **fields)
        try:
            welcome = connection.receive("welcome", Deadline(PATIENCE))
        except errors.PermissionDeniedError:
            raise self._another_job() from None
        if not wire.is_proven(welcome, key, "server", nonce):
            raise self._another_job()
        return welcome

    def _check_greeting(self, greeting: wire.Message) -> None:
        where = f"The coordinator at {self._terms.endpoint}"
        if wire.field(greeting, "version", int) != wire.VERSION:
            raise errors.FailedPreconditionError(
                f"{where} is of another release of xlaplug.",
                hint="Install the same one on every host.",
            )
        if (secure := wire.field(greeting, "tls", bool)) != bool(self._terms.tls):
            raise errors.UnauthenticatedError(
                f"{where} {'requires' if secure else 'does not use'} mutual TLS, unlike this rank.",
                hint="Set the JAX_MTLS_ variables on every rank or on none.",
            )

    def _fetch_key(self, deadline: Deadline) -> str:
        import ssl

        tls = self._terms.tls
        assert tls
        with ExitStack() as stack:
            plain = self._connect(deadline, stack)
            self._apply(plain, "authenticate", self._key, deadline)
            try:
                secured = tls._context(server=False).wrap_socket(
                    plain.socket, server_hostname=self._terms.endpoint.name
                )
                stack.enter_context(secured)
                if not tls._accepts(secured.getpeercert()):
                    raise ssl.SSLError(f"its certificate has no URI under {tls.peer_uri_prefix}")
                answer = Connection(secured).receive("key", Deadline(PATIENCE))
            except (ssl.SSLError, ConnectionError) as failure:
                raise errors.UnauthenticatedError(
                    f"Mutual TLS with the coordinator at {self._terms.endpoint} failed: {failure}",
                    hint=f"Check that both sides trust the authority behind {tls.cert_file} and "
                    "behind rank 0's certificate, and that the latter names "
                    f"{self._terms.endpoint.name}.",
                ) from None
        return str(wire.field(answer, "key", str))

    def _another_job(self) -> errors.Error:
        world = self._terms.world
        source = world._variable("job_id") or "XLAPLUG_JOB_ID"
        return errors.PermissionDeniedError(
            f"The coordinator at {self._terms.endpoint} belongs to another job: its job id is not "
            f"this rank's ({source}).",
            hint="Give each job its own XLA_COORDINATOR_PORT, and all of one job's ranks the same "
            "id.",
            variable=source,
        )

    def _never_answered(self, failure: OSError) -> errors.Error:
        world = self._terms.world
        return errors.DeadlineExceededError(
            f"Rank {world.rank} waited {self._terms.timeout:g} s for the coordinator of rank 0 at "
            f"{self._terms.endpoint}, but {self._obstacle} ({failure.strerror or failure}).",
            hint="Check that rank 0 started and has not failed, that its host is "
            f"{world._shown('address')} or else set MASTER_ADDR, and that no firewall blocks port "
            f"{world._shown('port')}.",
        )
