"""Where libraries are sought by the system, and where else they tend to be."""

import os
import platform
import re
import shutil
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

_TRIPLET = f"{platform.machine()}-linux-gnu"
SYSTEM_FOLDERS = (
    f"/lib/{_TRIPLET}",
    f"/usr/lib/{_TRIPLET}",
    "/lib64",
    "/usr/lib64",
    "/lib",
    "/usr/lib",
)


def library_path_entries() -> list[str]:
    """An empty entry means the working folder."""
    text = os.environ.get("LD_LIBRARY_PATH")
    return [entry or "." for entry in re.split("[:;]", text)] if text else []


def expand(entry: str, holder: Path) -> str:
    for name, value in (("ORIGIN", str(holder.parent)), ("PLATFORM", platform.machine())):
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
    """By the name before ".so": those in and just under `roots`, and in vendors' usual folders."""
    folders: list[str | Path] = []
    for root in map(Path, roots):
        folders += [root, *_glob(root, "lib*", "*/lib*", "*/*/lib", "*.libs")]
    for root in (Path("/opt"), Path("/usr/local")):
        folders += _glob(root, "lib*", "*/lib*", "*/*/lib*", "*/*/*/latest/lib")
    paths = [Path(path) for paths in cached_libraries().values() for path in paths]
    for folder in dict.fromkeys(folders):
        with suppress(OSError):
            paths += [Path(folder, name) for name in sorted(os.listdir(folder)) if ".so" in name]
    found: dict[str, list[Path]] = {}
    for path in dict.fromkeys(paths):
        found.setdefault(stem_of(path.name), []).append(path)
    return found


def stem_of(name: str) -> str:
    return name.partition(".so")[0].lower()


def _glob(root: Path, *patterns: str) -> Iterable[Path]:
    with suppress(OSError):
        return [path for pattern in patterns for path in sorted(root.glob(pattern))]
    return ()
