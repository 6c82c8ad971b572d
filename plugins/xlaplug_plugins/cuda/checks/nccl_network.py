"""Checks NCCL's network settings against this host's interfaces and InfiniBand devices."""

import re
from collections.abc import Iterator
from dataclasses import replace

from xlaplug import host
from xlaplug.checks import Checkup, Finding, Limit, shell
from xlaplug_plugins.cuda.checks import places, upstream
from xlaplug_plugins.cuda.checks.effects import COLLECTIVE_FAILURES
from xlaplug_plugins.cuda.checks.nccl_settings import Setting, is_on, is_used, setting

IFNAME = "NCCL_SOCKET_IFNAME"

# Without a setting, NCCL takes the first of these lists that matches an interface.
_DEFAULT_INTERFACES = ("ib", "^docker,lo,virbr", "docker", "lo", "virbr")
_IP_VERSIONS = {"AF_INET": 4, "AF_INET6": 6}
# The usual defaults are 64 KiB and 8 MiB, and NCCL registers more than that for each peer.
_TOO_LITTLE_LOCKED = 64 << 20
# Amazon's EFA devices are listed with InfiniBand's, but NCCL reaches them only through a plugin.
_EFA = ("rdmap", "efa")
_CAP_IPC_LOCK = 1 << 14


def socket_interfaces(checkup: Checkup) -> Iterator[Finding]:
    stated, family = setting(IFNAME), setting("NCCL_SOCKET_FAMILY")
    if not is_used(checkup) or not (stated or family or checkup.spans_hosts):
        return
    # NCCL ignores a value of one character.
    stated = stated if stated and len(stated.value) > 1 else None
    lists = [stated] if stated else [Setting(IFNAME, value) for value in _DEFAULT_INTERFACES]
    interfaces = checkup.interfaces()
    running = [x for x in interfaces if x.is_up and x.addresses != ()]
    reachable = [x.name for x in running if not x.is_host_only]
    version = _IP_VERSIONS.get(family.value) if family else None
    usable = [
        x
        for x in running
        if not version
        or x.addresses is None
        or any(a.version == version and str(a.ip) != "::1" for a in x.addresses)
    ]
    matches = ([x for x in usable if choice.selects(x.name)] for choice in lists)
    chosen = next(filter(None, matches), [])

    if not chosen and family and any(y.selects(x.name) for y in lists for x in running):
        message = f"{family}, but no interface that NCCL may use has an IPv{version} address."
        yield _unfit(message, "Remove that setting.", family.remove())
    elif not chosen and stated:
        idle = [x.name for x in interfaces if x not in running and stated.selects(x.name)]
        yield _unfit(
            f"{stated}, which matches no interface that is up and has an address, so NCCL cannot "
            f"start. This host has {', '.join(x.name for x in running) or 'none'}."
            + (f" {idle[0]} is down or has no address." if idle else ""),
            "Name the interface that joins the job's hosts. Its name may differ on each host.",
            select_interface(reachable[0]) if reachable else stated.remove(),
        )
    elif checkup.spans_hosts and (stated or reachable):
        # The first interface starts the job, and all of them carry data if nothing faster does.
        has_faster_network = _chosen_ports() or _has_network_plugin(checkup)
        if wrong := [x.name for x in chosen[: 1 if has_faster_network else None] if x.is_host_only]:
            yield Finding(
                "interface-unreachable",
                "warning",
                f"{stated or f'{IFNAME} is not set'}, so NCCL uses {', '.join(wrong[:5])}, which "
                "the job's other hosts cannot reach.",
                "Name the interface that joins the job's hosts.",
                command=select_interface(reachable[0]) if reachable else "",
            )


def select_interface(name: str) -> str:
    return shell.export(IFNAME, name)


