from xlaplug import host

_GOOGLE = 0x1AE0
# Google's virtual disks and network cards have the same vendor id.
_TPU_DEVICES = {
    0x0027,  # v2 and v3
    0x005E,  # v4
    0x0062,  # v5p
    0x0063,  # v5e
    0x006F,  # v6e
    0x0076,  # TPU7x
    0x007C,  # TPU8t
    0x0083,  # TPU8i
}


def chip_count() -> int:
    return sum(pci.device in _TPU_DEVICES for pci in host.pci_devices(_GOOGLE))


def on_real_tpu_host() -> bool:
    """Chips in a copied tree are not this machine's."""
    return host.getenv("XLAPLUG_SYSROOT") is None and chip_count() > 0
