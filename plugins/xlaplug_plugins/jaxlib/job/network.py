"""Chooses the address on which gloo listens, and closes gloo's connections."""

import ipaddress
import os
import socket
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

import psutil

from xlaplug import World, errors

Address: TypeAlias = tuple[str, int]

_LOOPBACK = "127.0.0.1"
_OPTION = "network_interface"


class Place(NamedTuple):
    """Processes with the same `network` share a loopback. `address` may be empty."""

    network: str
    address: str


def own_place(interface: str | None) -> Place:
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    # Machines that were restored from one snapshot differ only in their names.
    network = f"{boot} {socket.gethostname()} {os.readlink('/proc/self/ns/net')}"
    if interface:
        return Place(network, address_of(interface))
    return Place(network, _own_address_towards([World.from_env().address, socket.gethostname()]))


def listening_address(own: Place, places: Sequence[Place]) -> str:
    others = [place for place in places if place.network != own.network]
    if not others:
        return _LOOPBACK
    # On rank 0's host, the coordinator's name often resolves to loopback.
    if address := own.address or _own_address_towards(x.address for x in others if x.address):
        return address
    raise errors.FailedPreconditionError(
        "The job spans hosts, and this process found no address at which the others can reach it.",
        hint="Set GLOO_SOCKET_IFNAME to the name of the network interface that connects them.",
        options=[_OPTION],
    )


def address_of(interface: str) -> str:
    interfaces = psutil.net_if_addrs()
    for family in (socket.AF_INET, socket.AF_INET6):
        for found in interfaces.get(interface, ()):
            # A link-local address has a zone, which means nothing on another host.
            if found.family == family and "%" not in found.address:
                return found.address
    raise errors.InvalidArgumentError(
        f"This host has no network interface {interface!r} with an address.",
        hint=f"Set {_OPTION} or GLOO_SOCKET_IFNAME to one of {', '.join(interfaces)}.",
        options=[_OPTION],
    )


def _own_address_towards(hosts: Iterable[str]) -> str:
    """Return this host's end of the first route that is not loopback. No packet is sent."""
    for host in hosts:
        with suppress(OSError, UnicodeError):
            found = socket.getaddrinfo(host.strip("[]"), 1, type=socket.SOCK_DGRAM)
            # gloo cannot mix families, so all hosts prefer the same one.
            for family, kind, _, _, target in sorted(found):
                with suppress(OSError), socket.socket(family, kind) as probe:
                    probe.connect(target)
                    if not ipaddress.ip_address(own := probe.getsockname()[0]).is_loopback:
                        return str(own)
    return ""


def listeners() -> set[Address]:
    connections = psutil.Process().net_connections("tcp")
    return {(x.laddr.ip, x.laddr.port) for x in connections if x.status == psutil.CONN_LISTEN}


def disconnect(gloo_listeners: Collection[Address]) -> None:
    """Fail every collective with another process, at both ends. gloo has no way to cancel one."""
    connections = psutil.Process().net_connections("tcp")
    own_ends = {x.laddr for x in connections}
    for each in connections:
        is_gloos = each.laddr in gloo_listeners or each.raddr in gloo_listeners
        if is_gloos and each.raddr and each.raddr not in own_ends:
            with suppress(OSError), socket.socket(fileno=os.dup(each.fd)) as connection:
                connection.shutdown(socket.SHUT_RDWR)
