"""What a plugin may want to know about this machine, read without loading or importing anything."""

import json
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from xlaplug.errors import NotFoundError
from xlaplug.text import decode as decode_text
from xlaplug.text import setting

__all__ = [
    "PciDevice",
    "decode_text",
    "find_installed",
    "getenv",
    "pci_devices",
    "read_text",
    "sysroot",
]


# Set for the children of `xlaplug doctor --python`.
_OTHER_PATH = "_XLAPLUG_SEARCH_PATH"


class PciDevice(NamedTuple):
    address: str
    vendor: int
    device: int
    device_class: int


def getenv(name: str) -> str | None:
    """A variable's value without surrounding spaces. An empty variable counts as unset."""
    return os.environ.get(name, "").strip() or None


def sysroot() -> Path:
    """The folder whose `sys/`, `proc/` and `dev/` describe the hardware."""
    root = Path(os.path.expanduser(setting("XLAPLUG_SYSROOT") or "/"))
    if not os.path.isdir(root):
        raise NotFoundError(
            f"XLAPLUG_SYSROOT is {root}, which is no folder.",
            hint="Correct or unset it.",
            variable="XLAPLUG_SYSROOT",
        )
    return root


def read_text(path: str | Path) -> str:
    """A file under the sysroot, or the empty string if it cannot be read."""
    try:
        return (sysroot() / path).read_text(errors="replace")
    except OSError:
        return ""


def pci_devices(vendor: int) -> list[PciDevice]:
    """One vendor's devices on the PCI bus, in order of address."""
    root = sysroot()
    return [
        PciDevice(folder.name, vendor, _read_id(folder / "device"), _read_id(folder / "class"))
        for folder in (
            path.relative_to(root) for path in sorted(root.glob("sys/bus/pci/devices/*"))
        )
        if _read_id(folder / "vendor") == vendor
    ]


def find_installed(pattern: str) -> list[Path]:
    """The installed files that match a glob such as `acme/*.so`, in the order of `sys.path`."""
    roots = dict.fromkeys(os.path.realpath(entry) for entry in _search_path())
    return [
        path for root in roots if os.path.isdir(root) for path in sorted(Path(root).glob(pattern))
    ]


def _search_path() -> list[str]:
    return list(json.loads(stated)) if (stated := getenv(_OTHER_PATH)) else sys.path


def _look_in(path: list[str]) -> None:
    """Find plugins in another environment's folders instead of this one's."""
    os.environ[_OTHER_PATH] = json.dumps(path)
    # Last, so that they supply only that environment's own plugin classes.
    sys.path += [
        entry for entry in path if not re.search(r"/python[0-9.t]+(\.zip|/lib-dynload)?$", entry)
    ]


def _read_id(path: Path) -> int:
    try:
        return int(read_text(path), 16)
    except ValueError:
        return 0
