"""Checks the job that this process's variables describe, and the route to its coordinator."""

import ipaddress
import os
import re
import socket
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from xlaplug._base import escaping
from xlaplug._distributed.coordinator.endpoint import (
    Endpoint,
    endpoint_of,
    host_and_port,
    port_holder,
    resolve,
)
from xlaplug._distributed.world import LAUNCH_RUN_PREFIX, World
from xlaplug._doctor import addresses
from xlaplug._doctor.addresses import TIMEOUT
from xlaplug.checks import shell
from xlaplug.checks._finding import Finding
from xlaplug.errors import Error
from xlaplug.host import getenv

_RANK_VARIABLES = (
    *("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    *("PJRT_LOCAL_PROCESS_RANK", "PJRT_LOCAL_PROCESS_COUNT"),
)
_SLICE_RANKS = ("TPU_WORKER_ID", "CLOUD_TPU_TASK_ID", "MEGASCALE_SLICE_ID")
_SLURM_STEP = ("SLURM_STEP_NODELIST", "SLURM_NTASKS", "SLURM_PROCID", "SLURM_LOCALID")
_LAUNCHERS = {
    "SLURM_PROCID": "Slurm",
    "PMI_RANK": "a PMI launcher",
    "JOB_COMPLETION_INDEX": "Kubernetes",
    **dict.fromkeys(_SLICE_RANKS, "a TPU slice"),
}


def job_checks(has_joined: bool) -> Iterator[Finding]:
    try:
        world = World._read_env()
        endpoint = endpoint_of(world) if world.size > 1 else None
    except Error as error:
        yield _rank_variables(error)
        return
    if unused := world._unused_launcher():
        yield Finding("launcher-unused", "warning", unused.summary, unused.hint)
    yield from _partial_slurm_step()
    yield from addresses.interface_checks(world)
    if endpoint:
        yield _job_finding(world)
        # A slice's hosts find each other without our coordinator, so its port may well be closed.
        if world.sources["rank"] in _SLICE_RANKS and not world._variable("port"):
            return
    if not has_joined:
        yield from addresses.address_checks(world)
    if not (endpoint := endpoint or _endpoint_before_launch(world)):
        return
    yield from _proxies(endpoint.name)
    # A rank that has joined has a working route, and its own coordinator holds the port.
    if not has_joined:
        yield from _route(world.rank if world.size > 1 else None, endpoint)


@contextmanager
def without_launcher_warning() -> Iterator[None]:
    """Hide the warning that this process and its children give, since it becomes a finding."""
    with warnings.catch_warnings():
        with suppress(Error):
            if unused := World._read_env()._unused_launcher():
                warnings.filterwarnings("ignore", re.escape(unused.summary))
        yield


def _partial_slurm_step() -> Iterator[Finding]:
    """This is only info, since a shell on a node is fine for a program of one process."""
    absent = [name for name in _SLURM_STEP if not getenv(name)]
    if getenv("SLURM_JOB_ID") and absent:
        yield Finding(
            "job",
            "info",
            f"This Slurm job does not set {' or '.join(absent)}, so jax.distributed.initialize() "
            "cannot read the job from Slurm. A program of one process does not need that call.",
            "To run several processes, start them with `srun --ntasks=N`.",
        )


def _rank_variables(error: Error) -> Finding:
    names = list(filter(getenv, _RANK_VARIABLES))
    if error.variable in ("XLA_COORDINATOR_PORT", "MASTER_ADDR") and getenv(error.variable):
        names = [error.variable]
    return Finding(
        "rank-variables",
        "error",
        error.summary,
        f"{error.hint or 'Correct the variables.'} Or run without these settings:",
        command=shell.unset(*names) if names else shell.export("WORLD_SIZE", 1),
        explains=("plugin-misconfigured", "job-not-assembled"),
    )


def _endpoint_before_launch(world: World) -> Endpoint | None:
    """Return the coordinator's address in a shell that has no ranks yet, if it sets one."""
    if stated := addresses.jax_address():
        return Endpoint(stated[0], *stated, spans_hosts=False)
    if world._variable("port"):
        return Endpoint(world.address, world.address.strip("[]"), world.port, spans_hosts=False)
    return None


def _launcher(source: str) -> str:
    """Name the launcher by the variable that gave the rank."""
    if source.startswith("OMPI"):
        return "Open MPI " + ("4" if getenv("OMPI_MCA_orte_hnp_uri") else "5")
    if source == "PMI_RANK" and getenv("MPI_LOCALRANKID"):
        return "Intel MPI" if getenv("I_MPI_HYDRA_UUID") else "MPICH"
    if source in _LAUNCHERS:
        return _LAUNCHERS[source]
    if run := getenv("TORCHELASTIC_RUN_ID"):
        return "`xlaplug launch`" if run.startswith(LAUNCH_RUN_PREFIX) else "torchrun"
    return "torchrun's variables"


def _job_finding(world: World) -> Finding:
    launcher, shown = _launcher(world.sources["rank"]), world._describe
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
            f"reach {name}, and hang. xlaplug's coordinator uses no proxy.",
            "Exempt that host.",
            command=f'export no_grpc_proxy={escaping.quote(name)},"${{no_grpc_proxy-$no_proxy}}"',
        )


