"""Turns NCCL's warnings into findings. `failures.py` says which warning each function reads."""

import re
from collections.abc import Callable
from re import Match

from xlaplug import host
from xlaplug.checks import Checkup, Finding, Limit, shell
from xlaplug_plugins.cuda.checks import (
    facts,
    library_failures,
    nccl,
    nccl_network,
    nccl_settings,
    places,
    upstream,
)

# Features that fail with a bare CUDA error on some drivers, containers and virtual machines.
_FEATURES = {
    "NCCL_CUMEM_HOST_ENABLE": "host memory through the driver's cuMem calls",
    "NCCL_NVLS_ENABLE": "NVLink SHARP",
    "NCCL_CUMEM_ENABLE": "GPU memory through the driver's cuMem calls",
}

_AMPLE_SHARED_MEMORY = 8 << 30


def missing(checkup: Checkup, match: Match[str]) -> Finding | None:
    if any(facts.copies_of(checkup, "nccl")):
        return library_failures.why_not_loaded(checkup, "nccl")
    return nccl.missing_library(checkup)


def too_old(checkup: Checkup, match: Match[str]) -> Finding:
    return library_failures.too_old(checkup, "nccl")


def for_other_cuda(checkup: Checkup, match: Match[str]) -> Finding:
    wheel, found = facts.copies_of(checkup, "nccl")
    path = wheel or (found.path if found else "libnccl.so.2")
    message = f"NCCL ({path}) was built for a newer CUDA than the driver supports."
    fix, command = places.how_to_upgrade_driver(), ""
    major = facts.cuda_major(checkup)
    wheels = checkup.packages("nvidia-nccl-cu*")
    own = [x for x in wheels if x.name.endswith(f"-cu{major}")]
    if wheel and (others := [x for x in wheels if x not in own]):
        message += f" {others[0].name} installs its library in the same place."
        fix += f", or keep only the build for CUDA {major}"
        installer = checkup.installer(others[0])
        restore = installer.reinstall(*own) if own else facts.install_component(checkup, "nccl")
        command = f"{installer.uninstall(*others)} && {restore}"
    return Finding("driver-too-old", "error", message, f"{fix}.", command=command)


def open_files(checkup: Checkup, match: Match[str]) -> Finding:
    limit = Limit.of("open files")
    fix, command = limit.how_to_raise()
    message = f"The process needs more open files than its limit (ulimit -n) of {limit}."
    return Finding("limit-too-low", "error", message, fix, command=command)


def locked_memory(checkup: Checkup, match: Match[str]) -> Finding | None:
    is_limited = Limit.of("locked memory").soft is not None
    return nccl_network.too_little_locked_memory() if is_limited else None


def shared_memory_full(checkup: Checkup, match: Match[str]) -> Finding:
    free = nccl.shared_memory_sizes()[1]
    if free is not None and free > _AMPLE_SHARED_MEMORY:
        message = f"NCCL cannot create its files in /dev/shm, although {free >> 20} MiB are free."
        return _without_shared_memory(message, "Let NCCL do without it, which is slower:")
    return nccl.too_little_shared_memory()


def shared_memory_denied(checkup: Checkup, match: Match[str]) -> Finding:
    fix = "Mount it writable, with the mode 1777. Or let NCCL do without it, which is slower:"
    return _without_shared_memory("NCCL may not create its files in /dev/shm.", fix)


def shared_memory_apart(checkup: Checkup, match: Match[str]) -> Finding:
    fix = "Set RemoveIPC=no in /etc/systemd/logind.conf, or systemd removes them at a logout."
    if host.container():
        fix = "Let the containers of one host share the host's IPC namespace and its /dev/shm."
    message = "A rank cannot find the file that another rank on this host made in /dev/shm."
    return _without_shared_memory(message, f"{fix} Or let NCCL do without it, which is slower:")


def _without_shared_memory(message: str, fix: str) -> Finding:
    command = shell.export("NCCL_SHM_DISABLE", 1)
    return Finding("shared-memory-unusable", "error", message, fix, command=command)


def no_interface(checkup: Checkup, match: Match[str]) -> Finding:
    return _wrong_interface(checkup, "NCCL found no network interface to use.", "")


def no_connection(checkup: Checkup, match: Match[str]) -> Finding:
    firewall = " NCCL listens on any free TCP port, so no firewall may stand between the ranks."
    return _wrong_interface(checkup, "NCCL cannot connect to another rank's address.", firewall)


def _wrong_interface(checkup: Checkup, message: str, advice: str) -> Finding:
    stated = nccl_settings.setting(nccl_network.IFNAME)
    running = [x for x in checkup.interfaces() if x.is_up and x.addresses != ()]
    names = [x.name for x in running if not x.is_host_only]
    # Within one host, loopback is the interface that no firewall or VPN gets in the way of.
    names = names if checkup.spans_hosts else ["lo"] if advice else [*names, "lo"]
    # If the host has only one interface, NCCL has chosen it by itself.
    is_chosen = not stated and [x.name for x in running if x.name != "lo"] == names
    others = [x for x in names if not is_chosen and not (stated and stated.value.lstrip("=") == x)]
    return Finding(
        "interface-unreachable",
        "error",
        f"{message} {stated or f'{nccl_network.IFNAME} is not set'}, and this host has "
        f"{', '.join(x.name for x in running) or 'no interface that is up'}.",
        f"Name an interface on which all ranks reach each other.{advice}",
        command=nccl_network.select_interface(others[0]) if others else "",
    )


