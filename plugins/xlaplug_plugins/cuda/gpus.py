"""Counts NVIDIA GPUs from the file system, without starting the driver."""

import ctypes
import os
import re
from contextlib import suppress
from pathlib import Path

from xlaplug import Option, host

# The oldest driver that runs each major version of CUDA.
MIN_DRIVERS = {12: 525, 13: 580}
VISIBLE = "CUDA_VISIBLE_DEVICES"
WSL_FOLDER = "usr/lib/wsl/lib"

_NVIDIA = 0x10DE
# VGA and 3D controllers; an NVSwitch is a bridge, and a card's audio function is neither.
_GPU_CLASSES = (0x0300, 0x0302)
COUNT_OVERRIDE = Option("GPU_NUM_DEVICES", int, minimum=0, env="GPU_NUM_DEVICES")


def usable_count() -> int:
    """Return the GPU count, or GPU_NUM_DEVICES if it is set. CUDA_VISIBLE_DEVICES limits both."""
    override = COUNT_OVERRIDE.from_env()
    if not isinstance(override, int):
        return visible_count()
    listed = visible_entries()
    return override if listed is None else min(override, _count_selected(listed, None))


def visible_count() -> int:
    """Return how many GPUs CUDA would show to this process."""
    gpus, listed = attached(), visible_entries()
    if listed is None:
        return len(gpus)
    return _count_selected(listed, None if is_wsl() else gpus)


def count_in_running_driver() -> int | None:
    """Return None until this process has run cuInit, which reads CUDA_VISIBLE_DEVICES once."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return None
    count = ctypes.c_int()
    return count.value if driver.cuDeviceGetCount(ctypes.byref(count)) == 0 else None


def visible_entries() -> list[str] | None:
    # Unlike other variables, this one means something when it is empty.
    text = os.environ.get(VISIBLE)
    return None if text is None else [entry.strip() for entry in text.split(",")]


def well_formed_entries() -> list[str]:
    """Return the entries of CUDA_VISIBLE_DEVICES that CUDA would accept if their GPUs existed."""
    listed = visible_entries() or []
    return listed[: _count_selected(listed, None)]


def is_wsl() -> bool:
    """Return whether this is WSL, which has one device node for any number of GPUs."""
    return os.path.exists(host.sysroot() / "dev/dxg")


def pci_devices() -> list[host.PciDevice]:
    return [pci for pci in host.pci_devices(_NVIDIA) if pci.device_class >> 8 in _GPU_CLASSES]


def driver_version() -> str | None:
    """Return the version of the kernel module, or None if it is not loaded."""
    match = re.search(r"\s(\d+(?:\.\d+)+)", host.read_text("proc/driver/nvidia/version"))
    return match[1] if match else None


def driver_major_version() -> int | None:
    return int(version.partition(".")[0]) if (version := driver_version()) else None


def device_nodes() -> list[Path]:
    return list(host.sysroot().glob("dev/nvidia[0-9]*"))


def is_blocked(node: Path) -> bool:
    """Return whether access is denied although the mode allows it, as a scheduler's cgroup does."""
    with suppress(OSError):
        return node.stat().st_mode & 0o006 == 0o006 and not os.access(node, os.R_OK | os.W_OK)
    return False


def attached() -> list[str | None]:
    """Return an entry for each GPU that this process could open: its UUID, or None if unknown."""
    nodes = _open_nodes()
    if not nodes and device_nodes():
        return []
    details = list(_details_by_address().values())
    minors = [_field(text, "Device Minor") for text in details]
    uuids = [_field(text, "GPU UUID") for text in details]

    # A container sees all of the host's GPUs in proc and on the bus, but has nodes for its own.
    if nodes and details and all(minors):
        return [uuid for minor, uuid in zip(minors, uuids, strict=True) if minor in nodes]
    if nodes:
        return uuids if 0 < len(details) <= len(nodes) else [None] * len(nodes)
    if is_wsl():
        # The node exists for any vendor's GPU, so look for NVIDIA's library from Windows.
        libraries = host.sysroot() / WSL_FOLDER
        return [] if os.path.isdir(libraries) and not any(libraries.glob("libcuda.so*")) else [None]
    if details:
        # The driver makes missing nodes on first use, but only in the kernel's own /dev.
        return uuids if re.search(r" /dev devtmpfs ", host.read_text("proc/self/mounts")) else []
    return [] if host.container() else [None for _ in pci_devices()]


def models_by_address() -> dict[str, str]:
    """Return each GPU's model by PCI address. Omit GPUs whose device node this process lacks."""
    nodes = _open_nodes()
    return {
        address: "".join(re.findall(r"^Model:\s*(.*)", text, re.MULTILINE))
        for address, text in _details_by_address().items()
        if not nodes or _field(text, "Device Minor") in (None, *nodes)
    }


def _open_nodes() -> set[str]:
    """Return the minor numbers of the device nodes that this process may open."""
    return {x.name.removeprefix("nvidia") for x in device_nodes() if not is_blocked(x)}


def _details_by_address() -> dict[str, str]:
    folders = sorted(host.sysroot().glob("proc/driver/nvidia/gpus/*"))
    return {folder.name: host.read_text(folder.absolute() / "information") for folder in folders}


def _field(text: str, name: str) -> str | None:
    # The driver prints question marks for a UUID that it has not read yet.
    match = re.search(rf"^{name}:[ \t]*([\w-]+)[ \t]*$", text, re.MULTILINE)
    return match[1].lower() if match else None


def _count_selected(entries: list[str], gpus: list[str | None] | None) -> int:
    """CUDA stops at the first entry that names no GPU, and shows none if one is named twice."""
    chosen: list[int | str] = []
    for entry in entries:
        gpu = _resolve(entry.lower(), gpus)
        if gpu is None:
            break
        chosen.append(gpu)
    return len(chosen) if len(set(chosen)) == len(chosen) else 0


def _resolve(entry: str, gpus: list[str | None] | None) -> int | str | None:
    """Return the GPU that `entry` names. If `gpus` is None, any well-formed entry is accepted."""
    if re.fullmatch(r"\+?[0-9]{1,9}", entry):
        return int(entry) if gpus is None or int(entry) < len(gpus) else None
    if not entry.startswith(("gpu-", "mig-")) or gpus == []:
        return None
    if entry.startswith("mig-") or gpus is None or not all(gpus):
        return entry
    matches = [index for index, uuid in enumerate(gpus) if uuid and uuid.startswith(entry)]
    return matches[0] if len(matches) == 1 else None