def infiniband(checkup: Checkup) -> Iterator[Finding]:
    if not is_used(checkup) or is_on("NCCL_IB_DISABLE"):
        return
    ports, chosen, stated = _ports(), _chosen_ports(), setting("NCCL_IB_HCA")
    active = [x for (x, _), is_up in ports.items() if is_up and not x.startswith(_EFA)]
    if stated and not chosen and not stated.value.startswith("^"):
        has_own_ports = any(not name.startswith(_EFA) for name, _ in ports)
        is_wanted = has_own_ports and checkup.spans_hosts
        listed = ", ".join(f"{a}:{b}{'' if up else ' (down)'}" for (a, b), up in ports.items())
        yield Finding(
            "setting-unfit",
            # Scripts often set it for every cluster, and that is harmless without such devices.
            "warning" if is_wanted else "info",
            f"{stated}, which matches no active port, so NCCL uses no InfiniBand or RoCE. This "
            f"host has {listed or 'no such device'}.",
            "Name the active devices." if active else "Bring a port up, or remove that setting.",
            command=shell.export(stated.name, "=" + ",".join(dict.fromkeys(active))) * bool(active),
        )
    if not chosen:
        return
    if _lacks_nodes():
        message = "The host has InfiniBand, but this container lacks /dev/infiniband."
        message += " NCCL then uses sockets between hosts, which are slower."
        yield Finding("infiniband-unusable", "info", message, places.how_to_pass_infiniband())
    yield from _address_index(chosen)
    capabilities = re.search(r"CapEff:\s*([0-9a-f]+)", host.read_text("proc/self/status"))
    may_exceed = capabilities and int(capabilities[1], 16) & _CAP_IPC_LOCK
    limit = Limit.of("locked memory").soft
    if limit is not None and limit <= _TOO_LITTLE_LOCKED and not may_exceed:
        finding = too_little_locked_memory()
        yield replace(finding, severity="warning" if checkup.spans_hosts else "info")


def too_little_locked_memory() -> Finding:
    limit = Limit.of("locked memory")
    fix, command = limit.how_to_raise()
    message = f"NCCL must lock memory for InfiniBand, and the limit (ulimit -l) is {limit}."
    explains = [f"collective-failed:{words}" for words in upstream.LOCKED_MEMORY_SIGNS]
    return Finding("limit-too-low", "error", message, fix, command=command, explains=explains)


def _address_index(chosen: list[tuple[str, int]]) -> Iterator[Finding]:
    if not (index := setting("NCCL_IB_GID_INDEX")):
        return
    for name, port in chosen:
        folder = f"sys/class/infiniband/{name}/ports/{port}"
        is_roce = host.read_text(f"{folder}/link_layer").strip() == "Ethernet"
        if is_roce and re.fullmatch(r"[0:]+\s*", host.read_text(f"{folder}/gids/{index.value}")):
            message = f"{index}, but {name}:{port} has no address at that index."
            fix = "Remove that setting. NCCL 2.21 and later choose the index themselves."
            finding = _unfit(message, fix, index.remove())
            yield replace(finding, explains=("collective-failed:ibv_modify_qp",))
            return


def network_plugin(checkup: Checkup) -> Iterator[Finding]:
    stated = setting("NCCL_NET")
    if not stated or not is_used(checkup) or stated.value.lower() == "socket":
        return
    if _has_network_plugin(checkup):
        return
    fix = "Remove that setting, so that NCCL chooses a network."
    if stated.value.lower() != "ib":
        problem = "NCCL itself has only IB and Socket, and its plugin libnccl-net.so is not found"
        fix = "Add the plugin's folder to LD_LIBRARY_PATH, or else remove that setting."
    elif is_on("NCCL_IB_DISABLE"):
        problem = str(setting("NCCL_IB_DISABLE"))
    elif not _chosen_ports():
        problem = "there is no active InfiniBand or RoCE port that NCCL may use"
    elif _lacks_nodes():
        problem, fix = "this container lacks /dev/infiniband", places.how_to_pass_infiniband()
    else:
        return
    yield _unfit(f"{stated}, but {problem}. So NCCL cannot start.", fix, stated.remove())


def _has_network_plugin(checkup: Checkup) -> bool:
    stated = setting("NCCL_NET_PLUGIN")
    names = stated.value.split(",") if stated else ["libnccl-net.so"]
    loader = checkup.loader()
    return any(loader.find(x) or loader.find(f"libnccl-net-{x}.so") for x in names)


def _ports() -> dict[tuple[str, int], bool]:
    """Return whether each port is active, by its device's name and its number."""
    ports = {}
    for device in sorted(host.sysroot().absolute().glob("sys/class/infiniband/*")):
        for port in sorted(device.glob("ports/[0-9]*")) or [device / "ports/1"]:
            state = host.read_text(port / "state")
            ports[device.name, int(port.name)] = not state or "ACTIVE" in state
    return ports


def _chosen_ports() -> list[tuple[str, int]]:
    stated = setting("NCCL_IB_HCA")
    active = [port for port, is_active in _ports().items() if is_active]
    chosen = [port for port in active if not stated or stated.selects(*port)]
    return [] if is_on("NCCL_IB_DISABLE") else chosen


def _lacks_nodes() -> bool:
    return bool(host.container()) and not (host.sysroot() / "dev/infiniband").exists()


def _unfit(message: str, fix: str, command: str) -> Finding:
    return Finding(
        "setting-unfit", "warning", message, fix, command=command, explains=COLLECTIVE_FAILURES
    )
