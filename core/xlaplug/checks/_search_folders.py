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

_MULTIARCH = f"lib/{platform.machine()}-linux-gnu"
SYSTEM_FOLDERS = (
    f"/{_MULTIARCH}",
    f"/usr/{_MULTIARCH}",
    "/lib64",
    "/usr/lib64",
    "/lib",
    "/usr/lib",
)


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
    for root in (Path("/opt"), Path("/usr/local")):
        folders += _glob(root, "lib*", "*/lib*", "*/*/lib*", "*/*/*/latest/lib")
    paths = [Path(path) for paths in cached_libraries().values() for path in paths]
    paths += [path for folder in dict.fromkeys(folders) for path in _glob(folder, "*.so*")]
    found: dict[str, list[Path]] = {}
    for path in dict.fromkeys(paths):
        found.setdefault(stem_of(path.name), []).append(path)
    return found


def stem_of(name: str) -> str:
    return name.partition(".so")[0].lower()


def _glob(root: Path, *patterns: str) -> list[Path]:
    matches = (glob(pattern, root_dir=root, include_hidden=True) for pattern in patterns)
    return [path for names in matches for path in sorted(root / name for name in names)]
