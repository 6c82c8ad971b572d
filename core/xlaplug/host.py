"""Reads facts about this machine for plugins, without loading or importing anything.

Hardware is read under the folder that `XLAPLUG_SYSROOT` names, so a test can stage it as files.
"""

import json
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from xlaplug._base.text import decode as decode_text
from xlaplug._base.text import setting
from xlaplug.errors import NotFoundError

__all__ = [
    "PciDevice",
    "container",
    "decode_text",
    "find_installed",
    "getenv",
    "pci_devices",
    "read_text",
    "sysroot",
]


# Set for the children of `xlaplug doctor --python`.
_SEARCH_PATH_VARIABLE = "_XLAPLUG_SEARCH_PATH"
# The files and variables that show each kind of container. The order matters, since Kubernetes
# may start a pod with Docker, and an image that was converted from Docker's keeps its file.
_CONTAINERS = {
    "apptainer": ("/.singularity.d", "APPTAINER_CONTAINER", "SINGULARITY_CONTAINER"),
    "enroot": ("ENROOT_PID",),
    "kubernetes": (
        "/run/secrets/kubernetes.io",
        "/var/run/secrets/kubernetes.io",
        "KUBERNETES_SERVICE_HOST",
    ),
    "podman": ("/run/.containerenv",),
    "docker": ("/.dockerenv",),
}
_CGROUPS = {"kubepods": "kubernetes", "/libpod-": "podman", "/docker/": "docker"}


class PciDevice(NamedTuple):
    """A device on the PCI bus. An id that cannot be read is 0.

    Attributes:
        address: Its place on the bus, such as `0000:3b:00.0`.
        vendor: The vendor's id, such as `0x10DE`.
        device: The model's id.
        device_class: The class, subclass and interface as three bytes, such as `0x030200`.
    """

    address: str
    vendor: int
    device: int
    device_class: int


def getenv(name: str) -> str | None:
    """Return a variable's value without surrounding spaces, or None if it is unset or empty."""
    return os.environ.get(name, "").strip() or None


def sysroot() -> Path:
    """Return the folder whose `sys/`, `proc/` and `dev/` describe the hardware.

    It is `XLAPLUG_SYSROOT` if that is set, and otherwise `/`.

    Raises:
        NotFoundError: `XLAPLUG_SYSROOT` does not name a folder.
    """
    root = Path(os.path.expanduser(setting("XLAPLUG_SYSROOT") or "/"))
    if not os.path.isdir(root):
        raise NotFoundError(
            f"XLAPLUG_SYSROOT is {root}, which is not a folder.",
            hint="Correct or unset it.",
            variable="XLAPLUG_SYSROOT",
        )
    return root


def read_text(path: str | Path) -> str:
    """Return the text of a file under `sysroot`, or "" if it cannot be read.

    Args:
        path: A relative path, such as `proc/driver/acme/version`. An absolute path is read as it
            is, outside the sysroot.
    """
    try:
        return (sysroot() / path).read_text(errors="replace")
    except OSError:
        return ""


def container() -> str | None:
    """Return the kind of container that this process runs in, or None if it is in none.

    The kinds are "docker", "podman", "kubernetes", "apptainer" and "enroot". Singularity counts as
    "apptainer", and a pod as "kubernetes" whatever its runtime is.
    """
    root, cgroups = sysroot(), read_text("proc/self/cgroup")
    by_cgroup = next((name for sign, name in _CGROUPS.items() if sign in cgroups), None)
    for name, signs in _CONTAINERS.items():
        is_shown = any(os.path.exists(root / x[1:]) if x[0] == "/" else getenv(x) for x in signs)
        if is_shown or name == by_cgroup:
            return name
    return None


def pci_devices(vendor: int) -> list[PciDevice]:
    """Return the PCI devices that have this vendor id, in order of address.

    A container sees all of its host's devices here, even those that it may not open.
    """
    folders = sorted(sysroot().glob("sys/bus/pci/devices/*"))
    return [
        PciDevice(folder.name, vendor, _read_id(folder, "device"), _read_id(folder, "class"))
        for folder in folders
        if _read_id(folder, "vendor") == vendor
    ]


def find_installed(pattern: str) -> list[Path]:
    """Return the installed files that match a glob such as `acme/*.so`, in `sys.path` order.

    Their package is not imported. Under `xlaplug doctor --python`, the examined environment is
    searched instead.
    """
    # Most folders lack the pattern's first part, and to see that is quicker than to search them.
    first = "" if re.match(r"[^/]*[*?[]", pattern) else pattern.partition("/")[0]
    entries = (x for x in _search_path() if os.path.lexists(os.path.join(x or ".", first)))
    roots = dict.fromkeys(map(os.path.realpath, entries))
    return [
        path for root in roots if os.path.isdir(root) for path in sorted(Path(root).glob(pattern))
    ]


def _search_path() -> list[str]:
    return list(json.loads(stated)) if (stated := getenv(_SEARCH_PATH_VARIABLE)) else _own_path()


def _own_path() -> list[str]:
    # Python's import skips an entry such as the None of `sys.path.append(os.getenv("UNSET"))`.
    return [entry for entry in sys.path if isinstance(entry, str | os.PathLike)]


def _look_in(path: list[str]) -> None:
    """Find plugins in another environment's folders instead of this one's."""
    os.environ[_SEARCH_PATH_VARIABLE] = json.dumps(path)
    # They go last, so that only that environment's plugin classes are imported from them.
    sys.path += [
        entry for entry in path if not re.search(r"/python[0-9.t]+(\.zip|/lib-dynload)?$", entry)
    ]


def _read_id(folder: Path, name: str) -> int:
    try:
        with open(os.path.join(folder, name), "rb") as file:
            return int(file.read(), 16)
    except (OSError, ValueError):
        return 0
