"""The job that this process's variables describe, and the way to its coordinator."""

import ipaddress
import os
import re
import shlex
import socket
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from xlaplug.checks import shell
from xlaplug.checks.finding import Finding
from xlaplug.coordinator.endpoint import Endpoint, endpoint_of, host_and_port, port_holder
from xlaplug.coordinator.resolver import resolve
from xlaplug.distributed.world import World
from xlaplug.errors import Error
from xlaplug.host import getenv

_LIMIT = 3
_RANK_VARIABLES = (
    *("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    *("PJRT_LOCAL_PROCESS_RANK", "PJRT_LOCAL_PROCESS_COUNT"),
)


def job_checks(has_joined: bool) -> Iterator[Finding]:
    try:
        world = World.from_env()
        endpoint = endpoint_of(world) if world.size > 1 else None
    except Error as error:
        yield rank_variables(error)
        return
    if endpoint:
        yield _describe(world)
    elif not (endpoint := _stated_without_ranks(world)):
        return
    yield from _proxies(endpoint.name)
    # Having joined, it knows the way, and the port's holder is its own coordinator.
    if not has_joined:
        yield from _route(world.rank if world.size > 1 else None, endpoint)


def rank_variables(error: Error) -> Finding:
    at_fault = [
        x for x in ("XLA_COORDINATOR_PORT", "MASTER_ADDR") if x == error.variable and getenv(x)
    ]
    stated = [name for name in _RANK_VARIABLES if getenv(name)]
    command = (
        shell.unset(*at_fault or stated) if at_fault or stated else shell.export("WORLD_SIZE", 1)
    )
    return Finding(
        "rank-variables",
        "error",
        error.summary,
        f"{error.hint or 'Correct the variables.'} To do without them:",
        command=command,
        explains=("plugin-misconfigured", "job-not-assembled"),
    )


def _stated_without_ranks(world: World) -> Endpoint | None:
    """A shell from which a job is about to be started."""
    match = re.fullmatch(r"\[?(.+?)\]?:([0-9]{1,5})", getenv("JAX_COORDINATOR_ADDRESS") or "")
    if match and int(match[2]) < 65536:
        return Endpoint(match[1], match[1], int(match[2]), spans_hosts=False)
    if world._variable("port"):
        return Endpoint(world.address, world.address.strip("[]"), world.port, spans_hosts=False)
    return None


def _describe(world: World) -> Finding:
    source = world.sources["rank"]
    if source.startswith("OMPI"):
        launcher = "Open MPI " + ("4" if getenv("OMPI_MCA_orte_hnp_uri") else "5")
    elif source.startswith("SLURM"):
        launcher = "Slurm"
    else:
        launcher = "torchrun" if getenv("TORCHELASTIC_RUN_ID") else "torchrun's variables"
    shown = world._shown
    return Finding(
        "job",
        "info",
        f"A job under {launcher}: rank {shown('rank')} of {shown('size')}, locally "
        f"{shown('local_rank')} of {shown('local_size')}. Rank 0 is at {shown('address')}, "
        f"port {shown('port')}.",
    )


def _proxies(name: str) -> Iterator[Finding]:
    # gRPC reads only the lower-case names.
    names = [x for x in ("grpc_proxy", "https_proxy", "http_proxy") if getenv(x)]
    exempt = os.environ.get("no_grpc_proxy", os.environ.get("no_proxy", ""))  # noqa: SIM112
    if names and not any(_covers(entry.strip(), name) for entry in exempt.split(",")):
        yield Finding(
            "coordinator-proxied",
            "warning",
            f"Because of {' and '.join(names)}, JAX's own start-up would go through a proxy to "
            f"reach {name}, and hang. xlaplug's coordinator does not.",
            "Exempt that host.",
            command=f'export no_grpc_proxy={shlex.quote(name)},"${{no_grpc_proxy-$no_proxy}}"',
        )


def _covers(entry: str, name: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(name) in ipaddress.ip_network(entry, strict=False)
    return bool(entry) and name.lower().endswith(entry.lower())


def _route(rank: int | None, endpoint: Endpoint) -> Iterator[Finding]:
    try:
        targets = resolve(endpoint.host, endpoint.port, _LIMIT)
    except OSError as failure:
        yield Finding(
            "coordinator-unreachable",
            "error",
            f"The coordinator's host {endpoint.host} does not resolve: {failure}.",
            "Set MASTER_ADDR to a name or address by which every host knows rank 0's.",
            explains=("job-not-assembled",),
        )
        return
    addresses = [ipaddress.ip_address(target[4][0]) for target in targets]
    if all(address.version == 6 for address in addresses):
        yield Finding(
            "coordinator-ipv6",
            "info",
            f"{endpoint.host} is reached by IPv6 only, so every rank's host needs that. Beside a "
            f"port, it needs brackets: {host_and_port(str(addresses[0]), endpoint.port)}.",
        )
    if rank == 0 or (rank is None and all(address.is_loopback for address in addresses)):
        yield from _port_is_free(endpoint)
    else:
        yield from _reach(endpoint, targets)


def _port_is_free(endpoint: Endpoint) -> Iterator[Finding]:
    if holder := port_holder(endpoint.port):
        with socket.socket() as spare:
            spare.bind(("127.0.0.1", 0))
            free_port = spare.getsockname()[1]
        command = shell.export("XLA_COORDINATOR_PORT", free_port)
        if str(endpoint) == getenv("JAX_COORDINATOR_ADDRESS"):
            command = shell.export(
                "JAX_COORDINATOR_ADDRESS", host_and_port(endpoint.host, free_port)
            )
        yield Finding(
            "coordinator-port-held",
            "error",
            f"Port {endpoint.port}, which rank 0 needs, is in use by {holder}.",
            "End that if it is left from an earlier attempt. Or use another port, on every rank:",
            command=command,
            explains=("job-not-assembled",),
        )


def _reach(endpoint: Endpoint, targets: Any) -> Iterator[Finding]:
    failures = []
    for family, *_, target in targets[:3]:
        try:
            with socket.socket(family) as probe:
                probe.settimeout(_LIMIT)
                probe.connect(target)
                return
        except OSError as failure:
            failures.append(failure)
    if any(isinstance(failure, ConnectionRefusedError) for failure in failures):
        yield Finding(
            "coordinator-not-listening",
            "info",
            f"The connection to {endpoint} was refused, as it is until rank 0 starts.",
            "To try the whole job, run this on every rank:",
            command="xlaplug doctor --distributed",
        )
    else:
        yield Finding(
            "coordinator-unreachable",
            "error",
            f"The connection to {endpoint} failed: {failures[0].strerror or 'it timed out'}.",
            f"Open TCP port {endpoint.port} between the hosts, and check that this is rank 0's.",
            explains=("job-not-assembled",),
        )
