"""Lists this host's network interfaces, and tells whether the job has other hosts."""

import ipaddress
import socket
from dataclasses import dataclass
from pathlib import Path

from xlaplug import host
from xlaplug._distributed.world import World
from xlaplug.errors import Error

# Bridges that keep containers and virtual machines behind address translation.
PRIVATE_BRIDGES = ("docker", "br-", "podman", "cni-podman", "virbr", "lxcbr", "lxdbr", "vmnet")
# Every Kubernetes node has the same addresses on these, or none of its own.
_LOCAL_DEVICES = ("veth", "cali", "lxc", "kube-ipvs", "nodelocaldns")
# Open vSwitch and others put the host's real address on a bridge with such a name.
_EXTERNAL_BRIDGES = ("br-ex", "br-eth", "br-en", "br-bond", "br-lan", "br-mgmt")
_HOST_COUNTS = ("GROUP_WORLD_SIZE", "PET_NNODES", "NNODES", "SLURM_JOB_NUM_NODES", "SLURM_NNODES")


@dataclass(frozen=True)
class Interface:
    """A network interface of this host. `Checkup.interfaces` lists them.

    Attributes:
        name: Its name, such as "eth0".
        is_up: Whether it is up.
        addresses: Its addresses with their networks. It is None in a tree that was copied to
            `XLAPLUG_SYSROOT`, since sysfs has no addresses.
    """

    name: str
    is_up: bool
    addresses: tuple[ipaddress.IPv4Interface | ipaddress.IPv6Interface, ...] | None

    @property
    def is_host_only(self) -> bool:
        """Whether other hosts cannot reach it, as with loopback and a container bridge."""
        if self.name == "lo" or self.name.startswith(PRIVATE_BRIDGES + _LOCAL_DEVICES):
            return not self.name.startswith(_EXTERNAL_BRIDGES)
        # A server's link to its management controller has such an address.
        ipv4 = [address for address in self.addresses or () if address.version == 4]
        return bool(ipv4) and all(address.is_link_local for address in ipv4)


def interfaces() -> list[Interface]:
    """Return the interfaces in the order of getifaddrs, with those that have IPv4 first."""
    import psutil

    states, live = psutil.net_if_stats(), {}
    for name, entries in psutil.net_if_addrs().items():
        addresses = tuple(
            _with_prefix(entry.address, entry.netmask)
            for entry in entries
            if entry.family in (socket.AF_INET, socket.AF_INET6)
        )
        live[name] = Interface(name, name not in states or states[name].isup, addresses)
    root = host.sysroot()
    copied = [path.name for path in root.glob("sys/class/net/*") if path.is_dir()]
    if root == Path("/") or not copied:
        return list(live.values())

    def read(name: str, field: str) -> str:
        return host.read_text(f"sys/class/net/{name}/{field}").strip()

    names = sorted({"lo", *copied}, key=lambda name: (read(name, "ifindex").zfill(9), name))
    return [Interface(x, read(x, "operstate") in ("up", "unknown", ""), None) for x in names]


def host_index() -> str | None:
    return next(filter(None, map(host.getenv, ("GROUP_RANK", "NODE_RANK", "SLURM_NODEID"))), None)


def job_spans_hosts() -> bool:
    """Return whether a launcher's or scheduler's variables show that the job has other hosts."""
    try:
        world = World._read_env()
    except Error:
        return False
    if world._variable("local_size") or (world.size == 1 and world._variable("size")):
        return world.local_size < world.size
    if world.size > 1 and host_index() not in (None, "0"):
        return True
    # A batch script has no ranks yet. torchrun also takes a range such as 1:4.
    count = next(filter(None, map(host.getenv, _HOST_COUNTS)), "").partition(":")[0]
    return count.isdecimal() and int(count) > 1


def _with_prefix(
    address: str, mask: str | None
) -> ipaddress.IPv4Interface | ipaddress.IPv6Interface:
    prefix = f"/{int(ipaddress.ip_address(mask)).bit_count()}" if mask else ""
    return ipaddress.ip_interface(address.partition("%")[0] + prefix)
