"""Finds the addresses and interfaces of a job that its other hosts could not reach."""

import ipaddress
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from xlaplug import host
from xlaplug._distributed.coordinator.endpoint import host_and_port, resolve
from xlaplug._distributed.world import World
from xlaplug.checks import shell
from xlaplug.checks._finding import Finding, Severity, some_of
from xlaplug.checks._network import (
    PRIVATE_BRIDGES,
    Interface,
    host_index,
    interfaces,
    job_spans_hosts,
)

Address: TypeAlias = ipaddress.IPv4Address | ipaddress.IPv6Address

TIMEOUT = 3
JAX_ADDRESS = "JAX_COORDINATOR_ADDRESS"
_GLOO = "GLOO_SOCKET_IFNAME"
_DEFAULT_BRIDGES = {"docker": "172.17.0.0/16", "podman": "10.88.0.0/16"}


def jax_address() -> tuple[str, int] | None:
    match = re.fullmatch(r"\[?(.+?)\]?:([0-9]{1,5})", host.getenv(JAX_ADDRESS) or "")
    return (match[1], int(match[2])) if match and int(match[2]) < 65536 else None


def as_in_sysroot(name: str) -> str:
    """Return the address that a copied tree's hosts file gives to `name`, or else the name."""
    lines = host.read_text("etc/hosts").splitlines() if host.sysroot() != Path("/") else []
    rows = (line.partition("#")[0].lower().split() for line in lines)
    return next((row[0] for row in rows if name.lower() in row[1:]), name)


def address_checks(world: World) -> Iterator[Finding]:
    stated = {}
    if variable := world._variable("address"):
        stated[variable] = world.address.strip("[]")
    if address := jax_address():
        stated[JAX_ADDRESS] = address[0]
    if not stated or not (world.size > 1 or job_spans_hosts()):
        return
    own = interfaces()
    for variable, name in stated.items():
        # The check of the route reports a name that does not resolve.
        with suppress(OSError):
            targets = resolve(as_in_sysroot(name), 0, TIMEOUT)
            found = [ipaddress.ip_address(target[4][0].partition("%")[0]) for target in targets]
            yield from _check_address(world, variable, name, found, own)


def _check_address(
    world: World, variable: str, name: str, found: list[Address], own: Sequence[Interface]
) -> Iterator[Finding]:
    is_name = name != str(found[0]) and name.lower() != "localhost"
    setting = f"{variable} gives {name}" + (f", which is {found[0]} here" if is_name else "")
    held = [(x, address) for x in own for address in x.addresses or ()]
    is_loopback = all(address.is_loopback or address.is_unspecified for address in found)
    is_own = is_loopback or any(address.ip in found for _, address in held)
    bridges = [x.name for x, address in held if _is_bridge(x) and found[0] in address.network]

    def unfit(severity: Severity, message: str, fix: str = "") -> Finding:
        general, command = _how_to_set(world, variable, own)
        return Finding(
            "coordinator-address-unfit",
            severity,
            message,
            fix or general,
            command="" if fix else command,
            explains=("job-not-assembled",),
        )

    spans_hosts, several = job_spans_hosts(), f"The job has several hosts, but {setting}"
    if spans_hosts and is_loopback and is_name:
        # Rank 0 listens on every interface if it is given a name, so its own host is not harmed.
        yield unfit(
            "info" if _may_be_first_host(world) else "warning",
            f"{several}. A host that resolves the name to loopback cannot reach rank 0, and a "
            "library that announces this address cannot be reached.",
            f"Give {name} its real address in /etc/hosts on every host, or set {variable} to that "
            "address.",
        )
    elif spans_hosts and is_loopback:
        yield unfit("warning", f"{several}, so each host would look for rank 0 on itself.")
    elif spans_hosts and bridges:
        yield unfit("warning", f"{several}, on the bridge {bridges[0]}, which only this host has.")
    elif spans_hosts and is_own and not _may_be_first_host(world):
        yield unfit(
            "warning",
            f"{setting}. That is this host, but rank 0 runs on another. This happens if each host "
            "sets the variable to its own name.",
        )
    elif world.size > 1 and world.rank == 0 and not is_own and held and not _is_one_host(world):
        # A service or address translation may lead here, but not from within the host's subnet.
        is_neighbour = any(found[0] in x.network for _, x in held) and not host.container()
        reachable = some_of(address.ip for x, address in held if not x.is_host_only)
        yield unfit(
            "warning" if is_neighbour else "info",
            f"This is rank 0, and {setting}. That is not an address of this host"
            f"{reachable and f' ({reachable})'}, so the others arrive only if it is forwarded.",
        )


