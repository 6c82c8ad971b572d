"""Checks what NCCL needs to join the GPUs of one host: its library, /dev/shm and PCI routes."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import replace

from xlaplug import host
from xlaplug.checks import Checkup, Finding, shell
from xlaplug_plugins.cuda import gpus
from xlaplug_plugins.cuda.checks import facts, nccl_settings, places, upstream

# This is Docker's default. NCCL takes several MiB for each pair of GPUs in each communicator.
_TOO_LITTLE = 64 << 20
_UNITS = {"": 0, "k": 10, "m": 20, "g": 30}


def nccl_library(checkup: Checkup) -> Iterator[Finding]:
    is_wanted = facts.cuda_major(checkup) and nccl_settings.is_used(checkup)
    if is_wanted and not any(facts.copies_of(checkup, "nccl")):
        # On one host the probe's all-reduce shows the fault, and many use only one of their GPUs.
        yield replace(
            missing_library(checkup), severity="warning" if checkup.spans_hosts else "info"
        )


def missing_library(checkup: Checkup) -> Finding:
    name = "libnccl.so.2"
    fix, command = "Install it.", facts.install_component(checkup, "nccl")
    if copies := [path for path in checkup.libraries_like(name) if path.name == name]:
        fix = f"Add {copies[0].parent} to the search path."
        command = shell.prepend("LD_LIBRARY_PATH", [copies[0].parent])
    return Finding(
        "library-missing",
        "error",
        f"{name} (NCCL) is not in a wheel or on the search path. Programs on several GPUs need it.",
        fix,
        command=command,
        explains=(f"collective-failed:{upstream.NO_NCCL}",),
    )


def shared_memory(checkup: Checkup) -> Iterator[Finding]:
    has_peers = (checkup.chips or 0) > 1 or (checkup.chips and nccl_settings.world().local_size > 1)
    if not has_peers or nccl_settings.is_on("NCCL_SHM_DISABLE"):
        return
    if (free := shared_memory_sizes()[1]) is not None and free <= _TOO_LITTLE:
        yield replace(too_little_shared_memory(), severity="warning")


def too_little_shared_memory() -> Finding:
    total, free = shared_memory_sizes()
    message = "/dev/shm has too little room for NCCL, which joins the GPUs of a host through it."
    fix, command = places.how_to_enlarge_shared_memory()
    if total is not None and free is not None:
        message += f" It has {free >> 20} MiB free of {total >> 20} MiB."
        if total >= 16 << 30 or (total > 16 * _TOO_LITTLE and free < total / 10):
            fix = "Remove the files that ended jobs left there, such as nccl-*. This lists them:"
            command = "ls -lhS /dev/shm"
    explains = [f"collective-failed:{words}" for words in upstream.SHARED_MEMORY_SIGNS]
    return Finding("shared-memory-low", "error", message, fix, command=command, explains=explains)


def shared_memory_sizes() -> tuple[int | None, int | None]:
    """Return the total and the free bytes. In a copied tree, only the mount's size is known."""
    if os.path.ismount(folder := host.sysroot() / "dev/shm"):
        usage = shutil.disk_usage(folder)
        # A tmpfs without a limit reports a size of 0.
        return (usage.total, usage.free) if usage.total else (None, None)
    mounts = host.read_text("proc/self/mounts") or host.read_text("proc/mounts")
    options = re.findall(r"^\S+ /dev/shm \S+ (\S+)", mounts, re.MULTILINE)
    size = (
        re.search(r"\bsize=([1-9][0-9]*)([kmg]?)(?:,|$)", options[-1].lower()) if options else None
    )
    total = int(size[1]) << _UNITS[size[2]] if size else None
    return total, total


def peer_to_peer(checkup: Checkup) -> Iterator[Finding]:
    level = nccl_settings.setting("NCCL_P2P_LEVEL")
    is_off = nccl_settings.is_on("NCCL_P2P_DISABLE") or (level and level.value in ("LOC", "NVL"))
    # GPUs on an NVSwitch do not reach each other over PCI.
    has_switch = any(host.sysroot().glob("dev/nvidia-nvswitch[0-9]*"))
    if (checkup.chips or 0) > 1 and not is_off and not has_switch and _iommu_translates():
        message = (
            "The IOMMU translates the GPUs' PCI traffic. On some machines, that makes NCCL's "
            "direct copies between GPUs hang or lose data."
        )
        yield replace(broken_peer_to_peer(message), severity="info")


def broken_peer_to_peer(message: str) -> Finding:
    return Finding(
        "peer-to-peer-broken",
        "error",
        message,
        "To keep direct copies, boot the host with iommu=pt or with the IOMMU off, and turn off "
        "ACS in its firmware. To do without them, which is slower:",
        command=shell.export("NCCL_P2P_DISABLE", 1),
        # These are the probe's words for a hang and for a wrong sum.
        explains=("collective-failed:gave no answer", "collective-failed:of the sum"),
    )


def _iommu_translates() -> bool:
    folders = (f"sys/bus/pci/devices/{gpu.address}/iommu_group" for gpu in gpus.pci_devices())
    if kinds := "".join(host.read_text(f"{folder}/type") for folder in folders):
        return "DMA" in kinds
    # Older kernels do not show a group's type.
    options = set(host.read_text("proc/cmdline").split())
    is_on = options & {"intel_iommu=on", "amd_iommu=on"} or any(
        host.sysroot().glob("sys/class/iommu/*")
    )
    return bool(is_on) and not options & {"iommu=pt", "iommu=off", "iommu.passthrough=1"}
