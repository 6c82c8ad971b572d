"""Counts NVIDIA GPUs from the file system, without starting the driver."""

import os
import re
from contextlib import suppress
from pathlib import Path

from xlaplug import Option, host

# The oldest driver that runs each major version of CUDA.
FIRST_DRIVERS = {12: 525, 13: 580}
VISIBLE = "CUDA_VISIBLE_DEVICES"

_NVIDIA = 0x10DE
# VGA and 3D controllers; an NVSwitch is a bridge, and a card's audio function is neither.
_GPU_CLASSES = (0x0300, 0x0302)
_CONTAINER_FILES = (
    ".dockerenv",
    "run/.containerenv",
    "run/secrets/kubernetes.io",
    ".singularity.d",
)
STATED_COUNT = Option("GPU_NUM_DEVICES", int, minimum=0, env=("GPU_NUM_DEVICES",))


def usable_count() -> int:
    """GPU_NUM_DEVICES replaces the count, but cannot show what CUDA_VISIBLE_DEVICES hides."""
    stated = STATED_COUNT.from_env()
    if not isinstance(stated, int):
        return visible_count()
    listed = visible_entries()
    return stated if listed is None else min(stated, _count_selected(listed, None))


def visible_count() -> int:
    """How many GPUs CUDA would show this process."""
    gpus, listed = attached(), visible_entries()
    if listed is None:
        return len(gpus)
    return _count_selected(listed, None if is_wsl() else gpus)


def visible_entries() -> list[str] | None:
    # Unlike other variables, this one means something when it is empty.
    text = os.environ.get(VISIBLE)
    return None if text is None else [entry.strip() for entry in text.split(",")]


def well_formed_entries() -> list[str]:
    """The entries of CUDA_VISIBLE_DEVICES that CUDA would take if every such GPU existed."""
    listed = visible_entries() or []
    return listed[: _count_selected(listed, None)]


def is_wsl() -> bool:
    """WSL has one node for any number of GPUs."""
    return os.path.exists(host.sysroot() / "dev/dxg")


def in_container() -> bool:
    return any(os.path.exists(host.sysroot() / name) for name in _CONTAINER_FILES)


def on_the_bus() -> list[host.PciDevice]:
    return [pci for pci in host.pci_devices(_NVIDIA) if pci.device_class >> 8 in _GPU_CLASSES]


def driver_version() -> str | None:
    """The kernel module's."""
    match = re.search(r"\s(\d+(?:\.\d+)+)", host.read_text("proc/driver/nvidia/version"))
    return match[1] if match else None


def driver_major_version() -> int | None:
    return int(version.partition(".")[0]) if (version := driver_version()) else None


def is_withheld(node: Path) -> bool:
    """Open to all by its mode, and yet refused: a scheduler's cgroup keeps it for another job."""
    with suppress(OSError):
        return node.stat().st_mode & 0o006 == 0o006 and not os.access(node, os.R_OK | os.W_OK)
    return False


def attached() -> list[str | None]:
    """The UUID, where known, of each GPU that this process could open."""
    root = host.sysroot()
    nodes = _open_nodes()
    if not nodes and any(root.glob("dev/nvidia[0-9]*")):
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
        # The node is there for any make of GPU, and Windows supplies the maker's libraries.
        libraries = root / "usr/lib/wsl/lib"
        return [] if os.path.isdir(libraries) and not any(libraries.glob("libcuda.so*")) else [None]
    if details:
        # The driver makes missing nodes on first use, but only in the kernel's own /dev.
        return uuids if re.search(r" /dev devtmpfs ", host.read_text("proc/self/mounts")) else []
    return [] if in_container() else [None for _ in on_the_bus()]


def models_by_address() -> dict[str, str]:
    """The driver's GPUs by PCI address, less those for which this process was given no node."""
    nodes = _open_nodes()
    return {
        address: "".join(re.findall(r"^Model:\s*(.*)", text, re.MULTILINE))
        for address, text in _details_by_address().items()
        if not nodes or _field(text, "Device Minor") in (None, *nodes)
    }


def _open_nodes() -> set[str]:
    """The minor numbers of the device nodes that this process may open."""
    paths = host.sysroot().glob("dev/nvidia[0-9]*")
    return {path.name.removeprefix("nvidia") for path in paths if not is_withheld(path)}


def _details_by_address() -> dict[str, str]:
    root = host.sysroot()
    return {
        folder.name: host.read_text(folder.relative_to(root) / "information")
        for folder in sorted(root.glob("proc/driver/nvidia/gpus/*"))
    }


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
    """`gpus` is None when they cannot be listed, and then any well-formed entry counts."""
    if re.fullmatch(r"\+?[0-9]{1,9}", entry):
        return int(entry) if gpus is None or int(entry) < len(gpus) else None
    if not entry.startswith(("gpu-", "mig-")) or gpus == []:
        return None
    if entry.startswith("mig-") or gpus is None or not all(gpus):
        return entry
    matches = [index for index, uuid in enumerate(gpus) if uuid and uuid.startswith(entry)]
    return matches[0] if len(matches) == 1 else None