def _covers(entry: str, name: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(name) in ipaddress.ip_network(entry, strict=False)
    return bool(entry) and name.lower().endswith(entry.lower())


def _route(rank: int | None, endpoint: Endpoint) -> Iterator[Finding]:
    try:
        targets = resolve(addresses.as_in_sysroot(endpoint.host), endpoint.port, TIMEOUT)
    except OSError as failure:
        yield _unreachable(
            f"The coordinator's host {endpoint.host} does not resolve: {failure}.",
            "Set MASTER_ADDR to a name or address of rank 0's host that every host can reach.",
        )
        return
    found = [ipaddress.ip_address(target[4][0]) for target in targets]
    if all(address.version == 6 for address in found):
        yield Finding(
            "coordinator-ipv6",
            "info",
            f"{endpoint.host} is reached by IPv6 only, so every host needs IPv6. Before a "
            f"port, the address needs brackets: {host_and_port(str(found[0]), endpoint.port)}.",
        )
    if rank == 0 or (rank is None and all(address.is_loopback for address in found)):
        yield from _port_is_free(endpoint)
    else:
        yield from _reach(endpoint, targets)


def _port_is_free(endpoint: Endpoint) -> Iterator[Finding]:
    if holder := port_holder(endpoint.port):
        with socket.create_server(("127.0.0.1", 0)) as unused:
            free_port = unused.getsockname()[1]
        command = shell.export("XLA_COORDINATOR_PORT", free_port)
        if str(endpoint) == getenv("JAX_COORDINATOR_ADDRESS"):
            address = host_and_port(endpoint.host, free_port)
            command = shell.export("JAX_COORDINATOR_ADDRESS", address)
        yield Finding(
            "coordinator-port-held",
            "error",
            f"Port {endpoint.port}, which rank 0 needs, is in use by {holder}.",
            "Stop it if it is left over from an earlier job. Or use another port on every rank:",
            command=command,
            explains=("job-not-assembled",),
        )


def _reach(endpoint: Endpoint, targets: Any) -> Iterator[Finding]:
    failures = []
    for family, *_, target in targets[:3]:
        try:
            with socket.socket(family) as probe:
                probe.settimeout(TIMEOUT)
                probe.connect(target)
                return
        except OSError as failure:
            failures.append(failure)
    if any(isinstance(failure, ConnectionRefusedError) for failure in failures):
        yield Finding(
            "coordinator-not-listening",
            "info",
            f"The connection to {endpoint} was refused, which is normal until rank 0 starts.",
            "To try the whole job, run this on every rank:",
            command="xlaplug doctor --distributed",
        )
    else:
        yield _unreachable(
            f"The connection to {endpoint} failed: {failures[0].strerror or 'it timed out'}.",
            f"Open TCP port {endpoint.port} between the hosts, and check rank 0's address.",
        )


def _unreachable(message: str, fix: str) -> Finding:
    return Finding("coordinator-unreachable", "error", message, fix, explains=["job-not-assembled"])