def no_network(checkup: Checkup, match: Match[str]) -> Finding | None:
    stated = nccl_settings.setting("NCCL_NET")
    if stated and stated.value.lower() == "ib" and not checkup.loader().find("libibverbs.so.1"):
        message = f"{stated}, but NCCL needs libibverbs.so.1 for that, which is not found."
        fix = "Install your distribution's rdma-core packages. Or let NCCL choose a network:"
        return Finding("infiniband-unusable", "error", message, fix, command=stated.remove())
    return refused("NCCL_NET", "NCCL_NET_PLUGIN")(checkup, match)


def infiniband(checkup: Checkup, match: Match[str]) -> Finding:
    stated = list(filter(None, map(nccl_settings.setting, ("NCCL_IB_HCA", "NCCL_IB_GID_INDEX"))))
    return Finding(
        "infiniband-unusable",
        "error",
        " ".join(["NCCL's connection over InfiniBand or RoCE failed.", *(f"{x}." for x in stated)]),
        "Set NCCL_IB_HCA to devices that are on one network on all hosts. For RoCE, leave "
        "NCCL_IB_GID_INDEX to NCCL 2.21 or later. Or use sockets, which are slower:",
        command=shell.export("NCCL_IB_DISABLE", 1),
    )


def same_gpu(checkup: Checkup, match: Match[str]) -> Finding:
    fix = (
        "Start at most one rank for each GPU, and give each its own LOCAL_RANK. NCCL cannot join "
        "the MIG instances of one GPU."
    )
    return Finding("ranks-clash", "error", "Two of NCCL's ranks use the same GPU.", fix)


def nvlink_sharp(checkup: Checkup, match: Match[str]) -> Finding:
    message = "NCCL cannot use NVLink SHARP, which Fabric Manager sets up on the NVSwitches."
    fix = "Have Fabric Manager restarted and the GPUs reset. Or let NCCL do without it:"
    command = shell.export("NCCL_NVLS_ENABLE", 0)
    return Finding("nccl-feature-fails", "error", message, fix, command=command)


def no_peer_access(checkup: Checkup, match: Match[str]) -> Finding:
    message = "The driver does not let these GPUs use each other's memory, as NCCL tried to."
    fix = "Let NCCL copy through the host instead, which is slower:"
    command = shell.export("NCCL_P2P_DISABLE", 1)
    if "NVLINK" in match[0]:
        fix = "An NVLink may be faulty, so have the GPUs reset. To go on without that link:"
        command = shell.export("NCCL_IGNORE_DISABLED_P2P", 1)
    return Finding("peer-to-peer-broken", "error", message, fix, command=command)


def refused(*names: str) -> Callable[[Checkup, Match[str]], Finding | None]:
    """Return a reader for a warning that one of these settings causes."""

    def read(checkup: Checkup, match: Match[str]) -> Finding | None:
        if not (stated := list(filter(None, map(nccl_settings.setting, names)))):
            return None
        message = f"{' and '.join(map(str, stated))}, which NCCL cannot use here."
        command = "; ".join(filter(None, (x.remove() for x in stated)))
        fix = "Remove that setting, so that NCCL chooses for itself."
        return Finding("setting-unfit", "error", message, fix, command=command)

    return read


def topology(checkup: Checkup, match: Match[str]) -> Finding:
    return refused("NCCL_TOPO_FILE", "NCCL_GRAPH_FILE")(checkup, match) or Finding(
        "nccl-feature-fails",
        "error",
        "NCCL cannot read the GPUs' PCI topology from /sys.",
        "Mount the host's /sys, or set NCCL_TOPO_FILE to the file that the cloud provider gives "
        "for this type of machine.",
    )


def by_trial(checkup: Checkup, output: str) -> Finding | None:
    """Find the feature that breaks the all-reduce, when NCCL hangs or does not say which."""
    is_off = nccl_settings.is_on("NCCL_P2P_DISABLE")
    if not is_off and checkup.retry_collective(NCCL_P2P_DISABLE="1"):
        return nccl.broken_peer_to_peer(
            "Direct copies between these GPUs do not work: the all-reduce passed with "
            "NCCL_P2P_DISABLE=1. The usual causes are the IOMMU and ACS on a PCI bridge."
        )
    # These are tried only after an error, since each would take the whole time limit in a hang.
    for name, feature in _FEATURES.items() if re.search(upstream.NCCL_CUDA_FAILURE, output) else ():
        if checkup.retry_collective(**{name: "0"}):
            message = f"NCCL cannot use {feature} here: the all-reduce passed with {name}=0."
            command = shell.export(name, 0)
            return Finding("nccl-feature-fails", "error", message, "Turn it off.", command=command)
    return None
