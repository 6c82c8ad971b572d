"""Starts jaxlib's coordination service and clients, with arguments that prevent aborts."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any

from xlaplug import errors
from xlaplug._base import jaxlib_adapter
from xlaplug._base.isolation.environment import temporary_variables
from xlaplug._base.upstream import Upstream
from xlaplug._distributed.coordinator.tls import MutualTls

# Each of jaxlib's own time limits ends in an abort, so none may be reached.
FOREVER = 10**9


@cache
def load() -> jaxlib_adapter.Coordination:
    try:
        return jaxlib_adapter.coordination()
    except (ImportError, AttributeError) as failure:
        raise errors.FailedPreconditionError(
            f"The coordinator needs jaxlib 0.10 or later: {failure}.",
            hint="Run: pip install -U jax",
            requirement="jax>=0.10",
        ) from None


def check_supports_tls() -> None:
    if not load().has_tls:
        raise errors.UnimplementedError(
            "Mutual TLS is requested, but this jaxlib lacks it, and the job would run unprotected.",
            hint='Run, on Python 3.12 or later: pip install "jax>=0.12.1"',
            requirement="jax>=0.12.1",
        )


def start_service(socket_path: str, size: int, tls: MutualTls | None) -> object:
    return load().make_service(
        f"unix:{socket_path}",
        size,
        heartbeat_timeout=FOREVER,
        cluster_register_timeout=FOREVER,
        recoverable=True,
        **_tls_arguments(tls),
    )


def make_client(target: str, rank: int, tls: MutualTls | None, proxy: str | None) -> Any:
    variables = {"grpc_proxy": proxy or "", "no_grpc_proxy": "nowhere.invalid"}
    with temporary_variables(variables) if proxy else nullcontext():
        return load().make_client(
            target,
            rank,
            init_timeout=FOREVER,
            heartbeat_timeout=FOREVER,
            # This also makes shutdown() local, so it works after the service has gone.
            shutdown_on_destruction=False,
            **_tls_arguments(tls),
        )


def error_of(failure: Exception) -> errors.Error:
    if isinstance(failure, errors.Error):
        return failure
    text = str(failure).partition("\n")[0]
    kind: type[errors.Error] = errors.InternalError
    if match := Upstream.STATUS.search(text):
        kind, text = getattr(errors, match[1].title().replace("_", "") + "Error", kind), match[2]
    return kind(f"The coordination service failed: {text}")._quoting(text)


@contextmanager
def private_socket_path() -> Iterator[str]:
    """Yield a Unix socket's path. A TCP address could be proxied, or reached by other users."""
    with tempfile.TemporaryDirectory(prefix="xlaplug-") as folder, ExitStack() as stack:
        stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
        # The path goes through the descriptor, because it may have at most 107 bytes.
        yield f"/proc/self/fd/{descriptor}/{secrets.token_hex(8)}"


def _tls_arguments(tls: MutualTls | None) -> dict[str, Any]:
    return {f"mtls_{name}": value for name, value in tls._fields().items()} if tls else {}
