"""Where the coordinator listens, and where a rank finds it."""

import errno
import ipaddress
import re
import socket
import threading
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from xlaplug._distributed.schedulers import MPIRUN_ADDRESSES, addresses_of_mpirun
from xlaplug._distributed.world import DEFAULT_PORT, World
from xlaplug.errors import InvalidArgumentError, UnavailableError

SERVER_MAIN = f"{__package__}.server.main:main"


@dataclass(frozen=True)
class Endpoint:
    """Rank 0's certificate must have `name`. Ranks connect to `host`, then to `other_hosts`."""

    name: str
    host: str
    port: int
    spans_hosts: bool
    other_hosts: tuple[str, ...] = ()

    def __str__(self) -> str:
        return host_and_port(self.host, self.port) if self.port else self.host


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def endpoint_of(world: World) -> Endpoint:
    """Raise if the ranks of this world could never find each other. This opens no socket."""
    world._check()
    _check_rank_is_known(world)
    variable = world._variable("address")
    name = host_name(world.address, world._describe("address"), variable)
    ip = _as_ip(name)
    has_remote_ranks = bool(world._variable("local_size")) and world.local_size < world.size
    if has_remote_ranks and world._is_default("address"):
        raise InvalidArgumentError(
            f"This host runs {world._describe('local_size')} of {world._describe('size')} "
            "processes, but no variable says where rank 0 is.",
            hint="Set MASTER_ADDR to its host, on every rank.",
            variable="MASTER_ADDR",
        )
    # A single process can use any free port, because no other rank has to find it.
    alone = world.size == 1 and world.port == DEFAULT_PORT and not world._variable("port")
    port = 0 if alone else world.port
    if ip and ip.is_loopback:
        return Endpoint(name, name, port, has_remote_ranks)
    if name.lower() == "localhost" or world.local_size == world.size:
        return Endpoint(name, "127.0.0.1", port, has_remote_ranks)
    others = addresses_of_mpirun()[1:] if variable == MPIRUN_ADDRESSES else ()
    return Endpoint(name, name, port, spans_hosts=True, other_hosts=tuple(others))


def host_name(address: object, description: str, variable: str | None) -> str:
    name = str(address).strip().removeprefix("[").removesuffix("]")
    if not (_as_ip(name) or re.fullmatch(r"(?:[\w-]{1,63}\.)*+[\w-]{0,63}", name)) or not name:
        raise InvalidArgumentError(
            f"The coordinator's address is {description}.",
            hint="Give a host's name or IP address alone; the port goes in XLA_COORDINATOR_PORT.",
            variable=variable,
        )
    return name


def _check_rank_is_known(world: World) -> None:
    rank_is_local = bool(world.sources) and world._variable("rank") == world._variable("local_rank")
    if rank_is_local and world.size > world.local_size:
        missing = "RANK"
    elif world._is_default("local_rank") and world.local_size > 1:
        missing = "LOCAL_RANK"
    else:
        return
    raise InvalidArgumentError(
        f"The job has {world._describe('size')} processes, but no variable says which one this is.",
        hint=f"Set {missing}, or start the job with `xlaplug launch`.",
        variable=missing,
    )


def _as_ip(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def resolve(host: str, port: int, timeout: float) -> Any:
    """Call `getaddrinfo` so that Ctrl-C and a time-out can interrupt it."""
    # Given text, it would import the IDNA codec, which is slow and which an IP address never needs.
    if _as_ip(host):
        return socket.getaddrinfo(host.encode(), port, type=socket.SOCK_STREAM)
    answer: Future[Any] = Future()

    def look_up() -> None:
        try:
            answer.set_result(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        except (OSError, UnicodeError) as failure:
            answer.set_exception(OSError(getattr(failure, "strerror", failure)))

    threading.Thread(target=look_up, name="xlaplug-resolver", daemon=True).start()
    try:
        return answer.result(timeout)
    except TimeoutError:
        raise TimeoutError("the resolver gave no answer") from None


def listen(endpoint: Endpoint) -> socket.socket:
    try:
        if (ip := _as_ip(endpoint.host)) and not endpoint.other_hosts:
            try:
                return _bind(endpoint.host, endpoint.port)
            except OSError as failure:
                # Behind NAT, the address that the others use is not one of this host's.
                if ip.is_loopback or failure.errno != errno.EADDRNOTAVAIL:
                    raise
        # A host often resolves its own name to loopback, so a name means every interface.
        return _bind("::" if socket.has_dualstack_ipv6() else "0.0.0.0", endpoint.port)
    except OSError as failure:
        if failure.errno != errno.EADDRINUSE:
            raise UnavailableError(
                f"Rank 0 cannot listen on {endpoint}: {failure.strerror}.",
                hint="Check MASTER_ADDR and XLA_COORDINATOR_PORT.",
            ) from None
    raise UnavailableError(
        f"Rank 0 cannot listen on port {endpoint.port}: it is in use by "
        f"{port_holder(endpoint.port) or 'another process'}. That may be another job, or a second "
        "rank 0 of this one.",
        hint="End it, or set XLA_COORDINATOR_PORT to a free port on every rank.",
        variable="XLA_COORDINATOR_PORT",
    )


def _bind(host: str, port: int) -> socket.socket:
    family, *_, address = socket.getaddrinfo(host, port, flags=socket.AI_NUMERICHOST)[0]
    return socket.create_server(address, family=family, backlog=65535, dualstack_ipv6=host == "::")


def port_holder(port: int) -> str | None:
    """Describe the process that listens on the port, or return None if there is none."""
    with suppress(Exception):
        import psutil

        for use in psutil.net_connections("tcp"):
            if use.status == psutil.CONN_LISTEN and use.laddr and use.laddr[1] == port:
                if not use.pid:
                    return "a process of another user or container"
                process = psutil.Process(use.pid)
                ours = any(SERVER_MAIN in word for word in process.cmdline())
                return f"process {use.pid} ({'an xlaplug coordinator' if ours else process.name()})"
    return None
