import socket
import subprocess
from contextlib import ExitStack, suppress
from importlib.metadata import version

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.jobs import on_each
from xlaplug import Coordinator, MutualTls, errors
from xlaplug._distributed.coordinator import jaxlib_service, wire

MEET = "c = Coordinator.start(); c.barrier(); say('met')"
HAS_TLS = tuple(map(int, version("jaxlib").split(".")[:3])) >= (0, 12, 1)
with_tls = pytest.mark.skipif(not HAS_TLS, reason="mutual TLS needs jaxlib 0.12.1")


@pytest.mark.parametrize(
    "variables", [{}, {"MASTER_ADDR": "head.invalid", "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1}]
)
def test_a_single_host_job_listens_on_loopback_only(job, variables):
    (zero,) = job.ranks(1, MEET, "input()", **variables)
    zero.hear("met")
    uses = [*zero.handle.net_connections(), *zero.server().net_connections()]
    listening = [tuple(use.laddr) for use in uses if use.status == psutil.CONN_LISTEN]
    assert listening == [("127.0.0.1", job.port)]


GARBAGE = [
    b"",
    b"GET / HTTP/1.1\r\n\r\n",
    b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    b"{" * 100_000,
    b'{"a":' + b"[" * 10_000 + b"\n",
    b'{"type": "leave", "failure": "forged"}\n',
    b'{"type": "join", "proof": "\\ud800", "nonce": "", "rank": 1, "size": 2}\n',
]


def test_stray_connections_disturb_neither_joining_nor_the_running_job(job):
    def open_stray_connections(stack):
        for garbage in [*GARBAGE, *[None] * 200]:
            stray = stack.enter_context(socket.create_connection(("127.0.0.1", job.port), 60))
            if garbage is not None:
                with suppress(ConnectionError):
                    stray.sendall(garbage)
                stray.close()

    few_files = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))"
    zero = job.rank(0, 2, few_files, MEET, "input(); c.barrier()")
    job.wait_for_ranks(zero.server(), 1)
    with ExitStack() as stack:
        open_stray_connections(stack)
        one = job.rank(1, 2, MEET, "c.barrier()")
        one.hear("met")
        open_stray_connections(stack)
        zero.go_on()
        assert zero.succeeds() == one.succeeds() == "met\n"


@pytest.mark.parametrize("change", ["unsigned", "altered", "replayed", "another rank's"])
def test_a_barrier_does_not_pass_on_a_message_that_was_tampered_with(job, change):
    zero, one = job.join_all(2)
    control = one._membership.control
    name = wire.prove(one._membership.key, "barrier", "")
    arrival = {"name": name, "number": 1, "value": 0, "seconds": 60.0}

    def send(message, signed_as, signer=control):
        proof = wire.prove(signer.session_key, {"type": "arrive", **signed_as}) if signed_as else ""
        control.socket.sendall(wire.encode("arrive", **message, proof=proof))

    send(arrival, arrival)
    zero.barrier()
    second = arrival | {"number": 2}
    match change:
        case "unsigned":
            send(second, None)
        case "altered":
            send(second, arrival)
        case "replayed":
            send(arrival, arrival)
        case "another rank's":
            send(second, second, zero._membership.control)
    with pytest.raises(errors.RankFailedError, match="Rank 1"):
        zero.barrier()


def test_a_rank_does_not_believe_an_unsigned_answer():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        rank, server = wire.Connection(ours), wire.Connection(theirs)
        rank.session_key = server.session_key = "secret"
        server.send("passed", number=1)
        assert rank.receive("passed", 60)["number"] == 1
        server.session_key = "guess"
        server.send("passed", number=2)
        with pytest.raises(wire.GarbledError):
            rank.receive("passed", 60)


def test_the_data_connection_needs_its_own_proof(job, monkeypatch):
    send = wire.Connection.send

    def send_to_another_greeting(self, kind, **fields):
        if kind != "attach" or fields["rank"] == 0:
            return send(self, kind, **fields)
        with socket.create_connection(("127.0.0.1", job.port), 60) as other:
            (copy := wire.Connection(other)).receive("greeting", 60)
            send(copy, kind, **fields)
            assert other.recv(1) == b""
        return send(self, kind, **fields)

    monkeypatch.setattr(wire.Connection, "send", send_to_another_greeting)
    on_each(job.join_all(2, job_id="secret"), Coordinator.barrier)


