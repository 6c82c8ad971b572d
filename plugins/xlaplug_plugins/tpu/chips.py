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
    """What TPU_VISIBLE_CHIPS numbers, which on TPU7x is the halves of chips."""
    return len(_on_the_bus())


def come_in_halves() -> bool:
    return any(pci.device == _TPU7X for pci in _on_the_bus())


def visible_entries() -> list[str]:
    stated = host.getenv("TPU_VISIBLE_CHIPS")
    return [chip.strip() for chip in stated.split(",")] if stated else []


def nodes() -> list[Path]:
    """In the chips' order, which is not that of the VFIO groups' numbers."""
    root, chips = host.sysroot(), _on_the_bus()
    links = [root / f"sys/bus/pci/devices/{pci.address}/iommu_group" for pci in chips]
    groups = [root / "dev/vfio" / link.readlink().name for link in links if link.is_symlink()]
    found = _by_number(root, "dev/accel") or groups or _by_number(root, "dev/vfio/")
    return list(filter(os.path.exists, found)) if chips else []


def on_real_tpu_host() -> bool:
    """Chips in a copied tree are not this machine's."""
    return host.getenv("XLAPLUG_SYSROOT") is None and chip_count() > 0


def _on_the_bus() -> list[host.PciDevice]:
    return [pci for pci in host.pci_devices(_GOOGLE) if pci.device in _TPU_DEVICES]


def _by_number(root: Path, prefix: str) -> list[Path]:
    return sorted(root.glob(f"{prefix}[0-9]*"), key=lambda node: (len(node.name), node.name))