def _is_bridge(interface: Interface) -> bool:
    return interface.is_host_only and interface.name.startswith(PRIVATE_BRIDGES)


def _is_one_host(world: World) -> bool:
    return world.local_size == world.size


def _may_be_first_host(world: World) -> bool:
    if index := host_index():
        return index == "0"
    # Launchers hand out ranks either host by host or round-robin.
    return not world._variable("local_size") or world.rank in (
        world.local_rank,
        world.local_rank * -(-world.size // world.local_size),
    )


def _how_to_set(world: World, variable: str, own: Sequence[Interface]) -> tuple[str, str]:
    # A launcher's own variable must not be changed, and MASTER_ADDR takes precedence over it.
    variable = variable if variable == JAX_ADDRESS else "MASTER_ADDR"
    port = address[1] if variable == JAX_ADDRESS and (address := jax_address()) else None
    fix = f"On every host, set {variable} to an address of rank 0's host that the others can reach."
    if host.getenv("SLURM_JOB_NODELIST"):
        first = '$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)'
        return fix, f'export {variable}="{first}{f":{port}" if port else ""}"'
    if host.container() == "kubernetes":
        return f"{fix} Give the pods a headless Service, and use pod 0's name in it.", ""
    usable = (x for x in own if x.is_up and not x.is_host_only and not _behind_bridge(own))
    found = [str(a.ip) for x in usable for a in x.addresses or () if not a.is_link_local]
    if world.size > 1 and world.rank == 0 and found:
        return fix, shell.export(variable, host_and_port(found[0], port) if port else found[0])
    return fix, ""


def _behind_bridge(own: Sequence[Interface]) -> bool:
    network = _DEFAULT_BRIDGES.get(host.container() or "")
    found = [a for x in own if not x.is_host_only for a in x.addresses or () if a.version == 4]
    return bool(found) and all(str(address.network) == network for address in found)


def interface_checks(world: World) -> Iterator[Finding]:
    spans_hosts, wanted = job_spans_hosts(), host.getenv(_GLOO)
    if not (spans_hosts or (wanted and world.size > 1)):
        return
    own, container = interfaces(), host.container() or ""
    if spans_hosts and _behind_bridge(own):
        yield Finding(
            "interface-unreachable",
            "warning",
            "The job has several hosts, but this container has an address only on the default "
            f"bridge, {_DEFAULT_BRIDGES[container]}. Ranks on other hosts cannot connect to it.",
            f"Start the container with `{container} run --network=host`.",
            explains=("job-not-assembled", "coordinator-address-unfit"),
        )
    usable = [x for x in own if x.addresses != () and not (spans_hosts and x.is_host_only)]
    # Gloo takes whole names only, unlike NCCL.
    names = {x.name for x in usable}
    if wrong := [name for name in (wanted or "").split(",") if name and name not in names]:
        better = [x.name for x in usable if x.is_up and not x.is_host_only]
        yield Finding(
            "setting-unfit",
            "warning",
            f"{_GLOO} names {some_of(wrong)}, but the interfaces that the job can use here are: "
            f"{some_of(x.name for x in usable) or 'none'}.",
            "Give the whole name of the interface that joins the job's hosts.",
            command=shell.export(_GLOO, better[0]) if better else shell.unset(_GLOO),
        )
