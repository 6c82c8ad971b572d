"""Finds TPU chips and their device nodes in the file system."""

import os
from pathlib import Path

from xlaplug import host

_GOOGLE = 0x1AE0
_TPU7X = 0x0076
# Google's virtual disks and network cards have the same vendor id.
_TPU_DEVICES = {
    0x0027,  # v2 and v3
    0x005E,  # v4
    0x0062,  # v5p
    0x0063,  # v5e
    0x006F,  # v6e
    _TPU7X,
    0x007C,  # TPU8t
    0x0083,  # TPU8i
}


def chip_count() -> int:
    """Count the chips as TPU_VISIBLE_CHIPS does, where each half of a TPU7x chip is one."""
    return len(_pci_devices())


def has_two_devices_per_chip() -> bool:
    return any(pci.device == _TPU7X for pci in _pci_devices())


def visible_entries() -> list[str]:
    text = host.getenv("TPU_VISIBLE_CHIPS")
    return [chip.strip() for chip in text.split(",")] if text else []


def nodes() -> list[Path]:
    """Return the device nodes in the order of the chips. VFIO groups are numbered differently."""
    root, chips = host.sysroot(), _pci_devices()
    links = [root / f"sys/bus/pci/devices/{pci.address}/iommu_group" for pci in chips]
    groups = [root / "dev/vfio" / link.readlink().name for link in links if link.is_symlink()]
    found = _numbered_nodes(root, "dev/accel") or groups or _numbered_nodes(root, "dev/vfio/")
    return list(filter(os.path.exists, found)) if chips else []


def on_real_tpu_host() -> bool:
    """Return whether this machine has chips. Those under XLAPLUG_SYSROOT belong to another one."""
    return host.getenv("XLAPLUG_SYSROOT") is None and chip_count() > 0


def _pci_devices() -> list[host.PciDevice]:
    return [pci for pci in host.pci_devices(_GOOGLE) if pci.device in _TPU_DEVICES]


def _numbered_nodes(root: Path, prefix: str) -> list[Path]:
    return sorted(root.glob(f"{prefix}[0-9]*"), key=lambda node: (len(node.name), node.name))
