"""Lists the folders that the system searches for libraries, and other folders that hold some."""

import os
import platform
import re
import shutil
import subprocess
from contextlib import suppress
from functools import cache
from glob import glob
from pathlib import Path

from xlaplug import host

_MULTIARCH = f"lib/{platform.machine()}-linux-gnu"
SYSTEM_FOLDERS = (
    f"/{_MULTIARCH}",
    f"/usr/{_MULTIARCH}",
    "/lib64",
    "/usr/lib64",
    "/lib",
    "/usr/lib",
)
# Where toolkits are installed, and where containers, WSL and distributions put a driver.
_USUAL_FOLDERS = (
    *("opt/lib*", "opt/*/lib*", "opt/*/*/lib*", "opt/*/*/*/latest/lib"),
    *("usr/local/lib*", "usr/local/*/lib*", "usr/local/*/*/lib*", "usr/local/*/*/*/latest/lib"),
    "usr/local/*/targets/*/lib",
    ".singularity.d/libs",
    "home/kubernetes/bin/*/lib64",
    "run/opengl-driver/lib",
    "run/*/driver/usr/lib64",
    f"run/*/driver/usr/{_MULTIARCH}",
    "usr/lib/wsl/lib",
    "usr/lib64-*",
    f"usr/{_MULTIARCH}/*/current",
    *(folder[1:] for folder in SYSTEM_FOLDERS),
)
_IN_A_TOOLKIT = ("lib", "lib64", "targets/*/lib", "extras/*/lib64")
# Conda, environment modules and users name a toolkit's folder in variables such as these.
_TOOLKIT_VARIABLE = re.compile(r"EBROOT\w+|\w+(?:_HOME|_?ROOT|_PATH|_DIR|_PREFIX)")


def library_path_entries() -> list[str]:
    """Return the folders of LD_LIBRARY_PATH, where an empty entry means the working folder."""
    text = os.environ.get("LD_LIBRARY_PATH")
    return [entry or "." for entry in re.split("[:;]", text)] if text else []


def expand(entry: str, library: Path) -> str:
    for name, value in (("ORIGIN", str(library.parent)), ("PLATFORM", platform.machine())):
        entry = entry.replace(f"${{{name}}}", value).replace(f"${name}", value)
    return entry or "."


@cache
def cached_libraries() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    if program := shutil.which("ldconfig", path="/sbin:/usr/sbin:/bin:/usr/bin"):
        with suppress(OSError, subprocess.TimeoutExpired):
            listing = subprocess.run([program, "-p"], capture_output=True, timeout=10).stdout
            for name, path in re.findall(r"\t(\S+) \(.*\) => (.*)", os.fsdecode(listing)):
                found.setdefault(name, []).append(path)
    return found


@cache
def libraries_on_disk(roots: tuple[str, ...]) -> dict[str, list[Path]]:
    """Return the libraries in and near `roots` and in vendors' usual folders, by `stem_of`."""
    folders: list[Path] = []
    for root in map(Path, roots):
        folders += [root, *_glob(root, "lib*", "*/lib*", "*/*/lib", "*.libs")]
    for root in _toolkits():
        folders += _glob(root, *_IN_A_TOOLKIT)
    folders += _glob(host.sysroot(), *_USUAL_FOLDERS)
    paths = [Path(path) for paths in cached_libraries().values() for path in paths]
    paths += [path for folder in dict.fromkeys(folders) for path in _glob(folder, "*.so*")]
    found: dict[str, list[Path]] = {}
    for path in dict.fromkeys(paths):
        found.setdefault(stem_of(path.name), []).append(path)
    return found


def stem_of(name: str) -> str:
    return name.partition(".so")[0].lower()


def _toolkits() -> list[Path]:
    names = sorted(filter(_TOOLKIT_VARIABLE.fullmatch, os.environ))
    values = [x for x in map(os.environ.__getitem__, names) if x.startswith("/") and ":" not in x]
    return [path for x in values for path in (Path(x), host.sysroot() / x.lstrip("/"))]


def _glob(root: Path, *patterns: str) -> list[Path]:
    matches = (glob(pattern, root_dir=root, include_hidden=True) for pattern in patterns)
    return [path for names in matches for path in sorted(root / name for name in names)]