@given(st.lists(st.binary(min_size=1) | st.sampled_from([b"{", b'"type":', b'"a"', b"}\n"])))
def test_any_bytes_are_a_message_or_garbled(pieces):
    lines = wire.Lines(100)
    with suppress(wire.GarbledError):
        for piece in pieces:
            lines.feed(piece)
            while message := lines.take():
                assert isinstance(message["type"], str)


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")

    def make(name, *arguments):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}"]
        command = ["openssl", "req", "-x509", "-days", "2", *key, *files, *arguments]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    make("ca"), make("other-ca")
    for name, issuer, names in (
        ("good", "ca", "DNS:head.invalid,URI:spiffe://ours/rank"),
        ("neighbour", "ca", "URI:spiffe://theirs/rank"),
        ("forged", "other-ca", "DNS:head.invalid,URI:spiffe://ours/rank"),
    ):
        signed = ["-CA", f"{issuer}.pem", "-CAkey", f"{issuer}.key"]
        make(name, *signed, "-addext", f"subjectAltName={names}")

    def variables(name):
        return {
            "JAX_MTLS_CERT_FILE": folder / f"{name}.pem",
            "JAX_MTLS_KEY_FILE": folder / f"{name}.key",
            "JAX_MTLS_CA_FILE": folder / "ca.pem",
        }

    return variables


@with_tls
@pytest.mark.parametrize("prefix", ["", "spiffe://ours/"])
def test_mutual_tls(job, certificates, prefix):
    def start(rank, name):
        # All ranks are local, so the address is only the name that the certificate must have.
        local = {"LOCAL_RANK": rank, "LOCAL_WORLD_SIZE": 2, "MASTER_ADDR": "head.invalid"}
        tls = certificates(name) | {"JAX_MTLS_PEER_URI_PREFIX": prefix} if name else {}
        return job.rank(rank, 2, MEET, "c.get('never')", **local, **tls)

    zero = start(0, "good")
    assert "requires mutual TLS" in start(1, None).raises("UnauthenticatedError")
    for name in ["forged", "neighbour"] if prefix else ["forged"]:
        assert "Mutual TLS with the coordinator" in start(1, name).raises("UnauthenticatedError")
    one = start(1, "good")
    zero.hear("met"), one.hear("met")
    zero.server().kill()
    one.raises("RankFailedError", 0)


def test_only_a_trusted_certificate_can_take_a_rank(job, certificates, monkeypatch):
    """The job never starts, so this part of mutual TLS runs with any jaxlib."""
    monkeypatch.setattr(jaxlib_service, "check_supports_tls", lambda: None)

    def tls(name):
        return MutualTls(*certificates(name).values(), "spiffe://ours/")

    job.join_on_thread(0, 3, tls=tls("good"))
    job.wait_for_ranks(job.server(), 1)
    for name in ("forged", "neighbour"):
        with pytest.raises(errors.UnauthenticatedError, match="Mutual TLS with the coordinator"):
            job.join(1, 3, tls=tls(name))
    with pytest.raises(errors.DeadlineExceededError, match=r"(?s)rank 2 of 3.*failed mutual TLS"):
        job.join(1, 3, timeout=1, tls=tls("good"))


@with_tls
def test_a_certificate_for_another_name(job, certificates):
    text = job.rank(0, 2, MEET, **certificates("good")).raises("UnauthenticatedError")
    assert "is for localhost" in text


@pytest.mark.skipif(HAS_TLS, reason="this jaxlib has mutual TLS")
def test_tls_is_never_silently_dropped(certificates):
    with pytest.raises(errors.UnimplementedError, match="would run unprotected"):
        Coordinator.start(tls=MutualTls(*certificates("good").values()))


def test_mismatched_and_missing_tls_files(certificates):
    cert, _, authorities = certificates("good").values()
    other_key = certificates("forged")["JAX_MTLS_KEY_FILE"]
    with pytest.raises(errors.InvalidArgumentError, match=r"with the key .*forged\.key"):
        Coordinator.start(tls=MutualTls(cert, other_key, authorities))
    with pytest.raises(errors.InvalidArgumentError, match=r"absent\.pem: No such file"):
        Coordinator.start(tls=MutualTls(cert, other_key, "absent.pem"))
